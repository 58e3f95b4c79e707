"""The parameters that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import replace

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering.windows import Window
from cldnnc.frontends.topology.fields import Count, OneOrMore, Positive
from cldnnc.frontends.topology.operands import per_spatial_axis
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import Shape
from cldnnc.ir.expr import ShapeError, Tensor
from cldnnc.ir.sizes import Size, Sizes


class Sliding(Primitive):
    stride: OneOrMore[Positive] = (1,)
    pad: OneOrMore[OneOrMore[Count]] = ((0,),)
    pad_before: OneOrMore[Count] | None = None
    pad_after: OneOrMore[Count] | None = None
    dilation: OneOrMore[Positive] = (1,)
    output_size: OneOrMore[Positive] | None = None

    def _windows(self, x: Tensor, size: Sequence[int]) -> list[Window]:
        size, pads = per_spatial_axis("size", size, x), self.pad
        if len(pads) not in (1, len(size)) or any(len(pad) not in (1, 2) for pad in pads):
            raise ShapeError(f"pad needs a number or a pair [before, after] for each of {len(size)} axes")
        columns = (
            size,
            per_spatial_axis("stride", self.stride, x),
            per_spatial_axis("dilation", self.dilation, x),
            per_spatial_axis("pad_before", self.pad_before or [pad[0] for pad in pads], x),
            per_spatial_axis("pad_after", self.pad_after or [pad[-1] for pad in pads], x),
        )
        return [Window(*row) for row in zip(*columns, strict=True)]

    def _forced_sizes(self, x: Tensor) -> Shape | None:
        return None if self.output_size is None else spatial_sizes(self.output_size, x)

    def _spread_sizes(self, builder: Builder, x: Tensor, windows: Sequence[Window]) -> Sizes:
        """The extents that the windows cover when one is laid out for each cell of `x`."""
        sizes = self._forced_sizes(x) or [w.covered(n) for w, n in zip(windows, x.sizes[2:], strict=True)]
        for size in sizes:
            builder.sizing.require_room(1, size, f"the padding leaves an output of size {list(sizes)}")
        return tuple(sz.maximum(size, 0) for size in sizes)


def spatial_sizes(output_size: Sequence[int], x: Tensor) -> Shape:
    """clDNN gives a whole shape here, of which only the axes after b and f count."""
    return per_spatial_axis("output_size", output_size[2:] if len(output_size) == x.rank else output_size, x)


def reaching(window: Window, extent: Size, count: int) -> Window:
    """The window with enough padding after the input for `count` steps."""
    return replace(window, after=max(sz.highest(window.covered(count) + window.after - extent), 0))
