"""The numbers of clDNN's own tests."""

import json

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.ir.dtypes import DType
from tests.frontends.topology.harness import Backend


@pytest.fixture(scope="module")
def by_name(cases):
    return {case["name"]: case for case in json.loads((cases / "cldnn.json").read_text())}


def check(model, case):
    types = {item["id"]: item.get("data_type") for item in case["topology"]["primitives"]}
    inputs = {
        name: np.reshape(given["values"], given["shape"]).astype(DType[types[name]].numpy)
        for name, given in case["inputs"].items()
    }
    results = model.run(inputs)
    for name, expected in case["expected"].items():
        assert list(results[name].shape) == expected["shape"], case["name"]
        np.testing.assert_allclose(
            results[name].ravel(), expected["values"], case["rtol"], case["atol"], err_msg=case["name"]
        )


@pytest.mark.parametrize("family", ["reduce", "memory_pool", "lrn"])
@pytest.mark.parametrize("way", ["reference", "target", "O0"])
def test_outputs(by_name, family, way, request):
    chosen = [case for name, case in by_name.items() if name.startswith(family)]
    assert chosen
    for name in request.config.getoption("--targets").split(",") if way == "target" else [way]:
        for case in chosen:
            check(Backend(name).load(case["topology"]), case)


def test_memory_is_at_most_that_of_cldnn(by_name, target):
    limited = [
        case for case in by_name.values() if {"cldnn_peak_bytes", "cldnn_shared_peak_bytes"} & set(case)
    ]
    assert limited
    for case in limited:
        steps = [
            (case, "cldnn_peak_bytes"),
            (by_name.get(case.get("shared_with")), "cldnn_shared_peak_bytes"),
        ]
        with cldnnrt.Engine() as engine:
            models = []
            for network, key in steps[: 1 + ("shared_with" in case)]:
                models.append(engine.load(cldnnc.compile(network["topology"], target=target).to_bytes()))
                check(models[-1], network)
                assert 0 < engine.device_bytes <= case.get(key, np.inf), case["name"]
            check(models[0], case)
