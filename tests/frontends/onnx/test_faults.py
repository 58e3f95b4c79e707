"""Small models of the kinds that other compilers got wrong, against ONNX Runtime."""

import runpy

import pytest

from tests.frontends.onnx.models import assert_same, check, in_onnx_runtime, on_device, relative_error


@pytest.fixture(scope="module")
def faults(cases):
    return runpy.run_path(str(cases / "onnx_faults.py"))["CASES"]


def test_in_numpy(faults, subtests):
    for name, case in faults.items():
        with subtests.test(name):
            check(case.model, case.inputs)


def test_on_the_device(faults, target, subtests):
    for name, case in faults.items():
        with subtests.test(name):
            expected = in_onnx_runtime(case.model, case.inputs)
            results = on_device(
                case.model, case.inputs, target=target, precision="f16" if case.f16 else "native"
            )
            if case.f16:
                assert max(relative_error(results[key], value) for key, value in expected.items()) < 2e-2
            else:
                assert_same(results, expected)


def test_the_second_set(cases, target, subtests):
    module = runpy.run_path(str(cases / "onnx_faults_2.py"))
    for name, case in module["CASES"].items():
        options = {"target": target, "precision": "f16" if case.f16 else "native"}
        options["shapes"] = {key: array.shape for key, array in case.inputs.items()}
        with subtests.test(name):
            results = on_device(case.model, case.inputs, **options)
            assert not module["mismatch"](case, results, in_onnx_runtime(case.model, case.inputs))
