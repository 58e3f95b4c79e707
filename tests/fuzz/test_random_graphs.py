"""A quick sample of random graphs. `python -m tests.fuzz.sweep` runs any number."""

import numpy as np
import pytest

from cldnnc import reference
from cldnnc.backend.targets import TARGETS
from cldnnc.ir.dtypes import DType
from tests.fuzz import judge
from tests.fuzz.generator import generate


@pytest.mark.parametrize("seed", range(8))
def test_on_a_device(seed, target):
    judge.check_on_device(generate(seed + 100 * (target == "generic")), target)


@pytest.mark.parametrize("seed", range(200, 272))
def test_without_a_device(seed):
    judge.check_without_device(generate(seed), list(TARGETS)[seed % len(TARGETS)])


@pytest.mark.parametrize("seed", range(300, 306))
def test_ranges_on_a_device(seed, target):
    judge.check_on_device(generate(seed + 100 * (target == "generic"), with_ranges=True), target)


def test_a_fold_whose_typical_count_is_0():
    judge.check_on_device(generate(223, with_ranges=True), "auto")


@pytest.mark.parametrize("seed", range(500, 536))
def test_ranges_without_a_device(seed):
    judge.check_without_device(generate(seed, with_ranges=True), list(TARGETS)[seed % len(TARGETS)])


@pytest.mark.parametrize("seed", range(600, 612))
def test_bf16(seed):
    case = generate(seed, with_ranges=seed % 3 == 0, narrow=DType.bf16)
    if seed % 6:
        judge.check_without_device(case, list(TARGETS)[seed % len(TARGETS)])
    else:
        judge.check_on_device(case, "auto")


@pytest.mark.parametrize("fault", [np.nan, 0.01])
def test_one_wrong_element_is_noticed(fault):
    cases = (generate(seed) for seed in range(50))
    natives = [case for case in cases if case.options["precision"] == "native" and _all_f32(case.graph)][:5]
    assert natives
    for case in natives:

        def faulty(inputs, graph=case.graph):
            results = reference.run(graph, inputs)
            results["y0"].flat[-1] += fault
            return results

        with pytest.raises(AssertionError, match="1 of"):
            judge.compare_runs(case, faulty)


def _all_f32(graph):
    return all(tensor.dtype.name == "f32" for tensor in (*graph.inputs.values(), *graph.producers))
