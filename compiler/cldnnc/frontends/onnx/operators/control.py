"""Control flow, settled at compile time: loops are unrolled."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldnnc.common import limits
from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.errors import NotConstantError, UnsupportedError
from cldnnc.frontends.onnx.operators.forecast import Iteration, has_plain_condition, is_sample, stack
from cldnnc.frontends.onnx.registry import Call, Value, operator, single
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise UnsupportedError("its subgraph must give tensors of fixed shapes")
    return tensors


def _check_iterations(count: float) -> None:
    if count > limits.MAX_LOOP_ITERATIONS:
        raise UnsupportedError(f"it runs more than the limit of {limits.MAX_LOOP_ITERATIONS:,} iterations")


@operator("If")
def branch(call: Call, condition: Tensor) -> Sequence[Value]:
    """On a condition known only at run time, both branches run and the results are chosen between."""
    if (known := call.known_number(condition)) is not None:
        with call.builder.tally.choice():
            return call.run(call["then_branch" if known else "else_branch"], [])
    builder = call.builder
    flag = views.reshape(builder, single(condition), ())
    with builder.only_if(flag):
        taken = _tensors(call.run(call["then_branch"], []))
    with builder.only_if(builder.elementwise(Expr.__invert__, flag)):
        otherwise = _tensors(call.run(call["else_branch"], []))
    if [(item.shape, item.dtype) for item in taken] != [(item.shape, item.dtype) for item in otherwise]:
        raise NotConstantError(condition)
    return [builder.elementwise(fn.where, flag, *pair) for pair in zip(taken, otherwise, strict=True)]


@operator("Loop")
def loop(
    call: Call, limit: Tensor | None = None, condition: Tensor | None = None, *carried: Value
) -> Sequence[Value]:
    """As in ONNX Runtime, the body's condition can end a loop that was given none."""
    builder, count = call.builder, len(carried)
    going = condition or builder.constant(True)
    rows: list[list[Tensor]] = []
    skipped = 0
    while (not limit or len(rows) < call.number(limit)) and call.number(going):
        _check_iterations(len(rows) + 1)
        iteration, number = Iteration(builder, carried), builder.constant(len(rows), DType.i64)
        results = call.run(call["body"], [number, going, *carried])
        if results[0] is going:  # nothing will end it early
            _check_iterations(call.number(limit) if limit else math.inf)
        going, *row = _tensors([results[0], *results[1 + count :]])
        carried = tuple(results[1 : 1 + count])
        rows.append(row)
        if not is_sample(builder, len(rows)):
            continue
        is_typical = iteration.is_typical([number], carried)
        if is_typical or has_plain_condition(call["body"]):
            most = min(call.number(limit) if limit else math.inf, limits.MAX_LOOP_ITERATIONS + 1)
            length = iteration.length(number, single(going), carried, int(most)) or len(rows)
            _check_iterations(length)
            if iteration.skips(length - len(rows), is_typical):
                carried, skipped = tuple(iteration.stand_ins(carried)), length - len(rows)
                break
    return [*carried, *(stack(builder, parts, 0, skipped) for parts in zip(*rows, strict=True))]


@operator("Scan")
def scan(call: Call, *inputs: Tensor) -> Sequence[Value]:
    if call.version < 9:
        raise UnsupportedError("its form in opset 8 is not supported; convert the model to opset 9 or later")
    builder, count = call.builder, len(inputs) - call["num_scan_inputs"]
    states: Sequence[Value] = inputs[:count]

    def way(side: str, at: int) -> tuple[int, int]:
        """The axis of an input or output, and whether it runs backward."""
        axes, directions = call[f"scan_{side}_axes"], call[f"scan_{side}_directions"]
        return axes[at] if axes else 0, directions[at] if directions else 0

    scanned = [(x, *way("input", at)) for at, x in enumerate(inputs[count:])]
    lengths = {x.shape[axis] for x, axis, _ in scanned}
    if len(lengths) != 1 or 0 in lengths:
        raise ShapeError("its scanned inputs must have one length, of at least 1")
    length, rows, skipped = lengths.pop(), [], 0
    _check_iterations(length)
    for time in range(length):
        iteration = Iteration(builder, states)
        slices = [
            views.entry(builder, x, axis, length - 1 - time if back else time) for x, axis, back in scanned
        ]
        results = call.run(call["body"], [*states, *slices])
        states = results[:count]
        rows.append(_tensors(results[count:]))
        if not is_sample(builder, len(rows)):
            continue
        if iteration.skips(length - len(rows), iteration.is_typical(slices, states)):
            states, skipped = iteration.stand_ins(states), length - len(rows)
            break
    outputs = [(parts, *way("output", at)) for at, parts in enumerate(zip(*rows, strict=True))]
    stacks = [stack(builder, parts[::-1] if back else parts, axis, skipped) for parts, axis, back in outputs]
    return [*states, *stacks]
