"""Recurrent layers, unrolled. One matmul projects the inputs of all steps; each step adds its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor

Activation = Callable[[Expr], Expr]
States = Sequence[Tensor]  # each `[batch, hidden]`; the first is the step's output
Cell = Callable[[Tensor, States], States]  # from a step's projected input and the states, the next states


@dataclass(frozen=True)
class Projection:
    """`x @ weights.T + bias`, with the gates side by side in the result."""

    weights: Tensor
    bias: Tensor | None = None

    def bind(self, builder: Builder) -> Callable[[Tensor], Tensor]:
        columns, bias = transposed(builder, self.weights), self.bias

        def project(x: Tensor) -> Tensor:
            product = matmul(builder, x, columns)
            return builder.elementwise(Expr.__add__, product, bias) if bias else product

        return project

    def rows(self, builder: Builder, cells: range) -> Projection:
        bias = self.bias and views.narrow(builder, self.bias, 0, cells)
        return Projection(views.narrow(builder, self.weights, 0, cells), bias)


def _gates(builder: Builder, joined: Tensor, count: int) -> list[Tensor]:
    return views.split_into(builder, joined, -1, [joined.shape[-1] // count] * count)


def simple_cell(builder: Builder, recurrent: Projection, activation: Activation) -> Cell:
    project = recurrent.bind(builder)

    def step(given: Tensor, states: States) -> States:
        return [builder.elementwise(lambda x, h: activation(x + h), given, project(states[0]))]

    return step


def gru_cell(
    builder: Builder, recurrent: Projection, activations: Sequence[Activation], linear_before_reset: bool
) -> Cell:
    """The gates are update, reset and new."""
    gate, squash = activations
    size = recurrent.weights.shape[1]
    project = (recurrent if linear_before_reset else recurrent.rows(builder, range(2 * size))).bind(builder)
    project_new = recurrent.rows(builder, range(2 * size, 3 * size)).bind(builder)

    def step(given: Tensor, states: States) -> States:
        (hidden,) = states
        inputs = _gates(builder, given, 3)
        past = _gates(builder, project(hidden), 3 if linear_before_reset else 2)
        update, reset = (builder.elementwise(lambda x, h: gate(x + h), inputs[at], past[at]) for at in (0, 1))
        kept = builder.elementwise(Expr.__mul__, reset, past[2] if linear_before_reset else hidden)
        memory = kept if linear_before_reset else project_new(kept)
        new = builder.elementwise(lambda x, h: squash(x + h), inputs[2], memory)
        return [builder.elementwise(lambda share, n, h: (1 - share) * n + share * h, update, new, hidden)]

    return step


def lstm_cell(
    builder: Builder,
    recurrent: Projection,
    activations: Sequence[Activation],
    peepholes: Tensor | None = None,
    coupled: bool = False,
) -> Cell:
    project = recurrent.bind(builder)

    def step(given: Tensor, states: States) -> States:
        hidden, cell = states
        joined = builder.elementwise(Expr.__add__, given, project(hidden))
        return lstm_update(builder, joined, cell, activations, peepholes, coupled)

    return step


def lstm_update(
    builder: Builder,
    joined: Tensor,
    cell: Tensor,
    activations: Sequence[Activation],
    peepholes: Tensor | None = None,
    coupled: bool = False,
) -> States:
    """The gates are input, output, forget and cell. With `coupled`, forget is one minus input."""
    gate, squash, emit = activations
    sums = _gates(builder, joined, 4)
    peeps = _gates(builder, peepholes, 3) if peepholes else None

    def opened(at: int, seen: Tensor) -> Tensor:
        if peeps:
            return builder.elementwise(lambda x, peep, c: gate(x + peep * c), sums[at], peeps[at], seen)
        return builder.elementwise(gate, sums[at])

    enter = opened(0, cell)
    keep = builder.elementwise(lambda share: 1 - share, enter) if coupled else opened(2, cell)
    cell = builder.elementwise(lambda f, c, i, new: f * c + i * squash(new), keep, cell, enter, sums[3])
    return [builder.elementwise(lambda share, c: share * emit(c), opened(1, cell), cell), cell]


def check_steps(steps: int) -> None:
    most = limits.MAX_SEQUENCE_STEPS
    if not 1 <= steps <= most:
        raise ShapeError(f"a sequence has {steps:,} steps; it must have from 1 to the limit of {most:,}")


def unroll(
    builder: Builder,
    projected: Tensor,
    cell: Cell,
    states: States,
    reverse: bool,
    lengths: Tensor | None = None,
) -> tuple[Tensor, States]:
    """The outputs, `[time, batch, hidden]`, and last states. Past its length, a row gives zeros."""
    steps, batch = projected.shape[:2]
    check_steps(steps)
    running = lengths and builder.compute((steps, batch, 1), DType.bool, lambda at: lengths[at[1]] > at[0])
    if lengths and running:
        builder.checked(running, lengths, 0, steps, "a length")

    def at_time(tensor: Tensor, time: int) -> Tensor:
        return builder.gather(tensor, tensor.shape[1:], lambda point: (time, *point))

    outputs, before = {}, builder.tally.operations
    for time in reversed(range(steps)) if reverse else range(steps):
        after = cell(at_time(projected, time), states)
        if running:
            active = at_time(running, time)
            after = [builder.elementwise(fn.where, active, *pair) for pair in zip(after, states, strict=True)]
        states = after
        outputs[time] = views.reshape(builder, states[0], (1, *states[0].shape))
        rest = (steps - 1) * (builder.tally.operations - before) if len(outputs) == 1 else 0
        if rest and builder.tally.skips(rest):
            builder.tally.add_operations(rest)
            outputs[time] = builder.stand_in(outputs[time], (steps, *states[0].shape))
            states = [builder.stand_in(state) for state in states]
            break
    joined = views.concat(builder, [outputs[time] for time in sorted(outputs)], 0)
    if not running:
        return joined, states

    def masked(flags: Tensor, tensor: Tensor) -> Tensor:
        return builder.elementwise(lambda flag, value: fn.where(flag, value, 0), flags, tensor)

    # A row with no steps at all ends in zero states, as in ONNX Runtime.
    return masked(running, joined), [masked(at_time(running, 0), state) for state in states]
