"""On tensor cores, a recurrent layer's kernel makes all its steps."""

from dataclasses import replace

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.backend.plan.persistent import program
from cldnnc.backend.targets import TARGETS
from cldnnc.bundle import debug
from tests.backend.kernels.test_cpu_cells import layers
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, normal
from tests.support.gpu import runnable, slow_without_a_gpu

_TOLERANCES = {"f16": 4e-3, "bf16": 3e-2}
_BOTH, _AFTER = ', direction = "bidirectional"', ", linear_before_reset = 1"


def loaded(source, precision="f16", is_wide=False, **options):
    target = runnable("nvidia-sm80")
    with pytest.MonkeyPatch.context() as patch:
        if not target.ptx:  # stand-ins keep others waiting for long, and a wide cell needs more work-groups
            patch.setattr(program, "_MAX_POLLS", 1 << 28)
            target = replace(target, compute_units=32) if is_wide else target
        patch.setitem(TARGETS, "nvidia-sm80", target)
        return cldnnrt.load(cldnnc.compile(source, "nvidia-sm80", precision, golden="none", **options))


def cells(model):
    return [x.template for x in debug.current_plan(model).steps].count("recurrent")


def slow(*values):
    return pytest.param(*values, marks=slow_without_a_gpu)


@pytest.mark.parametrize(
    ("kind", "batch", "precision"),
    [
        (("LSTM", 20, _BOTH), 3, "f16"),
        (("GRU", 136, _AFTER), 2, "f16"),
        slow(("LSTM", 128, ', direction = "reverse"'), 1, "f16"),
        slow(("LSTM", 200, _BOTH), 19, "f16"),
        slow(("GRU", 47, _AFTER + _BOTH), 9, "bf16"),
        slow(("RNN", 300, ""), 1, "bf16"),
    ],
)
def test_each_kind_of_cell(kind, batch, precision):
    source, feeds = layers(kind, batch=batch), {"x": normal(7, batch, 5)}
    with loaded(source, precision, is_wide=kind[1] >= 200) as model:
        assert cells(model) == 1 + (_BOTH in kind[2])
        for _ in range(2):
            assert_same(
                debug.run_poisoned(model, feeds), in_onnx_runtime(source, feeds), _TOLERANCES[precision]
            )


@pytest.mark.parametrize("units", [slow(24), slow(144)])
def test_ranges_and_lengths(units):
    source = layers(("LSTM", units, _BOTH), steps="steps", batch="batch", lengths=True)
    with loaded(source, dims={"steps": "1..9", "batch": "1..11"}) as model:
        assert cells(model) == 2
        for steps, batch in ((9, 11), (1, 1), (4, 1), (5, 3)):
            feeds = {"x": normal(steps, batch, 5), "lengths": np.arange(batch, dtype=np.int32) % steps + 1}
            assert_same(debug.run_poisoned(model, feeds), in_onnx_runtime(source, feeds), _TOLERANCES["f16"])


@pytest.mark.parametrize("units", [slow(16), slow(144)])
def test_a_state_that_outgrows_f16_raises(units):
    source = layers(
        ("RNN", units, ', activations = ["Affine"], activation_alpha = [9.0], activation_beta = [0.0]')
    )
    with loaded(source) as model:
        assert cells(model) == 1
        with pytest.raises(cldnnrt.RangeError):
            model.run({"x": 9 * normal(7, 1, 5)})


@pytest.mark.parametrize("units", [slow(16), slow(144)])
def test_more_steps_than_one_launch_makes(units):
    steps = 3000 if runnable("nvidia-sm80").ptx else 30
    source, feeds = layers(("LSTM", units, _BOTH), steps=steps), {"x": normal(steps, 1, 5)}
    with loaded(source) as model:
        assert_same(model.run(feeds), in_onnx_runtime(source, feeds), _TOLERANCES["f16"])
