"""execute() more than once on one upload."""

from dataclasses import replace

import numpy as np
import pytest

import cldnnrt
from tests.runtime import bundles

ONES = {"x": np.ones((1, 4))}


def overwriting(plan):
    """The output lies where the input did."""
    *others, output = plan.blocks
    return replace(plan, blocks=(*others, replace(output, offset=0)))


def repeat(model, inputs, times):
    model.upload(inputs)
    for _ in range(times):
        model.execute()
    return model.download()["y"].tolist()


def test_inputs_that_stay_give_the_result_again():
    assert repeat(cldnnrt.load(bundles.pack(bundles.square_plan())), ONES, 3) == [[1, 4, 9, 16]]


def test_inputs_that_are_overwritten_give_no_result():
    model = cldnnrt.load(bundles.pack(overwriting(bundles.square_plan())))
    with pytest.raises(cldnnrt.Error, match="overwrote the inputs"):
        repeat(model, ONES, 2)
    assert repeat(model, ONES, 1) == [[1, 4, 9, 16]]
    model.run(ONES)
    model.execute()
    with pytest.raises(cldnnrt.Error, match="overwrote the inputs"):
        model.download()


def test_overwritten_inputs_raise_no_fault():
    plan = bundles.look_up_plan()
    states = (plan.states[0], replace(plan.states[1], name="#total"))
    model = cldnnrt.load(bundles.pack(overwriting(replace(plan, states=states))))
    model.upload({"x": 1})
    for _ in range(3):
        model.execute()  # the bits of 2.0 are no index
    assert model.run({"x": 2})["y"] == 3


@pytest.mark.parametrize("layout", [overwriting, lambda plan: plan])
def test_each_execute_advances_the_state_on_the_true_inputs(layout):
    model = cldnnrt.load(bundles.pack(layout(bundles.counter_plan())))
    assert repeat(model, {"x": [10] * 4}, 3) == [31, 32, 33, 34]


def test_a_state_is_not_advanced_on_what_run_has_left():
    model = cldnnrt.load(bundles.pack(overwriting(bundles.counter_plan())))
    model.run({"x": [10] * 4})
    with pytest.raises(cldnnrt.Error, match="upload"):
        model.execute()
    assert model.run({"x": [0] * 4})["y"].tolist() == [11, 12, 13, 14]
