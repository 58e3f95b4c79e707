"""Steps of the generator that combine, move, reduce or select elements."""

import operator

import numpy as np

from cldnnc.frontends.lowering import reductions, views
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.index import axes, with_axis
from cldnnc.ir.layout import FORMATS
from cldnnc.ir.sizes import Dim, minimum

TYPES = (DType.f32, DType.f16, DType.i8, DType.u8, DType.i32, DType.i64)

_ANY_UNARY = (abs, operator.neg, lambda v: fn.maximum(v, 0), lambda v: fn.clip(v, 1, 6), lambda v: v * 3 + 1)
_SMOOTH = (
    fn.sigmoid, fn.softplus, lambda v: fn.apply("tanh", v), lambda v: v * fn.sigmoid(v), lambda v: v / 4.0,
    lambda v: fn.sqrt(abs(v) + 1.0), lambda v: fn.log(v * v + 1.0), lambda v: fn.apply("sin", v),
    lambda v: fn.where(v > 0, v, v * 0.1), lambda v: fn.power(v, 2.0), lambda v: 0.5 - v,
)  # fmt: skip
_BINARY = (operator.add, operator.add, operator.add, operator.sub, operator.mul, fn.maximum, fn.minimum)


def numbers(draft):
    return draft.pick(lambda tensor: tensor.dtype is not DType.bool)


def exact(draft):
    return draft.pick(lambda tensor: tensor in draft.exact and tensor.dtype is not DType.bool)


def _partner(draft, x, among=None):
    """A tensor of the type of `x` that broadcasts with it."""

    def fits(other):
        pairs = zip(x.sizes[::-1], other.sizes[::-1], strict=False)
        return other.dtype is x.dtype and all(a == b or 1 in (a, b) for a, b in pairs)

    others = [other for other in draft.pool_of_tensors if other is not x and fits(other)]
    others = [other for other in others if among is None or other in among]
    if others and draft.chance(0.75):
        return draft.one_of(*others)
    shape = [draft.one_of(1, extent) for extent in x.sizes[draft.between(0, 1) :]]
    return draft.one_of(draft.new_input, draft.new_constant)(draft.one_of(shape, x.sizes), x.dtype)


def unary(draft):
    x = numbers(draft)
    return draft.elementwise(draft.one_of(*_ANY_UNARY, *(_SMOOTH if x.dtype.is_float else ())), x)


def binary(draft):
    x = numbers(draft)
    divide = (lambda a, b: a / (b * b + 1.0)) if x.dtype.is_float else operator.truediv
    pair = x, _partner(draft, x)
    return draft.elementwise(draft.one_of(*_BINARY, divide), *(pair if draft.chance(0.7) else pair[::-1]))


def with_own_view(draft):
    """Reads one tensor at two places, which rules out work in place."""
    x = numbers(draft)
    axis = draft.between(0, x.rank - 1)
    if draft.chance(0.5):
        return draft.add(x, views.narrow(draft, x, axis, views.Cells(x.sizes[axis] - 1, x.sizes[axis], -1)))
    return draft.add(x, views.reshape(draft, views.permute(draft, x, range(x.rank)[::-1]), x.sizes))


def comparison(draft):
    x = exact(draft)
    test = draft.elementwise(
        draft.one_of(operator.lt, operator.ge, fn.equal), x, _partner(draft, x, draft.exact)
    )
    return test if draft.chance(0.3) else draft.elementwise(fn.where, test, _partner(draft, x), x)


def conversion(draft):
    x = draft.pick()
    return views.convert(draft, x, draft.one_of(*(TYPES if x in draft.exact else TYPES[:2])))


def reorder(draft):
    x = draft.pick(lambda tensor: 2 <= tensor.rank <= 6)
    y = views.copy(draft, x)
    declare_format(draft, y)
    return y


def declare_format(draft, tensor):
    layouts = [layout for layout in FORMATS.values() if layout.rank == tensor.rank]
    if layouts := [layout for layout in layouts if layout.size(tensor.shape) < 1 << 21]:
        draft.declare_format(tensor, draft.one_of(*layouts))


def reshape(draft):
    x = draft.pick()
    if not x.is_fixed:
        return views.reshape(draft, x, _regrouped(draft, x.sizes))
    shape, left = [], x.size
    if draft.chance(0.5):
        shape = list(x.shape[: draft.between(0, x.rank - 1)])
        left //= int(np.prod(shape))
    for _ in range(draft.between(0, max(0, 4 - len(shape)))):
        shape.append(draft.one_of(*(n for n in range(1, 65) if left % n == 0)))
        left //= shape[-1]
    return views.reshape(draft, x, (*shape, left))


