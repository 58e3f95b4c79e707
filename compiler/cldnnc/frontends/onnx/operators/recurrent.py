"""LSTM, GRU and RNN."""

from collections.abc import Callable
from functools import partial

from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import recurrence, views
from cldnnc.frontends.lowering.recurrence import Activation, Projection
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.operators.elementwise import FUNCTIONS
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.shapes import fixed_shape
from cldnnc.ir import functions as fn
from cldnnc.ir.expr import Expr, ShapeError, Subscript, Tensor

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}

# Each with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    **{name.lower(): (FUNCTIONS[name], {}) for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "leakyrelu": (FUNCTIONS["LeakyRelu"], {"alpha": 0.01}),
    "thresholdedrelu": (FUNCTIONS["ThresholdedRelu"], {"alpha": 1.0}),
    "elu": (FUNCTIONS["Elu"], {"alpha": 1.0}),
    "hardsigmoid": (FUNCTIONS["HardSigmoid"], {"alpha": 0.2, "beta": 0.5}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * fn.apply("tanh", beta * x), {"alpha": 1.0, "beta": 1.0}),
}


def _activations(call: Call, directions: int) -> list[list[Activation]]:
    """The functions of each direction. Those that take an alpha or a beta use up the lists in order."""
    count = len(_USUAL[call.operator])
    names = call["activations"] or _USUAL[call.operator] * directions
    if len(names) < count * directions:
        raise ShapeError(f"it needs {count * directions} activations, not {len(names)}")
    given = {name: iter(call.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    functions: list[Activation] = []
    for position, name in enumerate(names):
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        bound = partial(function, **{key: next(given[key], default) for key, default in defaults.items()})
        # The clip applies to the gates, not to an LSTM's cell on its way out.
        functions.append(_clipped(bound, call["clip"]) if call["clip"] and position % count < 2 else bound)
    return [functions[at * count : (at + 1) * count] for at in range(directions)]


def _clipped(function: Activation, limit: float) -> Activation:
    return lambda x: function(fn.clip(x, -limit, limit))


def _cell(
    call: Call, recurrent: Projection, activations: list[Activation], peepholes: Tensor | None
) -> recurrence.Cell:
    builder = call.builder
    if call.operator == "LSTM":
        return recurrence.lstm_cell(builder, recurrent, activations, peepholes, bool(call["input_forget"]))
    if call.operator == "GRU":
        return recurrence.gru_cell(builder, recurrent, activations, bool(call["linear_before_reset"]))
    return recurrence.simple_cell(builder, recurrent, activations[0])


@operator(*_GATES, direction=("forward", "reverse", "bidirectional"), layout=(0, 1))
def recurrent_layer(
    call: Call,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    projection: Callable[[Tensor, int, Tensor | None], Projection] | None = None,
) -> list[Tensor]:
    """`projection` replaces the plain one. It gets the weights, the number of a direction, and its bias."""
    builder, batch_first = call.builder, call.get("layout", 0)
    if x.rank != 3:
        raise ShapeError(f"its input must have 3 axes, but has the shape {list(x.sizes)}")
    x = views.permute(builder, x, (1, 0, 2)) if batch_first else x
    directions = 2 if call["direction"] == "bidirectional" else 1
    size = fixed_shape(recurrent, "its recurrent weights")[-1]
    width, (steps, batch, features) = _GATES[call.operator] * size, x.sizes
    state_shape = (batch, directions, size) if batch_first else (directions, batch, size)
    for tensor, shape in (
        (weights, (directions, width, features)),
        (recurrent, (directions, width, call.get("hidden_size", size))),
        (biases, (directions, 2 * width)),
        (lengths, (batch,)),
        (hidden, state_shape),
        (memory, state_shape),
        (peepholes, (directions, 3 * size)),
    ):
        if tensor:
            cause = f"its input {tensor.name!r} has the shape {list(tensor.sizes)}, not {list(shape)}"
            if tensor.rank != len(shape):
                raise ShapeError(cause)
            for given, wanted in zip(tensor.sizes, shape, strict=True):
                builder.sizing.unified(given, wanted, cause)
    if lengths and (known := builder.known_value(lengths)) is not None and set(known.tolist()) == {steps}:
        lengths = None
    zeros = builder.compute(state_shape, x.dtype, lambda _: 0)
    initial = [hidden or zeros, memory or zeros] if call.operator == "LSTM" else [hidden or zeros]

    results = []

    def in_state(side: int, point: Point) -> tuple[Subscript, ...]:
        return (point[0], side, point[1]) if batch_first else (side, *point)

    for side, activations in enumerate(_activations(call, directions)):
        both = biases and views.entry(builder, biases, 0, side)
        halves = views.split_into(builder, both, 0, [width] * 2) if both else (None, None)
        project, recur = (
            projection(matrix, side, bias)
            if projection
            else Projection(views.entry(builder, matrix, 0, side), bias)
            for matrix, bias in zip((weights, recurrent), halves, strict=True)
        )
        cell = _cell(call, recur, activations, peepholes and views.entry(builder, peepholes, 0, side))
        states = [builder.gather(state, (batch, size), partial(in_state, side)) for state in initial]
        reverse = side == 1 or call["direction"] == "reverse"
        outputs, last = recurrence.recur(builder, project.bind(builder)(x), cell, states, reverse, lengths)
        results.append([outputs, *last])
    sequences, *finals = zip(*results, strict=True)
    joined = views.stack(builder, sequences, 1)
    return [
        views.permute(builder, joined, (2, 0, 1, 3)) if batch_first else joined,
        *(views.stack(builder, parts, batch_first) for parts in finals),
    ]
