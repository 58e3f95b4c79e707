"""A fused group is named after the work it does, and not after the views that it reads."""

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnrt.container import Container
from tests.frontends.onnx.models import normal, parse
from tests.support.commands import data, input_layout, layer, topology

MODEL = topology(
    input_layout("x", 2, 2, 4, 4),
    layer("pool", "pooling", "x", mode="max", size=[2, 2], stride=[2, 2]),
    layer("flat", "reshape", "pool", shape=[2, 8]),
    layer("clip", "activation", "flat", function="relu"),  # is stored by "pool", and leaves a view behind
    data("w", 100 * np.eye(8)),
    layer("dense", "fully_connected", "clip", "w"),
    layer("out", "fully_connected", "dense", "w"),
)


def compiled(**options):
    return cldnnc.compile(MODEL, "generic", golden="none", **options).to_bytes()


def test_groups_and_kernels_bear_the_names_of_their_work():
    (plan,) = Container(compiled()).contents.plans
    assert [group.layers for group in plan.groups] == [("pool", "clip"), ("dense",), ("out",)]
    assert [launch.kernel for launch in plan.launches[:2]] == ["k0_pool_run", "k1_dense_run"]


def test_an_overflow_names_the_layer_that_computed_it():
    with cldnnrt.load(compiled(precision="f16")) as model, pytest.raises(cldnnrt.RangeError) as raised:
        model.run({"x": np.full((2, 2, 4, 4), 1000, np.float32)})
    assert str(raised.value).startswith("layer 'dense' met")


@pytest.mark.parametrize(("keep", "stored"), [((), "f16 f16"), ("flat", "f32 f16"), ("clip", "f32 f32")])
def test_keep_f32_still_matches_a_view(keep, stored):
    (plan,) = Container(compiled(precision="f16", keep_f32=keep)).contents.plans
    assert [group.result.data_type for group in plan.groups[:2]] == stored.split()


def test_a_kernels_name_may_end_with_that_of_another(on_a_cpu):
    source = parse("g (float[n, 8] a, float[4, 8] b) => (x, y) { x = Relu(a) y = Neg(b) }")
    source.graph.node[0].name, source.graph.node[1].name = "k1_last", "last"
    bundle = cldnnc.compile(source, "cpu-avx2", dims={"n": "1..9"}, golden="none").to_bytes()
    (plan,) = Container(bundle).contents.plans
    assert [launch.kernel for launch in plan.launches] == ["k0_k1_last_run", "k1_last_run"]
    with cldnnrt.load(bundle) as model:
        np.testing.assert_array_equal(model.run({"a": normal(2, 8), "b": normal(4, 8)})["y"], -normal(4, 8))
