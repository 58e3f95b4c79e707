"""Reductions, running sums and rankings."""

from cldnnc.frontends.lowering import reductions, views
from cldnnc.frontends.onnx.registry import Call, operator, single
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor

_MODES: dict[str, reductions.ReduceMode] = {
    "ReduceSum": "sum", "ReduceMean": "mean", "ReduceMax": "max", "ReduceMin": "min", "ReduceProd": "prod",
    "ReduceL1": "l1", "ReduceL2": "l2", "ReduceSumSquare": "sum_square", "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
}  # fmt: skip


def _reduced_axes(call: Call, x: Tensor, axes: Tensor | None = None) -> list[int]:
    along = call.setting("axes", axes) or ([] if call["noop_with_empty_axes"] else range(x.rank))
    return sorted({views.checked_axis(axis, x.rank) for axis in along})


def spelled_out_moments(call: Call, x: Tensor, mean: Tensor) -> reductions.Moments | None:
    """If `mean` is that of `x`, as where an exporter has spelled out a normalisation."""
    origin = call.origin(mean, "ReduceMean")
    if not origin or origin[1][0] is not x or not x.dtype.is_float or mean.rank != x.rank:
        return None
    averaging, inputs = origin
    key = "moments", *call.builder.regions.open
    if key not in averaging.derived:
        axes = _reduced_axes(averaging, *inputs)
        averaging.derived[key] = reductions.moments(call.builder, x, axes, mean)
    moments: reductions.Moments = averaging.derived[key]
    return moments


def _spelled_out_variance(call: Call, squares: Tensor, axes: list[int]) -> Tensor | None:
    """The mean of `squares`, if they are those of a tensor minus its mean over the same axes."""
    origin = call.origin(squares, "Pow") or call.origin(squares, "Mul")
    if not origin or not (difference := call.origin(origin[1][0], "Sub")):
        return None
    squaring, (base, other) = origin
    is_square = other is base if squaring.operator == "Mul" else call.known_number(other) == 2
    moments = spelled_out_moments(call, *difference[1]) if is_square and base.sizes == squares.sizes else None
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(squares.sizes))
    if not moments or moments.variance.sizes != kept:
        return None
    # Both layers keep a node, so that `keep_f32` can still name them.
    with call.builder.layer(squaring.layer):
        variance = views.copy(call.builder, moments.variance)
    return views.copy(call.builder, variance)


@operator(*_MODES)
def reduce(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    builder, along = call.builder, _reduced_axes(call, x, axes)
    # The variance that came with the mean saves a pass over the row.
    if call.operator == "ReduceMean" and (variance := _spelled_out_variance(call, x, along)):
        variance = views.convert(builder, variance, x.dtype)
        return variance if call["keepdims"] else views.drop_axes(builder, variance, along)
    return reductions.reduce(builder, x, _MODES[call.operator], along, bool(call["keepdims"]))


@operator("ArgMax", "ArgMin")
def arg_extreme(call: Call, x: Tensor) -> Tensor:
    builder, axis, last = call.builder, call["axis"], bool(call["select_last_index"])
    found = reductions.arg_extreme(builder, x, "max" if call.operator == "ArgMax" else "min", axis, last)
    builder.sizing.require_filled(x.sizes, found.sizes, "an empty axis has no position to give")
    found = views.convert(builder, found, DType.i64)
    return found if call["keepdims"] else views.drop_axes(builder, found, [axis])


@operator("TopK")
def top_k(call: Call, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    builder, count = call.builder, call.sizes(single(k))[0] if k else call["k"]
    positions = reductions.top_positions(builder, x, call["axis"], count, bool(call.get("largest", 1)))
    return [
        views.take_along(builder, x, positions, call["axis"]),
        views.convert(builder, positions, DType.i64),
    ]


@operator("CumSum", "CumProd")
def cumulative(call: Call, x: Tensor, along: Tensor) -> Tensor:
    builder, axis = call.builder, views.checked_axis(call.number(along), x.rank)
    is_sum = call.operator == "CumSum"
    backward = views.Cells(x.sizes[axis] - 1, x.sizes[axis], -1)

    def directed(tensor: Tensor) -> Tensor:
        return views.narrow(builder, tensor, axis, backward) if call["reverse"] else tensor

    terms = directed(x)
    if call["exclusive"]:
        shift = [int(at == axis) for at in range(x.rank)]
        terms = views.pad(builder, terms, shift, [-step for step in shift], fill=0 if is_sum else 1)
    return directed(reductions.cumulative(builder, terms, "add" if is_sum else "mul", axis))
