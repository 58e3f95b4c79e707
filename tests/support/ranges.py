"""Runs one plan at several sizes, with NaN past each extent, and compares it with the numpy reference."""

import numpy as np

import cldnnrt
from cldnnc import reference
from cldnnc.bundle import debug, writer
from cldnnc.bundle.stepwise import stepwise
from cldnnc.ir import sizes as sz
from cldnnrt import container
from tests.support.graphs import TOLERANCES, compiled, relative_error


def inputs_at(graph, extents, seed=0):
    """`extents` has a number for each of the graph's ranges, in their order."""
    rng, given = np.random.default_rng(seed), dict(zip(graph.ranges, extents, strict=True))

    def draw(tensor):
        shape = [int(sz.value_of(size, given.__getitem__)) for size in tensor.sizes]
        values = rng.standard_normal(shape) if tensor.dtype.is_float else rng.integers(0, 4, shape)
        return np.asarray(values).astype(tensor.dtype.numpy)

    return {name: draw(tensor) for name, tensor in graph.inputs.items()}


def check_sizes(graph, target, runs, in_steps=False, **options):
    """Each run is its extents, or its inputs. Returns the plan."""
    contents = container.Container(compiled(graph, target, **options)).contents
    (plan,), tolerance = contents.plans, TOLERANCES[options.get("precision", "native")]
    with cldnnrt.load(writer.to_bytes(stepwise(contents) if in_steps else contents)) as model:
        for run in runs:
            inputs = run if isinstance(run, dict) else inputs_at(graph, run)
            actual = debug.run_poisoned(model, inputs)
            # Unlike NaN, large numbers past an extent could raise a false RangeError.
            np.testing.assert_equal(debug.run_poisoned(model, inputs, b"\x7b"), actual)
            for name, wanted in reference.run(graph, inputs).items():
                assert (actual[name].shape, actual[name].dtype) == (wanted.shape, wanted.dtype)
                if wanted.dtype.kind == "f":
                    error = relative_error(actual[name], wanted)
                    assert error <= tolerance, f"{name} of {wanted.shape}: relative error {error:.2g}"
                else:
                    np.testing.assert_array_equal(actual[name], wanted, name)
    return plan
