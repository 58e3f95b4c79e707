"""Hands the user's sample inputs to the plans that they fit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import cldnnrt
from cldnnc.errors import CompileError
from cldnnc.ir.dtypes import Array
from cldnnc.job import arguments
from cldnnrt.arrays import read as read_arrays
from cldnnrt.format import Plan
from cldnnrt.inputs import select

# Arrays by name, an .npz file of them, "random" or "none".
Arrays = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Sample:
    inputs: dict[str, Array]  # in the plan's shapes and types
    expected: Mapping[str, Array] = field(default_factory=dict)  # from another system
    is_padded: bool = False


def wants_none(golden: object) -> bool:
    given = _several(golden)
    if any(_means(item, "none") for item in given) and len(given) > 1:
        raise CompileError("--golden none cannot be given together with other goldens")
    return len(given) == 1 and _means(given[0], "none")


def samples_for(interfaces: Sequence[Plan], golden: object, expected: object) -> list[Sample | None]:
    """The user's sample for each plan, or None where none fits."""
    own = [item for item in _several(golden) if not _means(item, "random") and not _means(item, "none")]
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
    return samples


def _several(value: object) -> list[object]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _means(item: object, word: str) -> bool:
    return isinstance(item, str) and item.strip().lower() == word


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
    return index, Sample(copies, expected=answers, is_padded=is_padded)
