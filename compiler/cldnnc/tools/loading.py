"""Puts a bundle on a device for the tools that time or bisect it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import cldnnrt
from cldnnc.bundle import debug, writer
from cldnnc.bundle.stepwise import stepwise
from cldnnc.ir.dtypes import Array
from cldnnrt import container
from cldnnrt.arrays import read as read_arrays
from cldnnrt.format import DTYPES, Plan
from cldnnrt.inputs import select
from cldnnrt.selftest import golden_inputs

Inputs = dict[str, Array]


def read_inputs(bundle: Path, files: Sequence[str] | None) -> Inputs | None:
    return read_arrays(files, list(container.Container(bundle).contents.plans[0].inputs)) if files else None


def plans_to_run(model: cldnnrt.Model, inputs: Mapping[str, Any] | None) -> list[tuple[Plan, Inputs | None]]:
    """The plan that `inputs` fit, or else every plan of the loaded target with its golden inputs, if any."""
    contents = debug.container(model).contents
    plans = [plan for plan in contents.plans if plan.target == model.target]
    if inputs is not None:
        index, arrays, _ = select(plans, inputs)
        return [(plans[index], arrays)]
    return [(x, golden_inputs(x, x.golden, contents.blobs) if x.golden else None) for x in plans]


def load_stepwise(model: cldnnrt.Model, plan: Plan, joined: int = 0) -> cldnnrt.Model:
    """The plan on the same device, as `stepwise` divides it. The caller closes it."""
    if not plan.stepwise:
        return model.clone()
    contents = replace(debug.container(model).contents, plans=(plan,))
    return cldnnrt.load(writer.to_bytes(stepwise(contents, joined)), model.device, verify=False)


def any_inputs(plan: Plan) -> Inputs:
    rng, inputs = np.random.default_rng(0), {}
    for name, port in plan.inputs.items():
        dtype = DTYPES[port.data_type]
        inputs[name] = np.asarray(rng.random(port.shape) if dtype.kind == "f" else np.ones(port.shape), dtype)
    return inputs
