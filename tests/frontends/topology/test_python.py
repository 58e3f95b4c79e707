"""Building topologies in Python, their schema, and the pages about them."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pydantic
import pytest

from cldnnc import CompileError, Topology, primitives, reference
from cldnnc.api import arguments
from cldnnc.frontends.topology import json_schema, read
from cldnnc.frontends.topology.primitive import TYPES
from docs import generate_primitives
from tests.frontends.topology.harness import assert_close, lowered, normal

X, WEIGHTS = normal(2, 3), normal(4, 3)
DOCS = generate_primitives.PAGE.parent


def network():
    branches = {
        key: Topology(
            primitives=[
                primitives.Data(id="w", values=sign * WEIGHTS),
                primitives.FullyConnected(id="product", inputs=["choice", "w"]),
            ]
        )
        for key, sign in (("topology_true", 1), ("topology_false", -1))
    }
    net = Topology()
    x = net.add(primitives.InputLayout(id="x", shape=["batch", 3]))
    x = net.add(primitives.Condition(id="choice", inputs=[x, x], function="equal", **branches))
    x = net.add(primitives.Reshape(id="größe", inputs=x, shape=["batch", 2, 2]))
    net.add(primitives.Pooling(id="y", inputs=[x], mode="max", size=2, pad=[(0, 0)]))
    return net


@pytest.mark.parametrize("form", ["object", "inline", "weights"])
def test_a_topology_runs_as_built_and_as_saved(tmp_path, form):
    source = network()
    if form != "object":
        source.save(tmp_path / "net.json", weights="net.safetensors" if form == "weights" else None)
        source = tmp_path / "net.json"
        assert ('"values"' in source.read_text(encoding="utf-8")) == (form == "inline")
    assert read(source).input_shapes == {"x": ("batch", 3)}
    result = reference.run(lowered(source, shapes={"x": (2, 3)}), {"x": X})["y"]
    assert_close(result, (X @ WEIGHTS.T).reshape(2, 2, 2).max(2, keepdims=True))


def test_a_custom_kernel_can_be_saved(tmp_path):
    kernel = {"source": "kernel void one(global int* y) { *y = 1; }", "entry_point": "one"}
    layout = {"data_type": "i32", "shape": [1]}
    Topology(primitives=[primitives.CustomGpuPrimitive(id="y", output_layout=layout, **kernel)]).save(
        tmp_path / "y.json"
    )
    (written,) = json.loads((tmp_path / "y.json").read_text())["primitives"]
    assert written == {"id": "y", "type": "custom_gpu_primitive", "output_layout": layout, **kernel}


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 2], "f32"), (np.ones(2), "f32"), (np.ones(2, "i4"), "i32"), (np.float16(1), "f16")],
)
def test_the_default_type_of_data(values, expected):
    assert primitives.Data(id="w", values=values).data_type == expected


def test_a_wrong_key_is_refused_where_it_is_written():
    with pytest.raises(pydantic.ValidationError, match="strides"):
        primitives.Convolution(id="conv", inputs=["x", "w"], strides=2)


def test_every_type_is_exported_and_in_the_schema():
    schema = json.loads(json.dumps(json_schema()))
    choices = [
        schema["$defs"][item["$ref"].split("/")[-1]]
        for item in schema["properties"]["primitives"]["items"]["oneOf"]
    ]
    assert [choice["properties"]["type"]["const"] for choice in choices] == list(TYPES)
    assert sorted(choice["title"] for choice in choices) == sorted(primitives.__all__)
    assert all(choice["description"] and choice["additionalProperties"] is False for choice in choices)
    assert "$schema" in schema["properties"]


def test_the_reference_page_is_current():
    written = generate_primitives.PAGE.read_text(encoding="utf-8")
    assert written == generate_primitives.page(), "run docs/generate_primitives.py"


def test_the_examples_in_the_manual_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (DOCS / "topology.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert Path("net.pkg").is_file()
    Path("example.json").write_text(re.search(r"```json\n(.*?)```", page, re.S)[1])
    assert lowered("example.json", dims={"batch": 2}).outputs["mean"].shape == (2, 2)


@pytest.mark.parametrize(
    "use", ["from cldnnc.primitives import Convolution", "Convolution = cldnnc.primitives.Convolution"]
)
def test_the_primitives_are_a_module_that_is_loaded_on_first_use(use):
    script = f"import sys, cldnnc; print('pydantic' in sys.modules); {use}; print(Convolution.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"Convolution"]


def test_a_file_may_be_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("w.npy", WEIGHTS)
    net = Topology(primitives=[primitives.Data(id="w", file=Path("w.npy"))])
    assert_close(reference.run(lowered(net), {})["w"], WEIGHTS)


def test_a_size_may_be_a_whole_float_as_in_json():
    assert (
        repr(arguments.dimension_sizes({"n": 1.0, "m": np.float32([2, 3])}, ())) == "{'n': [1], 'm': [2, 3]}"
    )
    assert repr(arguments.whole_shapes({"x": (2.0, 3)})) == "{'x': (2, 3)}"
    assert repr(arguments.byte_count(2e3)) == "2000"


@pytest.mark.parametrize("size", [1.5, 0.0, np.inf, np.nan, True])
def test_any_other_float_is_no_size(size):
    with pytest.raises(CompileError, match="positive integers"):
        arguments.dimension_sizes({"n": size}, ())


def test_a_subclass_changes_no_other_topology():
    before = dict(TYPES)

    class Dilated(primitives.Convolution):
        dilation: tuple[int, ...] = (2,)

    class Redeclared(primitives.Softmax):
        type: Literal["softmax"] = "softmax"

    assert before == TYPES
