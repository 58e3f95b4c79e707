"""State that a run overwrites, against ONNX Runtime with the state passed by hand."""

from functools import cache

import numpy as np
import pytest

import cldnnc
import cldnnrt
from tests.frontends.onnx.models import assert_same, ints, normal
from tests.state.models import STREAM, ByHand, stream


@cache
def bundle(target):
    return cldnnc.compile(stream(), target, **STREAM).to_bytes()


def started(target, batch):
    model, table = cldnnrt.load(bundle(target)), normal(6, 4)
    model.set_state({"table": table})
    zeros = {"h": np.zeros((batch, 4), np.float32), "count": ints(0)}
    zeros |= {"window": np.zeros((batch, 0, 4), np.float32), "table": table}
    return model, ByHand(stream(), zeros, "new_{}".format)


def frames(count, batch=2, pick=3, seed=0):
    return {"x": normal(batch, count, 4, seed=seed), "pick": ints(pick)}


def test_recurrent_state_a_window_and_a_kept_input(target):
    model, peer = started(target, 2)
    for seed, count in enumerate([2, 1, 4, 3, 3, 3, 3, 3]):
        peer.check(model, frames(count, seed=seed))
    model.reset()
    shapes = {name: array.shape for name, array in model.get_state().items() if not array.any()}
    assert shapes == {"h": (1, 4), "count": (1,), "window": (1, 0, 4), "table": (1, 4)}


def test_a_fault_leaves_overwritten_state(target):
    model, peer = started(target, 3)
    for seed in range(3):
        peer.check(model, frames(2, 3, seed=seed))
        with pytest.raises(cldnnrt.InputError, match="an index outside"):
            model.run(frames(2, 3, pick=6))
        assert_same(model.get_state(), peer.state, 2e-5)


def test_each_execute_is_a_step(target):
    model, peer = started(target, 1)
    model.upload(frames(2, 1))
    for _ in range(4):
        model.execute()
        assert_same(model.download(), peer.run(frames(2, 1)), 2e-5)
