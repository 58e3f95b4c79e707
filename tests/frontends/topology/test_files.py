"""Topologies and weights as people save them."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from cldnnc import reference
from tests.frontends.topology.harness import assert_same, entry, floats, lowered, normal, refusal, topology

TEXT = """{
  "version": 1,
  "primitives": [
    {"id": "out", "type": "pooling", "inputs": ["act"], "mode": "max", "size": [2], "stride": 2},
    {"id": "act", "type": "activation", "inputs": ["in"], "function": "relu"},
    {"id": "in", "type": "data", "data_type": "f32", "shape": [1, 1, 4], "values": [-1, -2, 3, 4]}
  ]
}
"""
WEIGHTS = normal(2, 3)


def saved(folder, content):
    path = folder / "my topology.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def weights_in(folder, **keys):
    return saved(folder, json.dumps(topology(entry("w", "data", **keys))))


def only_output(path):
    (result,) = reference.run(lowered(path), {}).values()
    return result


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("f32", "F32").replace("relu", "ReLU").replace("pooling", "Pooling"),
        TEXT.replace("[2]", "[2.0]")
        .replace(": 2}", ": 2e0}")
        .replace("1, 4]", "1.0, 4]")
        .replace(": 1,", ": 1.0,"),
        TEXT.replace('"version": 1,', ""),
        TEXT.replace('"act"', '"激活 é"'),
        TEXT.replace('"version"', '"$schema": "./schema.json", "version"'),
    ],
)
def test_harmless_differences_give_the_same_result(tmp_path, content):
    assert_same(only_output(saved(tmp_path, content)), floats([[[0, 4]]]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.replace('"relu"},', '"relu"}, // hot'), "line 5, column 80: JSON allows no comments"),
        ("/* mine */" + TEXT, "line 1, column 1: JSON allows no comments"),
        (TEXT.replace("4]}\n", "4]},\n"), "line 6, column 99: JSON allows no trailing comma"),
        (TEXT.replace('"relu"}', '"relu",}'), "line 5, column 77: JSON allows no trailing comma"),
        (TEXT.replace('"mode"', '"stride": 1, "mode"'), "'out': duplicate key 'stride'"),
        (TEXT.replace('"', "'"), "line 2, column 3: JSON needs straight double quotes"),
        (TEXT.replace('"act"', '"é"').encode("latin-1"), "line 4: this is not UTF-8"),
        (TEXT[:-4], "ends before the JSON is complete"),
        ("\n", "the file is empty"),
        ("[]", "a topology is an object"),
    ],
)
def test_faults_of_syntax_name_the_place(tmp_path, content, cause):
    message = refusal(saved(tmp_path, content))
    assert "my topology.json" in message and cause in message


def test_a_missing_file(tmp_path):
    assert "absent.json: cannot be read" in refusal(tmp_path / "absent.json")


@pytest.fixture
def folder(tmp_path):
    inner = tmp_path / "my model" / "some weights"
    inner.mkdir(parents=True)
    np.save(inner / "w.npy", WEIGHTS)
    np.save(inner / "odd.npy", np.asfortranarray(WEIGHTS.astype(">f8")))
    np.savez_compressed(inner / "w.npz", **{"fc.weight": WEIGHTS})
    save_file(
        {"fc.weight": WEIGHTS, "brain": floats([1.5, -2]).astype(ml_dtypes.bfloat16)}, inner / "w.safetensors"
    )
    return inner.parent


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"file": "some weights/w.npy"}, WEIGHTS),
        ({"file": "some weights\\odd.npy"}, WEIGHTS),
        ({"file": "./some weights/w.npz", "key": "fc.weight"}, WEIGHTS),
        ({"file": "some weights/w.safetensors", "key": "fc.weight"}, WEIGHTS),
        ({"file": "some weights/w.safetensors", "key": "brain"}, floats([1.5, -2])),
        (
            {"file": "some weights/w.npy", "data_type": "f16", "shape": [2, 3, 1]},
            WEIGHTS.astype("f2")[..., None],
        ),
    ],
)
def test_weights_are_found_from_the_topology(folder, keys, expected):
    assert_same(only_output(weights_in(folder, **keys)), expected)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {"file": "some weights/w.npz", "key": "fc.wieght"},
            "no tensor 'fc.wieght'; did you mean 'fc.weight'?",
        ),
        ({"file": "some weights/w.safetensors"}, "needs a 'key'"),
        ({"file": "some weights/od.npy"}, "did you mean 'odd.npy'?"),
        ({"file": "some weights/w.npy", "shape": [3, 2]}, "the values have [2, 3]"),
        ({"file": "some weights"}, "does not exist"),
        ({"file": "my topology.json"}, "is not a .safetensors, .npz or .npy file"),
    ],
)
def test_wrong_references_to_weights(folder, keys, cause):
    assert cause in refusal(weights_in(folder, **keys))


@pytest.mark.parametrize("name", ["w.npy", "w.npz", "w.safetensors"])
@pytest.mark.parametrize("kept", [0, 20, -8])
def test_truncated_weights(folder, name, kept):
    (folder / name).write_bytes((folder / "some weights" / name).read_bytes()[:kept])
    key = {} if name == "w.npy" else {"key": "fc.weight"}
    assert f"'w' (data): the weights file '{name}' cannot be read" in refusal(
        weights_in(folder, file=name, **key)
    )


def test_pickles_are_not_loaded(folder):
    np.save(folder / "objects.npy", np.array([{}]))
    assert "cannot be read" in refusal(weights_in(folder, file="objects.npy"))


def test_weights_stay_below_the_folder(folder):
    outside = folder.parent / "outside.npy"
    np.save(outside, WEIGHTS)
    (folder / "link.npy").symlink_to(outside)
    for name in ("../outside.npy", str(outside), "link.npy"):
        assert "outside the topology's folder" in refusal(weights_in(folder, file=name))


def test_weights_that_were_not_fetched_or_have_another_letter_case(tmp_path):
    (tmp_path / "w.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "is a Git LFS pointer" in refusal(weights_in(tmp_path, file="w.safetensors", key="w"))
    assert "did you mean 'w.safetensors'" in refusal(weights_in(tmp_path, file="ws.SafeTensors", key="w"))


def test_a_whole_float_among_large_integers_rounds_none_of_them(tmp_path):
    values = [(1 << 53) + 1, 2.0]
    assert only_output(weights_in(tmp_path, data_type="i64", values=values)).tolist() == values


@pytest.mark.parametrize("version", ["2", "2.0"])
def test_a_newer_version_is_the_only_fault_reported(tmp_path, version):
    path = saved(tmp_path, f'{{"new": 1, "new": 2, "primitives": [{{}}], "version": {version}}}')
    assert refusal(path) == f"{path}: version: 2 is newer than this compiler's, which is 1; upgrade cldnnc"
