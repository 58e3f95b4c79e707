"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from cldnnc.common import limits
from cldnnc.common.log import log
from cldnnc.frontends.lowering import branches, loops, views
from cldnnc.frontends.onnx.errors import Failure, UnlikeBranchesError, UnsupportedError
from cldnnc.frontends.onnx.lists import Appender
from cldnnc.frontends.onnx.model import Body
from cldnnc.frontends.onnx.registry import Call, TensorList, Value, operator, scalar, single
from cldnnc.frontends.sizing import LONGEST
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Size

Lowering = Callable[[], Sequence[Value]]


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise UnsupportedError("a sequence can only be carried by a Loop, and not stacked or scanned")
    return tensors


@operator("If")
def branch(call: Call, condition: Tensor) -> Sequence[Value]:
    if (known := call.known_number(condition)) is not None:
        return call.run(call["then_branch" if known else "else_branch"], [])
    failures: list[Failure] = []

    def lower(name: str) -> Sequence[Tensor] | None:
        outcome = call.attempt(lambda: call.run(call[name], []))
        if not isinstance(outcome, Failure):
            if any(isinstance(value, TensorList) for value in outcome):
                raise branches.UnlikeError("its branches give sequences, which must become tensors")
            return _tensors(outcome)
        failures.append(outcome)
        if name == "else_branch" and (len(failures) > 1 or not failures[0].is_of_shapes):
            raise reduce(Failure.joined, failures)
        branches.fail_if_taken(call.builder, name, outcome.cause)
        return None

    try:
        sides = (partial(lower, name) for name in ("then_branch", "else_branch"))
        results = branches.choose(call.builder, scalar(condition), *sides)
    except branches.UnlikeError as error:
        advice = "unless the condition is a constant in each plan, as --dim n=1,2..8 makes one on n == 1"
        raise UnlikeBranchesError(condition, f"{error} before the graph ends, {advice}") from None
    for failure in failures:
        if not failure.is_of_shapes:
            raise failure
        log.info("a run will fail if %r takes the branch in which %s", call.layer, failure.cause)
    return results


def _looped_or_unrolled(
    call: Call, looped: Lowering, unrolled: Lowering, is_single: bool, first: Lowering | None = None
) -> Sequence[Value]:
    """Unrolling is for a body that needs what only the compiler has, such as constants that change."""
    failures = {}
    ways = (first, unrolled, looped) if first else (looped, unrolled)
    for lower in (unrolled, looped) if call.unrolls or is_single else ways:
        outcome = call.attempt(lower)
        if not isinstance(outcome, Failure):
            return outcome
        failures[lower] = outcome
    if needed := failures[unrolled].not_constant:  # with those, it might be unrolled
        failures[looped].not_constant += needed
        raise failures[looped]
    raise failures[looped].joined(failures[unrolled])


def _require_few(iterations: int) -> None:
    if iterations > limits.MAX_UNROLLED_ITERATIONS:
        raise UnsupportedError(
            f"it would have to be unrolled, past the limit of {limits.MAX_UNROLLED_ITERATIONS:,} iterations"
        )


def _iteration(
    call: Call, before: Sequence[Tensor], results: Sequence[Value], going: Expr | None = None
) -> loops.Iteration:
    tensors = _tensors(results)
    if len(tensors) < len(before):
        raise ShapeError(f"its body takes {len(before)} values from the last iteration, but gives fewer")
    appended = {}
    for number, (old, new) in enumerate(zip(before, tensors, strict=False)):
        if (origin := call.origin(new, "Concat")) and len(origin[1]) == 2 and origin[1][0] is old:
            appended[number] = origin[1][1], origin[0]["axis"] % new.rank
    return loops.Iteration(tensors[: len(before)], tensors[len(before) :], going, appended)


