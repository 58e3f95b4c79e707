"""Short ways to write and run topologies in tests."""

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.frontends.source import Specialization
from cldnnc.frontends.topology import read
from cldnnc.ir.dtypes import DType
from cldnnc.ir.verify import verify
from cldnnc.reference import Interpreter
from tests.frontends import ranged


class Stored:
    """Marks an array as `data` rather than an input."""

    def __init__(self, values, dtype=None):
        self.values = np.asarray(values, dtype)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def floats(values):
    return np.array(values, np.float32)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def entry(name, kind, *inputs, **parameters):
    return {"id": name, "type": kind, **({"inputs": list(inputs)} if inputs else {}), **parameters}


def supplied(name, array, **parameters):
    return entry(
        name, "input_layout", shape=list(array.shape), data_type=DType.of(array.dtype).name, **parameters
    )


def topology(*primitives, **keys):
    return {"version": 1, "primitives": list(primitives), **keys}


def single(kind, *operands, **parameters):
    """A topology of one primitive, "subject", and its inputs. None leaves an optional input out."""
    names = ["" if operand is None else f"in{number}" for number, operand in enumerate(operands)]
    primitives, inputs = [entry("subject", kind, *names, **parameters)], {}
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, Stored):
            primitives.append(entry(name, "data", values=operand.values))
        elif operand is not None:
            primitives.append(supplied(name, operand))
            inputs[name] = operand
    return topology(*primitives), inputs


def lowered(source, **request):
    graph = read(source).lower(Specialization(**request))
    verify(graph)
    return graph


def refusal(source, **request):
    with pytest.raises(cldnnc.CompileError) as caught:
        lowered(source, **request)
    return str(caught.value)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def _with_ranges(source, target):
    """Axes of size 1 stay so after the first, since clDNN's four-axis shapes give them a meaning."""
    source = dict(source)
    shapes = {x["id"]: tuple(x["shape"]) for x in source["primitives"] if x["type"] == "input_layout"}
    source["primitives"] = [
        x | {"shape": [f"{x['id']}{axis}" for axis in range(len(x["shape"]))]} if x["id"] in shapes else x
        for x in source["primitives"]
    ]
    first = next(iter(shapes), None)
    ranges, _ = ranged.widest(
        read(source),
        Specialization(shapes=shapes),
        lambda name, axis: shapes[name][axis] > 1 or (name, axis) == (first, 0),
    )
    if target == "reference":
        return ranged.in_numpy(lowered(source, shapes=ranges))
    return ranged.on_device(source, shapes=ranged.spelled(ranges), target=target)


class Backend:
    def __init__(self, name):
        self.name = name

    def load(self, source):
        """Something with `run(inputs)`, whose state lasts."""
        name = self.name.removesuffix(" with ranges")
        if name != self.name and isinstance(source, dict):
            return _with_ranges(source, name)
        if name == "reference":
            return Interpreter(lowered(source))
        options = {"optimize": False} if name == "O0" else {"target": name}
        return cldnnrt.load(cldnnc.compile(source, **options).to_bytes())

    def __call__(self, kind, *operands, **parameters):
        """The result of one primitive; a dict if it has several."""
        source, inputs = single(kind, *operands, **parameters)
        results = self.load(source).run(inputs)
        return results["subject"] if list(results) == ["subject"] else results
