"""Convolutions, and the window attributes that pooling shares with them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.deconvolution import deconvolution
from cldnnc.frontends.lowering.windows import Window, add_per_feature, check_window, convolution
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.shapes import fixed_shape, misfit
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.extents import flat, offset
from cldnnc.ir.index import flatten
from cldnnc.ir.sizes import Size

AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", "")


def declared_windows(call: Call, sizes: Sequence[int]) -> list[Window]:
    """The windows as the attributes give them, before any automatic padding."""
    rank = len(sizes)
    strides, dilations = call["strides"] or [1] * rank, call["dilations"] or [1] * rank
    pads = call["pads"] if call["pads"] and call["auto_pad"] in (None, "NOTSET", "") else [0] * 2 * rank
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        raise ShapeError(f"its strides, dilations or pads do not fit a window of {rank} axes")
    if list(call["kernel_shape"] or sizes) != list(sizes):
        raise ShapeError(f"kernel_shape is {call['kernel_shape']}, but the weights' window is {list(sizes)}")
    return [Window(*axis) for axis in zip(sizes, strides, dilations, pads[:rank], pads[rank:], strict=True)]


def _pads_to_same(call: Call) -> bool:
    return call["auto_pad"] in ("SAME_UPPER", "SAME_LOWER")


def _padded(call: Call, window: Window, total: Size) -> Window:
    before = total // 2 if call["auto_pad"] == "SAME_UPPER" else total - total // 2
    return replace(window, before=before, after=total - before)


def windows_over(call: Call, x: Tensor, sizes: Sequence[int]) -> list[Window]:
    check_window(x, sizes)
    windows = declared_windows(call, sizes)
    if not _pads_to_same(call):
        return windows
    return [
        _padded(
            call, window, sz.maximum(0, (extent - 1) // window.stride * window.stride + window.span - extent)
        )
        for window, extent in zip(windows, x.sizes[2:], strict=True)
    ]


@operator("Conv", auto_pad=AUTO_PADS)
def conv(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    windows = windows_over(call, x, fixed_shape(weights, "its weights")[2:])
    return add_per_feature(call.builder, convolution(call.builder, x, weights, windows, call["group"]), bias)


@operator("ConvTranspose", auto_pad=AUTO_PADS)
def conv_transpose(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    builder, groups, kernel = call.builder, call["group"], fixed_shape(weights, "its weights")[2:]
    if x.rank != weights.rank or x.rank < 3 or groups < 1:
        raise misfit("weights", weights, x)
    builder.sizing.unified(x.sizes[1], weights.shape[0], str(misfit("weights", weights, x)))
    windows, sizes = declared_windows(call, kernel), []
    extra, wanted = call["output_padding"] or [0] * len(kernel), call["output_shape"]
    for axis, (window, extent) in enumerate(zip(windows, x.sizes[2:], strict=True)):
        size = window.covered(extent) + extra[axis]
        if wanted or _pads_to_same(call):
            full = size + window.before + window.after
            size = wanted[axis - len(kernel)] if wanted else sz.minimum(full, extent * window.stride)
            windows[axis] = _padded(call, window, sz.maximum(0, full - size))
        sizes.append(size)
    grouped = views.reshape(builder, weights, (groups, -1, *weights.shape[1:]))
    swapped = views.permute(builder, grouped, (0, 2, 1, *range(3, grouped.rank)))
    outputs_first = views.reshape(builder, swapped, (-1, grouped.shape[1], *kernel))
    return add_per_feature(builder, deconvolution(builder, x, outputs_first, windows, sizes, groups), bias)


@operator("Col2Im")
def columns_to_image(call: Call, x: Tensor, image_shape: Tensor, block_shape: Tensor) -> Tensor:
    sizes, block = list(map(call.builder.sizing.as_axis, call.sizes(image_shape))), call.numbers(block_shape)
    windows = declared_windows(call, block)
    counts = [window.count(size) for window, size in zip(windows, sizes, strict=True)]
    cells = math.prod(block)
    cause = f"columns of shape {list(x.sizes)} do not fit blocks of {block} in an image of {sizes}"
    if x.rank != 3:
        raise ShapeError(cause)
    call.builder.sizing.matched((x.sizes[1] % cells, x.sizes[2]), (0, sz.product(counts)), cause)

    def term(point: Point, tap: Point) -> Expr:
        starts = [
            at + offset(w.before) - step * w.dilation
            for at, step, w in zip(point[2:], tap, windows, strict=True)
        ]
        blocks = [start // window.stride for start, window in zip(starts, windows, strict=True)]
        on_grid = [fn.equal(start % window.stride, 0) for start, window in zip(starts, windows, strict=True)]
        value = x[point[0], point[1] * cells + flatten(tap, block), flat(blocks, counts)]
        return fn.where(fn.all_of([fn.inside(blocks, counts), *on_grid]), value, 0)

    total = call.builder.fold("add", (x.sizes[0], x.sizes[1] // cells, *sizes), block, term)
    return views.convert(call.builder, total, x.dtype)
