"""Views: operators that move elements to places that follow from sizes."""

from functools import reduce

from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.registry import Call, Value, operator, scalar
from cldnnc.frontends.symbolic import simplified
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.index import with_axis
from cldnnc.ir.sizes import Dim, Size, Sizes


@operator("Identity")
def identity(call: Call, x: Value) -> Value:
    return x


@operator("Reshape")
def reshape(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    sizes = call.sizes(shape)
    if not call["allowzero"]:
        if 0 in sizes[x.rank :]:
            raise ShapeError(f"the shape {sizes} copies an axis that {list(x.sizes)} does not have")
        sizes = [x.sizes[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if any(isinstance(size, Dim) and size.low < 0 for size in sizes):
        sizes = _resolved(call, x, sizes)
    return views.reshape(call.builder, x, sizes)


def _resolved(call: Call, x: Tensor, sizes: list[Size]) -> list[Size]:
    """Sizes of which the run will tell whether they are -1, or a 0 that copies an axis."""
    sizing, count = call.builder.sizing, sz.product(x.sizes)
    stated = [fn.cast(size, DType.i64) for size in sizes]
    for axis, size in enumerate(() if call["allowzero"] else x.sizes[: len(sizes)]):
        stated[axis] = simplified(fn.where(fn.equal(stated[axis], 0), size, stated[axis]))
    unsure = [axis for axis, size in enumerate(sizes) if sz.lowest(size) < 0]
    if len(unsure) == 1:
        value, size = stated[unsure[0]], count // sz.product(with_axis(sizes, unsure[0], 1))
        sizing.require(
            fn.equal(value, -1) | fn.equal(value, size), "got a shape that its input does not fill"
        )
        return list(with_axis(sizes, unsure[0], size))
    known = reduce(Expr.__mul__, map(abs, stated))
    values = (fn.where(fn.equal(value, -1), count / known, value) for value in stated)
    pairs = zip(sizes, values, strict=True)
    return [size if sz.lowest(size) >= 0 else sizing.as_axis(sizing.size_of(value)) for size, value in pairs]


@operator("Flatten")
def flatten(call: Call, x: Tensor) -> Tensor:
    axis = x.rank if call["axis"] == x.rank else views.checked_axis(call["axis"], x.rank)
    return views.reshape(call.builder, x, [sz.product(x.sizes[:axis]), sz.product(x.sizes[axis:])])


@operator("Squeeze")
def squeeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    if not (dropped := call.setting("axes", axes)):
        dropped = [axis for axis, size in enumerate(x.sizes) if size == 1]
        for size in x.sizes:
            if isinstance(size, Dim) and size.low <= 1:
                call.builder.sizing.require(fn.not_equal(size, 1), "would change its rank; give it its axes")
    return views.drop_axes(call.builder, x, dropped)


@operator("Unsqueeze")
def unsqueeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return views.with_new_axes(call.builder, x, call.setting("axes", axes) or [])


@operator("Transpose")
def transpose(call: Call, x: Tensor) -> Tensor:
    return views.permute(call.builder, x, call.get("perm", range(x.rank)[::-1]))


@operator("Expand")
def expand(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    return views.expand(call.builder, x, call.sizes(shape))


@operator("Tile")
def tile(call: Call, x: Tensor, repeats: Tensor) -> Tensor:
    return views.tile(call.builder, x, call.sizes(repeats))


@operator("Concat")
def concat(call: Call, *parts: Tensor) -> Tensor:
    # PyTorch exports an empty cache as a tensor of shape [0], whatever the rank of the others.
    return views.concat(call.builder, [part for part in parts if part.shape != (0,)] or parts, call["axis"])


@operator("Split")
def split(call: Call, x: Tensor, given: Tensor | None = None) -> list[Tensor]:
    sizes, count = call.size_setting("split", given), call.output_count
    if not sizes:
        extent = x.sizes[views.checked_axis(call["axis"], x.rank)]
        size = sz.ceiling(extent, count)
        sizes = [sz.maximum(0, sz.minimum(size, extent - part * size)) for part in range(count)]
    if len(sizes) != count or call.get("num_outputs", count) != count:
        raise ShapeError(f"the number of parts is not that of its {count} outputs")
    return views.split_into(call.builder, x, call["axis"], sizes)


@operator("Slice")
def strided_slice(
    call: Call,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, stops = call.size_setting("starts", starts) or [], call.size_setting("ends", ends) or []
    along = call.setting("axes", axes) or list(range(len(firsts)))
    strides = call.setting("steps", steps) or [1] * len(firsts)
    counts = {len(firsts), len(stops), len(views.checked_axes(along, x.rank)), len(strides)}
    if len(counts) > 1 or 0 in strides:
        raise ShapeError("its starts, ends, axes and steps must be equally many, and no step may be 0")
    ranges = [views.Cells(0, size) for size in x.sizes]
    for axis, start, stop, step in zip(along, firsts, stops, strides, strict=True):
        ranges[axis] = views.Cells.sliced(x.sizes[axis], start, stop, step)
    return views.strided_slice(call.builder, x, ranges)


@operator("Pad", mode=("constant", "reflect", "edge", "wrap"))
def pad(
    call: Call, x: Tensor, pads: Tensor | None = None, fill: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    widths = call.size_setting("pads", pads) or []
    along = call.numbers(axes) if axes else range(x.rank)
    if len(widths) != 2 * len(views.checked_axes(along, x.rank)):
        raise ShapeError(f"{len(widths)} pads were given for {len(along)} axes")
    before, after = ([sz.ZERO] * x.rank for _ in range(2))
    for position, axis in enumerate(along):
        before[axis], after[axis] = widths[position], widths[position + len(along)]
    if call["mode"] != "constant" and min(map(sz.lowest, widths), default=0) < 0:
        # What is cropped away is not reflected or wrapped around.
        kept = [
            views.Cells(sz.maximum(-low, 0), size + sz.minimum(low, 0) + sz.minimum(high, 0))
            for size, low, high in zip(x.sizes, before, after, strict=True)
        ]
        x = views.strided_slice(call.builder, x, kept)
        before, after = ([sz.maximum(width, 0) for width in side] for side in (before, after))
    value = call.get("value", 0)
    if fill and fill.size:
        known = call.known_number(fill)
        value = scalar(fill) if known is None else known
    return views.pad(call.builder, x, before, after, call["mode"], value)


def _image_shape(call: Call, x: Tensor) -> Sizes:
    if x.rank != 4 or call["blocksize"] < 1:
        raise ShapeError(f"blocks of {call['blocksize']} do not fit an input of shape {list(x.sizes)}")
    return x.sizes


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(call: Call, x: Tensor) -> Tensor:
    block = call["blocksize"]
    batch, depth, height, width = _image_shape(call, x)
    channels = depth // block**2
    if call["mode"] == "CRD":
        parts, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    else:
        parts, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    moved = views.permute(call.builder, views.reshape(call.builder, x, (batch, *parts, height, width)), order)
    return views.reshape(call.builder, moved, (batch, channels, height * block, width * block))


@operator("SpaceToDepth", mode=("DCR", "CRD"))
def space_to_depth(call: Call, x: Tensor) -> Tensor:
    block = call["blocksize"]
    batch, channels, height, width = _image_shape(call, x)
    rows, columns = height // block, width // block
    blocks = views.reshape(call.builder, x, (batch, channels, rows, block, columns, block))
    order = (0, 1, 3, 5, 2, 4) if call["mode"] == "CRD" else (0, 3, 5, 1, 2, 4)
    moved = views.permute(call.builder, blocks, order)
    return views.reshape(call.builder, moved, (batch, channels * block**2, rows, columns))


@operator("Trilu")
def triangle(call: Call, x: Tensor, diagonal: Tensor | None = None) -> Tensor:
    def element(point: Point) -> Expr:
        above, offset = fn.position(point[-1] - point[-2]), scalar(diagonal) if diagonal else 0
        return fn.where(above >= offset if call["upper"] else above <= offset, x[point], 0)

    return call.builder.compute(x.sizes, x.dtype, element)
