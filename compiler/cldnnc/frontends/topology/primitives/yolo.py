"""The layers of YOLO v2 and v3."""

from typing import Literal

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering.reductions import softmax
from cldnnc.frontends.lowering.views import narrow, permute, reshape
from cldnnc.frontends.topology.fields import Count, Positive
from cldnnc.frontends.topology.operands import need_axes, need_floats
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import functions as fn
from cldnnc.ir.expr import Expr, Tensor


class RegionYolo(Primitive):
    """Each anchor has `coords` box values, an objectness and `classes` scores as its features. The two centre
    coordinates and the objectness go through the logistic function; box sizes stay.

    With `do_softmax` there are `num` anchors, the scores go through a softmax, and the result is
    `[b,f*y*x,1,1]`. Without it there are `mask_size` anchors (`num`, if that is 0), the scores go through
    the logistic function, and the shape stays.
    """

    type: Literal["region_yolo"] = "region_yolo"
    coords: Positive = 4
    classes: Positive
    num: Positive = 1
    mask_size: Count = 0
    do_softmax: bool = True

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        need_floats(x)
        need_axes(x, "bfyx")
        anchors = self.num if self.do_softmax else self.mask_size or self.num
        entries = self.coords + 1 + self.classes
        batch, features, height, width = x.sizes
        cause = f"{anchors} anchor(s) of {entries} values do not make the features of {list(x.sizes)}"
        features = builder.sizing.unified(features, anchors * entries, cause)
        grid, first_class = reshape(builder, x, (batch, anchors, entries, height * width)), self.coords + 1
        shares = softmax(builder, narrow(builder, grid, 2, range(first_class, entries)), [2])

        def element(point: Point) -> Expr:
            entry = fn.position(point[2])
            value = fn.where((entry >= 2) & (entry < self.coords), grid[point], fn.sigmoid(grid[point]))
            share = shares[(*point[:2], point[2] - first_class, point[3])]
            return fn.where(entry >= first_class, share, value) if self.do_softmax else value

        result = builder.compute(grid.sizes, x.dtype, element)
        return reshape(
            builder, result, (batch, features * height * width, 1, 1) if self.do_softmax else x.sizes
        )


class ReorgYolo(Primitive):
    """Darknet's reorg, which gives `[b,f*s*s,y/s,x/s]` for the stride s but is not ONNX SpaceToDepth: it
    views the input as `[b,f/(s*s),y*s,x*s]`, applies space-to-depth to that, and reshapes.
    """

    type: Literal["reorg_yolo"] = "reorg_yolo"
    stride: Positive

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        need_axes(x, "bfyx")
        (batch, features, height, width), step = x.sizes, self.stride
        cause = f"the stride {step} must divide y and x of {list(x.sizes)}, and its square the features"
        builder.sizing.unified(features % step**2 + height % step + width % step, 0, cause)
        blocks = reshape(builder, x, (batch, features // step**2, height, step, width, step))
        moved = permute(builder, blocks, (0, 3, 5, 1, 2, 4))
        return reshape(builder, moved, (batch, features * step**2, height // step, width // step))
