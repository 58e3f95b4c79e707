"""Reductions and normalisations."""

from __future__ import annotations

from typing import Literal

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import reductions
from cldnnc.frontends.lowering.views import convert, reshape
from cldnnc.frontends.lowering.windows import local_response_norm
from cldnnc.frontends.topology.fields import AnyCase, Axis, Finite, NotNegative, OneOrMore, Positive
from cldnnc.frontends.topology.operands import axis_numbers, feature_count, need_floats, per_feature
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor


def _axes_from(first: int, x: Tensor) -> range:
    if x.rank <= first:
        leading = "b" if first == 1 else "b and f"
        raise ShapeError(f"the input of shape {list(x.sizes)} has no axes after {leading}")
    return range(first, x.rank)


class Reduce(Primitive):
    """Reduces over `axes`, which are dropped unless `keep_dims` is set.

    `l1` sums absolute values, `l2` is the root of `sum_square`, `log_sum` is the logarithm of the sum, and
    `log_sum_exp` does not overflow. The logical modes take nonzero as true and give `i8`; the others keep
    the type. f16 is summed in f32. The `mean` of integers is exact and truncated, however large their sum.
    """

    type: Literal["reduce"] = "reduce"
    mode: AnyCase[reductions.ReduceMode]
    axes: OneOrMore[Axis]
    keep_dims: bool = False

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        result = reductions.reduce(builder, x, self.mode, axis_numbers(self.axes, x.rank), self.keep_dims)
        return convert(builder, result, DType.i8) if result.dtype is DType.bool else result


class Contract(Primitive):
    """The forerunner of `reduce`. The kept axes move to the right and 1s fill the left: reducing y of
    `[b,f,y,x]` gives `[1,b,f,x]`. The type stays.
    """

    type: Literal["contract"] = "contract"
    mode: AnyCase[Literal["sum", "prod", "all", "any", "max"]]
    axes: OneOrMore[Axis]

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        mode: reductions.ReduceMode = (
            "logical_and" if self.mode == "all" else "logical_or" if self.mode == "any" else self.mode
        )
        kept = reductions.reduce(builder, x, mode, axis_numbers(self.axes, x.rank), keep_dims=False)
        return reshape(builder, convert(builder, kept, x.dtype), (*[1] * len(self.axes), *kept.sizes))


class Softmax(Primitive):
    """`exp(x - max) / sum`, jointly over all of `axes`. The default is every axis after b, as in clDNN."""

    type: Literal["softmax"] = "softmax"
    axes: OneOrMore[Axis] | None = None

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        need_floats(x)
        if self.axes == ():
            raise ShapeError("'axes' is empty; leave it out for every axis after b")
        return reductions.softmax(builder, x, axis_numbers(self.axes or _axes_from(1, x), x.rank))


class BatchNorm(Primitive):
    """`(x - mean) / sqrt(variance + epsilon) * scale + shift`, with vectors of shape `[f]`. The order of the
    inputs is not that of ONNX. The root is taken in f32, so `epsilon` is not raised for f16 as in clDNN.
    """

    type: Literal["batch_norm"] = "batch_norm"
    epsilon: NotNegative = 1e-5

    def lower(
        self,
        builder: Builder,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        scale: Tensor | None = None,
        shift: Tensor | None = None,
    ) -> Tensor:
        need_floats(x)

        def vectors(**given: Tensor | None) -> list[Tensor]:
            return [per_feature(builder, item, x, role) for role, item in given.items() if item is not None]

        def gain(spread: Expr, by: Expr | float = 1.0) -> Expr:
            return by / fn.sqrt(spread + self.epsilon)

        def normalised(value: Expr, times: Expr, centre: Expr, plus: Expr | None = None) -> Expr:
            return (value - centre) * times if plus is None else (value - centre) * times + plus

        factor = builder.elementwise(gain, *vectors(variance=variance, scale=scale), dtype=DType.f32)
        return builder.elementwise(normalised, x, factor, *vectors(mean=mean, shift=shift), dtype=x.dtype)


class Lrn(Primitive):
    """Local response normalisation: `x * (k + alpha * S / N) ** -beta`, where S sums the squares in a window.

    The window has `size` features, or within a channel `size` cells on each axis after b and f. N counts
    its cells, also at the edges. It starts `floor((size-1) / 2)` before the element.
    Squares are taken in f32.
    """

    type: Literal["lrn"] = "lrn"
    size: Positive
    k: Finite = 1.0
    alpha: Finite = 1e-4
    beta: Finite = 0.75
    region: AnyCase[Literal["across_channel", "within_channel"]] = "across_channel"

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        need_floats(x)
        feature_count(x)
        axes = [1] if self.region == "across_channel" else _axes_from(2, x)
        # A window that covers everything from anywhere gains nothing by growing.
        size = min(self.size, 2 * max(x.shape[axis] for axis in axes) - 1)
        alpha = self.alpha * (size / self.size) ** len(axes)
        return local_response_norm(builder, x, axes, size, self.k, alpha, self.beta)


class Mvn(Primitive):
    """Subtracts the mean of each feature map, or with `across_channels` of each batch, and then divides by
    `sqrt(variance + epsilon)`. The variance is that of the population.
    """

    type: Literal["mvn"] = "mvn"
    across_channels: bool = False
    normalize_variance: bool = True
    epsilon: NotNegative = 1e-10

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        need_floats(x)
        _, variance, centred = reductions.moments(builder, x, _axes_from(1 if self.across_channels else 2, x))
        if not self.normalize_variance:
            return convert(builder, centred, x.dtype)
        return builder.elementwise(
            lambda value, spread: value / fn.sqrt(spread + self.epsilon), centred, variance, dtype=x.dtype
        )


class Normalize(Primitive):
    """`scale * x / sqrt(epsilon + sum(x**2))`, summed over f, or with `across_spatial` over all axes after b.
    `scale` has one value, or one per feature.

    Short vectors are normalised like any other; clDNN gives 0 when the sum is at most 1e-4.
    """

    type: Literal["normalize"] = "normalize"
    across_spatial: bool = True
    epsilon: NotNegative = 1e-10

    def lower(self, builder: Builder, x: Tensor, scale: Tensor) -> Tensor:
        need_floats(x)
        factor = per_feature(builder, scale, x, "scale", shared=True)
        axes = range(1, x.rank) if self.across_spatial else [1]
        squares = reductions.fold_axes(builder, "add", axes, lambda value: value * value, x)

        def normalised(value: Expr, by: Expr, total: Expr) -> Expr:
            length = fn.sqrt(total + self.epsilon)
            return fn.where(fn.equal(length, 0), 0, value / length) * by

        return builder.elementwise(normalised, x, factor, squares)
