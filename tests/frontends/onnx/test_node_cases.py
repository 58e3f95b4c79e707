"""ONNX's official node cases: all of them in numpy, and a sample on the device."""

import io
import unittest
import warnings
from collections import Counter

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

from cldnnc import onnx_backend
from tests.frontends.onnx.models import floats, ints, normal, one_node
from tests.frontends.onnx.node_sweep import node_cases, run_case


def outcomes_of(cases, target, ranges=False):
    results = {case.name: run_case(case, target, ranges) for case in cases}
    failed = {
        name: message for name, (outcome, message) in results.items() if outcome in ("wrong", "crashed")
    }
    return Counter(outcome for outcome, _ in results.values()), failed


def test_every_case_is_right_or_refused_in_numpy():
    cases = node_cases()
    counts, failed = outcomes_of(cases, "reference")
    assert not failed
    assert counts["passed"] > 0.8 * len(cases)


def test_no_case_is_refused_for_bf16():
    cases = [case for case in node_cases() if "bf" in case.name.lower() and "unique" not in case.name]
    assert set(outcomes_of(cases, "reference")[0]) == {"passed"}


def test_a_sample_on_the_device():
    cases = node_cases()[::53]
    counts, failed = outcomes_of(cases, "auto")
    assert not failed
    assert counts["passed"] > 0.7 * len(cases)


@pytest.mark.parametrize(
    ("where", "every"),
    [
        ("reference", 7),
        ("auto", 101),
        pytest.param("reference", 1, marks=pytest.mark.slow),
        pytest.param("auto", 1, marks=pytest.mark.slow),
    ],
)
def test_cases_stay_right_when_their_axes_are_ranges(where, every):
    cases = node_cases()[::every]
    counts, failed = outcomes_of(cases, where, ranges=True)
    assert not failed
    assert counts["passed"] > 0.7 * len(cases)


def test_the_official_runner_drives_the_backend():
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(onnx_backend, __name__).include(
            "^test_(relu|reshape_one_dim)_cpu$"
        )
        result = unittest.TextTestRunner(io.StringIO()).run(runner.test_suite)
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun - len(result.skipped) == 2


def test_another_value_of_a_shape_input_compiles_again():
    x = normal(12)
    prepared = onnx_backend.prepare(one_node("Reshape", [x, ints(3, 4)], fed=(0, 1))[0])
    for shape in ((3, 4), (6, 2)):
        np.testing.assert_array_equal(prepared.run([x, ints(*shape)]).out0, x.reshape(shape))


def test_run_node():
    (result,) = onnx_backend.run_node(
        helper.make_node("Sub", ["a", "b"], ["c"]), [floats(5, 7), floats(1, 2)]
    )
    assert result.tolist() == pytest.approx([4, 5])
