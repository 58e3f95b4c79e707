"""Whatever the parameters and shapes, a primitive either lowers to a sound graph or is refused."""

import random

import numpy as np
import pytest

import cldnnc
from cldnnc import reference
from cldnnc.frontends.topology import json_schema
from cldnnc.frontends.topology.primitive import TYPES, inputs_of
from tests.frontends.topology.harness import Stored, entry, lowered, single, topology

TRIALS = 60
NONSENSE = [None, -1, 0, 2.5, 1e30, 10**30, float("nan"), "", "x", [], [[]], [[1, 2, 3]], {}, True, [None]]


def arbitrary_value(schema, chance):
    if "$ref" in schema:
        return (
            topology(entry("inner", "softmax", "subject")) if "Topology" in schema["$ref"] else {"shape": [2]}
        )
    if "enum" in schema:
        return chance.choice(schema["enum"])
    if "anyOf" in schema:
        return arbitrary_value(chance.choice(schema["anyOf"]), chance)
    if "items" in schema:
        return [arbitrary_value(schema["items"], chance) for _ in range(chance.choice([0, 1, 2, 2, 4, 4]))]
    choices = {"boolean": [True, False], "string": ["a", "b"], "null": [None], "number": [0, 0.5, 1, 2, -1]}
    return chance.choice(choices.get(str(schema["type"]), [0, 1, 1, 1, 2, 2, 3, 4]))


def arbitrary_case(name, properties, chance):
    keys = {
        key: chance.choice(NONSENSE) if chance.random() < 0.03 else arbitrary_value(schema, chance)
        for key, schema in properties.items()
        if key not in ("id", "type", "inputs") and ("default" not in schema or chance.random() < 0.3)
    }
    inputs, operands = inputs_of(TYPES[name]), []
    for _ in range(len(inputs.required) + chance.randint(0, len(inputs.optional) + bool(inputs.more))):
        shape = [chance.choice([1, 1, 2, 4, 4, 5, 7]) for _ in range(chance.choice([0, 1, 2, 3, 4, 4, 4, 5]))]
        shape = np.shape(operands[0]) if operands and chance.random() < 0.4 else shape
        values = np.arange(np.prod(shape)).reshape(shape) % 3
        operands.append(np.asarray(values, chance.choice(["f4", "f4", "f4", "f2", "i1", "u1", "i4", "i8"])))
    return single(name, *(Stored(array) if chance.random() < 0.3 else array for array in operands), **keys)


@pytest.fixture(scope="module")
def definitions():
    return json_schema()["$defs"]


@pytest.mark.parametrize("name", sorted(set(TYPES) - {"input_layout", "custom_gpu_primitive"}))
def test_lowers_or_is_refused(name, definitions):
    chance = random.Random(name)
    for _ in range(TRIALS):
        source, inputs = arbitrary_case(name, definitions[TYPES[name].__name__]["properties"], chance)
        try:
            graph = lowered(source)
        except cldnnc.CompileError as error:
            assert "'subject" in str(error)
        else:
            for output, result in reference.run(graph, inputs).items():
                assert result.size and result.shape == graph.outputs[output].shape
