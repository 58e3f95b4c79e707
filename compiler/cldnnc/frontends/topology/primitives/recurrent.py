"""Long short-term memory."""

from itertools import permutations
from typing import Literal

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering.recurrence import Activation, Projection, lstm_cell, lstm_update, recur
from cldnnc.frontends.lowering.views import Cells, concat, convert, entry, narrow, permute, reshape
from cldnnc.frontends.shapes import fixed_shape
from cldnnc.frontends.sizing import LimitError
from cldnnc.frontends.topology.fields import AnyCase, Count, NotNegative
from cldnnc.frontends.topology.operands import feature_count, need_floats
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Dim, Size

_SHARED_ORDER = "iofz"
_ORDERS = tuple(map("".join, permutations(_SHARED_ORDER)))
GateOrder = AnyCase[Literal[(*_ORDERS,)]]  # type: ignore[valid-type]


def _shaped(builder: Builder, tensor: Tensor, role: str, **sizes: Size) -> Tensor:
    """`tensor` with the axes `sizes`. It may differ from them only in axes of size 1."""
    wanted = ", ".join(f"{name} {size}" for name, size in sizes.items())
    given, needed = (tuple(size for size in own if size != 1) for own in (tensor.sizes, sizes.values()))
    if len(given) == len(needed) - 1 and isinstance(needed[0], Dim):  # a batch that may be 1
        given = (1, *given)
    builder.sizing.matched(
        given, needed, f"the shape of {role} is {list(tensor.sizes)}, but must be [{wanted}]"
    )
    return reshape(builder, tensor, list(sizes.values()))


def _in_shared_order(builder: Builder, gates: Tensor, axis: int, order: str) -> Tensor:
    if order == _SHARED_ORDER:
        return gates
    size = gates.shape[axis] // 4
    starts = [order.index(gate) * size for gate in _SHARED_ORDER]
    return concat(builder, [narrow(builder, gates, axis, range(at, at + size)) for at in starts], axis)


def _projections(
    builder: Builder, width: Size, weights: Tensor, recurrent: Tensor, bias: Tensor | None, order: str
) -> list[tuple[Projection, Projection]]:
    """For each direction, those of the input and of the hidden state."""
    feature_count(recurrent)
    fixed_shape(recurrent, "its recurrent weights")
    hidden, directions = recurrent.shape[-1], recurrent.shape[-3] if recurrent.rank > 2 else 1
    if directions > 2:
        raise ShapeError(f"recurrent weights of shape {list(recurrent.shape)} have more than 2 directions")

    def share(direction: int, tensor: Tensor, role: str, **columns: Size) -> Tensor:
        whole = _shaped(builder, tensor, role, directions=directions, gates=4 * hidden, **columns)
        return _in_shared_order(builder, entry(builder, whole, 0, direction), 0, order)

    return [
        (
            Projection(share(way, weights, "weights", inputs=width), bias and share(way, bias, "bias")),
            Projection(share(way, recurrent, "recurrent", hidden=hidden)),
        )
        for way in range(directions)
    ]


def _state(
    builder: Builder, given: Tensor | None, role: str, batch: Size, directions: int, hidden: int
) -> Tensor:
    """f32 `[b, directions, hidden]`, zero unless given."""
    if given is None:
        return builder.compute((batch, directions, hidden), DType.f32, lambda _: 0)
    shaped = _shaped(builder, given, role, b=batch, directions=directions, hidden=hidden)
    return convert(builder, shaped, DType.f32)


def _is_one_way(state: Tensor, batch: Size, hidden: int) -> bool:
    if state.is_fixed and isinstance(batch, int):
        return state.size == batch * hidden
    return all(size == 1 for size in state.sizes[1:-1])


class _Cell(Primitive):
    clip: NotNegative = 0.0
    input_forget: bool = False
    gate_order: GateOrder = "iofz"

    def _activations(self) -> list[Activation]:
        def bounded(value: Expr) -> Expr:
            return fn.clip(value, -self.clip, self.clip) if self.clip else value

        return [
            lambda gate: fn.sigmoid(bounded(gate)),
            lambda new: fn.apply("tanh", bounded(new)),
            lambda cell: fn.apply("tanh", cell),
        ]


