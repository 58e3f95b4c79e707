"""Moving elements without changing them."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import views
from cldnnc.frontends.topology.fields import AnyCase, Axis, Count, Name, Number, OneOrMore, Positive, Sizes
from cldnnc.frontends.topology.operands import axis_number, axis_numbers, per_spatial_axis, repeated
from cldnnc.frontends.topology.primitive import Primitive, TopologyBuilder
from cldnnc.frontends.topology.weights import as_type
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import ShapeError, Tensor
from cldnnc.ir.sizes import Size


class Reshape(Primitive):
    """The same elements in logical row-major order. In `shape`, 0 keeps the input's size on that axis, one
    -1 is inferred, and a name is a dimension of an input.
    """

    type: Literal["reshape"] = "reshape"
    shape: Sizes

    def lower(self, builder: TopologyBuilder, x: Tensor) -> Tensor:
        sizes = builder.sizes(self.shape)
        kept = [x.sizes[axis] if size == 0 and axis < x.rank else size for axis, size in enumerate(sizes)]
        return views.reshape(builder, x, kept)


class Permute(Primitive):
    """Output axis i is input axis `order[i]`, as in numpy. Axes are logical, whatever the format."""

    type: Literal["permute"] = "permute"
    order: tuple[Axis, ...]

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        return views.permute(builder, x, axis_numbers(self.order, x.rank))


def _window(builder: Builder, x: Tensor, offsets: Sequence[int], sizes: Sequence[Size]) -> Tensor:
    cause = f"{list(sizes)} at the offsets {list(offsets)} does not lie inside {list(x.sizes)}"
    if min(sz.largest(sizes), default=1) < 1:
        raise ShapeError(cause)
    for offset, size, extent in zip(offsets, sizes, x.sizes, strict=True):
        builder.sizing.require_room(offset + size, extent, cause)
    return views.strided_slice(builder, x, list(map(views.Cells, offsets, sizes)))


def cropped(builder: Builder, x: Tensor, offsets: Sequence[int] | None, sizes: Sequence[Size]) -> Tensor:
    offsets = [0] * x.rank if offsets is None else offsets
    for name, values in (("shape", sizes), ("offsets", offsets)):
        if len(values) != x.rank:
            raise ShapeError(f"the {name} {list(values)} must have a value for each axis of {list(x.sizes)}")
    return _window(builder, x, offsets, sizes)


class Crop(Primitive):
    """The part of size `shape` that starts at `offsets`, by default the origin. It must lie inside x."""

    type: Literal["crop"] = "crop"
    shape: Sizes
    offsets: tuple[Count, ...] | None = None

    def lower(self, builder: TopologyBuilder, x: Tensor) -> Tensor:
        return cropped(builder, x, self.offsets, builder.positive_sizes(self.shape))


class Split(Primitive):
    """Crops, which others read as `id:name`. Each part runs from its offset to the next, and the last to the
    end. An offset has a value for each axis, or is one number along `axis`.
    """

    type: Literal["split"] = "split"
    names: tuple[Name, ...]
    offsets: tuple[OneOrMore[Count], ...]
    axis: Axis = "f"

    @model_validator(mode="after")
    def _one_name_each(self) -> Self:
        if not 0 < len(set(self.names)) == len(self.names) == len(self.offsets):
            raise ValueError("each part needs a name of its own and an offset")
        return self

    def result_names(self) -> tuple[str, ...]:
        return tuple(f"{self.id}:{name}" for name in self.names)

    def lower(self, builder: Builder, x: Tensor) -> Sequence[Tensor]:
        starts = [self._start(offset, x) for offset in self.offsets]
        if len(set(starts)) < len(starts):
            raise ShapeError("two parts have the same offset")
        parts = []
        ends: list[Sequence[Size]] = [*starts[1:], x.sizes]
        for start, following in zip(starts, ends, strict=True):
            bounds = zip(start, following, x.sizes, strict=True)
            sizes = [(whole if end == begin else end) - begin for begin, end, whole in bounds]
            parts.append(_window(builder, x, start, sizes))
        return parts

    def _start(self, offset: tuple[int, ...], x: Tensor) -> tuple[int, ...]:
        if len(offset) == 1 < x.rank:
            along = axis_number(self.axis, x.rank)
            return tuple(offset[0] if axis == along else 0 for axis in range(x.rank))
        return repeated("an offset", offset, x.rank)


class Concatenation(Primitive):
    """Joins the inputs along `axis`, in order. Other axes must match; the type is that of the first input."""

    type: Literal["concatenation"] = "concatenation"
    axis: Axis = "f"

    def lower(self, builder: Builder, first: Tensor, *others: Tensor) -> Tensor:
        for part in others:
            if part.dtype is not first.dtype and not first.dtype.is_float:
                raise ShapeError(
                    f"{part.dtype.name} cannot be joined to {first.dtype.name}; convert with a reorder"
                )
        parts = [views.convert(builder, part, first.dtype) for part in (first, *others)]
        return views.concat(builder, parts, axis_number(self.axis, first.rank))


class Broadcast(Primitive):
    """Inserts axes of size 1 at `axes` of the result (and in front, if the rank is still short), then repeats
    the input up to `shape`. Any size that divides the result's is tiled, not only 1.
    """

    type: Literal["broadcast"] = "broadcast"
    shape: Sizes
    axes: OneOrMore[Axis] = ()

    def lower(self, builder: TopologyBuilder, x: Tensor) -> Tensor:
        shape = builder.positive_sizes(self.shape)
        inserted = axis_numbers(self.axes, len(shape))
        kept = len(shape) - len(inserted)
        # clDNN writes fewer than four axes with leading 1s, which the new axes push out.
        own = iter((*[1] * kept, *x.sizes)[x.rank :])
        sizes = [1 if axis in inserted else next(own) for axis in range(len(shape))]
        lost = x.sizes[: max(x.rank - kept, 0)]
        cause = f"{list(x.sizes)} with new axes at {inserted} does not tile {list(shape)}"
        repeats = [whole // size for whole, size in zip(shape, sizes, strict=True)]
        tiled = [size * count for size, count in zip(sizes, repeats, strict=True)]
        builder.sizing.matched((sz.product(lost), *tiled), (1, *shape), cause)
        return views.fitted(
            builder, views.tile(builder, views.reshape(builder, x, sizes), repeats), shape, cause
        )


class Tile(Primitive):
    """Repeats the whole tensor `tiles` times along `axis`, as numpy's tile does."""

    type: Literal["tile"] = "tile"
    axis: Axis
    tiles: Positive

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        along = axis_number(self.axis, x.rank)
        return views.tile(builder, x, [self.tiles if axis == along else 1 for axis in range(x.rank)])


