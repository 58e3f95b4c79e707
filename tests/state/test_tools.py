"""The command line on models with state."""

import shlex
from dataclasses import replace

import numpy as np
import onnx
import pytest

from cldnnc.bundle import writer
from cldnnrt.container import Container
from tests.frontends.onnx.models import assert_same
from tests.state.models import ByHand, decoder, empty_cache, tokens
from tests.support.commands import cldnnc


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model, and the bundle that the flags which it is told to add give."""
    folder = tmp_path_factory.mktemp("state")
    model, bundle = folder / "model.onnx", folder / "model.pkg"
    onnx.save(decoder(1), model)
    advice = cldnnc("compile", model, "-o", bundle, status=1).err.splitlines()[-1].strip()
    assert advice.endswith(" --state 'present*=past*' --dim batch=1 --dim tokens=1..128 --dim past=0..511")
    cldnnc(*shlex.split(advice)[1:], "--last", "logits", "--precision", "f16")
    return model, bundle


def test_inspect_and_diff_show_the_state(files, tmp_path):
    line = "state    past.0.key and 1 more: f32[1,2,past=0..512,16], grows in place, stored as f16"
    assert line in cldnnc("inspect", files[1]).out
    plan = cldnnc("inspect", files[1], "--json").json()["plans"][0]
    assert plan["state"]["past.0.value"]["shape"] == [1, 2, 512, 16]
    cldnnc("inspect", files[1], "--html", tmp_path / "page.html")
    assert "grows in place" in (tmp_path / "page.html").read_text()
    dims = "--dim", "batch=1", "--dim", "tokens=1", "--dim", "past=5", "--dim", "total=6"
    plain = cldnnc("compile", files[0], "-o", tmp_path / "plain.pkg", "-t", "generic", *dims)
    assert "drop the sizes given for 'past' and 'total', and add:" in plain.err
    assert "added state past.0.key and 1 more" in cldnnc("diff", tmp_path / "plain.pkg", files[1]).out


def test_run_takes_and_saves_the_state(files, tmp_path):
    peer, given = ByHand(decoder(1), empty_cache(1)), []
    state, inputs, out = (tmp_path / f"{name}.npz" for name in ("state", "inputs", "out"))
    for count, past in ((4, 0), (2, 4)):
        np.savez(inputs, **tokens(count, past))
        cldnnc("run", files[1], "-i", inputs, *given, "-o", out, "--save-state", state)
        assert_same(dict(np.load(out)), {"logits": peer.run(tokens(count, past))["logits"][:, -1:]}, 1e-2)
        given = ["-i", state]
    assert_same(dict(np.load(state)), peer.state, 1e-2)
    assert "one of the inputs" in cldnnc("run", files[1], "-i", inputs, "--save-state", inputs, status=1).err


def test_bench_times_a_step_at_a_length_of_the_cache(files):
    timed = cldnnc("bench", files[1], "--dim", "past=511", "--runs", 4, "--profile", "--json").json()
    assert {"past": 511, "total": 512}.items() <= timed["plans"][0]["sizes"].items()
    assert "state with 'past' in 0..511" in cldnnc("bench", files[1], "--dim", "past=512", status=1).err


def test_verify_compares_each_step_and_its_state(files, tmp_path):
    model, bundle = files
    assert "passed" in cldnnc("verify", bundle).out
    report = cldnnc("verify", bundle, "--against", model).out
    assert report.count("passed, matching ONNX Runtime") >= 3
    assert "output 'present.0.key'" in report
    other = decoder(1)
    (weights,) = (each for each in other.graph.initializer if each.name == "wo0")
    weights.CopyFrom(onnx.numpy_helper.from_array(2 * onnx.numpy_helper.to_array(weights), "wo0"))
    onnx.save(other, tmp_path / "other.onnx")
    report = cldnnc("verify", bundle, "--against", tmp_path / "other.onnx", status=1).err
    assert "first diverging layer: 'o0'" in report


def test_the_self_test_finds_a_state_that_is_not_kept(files, tmp_path):
    contents = Container(files[1]).contents
    forgetful = (
        replace(plan, more_goldens=tuple(replace(x, continues=False) for x in plan.more_goldens))
        for plan in contents.plans
    )
    writer.write(replace(contents, plans=tuple(forgetful)), tmp_path / "wrong.pkg")
    assert "FAILED: in step 2" in cldnnc("verify", tmp_path / "wrong.pkg", status=1).err


@pytest.mark.slow
def test_tune_measures_kernels_that_read_and_write_the_cache(files, tmp_path):
    flags = "--state", "present*=past*", "--dim", "batch=1", "--dim", "tokens=1..8", "--dim", "past=0..31"
    tuned = cldnnc("tune", files[0], "-o", tmp_path / "tuning.json", "--budget", 60, *flags)
    assert "none is left" in tuned.out
    assert "left out" not in tuned.err
