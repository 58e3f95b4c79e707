"""No command replaces a model, its arrays or a bundle by something of another kind."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.commands import DIGITS, cldnnc, dense_chain, saved

# Each command up to its output file, and the file of its own kind.
WRITERS = {
    "compile": (("compile", "model.json", "-t", "generic", "-o"), "other.pkg"),
    "run": (("run", "model.pkg", "-i", "in.npz", "-o"), "other.npz"),
    "inspect": (("inspect", "model.pkg", "--html"), None),
    "bench": (("bench", "model.pkg", "--runs", 1, "--trace"), None),
    "tune": (("tune", "model.json", "--budget", 0, "-o"), None),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cldnnc("compile", saved(tmp_path / "model.json", dense_chain(1)), "-t", "generic", "-o", "model.pkg")
    np.savez("in.npz", x=np.ones((2, 8), np.float32))


@pytest.mark.parametrize("command", WRITERS)
def test_a_file_of_another_kind_is_kept(command):
    arguments, own = WRITERS[command]
    network = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []))
    known_by_content = {
        "net.json": json.dumps(dense_chain(1)).encode("utf-8-sig"),
        "net.onnx": network.SerializeToString(),
        "weights.safetensors": (DIGITS / "weights.safetensors").read_bytes(),
        "other.pkg": Path("model.pkg").read_bytes(),
        "other.npz": Path("in.npz").read_bytes(),
    }
    known_by_content.pop(own, None)
    files = known_by_content | {f"{name}.bak": content for name, content in known_by_content.items()}
    files |= {"net.ONNX.DATA": bytes(16), "wide.json": json.dumps(dense_chain(1)).encode("utf-16")}
    for name, content in files.items():
        Path(name).write_bytes(content)
        cause = "cannot use the tuning file" if command == "tune" else "would overwrite"
        assert cause in cldnnc(*arguments, name, status=1).err
        assert Path(name).read_bytes() == content


@pytest.mark.parametrize("command", WRITERS)
def test_an_empty_file_and_an_earlier_result_are_replaced(command):
    arguments, _ = WRITERS[command]
    result = Path("result.json")
    result.touch()
    cldnnc(*arguments, result)
    first = result.stat()
    cldnnc(*arguments, result)
    assert first.st_size > 0
    assert result.stat().st_ino != first.st_ino