_PAD_MODES: dict[str, views.PadMode] = {"edge": "edge", "mirror": "symmetric", "mirror_101": "reflect"}


class Border(Primitive):
    """Pads. `before` and `after` have a width for every axis, or only for those after b and f.

    `constant` fills with `value`, and `zero` with 0. `edge` repeats the edge. `mirror` reflects including the
    edge, by at most the axis's size; `mirror_101` excludes it, and so reaches one less.
    """

    type: Literal["border"] = "border"
    before: OneOrMore[Count] = (0,)
    after: OneOrMore[Count] = (0,)
    mode: AnyCase[Literal["constant", "zero", "edge", "mirror", "mirror_101"]] = "constant"
    value: Number = 0.0

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        before, after = self._widths("before", self.before, x), self._widths("after", self.after, x)
        if self.mode.startswith("mirror"):
            for axis, extent in enumerate(x.sizes):
                most = extent if self.mode == "mirror" else extent - 1
                if width := max(before[axis], after[axis]):
                    cause = f"{self.mode} can pad axis {axis} of {list(x.sizes)} by at most {most}"
                    builder.sizing.require_room(width, most, cause)
        fill = as_type(np.asarray(self.value if self.mode == "constant" else 0), x.dtype).item()
        return views.pad(builder, x, before, after, _PAD_MODES.get(self.mode, "constant"), fill)

    @staticmethod
    def _widths(name: str, widths: Sequence[int], x: Tensor) -> Sequence[int]:
        if len(widths) == x.rank or tuple(widths) == (0,):
            return repeated(name, widths, x.rank)
        if len(widths) not in (1, x.rank - 2):
            raise ShapeError(f"{name} {list(widths)} must have a width for each axis of {list(x.sizes)}")
        return (0, 0, *per_spatial_axis(name, widths, x))