@operator("Loop")
def loop(
    call: Call, limit: Tensor | None = None, condition: Tensor | None = None, *initial: Value
) -> Sequence[Value]:
    """As in ONNX Runtime, the body's condition can end a loop that was given none."""
    builder, graph = call.builder, call["body"]
    if (scans := len(graph.outputs) - 1 - len(initial)) < 0:
        raise ShapeError(f"its body takes {len(initial)} values from the last iteration, but gives fewer")
    # As in ONNX Runtime, the iteration's number has the rank that the body declares.
    counter_shape = (1,) if graph.input_ranks[:1] == (1,) else ()
    holds = builder.compute(condition.shape if condition else (), DType.bool, lambda _: True)
    known = call.known_number(limit) if limit else None
    # With a constant count, items of several shapes are better unrolled: their sizes stay known.
    appenders = {
        at: Appender(builder, x, known is None) for at, x in enumerate(initial) if isinstance(x, TensorList)
    }

    def unless_true(flag: Tensor) -> Expr | None:
        return None if call.known_number(flag) else scalar(flag)

    def body(number: Size | Expr, carried: Sequence[Tensor]) -> loops.Iteration:
        counter, tensors = builder.compute(counter_shape, DType.i64, lambda _: number), iter(carried)
        values = [appenders[at].carried if at in appenders else next(tensors) for at in range(len(initial))]
        flag, *results = call.run(graph, [counter, holds, *values])
        others = [x for at, x in enumerate(results) if at not in appenders]
        others += (row for at, appender in appenders.items() for row in appender.rows(results[at]))
        (going,) = _tensors([flag])
        return _iteration(call, carried, others, None if going is condition else unless_true(going))

    def looped(must_reach_limit: bool = False) -> Sequence[Value]:
        count = _count(call, limit) if limit else None
        starts = unless_true(condition) if condition else None
        last, stacks = loops.repeat(
            builder, count, [x for x in initial if isinstance(x, Tensor)], body, starts
        )
        if must_reach_limit and stacks[0].sizes[0] != stacks[0].shape[0]:
            raise UnsupportedError("it may end early")
        tensors, added = iter(last), iter(stacks[scans:])
        results = (
            appenders[at].last(added) if at in appenders else next(tensors) for at in range(len(initial))
        )
        return [*results, *stacks[:scans]]

    def unrolled() -> Sequence[Value]:
        going, carried, rows = condition or holds, initial, list[list[Tensor]]()
        most, is_steady = call.number(limit) if limit else LONGEST, _has_steady_condition(graph)
        with call.count.unrolling(graph, most if is_steady and most <= limits.MAX_UNROLLED_ITERATIONS else 1):
            while len(rows) < most and call.number(going):
                _require_few(most if is_steady and rows else len(rows) + 1)
                counter = builder.constant(np.full(counter_shape, len(rows)), DType.i64)
                results = call.run(graph, [counter, going, *carried])
                going, *row = _tensors([results[0], *results[1 + len(initial) :]])
                carried = tuple(results[1 : 1 + len(initial)])
                rows.append(row)
        if not rows and call.output_count > len(initial):
            raise UnsupportedError("it never runs, and the shapes of its stacks cannot be worked out")
        return [*carried, *(views.stack(builder, parts, 0) for parts in zip(*rows, strict=True))]

    # If constants end it early, only unrolling keeps the stacks at their true, fixed length.
    first = partial(looped, must_reach_limit=True) if (scans or appenders) and known is not None else None
    return _looped_or_unrolled(call, looped, unrolled, known == 1, first)


def _has_steady_condition(body: Body) -> bool:
    """Whether it is the same after every iteration."""
    read = {body.outputs[0], *(name for node in body.nodes_for(body.outputs[:1]) for name in node.reads)}
    return read.isdisjoint([*body.inputs[:1], *body.inputs[2:]])


def _count(call: Call, limit: Tensor) -> Size | Expr:
    """A size, if it has a bound."""
    (size,) = call.sizes(single(limit))
    return size if sz.highest(size) < LONGEST else scalar(limit)


@operator("Scan")
def scan(call: Call, *inputs: Tensor) -> Sequence[Value]:
    if call.version < 9:
        raise UnsupportedError("its form in opset 8 is not supported; convert the model to opset 9 or later")
    builder, count = call.builder, len(inputs) - call["num_scan_inputs"]

    def way(side: str, at: int) -> tuple[int, int]:
        """The axis of an input or output, and whether it runs backward."""
        axes, directions = call[f"scan_{side}_axes"], call[f"scan_{side}_directions"]
        return axes[at] if axes else 0, directions[at] if directions else 0

    scanned = [(x, *way("input", at)) for at, x in enumerate(inputs[count:])]
    lengths = [x.sizes[views.checked_axis(axis, x.rank)] for x, axis, _ in scanned]
    length = reduce(partial(builder.sizing.unified, cause="its scanned inputs differ in length"), lengths)
    ways = [way("output", at) for at in range(len(call["body"].outputs) - count)]

    def body(time: Size | Expr, states: Sequence[Tensor]) -> loops.Iteration:
        assert not isinstance(time, Expr)
        slices = [
            loops.entry_at(builder, x, axis, length - 1 - time if back else time) for x, axis, back in scanned
        ]
        return _iteration(call, states, call.run(call["body"], [*states, *slices]))

    def looped() -> Sequence[Value]:
        backwards = {at for at, (_, back) in enumerate(ways) if back}
        last, stacks = loops.repeat(builder, length, inputs[:count], body, backwards=backwards)
        return [*last, *(first_axis_to(x, axis) for x, (axis, _) in zip(stacks, ways, strict=True))]

    def first_axis_to(x: Tensor, axis: int) -> Tensor:
        axis = views.checked_axis(axis, x.rank)
        return views.permute(builder, x, [*range(1, axis + 1), 0, *range(axis + 1, x.rank)])

    def unrolled() -> Sequence[Value]:
        steps = call.number(builder.tensor_of([length]))
        _require_few(steps)
        done = [loops.Iteration(inputs[:count])]
        with call.count.unrolling(call["body"], steps):
            for time in range(steps):
                done.append(body(time, done[-1].carried))
        columns = zip(zip(*(each.rows for each in done[1:]), strict=True), ways, strict=False)
        stacks = [
            views.stack(builder, parts[::-1] if back else parts, axis) for parts, (axis, back) in columns
        ]
        return [*done[-1].carried, *stacks]

    return _looped_or_unrolled(call, looped, unrolled, is_single=length == 1)
