"""Long short-term memory."""

from __future__ import annotations

from typing import Literal

from cldnnc import limits
from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.frontends.lowering.views import concat, convert, narrow, reshape
from cldnnc.frontends.topology.fields import AnyCase, Count, NotNegative
from cldnnc.frontends.topology.operands import feature_count, need_floats
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor


def _shaped(builder: Builder, tensor: Tensor, role: str, **sizes: int) -> Tensor:
    """`tensor` with the axes `sizes`. It may differ from them only in axes of size 1."""
    if [size for size in tensor.shape if size != 1] != [size for size in sizes.values() if size != 1]:
        wanted = ", ".join(f"{name} {size}" for name, size in sizes.items())
        raise ShapeError(f"the shape of {role} is {list(tensor.shape)}, but must be [{wanted}]")
    return reshape(builder, tensor, list(sizes.values()))


def _only(builder: Builder, tensor: Tensor, axis: int, position: int) -> Tensor:
    part = narrow(builder, tensor, axis, range(position, position + 1))
    return reshape(builder, part, tensor.shape[:axis] + tensor.shape[axis + 1 :])


class _Weights:
    """Computes one direction's gates before their activation, which are f32 `[..., 4 * hidden]`."""

    def __init__(
        self, builder: Builder, width: int, weights: Tensor, recurrent: Tensor, bias: Tensor | None
    ) -> None:
        feature_count(recurrent)
        self._builder = builder
        self.hidden = recurrent.shape[-1]
        self.directions = recurrent.shape[-3] if recurrent.rank > 2 else 1
        if self.directions > 2:
            raise ShapeError(
                f"recurrent weights of shape {list(recurrent.shape)} have more than 2 directions"
            )
        rows = {"directions": self.directions, "gates": 4 * self.hidden}
        self._recurrent = _shaped(builder, recurrent, "recurrent", **rows, hidden=self.hidden)
        self._weights = _shaped(builder, weights, "weights", **rows, inputs=width)
        self._bias = bias and _shaped(builder, bias, "bias", **rows)

    def _product(self, values: Tensor, matrices: Tensor, direction: int) -> Tensor:
        matrix = transposed(self._builder, _only(self._builder, matrices, 0, direction))
        return matmul(self._builder, convert(self._builder, values, DType.f32), matrix)

    def from_input(self, x: Tensor, direction: int) -> Tensor:
        product = self._product(x, self._weights, direction)
        if self._bias is None:
            return product
        return self._builder.elementwise(
            Expr.__add__, product, _only(self._builder, self._bias, 0, direction)
        )

    def with_hidden(self, gates: Tensor, hidden: Tensor | None, direction: int) -> Tensor:
        if hidden is None:
            return gates
        return self._builder.elementwise(
            Expr.__add__, self._product(hidden, self._recurrent, direction), gates
        )


