"""Hands the user's samples to the plans that they fit, and makes the self-test of each plan."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import cldnnrt
from cldnnc.api import arguments
from cldnnc.api.lowering import LoweredModel
from cldnnc.api.request import Arrays
from cldnnc.common.log import log
from cldnnc.common.text import plan_name
from cldnnc.errors import CompileError
from cldnnc.goldens.self_test import NoSampleError, Sample, SelfTest, given_test, seeded_test
from cldnnrt.arrays import read as read_arrays
from cldnnrt.format import Plan
from cldnnrt.inputs import select


def self_tests(lowered: LoweredModel, interfaces: Sequence[Plan]) -> list[SelfTest]:
    """One for each graph. It compares nothing if none is wanted, or none can be made."""
    request, precision, count = lowered.request, lowered.request.options.precision, len(interfaces)
    if request.samples is None:
        return [SelfTest({}, {})] * count
    rtols, atols = (_by_output(given, interfaces[0].outputs) for given in (request.rtol, request.atol))
    samples = dict(_fitted(interfaces, *pair) for pair in request.samples)
    if len(samples) < len(request.samples):
        raise CompileError("two sets of golden inputs fit the same plan, which can hold only one")
    tests = []
    for index, (graph, interface) in enumerate(zip(lowered.graphs, interfaces, strict=True)):
        plan, sample = plan_name("", interface.dims), samples.get(index)
        log.debug("computing golden outputs %s", plan)
        try:
            if graph.ranges or graph.lengths:
                raise NoSampleError("its sizes vary")
            test = given_test(graph, sample, precision) if sample else seeded_test(graph, precision, count)
            cause = "" if test.outputs or test.probes else "rounding could change every output on the sample"
        except NoSampleError as error:
            test, cause = SelfTest({}, {}), str(error)
        if cause:
            log.warning("%s has no self-test: %s", f"the plan for {plan}" if plan else "the bundle", cause)
        tests.append(test.with_tolerances(rtols, atols))
        if sample:
            tests[-1].warn_if_weak(chosen=atols)
    return tests


def _by_output(tolerances: Mapping[str, float], outputs: Iterable[str]) -> dict[str, float]:
    arguments.require_known("output", tolerances.keys() - {"*"}, outputs)
    chosen = {name: tolerances.get(name, tolerances.get("*")) for name in outputs}
    return {name: number for name, number in chosen.items() if number is not None}


def _arrays(argument: str, given: Arrays, names: Iterable[str]) -> Mapping[str, Any]:
    if not isinstance(given, str | os.PathLike):
        return given
    try:
        return read_arrays([os.fspath(given)], list(names))
    except cldnnrt.InputError as error:
        raise CompileError(f"--{argument}: {error}") from None


def _fitted(interfaces: Sequence[Plan], golden: Arrays, expected: Arrays) -> tuple[int, Sample]:
    inputs = _arrays("golden", golden, interfaces[0].inputs)
    outputs = _arrays("expected", expected, interfaces[0].outputs)
    try:
        index, arrays, real_sizes = select(interfaces, inputs)
    except cldnnrt.InputError as error:
        raise CompileError(f"the golden inputs do not fit: {error}") from None
    plan = interfaces[index]
    arguments.require_known("output", outputs, plan.outputs, "; check the names in --expected")
    is_padded = any(size != plan.dims[dim] for dim, size in real_sizes.items())
    # Copies, since the bundle reads them when it is saved.
    copies = {name: np.array(array, order="C") for name, array in arrays.items()}
    answers = {name: np.asarray(array) for name, array in outputs.items()}
    return index, Sample(copies, expected=answers, is_padded=is_padded)
