"""A wide range gets several plans on a GPU, which share their weights, and each size takes a fitting one."""

import numpy as np
import pytest

import cldnnc
from cldnnrt import container
from cldnnrt.inputs import select
from tests.frontends.onnx.models import parse
from tests.support.transformers import transformer

WIDE = {"b": "1..16", "n": "1..128"}


def contents(target, dims, precision="f16"):
    bundle = cldnnc.compile(transformer(1, 256), target, precision, dims, golden="none")
    return container.Container(bundle.to_bytes()).contents


def typical(plan):
    return tuple(each.typical for each in plan.ranges)


@pytest.fixture(scope="module")
def wide():
    return contents("nvidia-sm90", WIDE)


def test_tiers_differ_in_their_kernels(wide):
    first, *others = wide.plans
    assert typical(first) == (8, 64)
    assert 1 <= len(others) <= 3
    assert len({tuple(repr(launch.parameters) for launch in plan.stepwise) for plan in wide.plans}) > 1
    assert all(plan.inputs == first.inputs for plan in others)


def test_tiers_hold_no_more_than_the_weights_in_f32(wide):
    first, *others = (whole := contents("nvidia-sm90", WIDE, "tf32")).plans
    assert others and all(plan.weight_blobs == first.weight_blobs for plan in others)
    assert sum(blob.nbytes for blob in wide.blobs) < 1.05 * sum(blob.nbytes for blob in whole.blobs)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (8, 64), (5, 103), (16, 128)])
def test_a_size_takes_the_least_tier_that_is_tuned_for_no_less(wide, shape):
    inputs = dict.fromkeys(["ids", "mask"], np.zeros(shape, np.int64))
    tiers = sorted(int(np.prod(typical(plan))) for plan in wide.plans)
    wanted = next((elements for elements in tiers if elements >= np.prod(shape)), tiers[-1])
    assert np.prod(typical(wide.plans[select(wide.plans, inputs)[0]])) == wanted


@pytest.mark.parametrize(("target", "dims"), [("nvidia-sm90", {"b": 1, "n": "5..8"}), ("generic", WIDE)])
def test_one_plan_where_more_would_gain_nothing(target, dims):
    assert len(contents(target, dims).plans) == 1


def test_a_model_with_nothing_to_compute_has_one_tier():
    model = parse("g (float[n] x) => (int64[0] y) { y = Shape<start = 1, end = 0>(x) }")
    bundle = cldnnc.compile(model, "nvidia-sm90", dims={"n": "1..64"}, golden="none")
    assert len(container.Container(bundle.to_bytes()).contents.plans) == 1


def test_the_largest_sizes_get_a_tier_before_the_very_least(wide):
    assert max(np.prod(typical(plan)) for plan in wide.plans) > 8 * 64
    assert not {"gemv", "query_attention"} & {step.template for plan in wide.plans for step in plan.steps}
