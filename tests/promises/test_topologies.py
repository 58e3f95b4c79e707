"""What version 1 of the topology format promises. Mend a failure in the compiler, never in these files.

`topology_version1.json` leans on defaults. Its outputs were computed in plain numpy from the formulas of
docs/primitives.md, without the compiler.

`topology_primitives.txt` has a line for each type: its name, then its facts as `facts` spells them. When
a release adds some, `python tests/promises/test_topologies.py` prints the new lines.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.frontends.source import Specialization
from cldnnc.frontends.topology import json_schema, read
from cldnnc.frontends.topology.primitive import TYPES, inputs_of

FOLDER = Path(__file__).parent
TOPOLOGY, DIMS = FOLDER / "topology_version1.json", {"batch": 2}
MOST_INPUTS = 8


def arrays(side):
    listed = json.loads((FOLDER / "topology_version1_arrays.json").read_bytes())[side]
    return {
        name: np.array(item["values"], item["dtype"]).reshape(item["shape"]) for name, item in listed.items()
    }


def check_outputs(results):
    expected = arrays("outputs")
    assert list(results) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-5, atol=1e-6, err_msg=name, strict=True)


def test_version_1_compiles_and_keeps_its_meaning():
    assert cldnnc.compile(TOPOLOGY, "generic", dims=DIMS).to_bytes()
    check_outputs(reference.run(read(TOPOLOGY).lower(Specialization(dims=DIMS)), arrays("inputs")))


@pytest.mark.slow
def test_version_1_keeps_its_meaning_on_a_device(target):
    check_outputs(cldnnrt.load(cldnnc.compile(TOPOLOGY, target, dims=DIMS).to_bytes()).run(arrays("inputs")))


def key_facts(schema, definitions, key=""):
    """`key` for each key, `key=value` for its default, and `key:word` for each word that it takes."""
    yield from (f"{key}:{word}" for word in schema.get("enum", ()))
    for option in [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])]:
        yield from key_facts(option, definitions, key)
    if "$ref" in schema:
        yield from key_facts(definitions[schema["$ref"].split("/")[-1]], definitions, key)
    for name, member in schema.get("properties", {}).items():
        path = f"{key}.{name}" if key else name
        if name not in ("id", "type", "inputs"):
            default = json.dumps(member.get("default"), separators=(",", ":"))
            yield from [path, f"{path}={default}"] if "default" in member else [path]
            yield from key_facts(member, definitions, path)


def facts():
    """By type: the public class, `#n` if it takes n inputs, and the facts of its keys."""
    definitions = json_schema()["$defs"]
    classes = {getattr(cldnnc.primitives, name): name for name in cldnnc.primitives.__all__}
    return {
        name: [
            classes[kind],
            *(f"#{count}" for count in range(MOST_INPUTS + 1) if not inputs_of(kind).fault(["x"] * count)),
            *dict.fromkeys(key_facts(definitions[kind.__name__], definitions)),
        ]
        for name, kind in sorted(TYPES.items())
    }


def promised():
    lines = (FOLDER / "topology_primitives.txt").read_text(encoding="utf-8").splitlines()
    return {name: set(rest) for name, *rest in map(str.split, lines)}


def test_no_type_class_key_default_or_word_is_lost():
    today = facts()
    lost = {name: old.difference(today.get(name, ())) for name, old in promised().items()}
    assert {name: missing for name, missing in lost.items() if missing} == {}


def test_no_type_requires_a_new_key():
    for name, old in promised().items():
        required = {key for key, field in TYPES[name].model_fields.items() if field.is_required()}
        assert required - {"id"} <= old, name


if __name__ == "__main__":
    for type_name, type_facts in facts().items():
        print(type_name, *type_facts)