class Lstm(_Cell):
    """`c = sigmoid(f)*c + sigmoid(i)*tanh(z)` and `h = sigmoid(o)*tanh(c)` for each step, in one or two
    directions; the second runs backward. With d directions, n steps, i inputs and h hidden units:

    - the sequence is `[b,n,i]`, `[b,n,1,i]` or, with an input for each direction, `[b,n,d,i]`;
    - weights are `[d,4h,i]`, recurrent `[d,4h,h]` and the bias `[d,4h]`, with the gates in `gate_order`;
    - initial states are `[b,d,h]`, and zero if left out. Axes of size 1 may be added or dropped.

    The result is `[b,m,d,h]`. Along m lie every hidden state (`sequence`) or the last (`hidden`), and
    after them, for the `_cell` outputs, the last cell state.

    `gate_order` is any order of the four letters, and names the gates as they lie in memory. clDNN's `izof`
    is `ifzo` here.

    The second direction's rows lie by `time`, beside the first's rows for the same input. With the
    `backward_rows` `step`, as in clDNN, they lie in the order that it computes them: in the result, and in a
    sequence that has an input for each direction.

    A `clip` above 0 bounds all four gates before their activation, and `input_forget` replaces
    `sigmoid(f)` by `1 - sigmoid(i)`. Both are as in ONNX; clDNN leaves o unclipped and uses the raw f.
    """

    type: Literal["lstm"] = "lstm"
    output: AnyCase[Literal["sequence", "hidden", "hidden_cell", "sequence_cell"]] = "sequence"
    backward_rows: AnyCase[Literal["time", "step"]] = "time"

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
                f"the sequence must be [b,n,i] or [b,n,d,i], but has the shape {list(sequence.sizes)}"
            )
        batch, steps, *ways, width = sequence.sizes
        layers = _projections(builder, width, weights, recurrent, bias, self.gate_order)
        inputs = reshape(
            builder, convert(builder, sequence, DType.f32), (batch, steps, sz.product(ways), width)
        )
        if not sz.is_fixed(ways):
            raise LimitError(f"the directions of the sequence {list(sequence.sizes)} must be fixed")
        if inputs.shape[2] > len(layers):
            raise ShapeError(f"the sequence {list(sequence.sizes)} has more directions than the weights")
        starts = [
            _state(builder, given, role, batch, len(layers), recurrent.shape[-1])
            for role, given in (("initial_hidden", initial_hidden), ("initial_cell", initial_cell))
        ]
        results = []
        for way, (of_input, of_hidden) in enumerate(layers):
            by_time = permute(builder, entry(builder, inputs, 2, way % inputs.shape[2]), (1, 0, 2))
            if way == 1 and self.backward_rows == "step" and inputs.shape[2] == 1:
                by_time = narrow(builder, by_time, 0, Cells(steps - 1, steps, -1))
            reverse = way == 1 and self.backward_rows == "time"
            step = lstm_cell(builder, of_hidden, self._activations(), coupled=self.input_forget)
            states = [entry(builder, start, 1, way) for start in starts]
            history, last = recur(builder, of_input.bind(builder)(by_time), step, states, reverse)
            hidden, cell = (reshape(builder, state, (1, batch, -1)) for state in last)
            rows = history if self.output.startswith("sequence") else hidden
            rows = concat(builder, [rows, cell], 0) if self.output.endswith("_cell") else rows
            results.append(reshape(builder, rows, (rows.sizes[0], batch, 1, -1)))
        return convert(builder, permute(builder, concat(builder, results, 2), (1, 0, 2, 3)), sequence.dtype)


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
        batch, width = x.sizes[0], sz.product(x.sizes[1:])
        layers = _projections(builder, width, weights, recurrent, bias, _SHARED_ORDER)
        if self.direction >= len(layers):
            raise ShapeError(f"direction {self.direction} does not exist in weights of {len(layers)}")
        of_input, of_hidden = (projection.bind(builder) for projection in layers[self.direction])
        gates = of_input(reshape(builder, convert(builder, x, DType.f32), (batch, width)))
        if hidden is not None:
            count = 1 if _is_one_way(hidden, batch, recurrent.shape[-1]) else len(layers)
            states = _state(builder, hidden, "hidden", batch, count, recurrent.shape[-1])
            past = of_hidden(entry(builder, states, 1, self.direction % count))
            gates = builder.elementwise(Expr.__add__, gates, past)
        return convert(builder, reshape(builder, gates, (batch, 1, 1, -1)), x.dtype)


class LstmElt(_Cell):
    """The second half of one step of `lstm`. From the gates and the cell state `[b,h]` it gives
    `[b,2,1,h]`, with the hidden state at f = 0 and the cell state at f = 1.
    """

    type: Literal["lstm_elt"] = "lstm_elt"

    def lower(self, builder: Builder, gates: Tensor, cell: Tensor | None = None) -> Tensor:
        need_floats(gates)
        feature_count(gates)
        batch, width = gates.sizes[0], sz.product(gates.sizes[1:])
        if isinstance(width, Dim):
            raise LimitError(f"only the batch of the gates {list(gates.sizes)} may vary")
        rows = reshape(builder, gates, (batch, width))
        if width % 4:
            raise ShapeError(f"gates of shape {list(gates.sizes)} do not divide into four")
        joined = _in_shared_order(builder, convert(builder, rows, DType.f32), 1, self.gate_order)
        memory = entry(builder, _state(builder, cell, "cell", batch, 1, width // 4), 1, 0)
        states = lstm_update(builder, joined, memory, self._activations(), coupled=self.input_forget)
        both = concat(builder, [reshape(builder, state, (batch, 1, 1, -1)) for state in states], 1)
        return convert(builder, both, gates.dtype)