def _regrouped(draft, sizes):
    """The same factors, split or joined, and now and then in another order."""
    factors = []
    for size in sizes:
        part = draft.one_of(*(n for n in range(1, 9) if size % n == 0))
        factors += [size // part, part] if part > 1 or draft.chance(0.2) else [size]
    if draft.chance(0.2):
        factors = [factors[at] for at in draft.rng.permutation(len(factors))]
    while len(factors) > 1 and (len(factors) > 5 or draft.chance(0.6)):
        at = draft.between(0, len(factors) - 2)
        factors[at : at + 2] = [factors[at] * factors[at + 1]]
    return factors


def permute(draft):
    x = draft.pick(lambda tensor: tensor.rank > 1)
    return views.permute(draft, x, list(map(int, draft.rng.permutation(x.rank))))


def crop(draft):
    x = draft.pick()
    for axis in draft.one_of([min(1, x.rank - 1)], draft.some_axes(x.rank)):
        if isinstance(size := x.sizes[axis], Dim):
            ends = draft.one_of((0, -1), (1, size), (-3, size), (0, 5), (0, size // 2), (size // 2, size))
            x = views.narrow(draft, x, axis, views.Cells.sliced(size, *ends, draft.one_of(1, 1, 2)))
            continue
        start = draft.one_of(0, draft.between(0, x.shape[axis] // 2), x.shape[axis] // 32 * 16)
        cells = range(start, draft.one_of(x.shape[axis], draft.between(start + 1, x.shape[axis])))
        x = views.narrow(draft, x, axis, cells[:: draft.one_of(1, 1, 1, 1, 2, -1)])
    return x


def shortening(draft):
    x = draft.pick()
    axis = draft.between(0, x.rank - 1)
    length = draft.new_length(x.sizes[axis])
    return views.narrow(draft, x, axis, views.Cells(draft.one_of(0, 0, x.sizes[axis] - length), length))


def grow(draft):
    x = draft.pick()
    chosen = draft.some_axes(x.rank)

    def amounts(low, high, otherwise):
        return [draft.between(low, high) if axis in chosen else otherwise for axis in range(x.rank)]

    match draft.one_of("tile", "expand", "constant", "constant", "edge", "reflect", "symmetric", "wrap"):
        case "tile":
            return views.tile(draft, x, amounts(1, 3, 1))
        case "expand":
            return views.expand(draft, x, [draft.between(2, 9) if n == 1 else n for n in x.sizes])
        case mode:
            for axis in chosen if mode != "constant" else ():
                _require_filled(draft, x, axis)
            return views.pad(draft, x, amounts(0, 3, 0), amounts(0, 3, 0), mode, draft.one_of(0, 2))


def concatenation(draft):
    x = draft.pick()
    axis = draft.one_of(min(1, x.rank - 1), draft.between(0, x.rank - 1))
    others = [
        other
        for other in draft.pool_of_tensors
        if (other.dtype, other.rank) == (x.dtype, x.rank)
        and with_axis(other.sizes, axis, 0) == with_axis(x.sizes, axis, 0)
    ]
    parts = [x, *(draft.one_of(*others) for _ in range(draft.between(1, 3)))]
    if draft.chance(0.2):
        parts.append(draft.new_constant(with_axis(x.sizes, axis, draft.between(1, 3)), x.dtype))
    return views.concat(draft, [parts[at] for at in draft.rng.permutation(len(parts))], axis)


def reduction(draft):
    x = numbers(draft)
    modes = ["sum", "max", "min", "mean", "l1", "sum_square"]
    modes += ["l2", "log_sum_exp", "mean"] if x.dtype.is_float else ["prod"]
    modes += ["logical_and", "logical_or"] if x in draft.exact else []
    return reductions.reduce(draft, x, draft.one_of(*modes), draft.some_axes(x.rank), draft.chance(0.6))


def running_fold(draft):
    x = numbers(draft)
    return reductions.cumulative(draft, x, draft.one_of("add", "max"), draft.between(0, x.rank - 1))


def ranking(draft):
    x = exact(draft)
    axis = draft.between(0, x.rank - 1)
    if draft.chance(0.5):
        _require_filled(draft, x, axis)
        positions = reductions.arg_extreme(draft, x, draft.one_of("max", "min"), axis, draft.chance(0.5))
    else:
        positions = reductions.top_positions(
            draft, x, axis, minimum(draft.between(1, x.shape[axis]), x.sizes[axis]), draft.chance(0.5)
        )
    source = draft.pick(lambda tensor: tensor.sizes == x.sizes)
    return positions if draft.chance(0.4) else views.take_along(draft, source, positions, axis)


def gather(draft):
    x = draft.pick()
    indices = draft.one_of(draft.new_input, draft.new_constant)((draft.between(1, 20),), DType.i64)
    axis = draft.between(0, x.rank - 1)
    if isinstance(size := x.sizes[axis], Dim):  # past its extent an axis holds anything
        _require_filled(draft, x, axis)
        indices = draft.elementwise(lambda index: fn.apply("rem", index, size), indices)
    return views.take(draft, x, indices, axis)


def _require_filled(draft, x, axis):
    draft.sizing.require_at_most(1, x.sizes[axis], "got an empty axis")


def scatter(draft):
    x = numbers(draft)
    updates, axis = (
        draft.pick(lambda t: (t.sizes, t.dtype) == (x.sizes, x.dtype)),
        draft.between(0, x.rank - 1),
    )
    step = axes(x.shape, "r")
    place = draft.new_input((x.sizes[axis],), DType.i32)[step[axis]]
    places = with_axis([fn.position(index) for index in step], axis, place)
    combine = draft.one_of(None, "add", "max")
    counts = () if x.is_fixed else x.sizes
    op = ops.Scatter(
        x.shape, ops.Operand.of(x), x.shape, places, updates[step], combine, False, counts=counts
    )
    return draft.emit(op, x.dtype, sizes=x.sizes)


def memory(draft):
    """Adds what a tensor was in the run before. The reference's noise cannot follow it, so it is exact."""
    x = draft.pick(lambda tensor: tensor in draft.exact and tensor.dtype.is_float and tensor.is_fixed)
    state = draft.new_state(x)
    draft.update_state(state, x)
    return draft.add(state, x)


STEPS = {
    unary: 6, binary: 8, with_own_view: 1, comparison: 1.5, conversion: 2.5, reorder: 2.5, reshape: 3,
    permute: 3, crop: 3, grow: 2, concatenation: 6, reduction: 3, running_fold: 0.7, ranking: 1, gather: 1,
    scatter: 0.7, memory: 0.5,
}  # fmt: skip
STEPS_OF_RANGES = {shortening: 2}
