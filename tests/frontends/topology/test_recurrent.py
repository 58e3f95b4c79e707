import numpy as np
import pytest

from tests.frontends.topology.harness import Stored, assert_close, entry, normal, sigmoid, supplied, topology

BATCH, STEPS, INPUTS, HIDDEN = 2, 3, 5, 4


def step(gates, cell, gate_order="iofz", clip=np.inf, input_forget=False):
    gate = dict(zip(gate_order, np.split(gates.clip(-clip, clip), 4, -1), strict=True))
    forget = 1 - sigmoid(gate["i"]) if input_forget else sigmoid(gate["f"])
    cell = forget * cell + sigmoid(gate["i"]) * np.tanh(gate["z"])
    return sigmoid(gate["o"]) * np.tanh(cell), cell


def parameters(directions):
    return (
        normal(directions, 4 * HIDDEN, INPUTS),
        normal(directions, 4 * HIDDEN, HIDDEN),
        normal(directions, 4 * HIDDEN),
    )


@pytest.mark.parametrize("output", ["sequence_cell", "sequence", "hidden", "hidden_cell"])
@pytest.mark.parametrize(
    ("directions", "streams", "keys"),
    [
        (2, 1, {}),
        (2, 2, {"gate_order": "ifoz", "clip": 0.7}),
        (1, 1, {"gate_order": "izof", "input_forget": True}),
    ],
)
def test_lstm(backend, directions, streams, keys, output):
    x, starts = normal(BATCH, STEPS, streams, INPUTS), normal(2, BATCH, directions, HIDDEN)
    weights, recurrent, bias = parameters(directions)
    history, last = np.zeros((BATCH, STEPS, directions, HIDDEN)), np.zeros((BATCH, 2, directions, HIDDEN))
    for way in range(directions):
        hidden, cell = starts[:, :, way]
        for time in reversed(range(STEPS)) if way else range(STEPS):
            gates = x[:, time, way % streams] @ weights[way].T + hidden @ recurrent[way].T + bias[way]
            hidden, cell = step(gates, cell, **keys)
            history[:, time, way] = hidden
        last[:, 0, way], last[:, 1, way] = hidden, cell
    expected = {
        "sequence": history,
        "hidden": last[:, :1],
        "hidden_cell": last,
        "sequence_cell": np.concatenate([history, last[:, 1:]], 1),
    }
    result = backend(
        "lstm",
        x,
        Stored(weights[None]),
        Stored(recurrent[None]),
        Stored(bias),
        *starts,
        output=output,
        **keys,
    )
    assert_close(result, expected[output])


# For each of clDNN's names, the places of the gates i, o, f and z in its kernel.
@pytest.mark.parametrize(("gate_order", "places"), [("ifzo", [0, 3, 1, 2]), ("FIZO", [1, 3, 0, 2])])
@pytest.mark.parametrize("streams", [1, 2])
def test_cldnns_bidirectional_lstm(backend, gate_order, places, streams):
    x, (weights, recurrent, bias) = normal(BATCH, STEPS, streams, INPUTS), parameters(2)
    expected = np.zeros((BATCH, STEPS, 2, HIDDEN))
    for way in range(2):
        hidden = cell = np.zeros((BATCH, HIDDEN))
        for row in range(STEPS):
            given = x[:, STEPS - 1 - row, 0] if way and streams == 1 else x[:, row, way]
            gates = np.split(given @ weights[way].T + hidden @ recurrent[way].T + bias[way], 4, -1)
            hidden, cell = step(np.hstack([gates[place] for place in places]), cell)
            expected[:, row, way] = hidden
    stored = map(Stored, (weights, recurrent, bias))
    assert_close(backend("lstm", x, *stored, gate_order=gate_order, backward_rows="step"), expected)


def test_lstm_without_bias_or_hidden_state(backend):
    x, cell = normal(BATCH, 1, INPUTS), normal(BATCH, HIDDEN)
    weights, recurrent, _ = (values[0] for values in parameters(1))
    result = backend("lstm", x, Stored(weights), Stored(recurrent), None, None, cell)
    assert_close(result, step(x[:, 0] @ weights.T, cell)[0][:, None, None])


def test_the_two_halves_of_a_step(backend):
    inputs = {
        "x": normal(BATCH, 1, 1, INPUTS),
        "hidden": normal(BATCH, 1, 2, HIDDEN),
        "cell": normal(BATCH, HIDDEN),
    }
    weights, recurrent, bias = parameters(2)
    source = topology(
        *(supplied(name, array) for name, array in inputs.items()),
        *(entry(name, "data", values=values) for name, values in zip("wrb", parameters(2), strict=True)),
        entry("gates", "lstm_gemm", "x", "w", "r", "b", "hidden", direction=1),
        entry("next", "lstm_elt", "gates", "cell", gate_order="ifoz"),
        outputs=["gates", "next"],
    )
    results = backend.load(source).run(inputs)
    gates = inputs["x"][:, 0, 0] @ weights[1].T + inputs["hidden"][:, 0, 1] @ recurrent[1].T + bias[1]
    assert_close(results["gates"], gates[:, None, None])
    assert_close(results["next"], np.stack(step(gates, inputs["cell"], "ifoz"), 1)[:, :, None])
