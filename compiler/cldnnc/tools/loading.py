"""Puts a bundle on a device for the tools that time or bisect it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import cldnnrt
from cldnnc.bundle import writer
from cldnnc.bundle.stepwise import stepwise
from cldnnc.ir.dtypes import Array
from cldnnrt import container
from cldnnrt.arrays import read as read_arrays
from cldnnrt.format import DTYPES, Contents, Plan
from cldnnrt.inputs import select


def read_inputs(bundle: Path, files: Sequence[str] | None) -> dict[str, Array] | None:
    return read_arrays(files, list(container.Container(bundle).contents.plans[0].inputs)) if files else None


def plans_to_run(
    contents: Contents, model: cldnnrt.Model, inputs: Mapping[str, Any] | None
) -> list[tuple[Plan, dict[str, Array] | None]]:
    """The plan that `inputs` fit, or else every plan of the loaded target with its golden inputs, if any."""
    plans = [plan for plan in contents.plans if plan.target == model.target]
    if inputs is not None:
        index, arrays, _ = select(plans, inputs)
        return [(plans[index], arrays)]
    return [(plan, _golden_inputs(plan, contents)) for plan in plans]


def load_stepwise(contents: Contents, plan: Plan, model: cldnnrt.Model) -> cldnnrt.Model:
    """The plan on the same device with a launch for each kernel. The caller closes it."""
    if not plan.stepwise:
        return model.clone()
    return cldnnrt.load(
        writer.to_bytes(stepwise(replace(contents, plans=(plan,)))), model.device, verify=False
    )


def load_partly_joined(contents: Contents, plan: Plan, model: cldnnrt.Model, count: int) -> cldnnrt.Model:
    """The plan's own launches for its first `count` kernels, and then a launch for each of the others."""
    launches, programs, left = [], list(contents.programs), count
    for launch in plan.launches:
        kernels = int(launch.parameters["kernels"]) if launch.template == "persistent" else 1
        if left >= kernels:
            launches.append(launch)
        elif left > 0:
            whole = programs[launch.program]
            launches.append(replace(launch, program=len(programs)))
            programs.append(replace(whole, options=f"{whole.options} -DFIRST_LAYERS={left}"))
        left -= kernels
    mixed = replace(plan, launches=(*launches, *plan.stepwise[count:]))
    return cldnnrt.load(
        writer.to_bytes(replace(contents, plans=(mixed,), programs=tuple(programs))),
        model.device,
        verify=False,
    )


def any_inputs(plan: Plan) -> dict[str, Array]:
    rng, inputs = np.random.default_rng(0), {}
    for name, port in plan.inputs.items():
        dtype = DTYPES[port.data_type]
        inputs[name] = np.asarray(rng.random(port.shape) if dtype.kind == "f" else np.ones(port.shape), dtype)
    return inputs


def _golden_inputs(plan: Plan, contents: Contents) -> dict[str, Array] | None:
    if plan.golden is None:
        return None
    blobs = {name: contents.blobs[blob] for name, blob in plan.golden.inputs.items()}
    return {
        name: np.resize(np.frombuffer(blobs[name], DTYPES[port.data_type]), port.shape)
        for name, port in plan.inputs.items()
    }
