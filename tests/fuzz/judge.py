"""Compares a compiled random graph with the reference, allowing what rounding can explain and no more."""

from functools import cache, partial

import numpy as np

import cldnnrt
from cldnnc.bundle import debug
from cldnnc.goldens.sample_sizes import size_values
from cldnnc.ir import ops
from cldnnc.reference import Interpreter, evaluate_node
from cldnnc.reference.interpreter import given_sizes
from tests.support.graphs import compiled
from tests.support.simulation import Simulation

# f32's allows for long sums and for Winograd.
_ROUNDING = {"native": 2e-6, "tf32": 2**-11, "f16": 2**-11, "bf16": 2**-8}
_NOISY_RUNS = 3
_MARGIN = 6
_LARGE_IN_ANY_TYPE = b"\x7b"


@cache
def _engine(device):
    return cldnnrt.Engine(device)


def check_on_device(case, target, device=None):
    with _engine(device).load(compiled(case.graph, target, **case.options)) as model:
        compare_runs(case, partial(_run_poisoned, model, case.graph))


def _run_poisoned(model, graph, inputs):
    """NaN past an extent shows a wrong read, but only large numbers there can raise a false RangeError."""
    results = debug.run_poisoned(model, inputs)
    if graph.ranges and not graph.states:
        for name, array in debug.run_poisoned(model, inputs, _LARGE_IN_ANY_TYPE).items():
            np.testing.assert_array_equal(array, results[name], f"{name} depends on stale memory")
    return results


def check_without_device(case, target):
    """Covers the passes, the places of tensors, the schedule and the arena, and that every kernel renders."""
    compare_runs(case, Simulation(case.graph, target, **case.options).run)


def compare_runs(case, run):
    reference, state = Interpreter(case.graph), {item.tensor: item.initial for item in case.graph.states}
    for number, inputs in enumerate(case.runs):
        values = state | {case.graph.inputs[name]: array for name, array in inputs.items()}
        values |= size_values(case.graph, given_sizes(case.graph, inputs))
        noisy = [_noisy_run(case, values, np.random.default_rng(seed)) for seed in range(_NOISY_RUNS)]
        actual = run(inputs)
        for name, expected in reference.run(inputs).items():
            tensor = case.graph.outputs[name]
            spread = max(_distance(other[tensor], expected).max(initial=0) for other in noisy)
            _compare(f"run {number}, {name} ({tensor.name})", actual[name], expected, _MARGIN * spread)
        state = {item.tensor: noisy[0][item.update] for item in case.graph.states}


def _distance(first, second):
    return np.abs(np.asarray(first, np.float64) - second)


def _compare(label, actual, expected, allowed):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (
        f"{label} has another shape or type"
    )
    wrong = ~(_distance(actual, expected) <= allowed) if allowed else actual != expected
    if wrong.any():
        first = tuple(map(int, np.argwhere(wrong)[0]))
        raise AssertionError(
            f"{label}: {wrong.sum()} of {expected.shape} are off by more than {allowed:.2g}, at most by "
            f"{_distance(actual, expected).max():.2g}; at {first} {actual[first]} should be {expected[first]}"
        )


def _noisy_run(case, inputs, rng):
    """Every tensor, when each value that is not exact is moved by one rounding error, up or down."""
    values = dict(inputs)
    for node in case.graph.nodes:
        result = evaluate_node(node, values)
        if node.output not in case.exact and node.output.dtype.is_float and result.size:
            narrow = (tensor.dtype.name for tensor in (node.output, *node.inputs) if tensor.dtype.is_narrow)
            rounding = max(_ROUNDING[name] for name in (*narrow, case.options["precision"]))
            # The error of a sum follows its terms, however they cancel.
            terms = [values.get(tensor, tensor.data) for tensor in node.inputs if tensor.dtype.is_float]
            typical = max(map(_magnitude, [result] if isinstance(node.op, ops.Map) else [result, *terms]))
            size = np.abs(result, dtype=np.float32) + typical + 2**-13
            moved = result + rounding * size * rng.choice(np.float32([-1, 1]), result.shape)
            result = np.abs(moved) if result.min() >= 0 else moved  # a sum of squares stays one
        values[node.output] = np.asarray(result)
    return values


def _magnitude(values):
    return float(np.abs(values, dtype=np.float32).mean()) if values.size else 0.0
