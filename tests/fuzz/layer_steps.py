"""Steps of the generator that add a layer with weights, a window or a normalisation."""

import math

import numpy as np

from cldnnc.frontends.lowering import linear, reductions, views, windows
from cldnnc.frontends.lowering.deconvolution import deconvolution as transposed_convolution
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError
from cldnnc.ir.sizes import largest, product
from tests.fuzz import element_steps

FEATURES = (1, 2, 3, 4, 7, 8, 15, 16, 16, 17, 24, 31, 32, 32, 33, 48, 63, 64, 64, 65, 96, 128, 130)


def floats(draft, ranks=range(1, 7)):
    """Now and then behind a view, which the layer's kernel must read through."""
    x = draft.pick(lambda tensor: tensor.dtype.is_float and tensor.rank in ranks)
    if draft.chance(0.25):
        others, draft.pool_of_tensors = draft.pool_of_tensors, [x]
        try:
            x = draft.one_of(element_steps.grow, element_steps.grow, element_steps.crop)(draft)
        finally:
            draft.pool_of_tensors = others
    return x


def image(draft):
    return floats(draft, (3, 4, 5))


def _windows(draft, x, largest):
    if draft.chance(0.65):
        size = draft.one_of(1, 1, 3, 3, 3, largest)
        pad = draft.one_of(size // 2, size // 2, 0)
        return [windows.Window(size, draft.one_of(1, 1, 1, 2), 1, pad, pad)] * (x.rank - 2)
    sizes = [draft.between(1, largest) for _ in x.shape[2:]]
    return [
        windows.Window(
            n, draft.one_of(1, 1, 2, 3), draft.one_of(1, 1, 2), *(draft.between(0, n) for _ in "ab")
        )
        for n in sizes
    ]


def _filters(draft, x, window):
    """The shape of weights, and their groups: one, a few, or one for each feature."""
    inputs = x.shape[1]
    groups = draft.one_of(1, 1, 1, 1, inputs, math.gcd(inputs, draft.one_of(2, 3, 4, 8)))
    each = draft.one_of(1, 1, 1, 2) if groups == inputs > 1 else max(1, draft.one_of(*FEATURES) // groups)
    shape = (groups * each, inputs // groups, *(axis.size for axis in window))
    if math.prod(shape) > 1 << 20:
        raise ShapeError("too many weights")
    return shape, groups


def _weights(draft, shape, depth, like):
    values = draft.rng.standard_normal(shape) / math.sqrt(depth)
    if draft.chance(0.08) and math.prod(shape) < 50_000:
        return draft.elementwise(lambda value: value * depth**-0.5, draft.new_input(shape, like.dtype))
    if draft.chance(0.1):
        quantised = draft.constant(np.clip(values * math.sqrt(depth) * 40, -127, 127), DType.i8)
        return draft.elementwise(lambda value: value * (depth**-0.5 / 40), quantised, dtype=like.dtype)
    return draft.constant(values, like.dtype)


def _tail(draft, y):
    """What usually follows a product."""
    if draft.chance(0.6):
        y = windows.add_per_feature(draft, y, draft.weights(y.shape[1]))
    if draft.chance(0.3):
        y = draft.batch_norm(y)
    return draft.relu(y) if draft.chance(0.4) else y


def convolution(draft):
    x = image(draft)
    if draft.chance(0.15):
        edges = ([0, 0, *(draft.between(-1, 2) for _ in x.shape[2:])] for _ in "ab")
        x = views.pad(draft, x, *edges, fill=draft.one_of(0, 0, 0, 1))
    window = _windows(draft, x, draft.one_of(5, 7) if x.rank < 5 else 3)
    shape, groups = _filters(draft, x, window)
    weights = _weights(draft, shape, math.prod(shape[1:]), x)
    return _tail(draft, windows.convolution(draft, x, weights, window, groups))


def deconvolution(draft):
    x = image(draft)
    window = _windows(draft, x, 4)
    shape, groups = _filters(draft, x, window)
    sizes = [
        (n - 1) * w.stride + w.span - w.before - w.after for n, w in zip(x.sizes[2:], window, strict=True)
    ]
    weights = _weights(draft, shape, math.prod(shape[1:]), x)
    return _tail(draft, transposed_convolution(draft, x, weights, window, sizes, groups))


def integer_product(draft):
    x = draft.pick(lambda tensor: tensor in draft.exact and tensor.rank in (2, 3, 4))
    x = views.convert(draft, x, draft.one_of(DType.u8, DType.i8))
    zeros = draft.one_of(None, draft.new_constant((), x.dtype)), None
    if x.rank == 2 or draft.chance(0.4):
        return linear.matmul(
            draft, x, draft.new_constant((x.shape[-1], draft.one_of(*FEATURES)), DType.i8), zeros
        )
    window = _windows(draft, x, 3)
    shape, groups = _filters(draft, x, window)
    return windows.convolution(draft, x, draft.new_constant(shape, DType.i8), window, groups, zeros)


def dense(draft):
    x = floats(draft)
    if draft.chance(0.25) and x.size // x.shape[0] <= 4096:
        x = views.reshape(draft, x, (x.sizes[0], product(x.sizes[1:])))
    depth, features = x.shape[-1], draft.one_of(*FEATURES, 256, 384)
    if depth * features > 1 << 20:
        raise ShapeError("too many weights")
    if draft.chance(0.5):
        y = linear.matmul(draft, x, linear.transposed(draft, _weights(draft, (features, depth), depth, x)))
    else:
        y = linear.matmul(draft, x, _weights(draft, (depth, features), depth, x))
    y = draft.add(y, draft.weights(features)) if draft.chance(0.6) else y
    return draft.gelu(y) if draft.chance(0.2) else y


def matmul(draft):
    x = floats(draft, range(2, 6))
    batch = [draft.one_of(1, extent) for extent in x.sizes[draft.between(0, x.rank - 2) : -2]]
    shape = (*batch, x.sizes[-1], draft.one_of(*FEATURES))
    if draft.chance(0.5) or math.prod(largest(shape)) > 50_000:
        other = linear.transposed(draft, draft.pick(lambda t: t.sizes == x.sizes and t.dtype is x.dtype))
    else:
        other = draft.one_of(draft.new_input, draft.new_constant)(shape, x.dtype)
    pair = (x, other) if draft.chance(0.7) else (linear.transposed(draft, other), linear.transposed(draft, x))
    return draft.elementwise(lambda value: value * x.shape[-1] ** -0.5, linear.matmul(draft, *pair))


def attention(draft):
    x = draft.pick(lambda tensor: tensor.dtype.is_float and tensor.rank == 3 and tensor.shape[2] <= 256)
    (batch, length, _), width = x.sizes, x.shape[2]
    mask_shape = draft.one_of(None, (batch, 1, 1, length), (length, length) if x.shape[1] < 200 else None)
    mask = mask_shape and draft.new_input(mask_shape, x.dtype)
    return draft.one_of(draft.attention, draft.encoder_layer)(
        x, math.gcd(width, draft.one_of(1, 2, 3, 4)), mask
    )


def block(draft):
    x = draft.pick(lambda tensor: tensor.dtype is DType.f32 and tensor.rank == 4 and tensor.shape[1] <= 256)
    kind = draft.one_of("bottleneck", "inception", "dense")
    if kind == "bottleneck":
        return draft.bottleneck(x, max(4, draft.one_of(x.shape[1], 32, 64)), draft.one_of(1, 1, 2))
    if kind == "inception":
        return draft.inception(x, draft.one_of(5, 8, 16, 24, 32))
    parts, growth = [x], draft.one_of(4, 12, 16)
    for _ in range(draft.between(2, 3)):
        parts.append(draft.conv(draft.relu(views.concat(draft, parts, 1)), growth, draft.one_of(1, 3)))
    return views.concat(draft, parts, 1)


def pooling(draft):
    x = draft.pick(lambda tensor: tensor.rank in (3, 4, 5) and tensor.dtype is not DType.bool)
    mode = draft.one_of("max", "average", "average_no_padding") if x.dtype.is_float else "max"
    window = _windows(draft, x, 4)
    return windows.pool(draft, x, mode, window, windows.window_counts(draft, x, window, draft.chance(0.5)))


def normalisation(draft):
    x = floats(draft, range(2, 7))
    axes = draft.one_of([x.rank - 1], [x.rank - 1], [1], list(range(1, x.rank)), draft.some_axes(x.rank))
    match draft.one_of("softmax", "softmax", "log_softmax", "moments", "rms", "lrn", "batch"):
        case "moments":
            _, variance, centred = reductions.moments(draft, x, axes)
            return draft.elementwise(lambda v, s: v / fn.sqrt(s + 0.01), centred, variance, dtype=x.dtype)
        case "rms":
            squares = reductions.reduce(
                draft, draft.elementwise(lambda v: fn.power(v, 2.0), x), "mean", axes, True
            )
            return draft.elementwise(lambda v, s: v / fn.sqrt(s + 0.01), x, squares)
        case "lrn":
            along = draft.one_of([1], list(range(2, x.rank))[:2] or [1])
            beta = draft.one_of(0.75, 0.5, 0.6)
            return windows.local_response_norm(draft, x, along, draft.between(2, 5), 1.0, 0.5, beta)
        case "batch":
            return draft.batch_norm(x)
        case kind:
            return reductions.softmax(draft, x, axes, logarithm=kind == "log_softmax")


STEPS = {
    convolution: 10, deconvolution: 1.5, integer_product: 1, dense: 4, matmul: 2, attention: 1.5, block: 1.5,
    pooling: 3, normalisation: 5,
}  # fmt: skip
