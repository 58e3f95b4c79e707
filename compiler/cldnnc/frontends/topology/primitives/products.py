"""Convolutions and matrix products."""

from collections.abc import Sequence
from typing import Literal

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import windows as sliding
from cldnnc.frontends.lowering.deconvolution import deconvolution
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.frontends.lowering.views import Cells, convert, reshape, strided_slice
from cldnnc.frontends.shapes import fixed_shape, misfit
from cldnnc.frontends.topology.fields import Finite, Positive
from cldnnc.frontends.topology.operands import feature_count, summable
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.frontends.topology.primitives.sliding import Sliding, reaching
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Sizes


def _kernel_size(x: Tensor, weights: Tensor) -> Sequence[int]:
    if weights.rank != x.rank:
        raise misfit("weights", weights, x)
    return fixed_shape(weights, "its weights")[2:]


class Convolution(Sliding):
    """Cross-correlation over one to three axes, with zero padding. Weights are `[o, i/groups, (z,) y, x]`
    and the bias is `[o]`. An axis of size n gives `floor((n + 2*pad - dilation*(k-1) - 1) / stride) + 1`,
    unless `output_size` is given. With `groups` equal to the input's features it is depthwise.

    Weights of shape `[o, i/groups, output y, output x, y, x]` give each position a kernel of its own.
    An integer input gives `i32` with integer weights and `f32` with float weights.
    """

    type: Literal["convolution"] = "convolution"
    groups: Positive = 1

    def lower(self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        x = summable(builder, x, weights)
        per_position = x.rank > 2 and weights.rank == 2 * x.rank - 2
        windows = self._windows(x, weights.shape[x.rank :] if per_position else _kernel_size(x, weights))
        sizes = self._forced_sizes(x)
        if sizes:
            windows = [reaching(*row) for row in zip(windows, x.sizes[2:], sizes, strict=True)]
        if per_position:
            counts = sizes or sliding.window_counts(builder, x, windows)
            result = self._per_position(builder, x, weights, windows, counts)
        else:
            result = sliding.convolution(builder, x, weights, windows, self.groups)
        if sizes and sizes != result.sizes[2:]:
            result = strided_slice(builder, result, [Cells(0, size) for size in (*result.sizes[:2], *sizes)])
        return sliding.add_per_feature(builder, result, bias)

    def _per_position(
        self, builder: Builder, x: Tensor, weights: Tensor, windows: Sequence[sliding.Window], sizes: Sizes
    ) -> Tensor:
        outputs, depth = fixed_shape(weights, "its weights")[:2]
        cause = (
            f"weights per position of shape {list(weights.shape)} in {self.groups} group(s) do not fit "
            f"an input of shape {list(x.sizes)} and an output of size {list(sizes)}"
        )
        if outputs % self.groups:
            raise ShapeError(cause)
        builder.sizing.matched((depth * self.groups, *weights.shape[2 : x.rank]), (x.sizes[1], *sizes), cause)

        def product(point: Point, step: Point) -> Expr:
            cells = sliding.window_cells(windows, point, step[1:])
            value = x[(point[0], point[1] // (outputs // self.groups) * depth + step[0], *cells)]
            weight = weights[(point[1], step[0], *point[2:], *step[1:])]
            return fn.where(fn.inside(cells, x.sizes[2:]), value, 0) * weight

        total = builder.fold("add", (x.sizes[0], outputs, *sizes), (depth, *weights.shape[x.rank :]), product)
        return convert(builder, total, x.dtype)


class Deconvolution(Sliding):
    """Transposed convolution: input i and tap j add to output `i*stride + j*dilation - pad`. An axis of
    size n gives `(n-1)*stride + dilation*(k-1) + 1 - 2*pad`, unless `output_size` is given.

    Weights are `[o, i/groups, (z,) y, x]`, with the output feature first, unlike ONNX and PyTorch.
    """

    type: Literal["deconvolution"] = "deconvolution"
    groups: Positive = 1

    def lower(self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        windows = self._windows(x, _kernel_size(x, weights))
        sizes = self._spread_sizes(builder, x, windows)
        result = deconvolution(builder, summable(builder, x, weights), weights, windows, sizes, self.groups)
        return sliding.add_per_feature(builder, result, bias)


class FullyConnected(Primitive):
    """`x @ weights.T + bias`, where x is flattened after b in logical order, whatever its format.
    Weights are `[o,i]` (further axes are flattened too), the bias is `[o]` and the result is `[b,o]`.
    Types are as for `convolution`.
    """

    type: Literal["fully_connected"] = "fully_connected"

    def lower(self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        feature_count(x)
        depth = sz.product(x.sizes[1:])
        cause = f"the input {list(x.sizes)} needs weights of shape [o, {depth}], not {list(weights.sizes)}"
        if weights.rank < 2:
            raise ShapeError(cause)
        depth = builder.sizing.unified(depth, sz.product(weights.sizes[1:]), cause)
        rows = reshape(builder, summable(builder, x, weights), (x.sizes[0], depth))
        columns = transposed(builder, reshape(builder, weights, (weights.sizes[0], depth)))
        product = matmul(builder, rows, columns)
        return sliding.add_per_feature(builder, product, bias)


class Gemm(Primitive):
    """`alpha * (a @ b) + beta * c` on the last two axes, after the transpositions. Leading axes of a and b
    broadcast; c has the shape of the result. Types are as for `convolution`.
    """

    type: Literal["gemm"] = "gemm"
    transpose_a: bool = False
    transpose_b: bool = False
    alpha: Finite = 1.0
    beta: Finite = 1.0

    def lower(self, builder: Builder, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        if min(a.rank, b.rank) < 2:
            raise ShapeError(f"{list(a.sizes)} and {list(b.sizes)} are not both matrices")
        left = summable(builder, transposed(builder, a) if self.transpose_a else a, b)
        product = matmul(builder, left, transposed(builder, b) if self.transpose_b else b)
        if c is not None:
            cause = f"c has the shape {list(c.sizes)}, but the product has {list(product.sizes)}"
            builder.sizing.matched(c.sizes, product.sizes, cause)

        def element(point: Point) -> Expr:
            scaled = product[point] if self.alpha == 1 else product[point] * self.alpha
            if c is None or self.beta == 0:
                return scaled
            return scaled + (c[point] if self.beta == 1 else c[point] * self.beta)

        return builder.compute(product.sizes, product.dtype, element)
