"""Recurrent layers. One matmul projects the inputs of all steps; each step adds its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import loops, views
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.ir import functions as fn
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.sizes import Size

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


def recur(
    builder: Builder,
    projected: Tensor,
    cell: Cell,
    initial: States,
    reverse: bool,
    lengths: Tensor | None = None,
) -> tuple[Tensor, States]:
    """The outputs, `[time, batch, hidden]`, and last states. Past its length, a row gives zeros."""
    steps = projected.sizes[0]

    def within_length(time: Size, value: Tensor, otherwise: Tensor | None = None) -> Tensor:
        if not lengths:
            return value
        return builder.compute(
            value.sizes,
            value.dtype,
            lambda at: fn.where(lengths[at[0]] > time, value[at], otherwise[at] if otherwise else 0),
        )

    def step(number: Size | Expr, states: States) -> loops.Iteration:
        assert not isinstance(number, Expr)
        time = steps - 1 - number if reverse else number
        after = cell(loops.entry_at(builder, projected, 0, time), states)
        carried = [within_length(time, *pair) for pair in zip(after, states, strict=True)]
        return loops.Iteration(carried, [within_length(time, after[0])])

    if steps == 1:
        last, (row,), *_ = step(0, initial)
        outputs = views.with_new_axes(builder, row, [0])
    else:
        last, (outputs,) = loops.repeat(builder, steps, initial, step, backwards={0} if reverse else ())
    # A row with no steps at all ends in zero states, as in ONNX Runtime.
    last = [within_length(0, state) for state in last]
    if lengths:
        for result in (outputs, *last):
            builder.checked(result, lengths, 0, steps, "a length")
    return outputs, last
