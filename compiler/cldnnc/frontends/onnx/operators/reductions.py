"""Reductions, running sums and rankings."""

from __future__ import annotations

from cldnnc.frontends.lowering import reductions, views
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor

_MODES: dict[str, reductions.ReduceMode] = {
    "ReduceSum": "sum", "ReduceMean": "mean", "ReduceMax": "max", "ReduceMin": "min", "ReduceProd": "prod",
    "ReduceL1": "l1", "ReduceL2": "l2", "ReduceSumSquare": "sum_square", "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
}  # fmt: skip


@operator(*_MODES)
def reduce(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    along = call.setting("axes", axes) or ([] if call["noop_with_empty_axes"] else range(x.rank))
    distinct = sorted({views.checked_axis(axis, x.rank) for axis in along})
    return reductions.reduce(call.builder, x, _MODES[call.operator], distinct, bool(call["keepdims"]))


@operator("ArgMax", "ArgMin")
def arg_extreme(call: Call, x: Tensor) -> Tensor:
    builder, axis, last = call.builder, call["axis"], bool(call["select_last_index"])
    found = reductions.arg_extreme(builder, x, "max" if call.operator == "ArgMax" else "min", axis, last)
    found = views.convert(builder, found, DType.i64)
    return found if call["keepdims"] else views.drop_axes(builder, found, [axis])


@operator("TopK")
def top_k(call: Call, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    builder, count = call.builder, call.number(k) if k else call["k"]
    positions = reductions.top_positions(builder, x, call["axis"], count, bool(call.get("largest", 1)))
    return [
        views.take_along(builder, x, positions, call["axis"]),
        views.convert(builder, positions, DType.i64),
    ]


@operator("CumSum", "CumProd")
def cumulative(call: Call, x: Tensor, along: Tensor) -> Tensor:
    builder, axis = call.builder, views.checked_axis(call.number(along), x.rank)
    is_sum = call.operator == "CumSum"

    def directed(tensor: Tensor) -> Tensor:
        return views.narrow(builder, tensor, axis, range(x.shape[axis])[::-1]) if call["reverse"] else tensor

    terms = directed(x)
    if call["exclusive"]:
        shift = [int(at == axis) for at in range(x.rank)]
        terms = views.pad(builder, terms, shift, [-step for step in shift], fill=0 if is_sum else 1)
    return directed(reductions.cumulative(builder, terms, "add" if is_sum else "mul", axis))
