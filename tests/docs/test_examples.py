"""Runs the examples of the README and the docs.

A page's blocks run in order, in one folder. Blocks marked `py` are fragments, and are left out.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import cldnnrt
from tests.docs.pages import BLOCK, PAGES
from tests.state.models import decoder
from tests.support.commands import DIGITS, cldnnc
from tests.support.devices import driver_target

# Installs, builds, sweeps and benchmarks, which have checks of their own or take too long.
ELSEWHERE = re.compile(r"(make|pip|apt|cmake) |build/c/|python (-m )?(benchmarks|tests)\b")
IMAGE = np.random.default_rng(0).random((1, 3, 4, 4), np.float32)


def examples(page):
    return [(kind, text) for kind, text in BLOCK.findall(page.read_text()) if kind in ("sh", "python")]


def stand_in(dimensions=()):
    """A model from `image` to `logits`, whose batch and height have the names in `dimensions`."""
    shape = [*IMAGE.shape]
    for axis, name in zip((0, 2), dimensions, strict=False):
        shape[axis] = name
    graph = helper.make_graph(
        [helper.make_node("Mul", ["image", "gain"], ["logits"])],
        "stand-in",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(np.array(2, np.float32), "gain")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def language_model():
    """With the names that exporters give."""
    text = onnx.printer.to_text(decoder(1)).replace('"past.', '"past_key_values.')
    names = {"ids": "input_ids", "mask": "attention_mask", "batch": "batch_size"}
    names |= {"tokens": "sequence_length", "past": "past_sequence_length"}
    return onnx.parser.parse_model(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text))


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """The files that the pages take for granted."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(DIGITS, folder / "samples" / "digits")
    shutil.copy(DIGITS / "inputs.npz", folder)
    onnx.save(stand_in(), folder / "model.onnx")
    onnx.save(language_model(), folder / "decoder.onnx")
    np.savez(folder / "in.npz", image=IMAGE)
    cldnnc("compile", folder / "model.onnx", "-o", folder / "model.pkg", "--golden", "random")
    for name in ("detector.pkg", "classifier.pkg"):
        shutil.copy(folder / "model.pkg", folder / name)
    return folder


def run_line(line, folder):
    words, redirected = shlex.split(line, comments=True), None
    if not words or ELSEWHERE.match(line):
        return
    if words[-2:-1] == [">"]:
        *words, _, redirected = words
    if words[:3] == ["cldnnc", "compile", "model.onnx"]:
        onnx.save(stand_in(re.findall(r"--dim (\w+)=", line)), folder / "model.onnx")
    if "--budget" in words:
        words[words.index("--budget") + 1] = "1"
    if words[0] == "cldnnc":
        printed = cldnnc(*words[1:]).out
    else:
        assert words[:3] == ["python", "-m", "cldnnrt"], f"nothing checks this line: {line}"
        printed = subprocess.check_output([sys.executable, *words[1:]], text=True)
    if redirected:
        (folder / redirected).write_text(printed)


def run_python(text, page, folder):
    names = {"cldnnrt": cldnnrt, "array": IMAGE, "x": IMAGE}
    with ExitStack() as stack:
        if "onnx_backend" in text:
            names["model"] = stand_in()
        elif "model.queue" in text:
            cldnnc("compile", "model.onnx", "-o", "driven.pkg", "--target", driver_target())
            names["model"] = stack.enter_context(cldnnrt.load("driven.pkg"))
        exec(compile(text, f"an example in {page.name}", "exec"), names)
    if "def test_" in text:
        (folder / "test_example.py").write_text(text)
        for flags in (["--update-bundle-goldens"], []):
            subprocess.run([sys.executable, "-m", "pytest", "-q", "test_example.py", *flags], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, readers_files, tmp_path, monkeypatch):
    shutil.copytree(readers_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for kind, text in examples(page):
        if kind == "python":
            run_python(text, page, tmp_path)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                run_line(line, tmp_path)
