"""Loops and branches in the C runtime."""

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.bundle import debug
from tests.backend.test_regions import SHAPE, random_model
from tests.frontends.onnx.models import lowered, normal, parse
from tests.frontends.onnx.test_control_flow import COUNTED, HALVING, number
from tests.runtime.test_compiled import assert_same_bits
from tests.support.gpu import runnable
from tests.support.graphs import compiled


@pytest.fixture
def saved(tmp_path, target):
    def save(model, **options):
        cldnnc.compile(model, target, **options).save(tmp_path / "model.pkg")
        return tmp_path / "model.pkg"

    return save


def test_nested_regions_give_the_same_bits(c, saved):
    path = saved(random_model(2))
    for p, q in np.ndindex(2, 2):
        given = {"x": normal(*SHAPE), "w": normal(*SHAPE, seed=1)}
        assert_same_bits(c, path, {"p": np.array(p, bool), "q": np.array(q, bool), **given})


@pytest.mark.parametrize("count", [7, 6000])
def test_a_launch_that_repeats_makes_every_pass(c, tmp_path, count):
    model = parse(
        """g (float[4] x) => (float[4] y) {
            y = Loop(count, yes, x) <body = b (int64 n, bool go, float[4] a) => (go, b) { b = Add(a, x) }>
        }""",
        yes=True, count=np.array(count, np.int64),
    )  # fmt: skip
    feeds = {"x": np.arange(4, dtype=np.float32)}
    (tmp_path / "model.pkg").write_bytes(compiled(lowered(model), runnable("nvidia-sm80")))
    with cldnnrt.load(tmp_path / "model.pkg") as loaded:
        assert any(0 < launch.most_repeats < 3000 for launch in debug.current_plan(loaded).launches)
        assert loaded.run(feeds)["y"].tolist() == [n * (count + 1) for n in range(4)]
    assert_same_bits(c, tmp_path / "model.pkg", feeds)


def test_counts_come_from_inputs_and_a_fault_ends_a_loop(c, saved):
    path = saved(parse(COUNTED, w=normal(16, 16) / 4), max_length=300)
    given = {"go": np.array(True), "x": normal(2, 16), "y": normal(2, 16, seed=1)}
    for count in (0, 1, 300):
        assert_same_bits(c, path, {"n": number(count), **given})
    with pytest.raises(AssertionError, match="maximum length of 300"):
        c.run(path, {"n": number(1 << 40), **given}, ["s"])


def test_a_timeout_ends_a_loop_that_never_does(checked, saved):
    result = checked.sanitized("harness", "endless", saved(parse(HALVING, yes=True, tenth=np.float32(0.1))))
    assert result.returncode == 0, result.stderr


def test_the_self_test_ends_a_loop_that_never_does(c, saved):
    path = saved(parse(HALVING, yes=True, tenth=np.float32(-1)))
    assert "self-test passed" in c.example(path, "--self-test").stdout
    with cldnnrt.load(path) as model:
        model.warmup()
        assert model.self_test()


def test_the_example_program_takes_a_timeout(c, saved):
    path, feeds = (
        saved(parse(HALVING, yes=True, tenth=np.float32(0.1))),
        {"x": normal(6), "by": np.float32(1)},
    )
    with pytest.raises(AssertionError, match="timeout"):
        c.run(path, feeds, ["y"], "--timeout", "0.05")
    assert "not a positive number" in c.example(path, "--timeout", "soon").stderr