class _Cell(Primitive):
    clip: NotNegative = 0.0
    input_forget: bool = False
    gate_order: AnyCase[Literal["iofz", "ifoz", "izof"]] = "iofz"

    def _step(self, builder: Builder, gates: Tensor, cell: Tensor | None) -> tuple[Tensor, Tensor]:
        """The next hidden and cell states, f32 `[b, hidden]`."""
        shape = (gates.shape[0], gates.shape[1] // 4)

        def gate(name: str, point: Point) -> Expr:
            value = gates[point[0], point[1] + self.gate_order.index(name) * shape[1]]
            value = fn.clip(value, -self.clip, self.clip) if self.clip else value
            return fn.apply("tanh", value) if name == "z" else fn.sigmoid(value)

        def next_cell(point: Point) -> Expr:
            admit = gate("i", point)
            if cell is None:
                return admit * gate("z", point)
            return (1.0 - admit if self.input_forget else gate("f", point)) * cell[point] + admit * gate(
                "z", point
            )

        memory = builder.compute(shape, DType.f32, next_cell)
        return builder.compute(
            shape, DType.f32, lambda at: gate("o", at) * fn.apply("tanh", memory[at])
        ), memory


class Lstm(_Cell):
    """`c = sigmoid(f)*c + sigmoid(i)*tanh(z)` and `h = sigmoid(o)*tanh(c)` for each step, in one or two
    directions; the second runs backward. With d directions, n steps, i inputs and h hidden units:

    - the sequence is `[b,n,i]`, `[b,n,1,i]` or, with an input for each direction, `[b,n,d,i]`;
    - weights are `[d,4h,i]`, recurrent `[d,4h,h]` and the bias `[d,4h]`, with the gates in `gate_order`;
    - initial states are `[b,d,h]`, and zero if left out. Axes of size 1 may be added or dropped.

    The result is `[b,m,d,h]`. Along m lie every hidden state (`sequence`) or the last (`hidden`), and
    after them, for the `_cell` outputs, the last cell state.

    A `clip` above 0 bounds all four gates before their activation, and `input_forget` replaces
    `sigmoid(f)` by `1 - sigmoid(i)`. Both are as in ONNX; clDNN leaves o unclipped and uses the raw f.
    """

    type: Literal["lstm"] = "lstm"
    output: AnyCase[Literal["sequence", "hidden", "hidden_cell", "sequence_cell"]] = "sequence"

    def lower(
        self,
        builder: Builder,
        sequence: Tensor,
        weights: Tensor,
        recurrent: Tensor,
        bias: Tensor | None = None,
        initial_hidden: Tensor | None = None,
        initial_cell: Tensor | None = None,
    ) -> Tensor:
        need_floats(sequence)
        if sequence.rank not in (3, 4):
            raise ShapeError(
                f"the sequence must be [b,n,i] or [b,n,d,i], but has the shape {list(sequence.shape)}"
            )
        batch, steps, *_, width = sequence.shape
        if steps > limits.MAX_LSTM_STEPS:
            raise ShapeError(f"the sequence has {steps} steps; the limit is {limits.MAX_LSTM_STEPS}")
        layer = _Weights(builder, width, weights, recurrent, bias)
        inputs = reshape(builder, sequence, (batch * steps, -1, width))
        if inputs.shape[1] > layer.directions:
            raise ShapeError(f"the sequence {list(sequence.shape)} has more directions than the weights")
        state = {"b": batch, "directions": layer.directions, "hidden": layer.hidden}
        starts = [
            given and _shaped(builder, given, role, **state)
            for role, given in (("initial_hidden", initial_hidden), ("initial_cell", initial_cell))
        ]
        results = []
        for direction in range(layer.directions):
            driven = layer.from_input(_only(builder, inputs, 1, direction % inputs.shape[1]), direction)
            hidden, cell = (start and _only(builder, start, 1, direction) for start in starts)
            rows = self._unroll(
                builder, layer, direction, reshape(builder, driven, (batch, steps, -1)), hidden, cell
            )
            results.append(concat(builder, [reshape(builder, row, (batch, 1, 1, -1)) for row in rows], 1))
        return convert(builder, concat(builder, results, 2), sequence.dtype)

    def _unroll(
        self,
        builder: Builder,
        layer: _Weights,
        direction: int,
        driven: Tensor,
        hidden: Tensor | None,
        cell: Tensor | None,
    ) -> list[Tensor]:
        history, order = [], slice(None, None, -1 if direction else 1)
        for step in range(driven.shape[1])[order]:
            gates = layer.with_hidden(_only(builder, driven, 1, step), hidden, direction)
            hidden, cell = self._step(builder, gates, cell)
            history.append(hidden)
        rows = history[order] if self.output.startswith("sequence") else history[-1:]
        return [*rows, cell] if cell and self.output.endswith("_cell") else rows


class LstmGemm(Primitive):
    """The first half of one step of `lstm`: the four gates before their activation, `[b,1,1,4h]`.
    x has i values for each batch, and hidden is `[b,h]` or `[b,d,h]`. `direction` picks the weights.
    """

    type: Literal["lstm_gemm"] = "lstm_gemm"
    direction: Count = 0

    def lower(
        self,
        builder: Builder,
        x: Tensor,
        weights: Tensor,
        recurrent: Tensor,
        bias: Tensor | None = None,
        hidden: Tensor | None = None,
    ) -> Tensor:
        need_floats(x)
        feature_count(x)
        batch = x.shape[0]
        layer = _Weights(builder, x.size // batch, weights, recurrent, bias)
        if self.direction >= layer.directions:
            raise ShapeError(f"direction {self.direction} does not exist in weights of {layer.directions}")
        if hidden is not None:
            count = 1 if hidden.size == batch * layer.hidden else layer.directions
            states = _shaped(builder, hidden, "hidden", b=batch, directions=count, hidden=layer.hidden)
            hidden = _only(builder, states, 1, self.direction % count)
        driven = layer.from_input(reshape(builder, x, (batch, -1)), self.direction)
        gates = layer.with_hidden(driven, hidden, self.direction)
        return convert(builder, reshape(builder, gates, (batch, 1, 1, -1)), x.dtype)


class LstmElt(_Cell):
    """The second half of one step of `lstm`. From the gates and the cell state `[b,h]` it gives
    `[b,2,1,h]`, with the hidden state at f = 0 and the cell state at f = 1.
    """

    type: Literal["lstm_elt"] = "lstm_elt"

    def lower(self, builder: Builder, gates: Tensor, cell: Tensor | None = None) -> Tensor:
        need_floats(gates)
        feature_count(gates)
        rows = reshape(builder, gates, (gates.shape[0], -1))
        batch, width = rows.shape
        if width % 4:
            raise ShapeError(f"gates of shape {list(gates.shape)} do not divide into four")
        states = self._step(
            builder, rows, cell and _shaped(builder, cell, "cell", b=batch, hidden=width // 4)
        )
        both = concat(builder, [reshape(builder, state, (batch, 1, 1, -1)) for state in states], 1)
        return convert(builder, both, gates.dtype)
