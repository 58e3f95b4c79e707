"""Saving a topology loses nothing, neither of the topology nor of the files that are there."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cldnnc import CompileError, Topology, reference
from cldnnc import primitives as p
from cldnnc.frontends.topology import saving
from tests.frontends.topology.harness import assert_same, entry, lowered, normal, topology

WEIGHTS = normal(2, 3)
INLINE = p.Data(id="inline", values=WEIGHTS)
STORED = entry("stored", "data", file="w.safetensors", key="w")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d/below").mkdir(parents=True)
    save_file({"w": WEIGHTS}, "d/w.safetensors")
    Path("d/net.json").write_text("old")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(primitives, path="d/net.json", weights=None):
    before = files()
    with pytest.raises(CompileError) as caught:
        Topology(primitives=primitives).save(path, weights)
    assert files() == before
    return str(caught.value)


def results():
    return reference.run(lowered("d/net.json"), {})


def condition(primitive):
    branches = dict.fromkeys(["topology_true", "topology_false"], topology(primitive))
    return entry("choice", "condition", "inline", "inline", function="equal", **branches)


@pytest.mark.parametrize(
    "reader",
    [
        STORED,
        p.Data(**STORED),
        condition(condition(STORED)),
        p.Condition(**condition(STORED)),
        STORED | {"file": Path("w.safetensors")},
        STORED | {"file": "below\\..\\w.safetensors"},
        STORED | {"file": "d/w.safetensors"},
    ],
)
@pytest.mark.parametrize("name", ["w.safetensors", "./below/../w.safetensors"])
def test_a_file_that_a_primitive_reads_is_not_replaced(reader, name):
    assert "'stored' reads that file" in refusal([INLINE, reader], weights=name)


def test_nor_through_a_link_nor_by_the_json_nor_before_it_exists():
    Path("d/link.safetensors").symlink_to("w.safetensors")
    assert "reads that file" in refusal([STORED], weights="link.safetensors")
    assert "reads that file" in refusal([STORED], "d/w.safetensors")
    assert "reads that file" in refusal([INLINE, STORED], "d/below/net.json", "w.safetensors")


@pytest.mark.parametrize(
    ("path", "weights", "cause"),
    [
        ("d/net.json", "w.npz", "must end in .safetensors"),
        ("d/net.json", "../w.safetensors", "outside the topology's folder"),
        ("d/net.json", "absent/w.safetensors", "its folder does not exist"),
        ("d/w.safetensors", "w.safetensors", "the topology's own file"),
        ("d/below", "w.safetensors", "it is a folder"),
    ],
)
def test_a_name_that_could_not_be_read_back_is_refused(path, weights, cause):
    assert cause in refusal([INLINE], path, weights)


@pytest.mark.parametrize("spell", [str, Path, lambda name: Path("d", name).absolute()])
def test_weights_are_named_from_the_topology_s_folder(spell):
    Topology(primitives=[INLINE]).save("d/net.json", spell("below/new.safetensors"))
    assert json.loads(Path("d/net.json").read_text())["primitives"][0]["file"] == "below/new.safetensors"
    assert_same(results()["inline"], WEIGHTS)


def test_a_loaded_topology_is_saved_as_it_was_and_without_an_empty_weights_file():
    document = {"$schema": "./schema.json"} | topology(STORED, outputs=["stored"])
    Topology(**document).save("d/net.json", "new.safetensors")
    assert json.loads(Path("d/net.json").read_text()) == document
    assert not Path("d/new.safetensors").exists()


@pytest.mark.parametrize("weights", [None, "new.safetensors"])
def test_values_in_a_dict_are_saved_like_any_others(weights):
    values = np.int32([1, 2])
    Topology(primitives=[entry("w", "data", values=values)]).save("d/net.json", weights)
    assert_same(results()["w"], values)
    assert weights is None or list(load_file(f"d/{weights}")) == ["w"]


def test_the_defaults_of_a_subclass_are_saved():
    class Summed(p.Reduce):
        mode: str = "sum"
        keep_dims: bool = True

    Topology(primitives=[INLINE, Summed(id="y", inputs="inline", axes=0)]).save("d/net.json")
    assert_same(results()["y"], WEIGHTS.sum(0, keepdims=True))


@pytest.mark.parametrize("failing", [".json", ".safetensors"])
def test_a_failure_on_either_file_leaves_both(monkeypatch, failing):
    def replacing(path, real=saving.replacing):
        if path.suffix == failing:
            raise OSError(28, "No space left on device")
        return real(path)

    monkeypatch.setattr(saving, "replacing", replacing)
    before = files()
    with pytest.raises(OSError, match="No space"):
        Topology(primitives=[INLINE]).save("d/net.json", "w.safetensors")
    assert files() == before
