"""Hands the user's sample inputs, or seeded ones, to the plans that they fit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import cldnnrt
from cldnnc.errors import CompileError
from cldnnc.goldens.seeded import seeded_run
from cldnnc.ir.dtypes import Array
from cldnnc.job import Job, arguments, label, log
from cldnnrt.arrays import read as read_arrays
from cldnnrt.format import Plan
from cldnnrt.inputs import select

# Arrays by name, an .npz file of them, or "random".
Arrays = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Sample:
    interface: Plan  # the ports of the plan that it fits
    inputs: dict[str, Array]  # in the plan's shapes and types
    computed: Mapping[str, Array] | None = None  # the reference's outputs, where they are known already
    expected: Mapping[str, Array] = field(default_factory=dict)  # from another system
    is_padded: bool = False


def samples_for(
    job: Job, interfaces: Sequence[Plan], golden: object, expected: object
) -> list[Sample | None]:
    """A sample for each of the job's graphs, or None where none fits."""
    given = _several(golden)
    own = [item for item in given if not _means_random(item)]
    answers = _several(expected)
    if answers and len(answers) != len(own):
        raise CompileError(
            f"each --expected needs the --golden inputs that it answers, but there are {len(answers)} "
            f"of the first and {len(own)} of the second"
        )
    samples: list[Sample | None] = [None] * len(interfaces)
    for inputs, outputs in zip(own, answers or [{}] * len(own), strict=True):
        first = interfaces[0]
        index, sample = _fitted(
            interfaces, _arrays("golden", inputs, first.inputs), _arrays("expected", outputs, first.outputs)
        )
        if samples[index] is not None:
            raise CompileError("two sets of golden inputs fit the same plan, which can hold only one")
        samples[index] = sample
    if len(own) < len(given):
        log.debug("making random inputs")
        return [
            sample or Sample(plan, *seeded_run(graph))
            for sample, plan, graph in zip(samples, interfaces, job.graphs, strict=True)
        ]
    bare = [label(plan.dims) for plan, sample in zip(interfaces, samples, strict=True) if sample is None]
    if own and bare:
        log.warning("no goldens for %s, so the self-test will not pass; add --golden random", "; ".join(bare))
    return samples


def _several(value: object) -> list[object]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _means_random(item: object) -> bool:
    return isinstance(item, str) and item.lower() == "random"


def _arrays(argument: str, given: object, names: Iterable[str]) -> Mapping[str, Any]:
    if not isinstance(given, str | os.PathLike):
        return arguments.mapping(argument, given, "{'name': array}")
    try:
        return read_arrays([os.fspath(given)], list(names))
    except cldnnrt.InputError as error:
        raise CompileError(f"--{argument}: {error}") from None


def _fitted(
    interfaces: Sequence[Plan], inputs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> tuple[int, Sample]:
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
    return index, Sample(plan, copies, expected=answers, is_padded=is_padded)
