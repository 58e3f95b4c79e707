"""Runs NVIDIA's templates on the GPU if there is one, and else on any device, with stand-ins for PTX."""

import random
from dataclasses import replace

import pytest

from cldnnc.backend.kernels.selection import candidates, choice_key
from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import lay_out
from cldnnc.backend.targets import TARGETS, find_target
from tests.support import shortcuts
from tests.support.devices import driver_device


def runnable(name):
    target, local = TARGETS[name], find_target("auto")
    if not target.ptx or (local.ptx and local.compute_capability >= target.compute_capability):
        return target
    device = driver_device()
    if device.platform == "Portable Computing Language" and int(device.driver_version.split(".")[0]) >= 7:
        # Its default way to compile barriers gives wrong sums or crashes with the stand-ins.
        shortcuts.settings.setenv("POCL_WORK_GROUP_METHOD", "cbs")
    return replace(target, compute_capability=None, compute_units=4)


# For tests whose stand-ins take a CPU's driver long to build.
slow_without_a_gpu = [] if find_target("auto").ptx else [pytest.mark.slow]


def pinned(graph, target, template, seed=0, where=lambda _: True, **options):
    """Options under which each node takes a seeded choice among the variants of `template`, if it has any."""
    laid_out, rng, tuning = lay_out(graph, target, Options(**options)), random.Random(seed), {}
    for node in laid_out.nodes:
        offered = [item for item in candidates(node, laid_out.context) if item.template == template]
        if fitting := [item.parameters for item in offered if where(item.parameters)]:
            tuning[choice_key(node, laid_out.context)] = {"template": template, **rng.choice(fitting)}
    assert tuning, f"no node can take {template}"
    return {"tuning": tuning, **options}


def takes_newest(target):
    """Picks the variants that use the target's newest matrix instruction."""
    return lambda chosen: chosen.get("instruction", "mma") == target.matrix_instruction
