"""Hand-built bundles with machine code or packed weights, for the C runtime."""

import re
from dataclasses import replace
from functools import cache

import numpy as np

from cldnnc.backend.native.images import with_images
from cldnnc.backend.targets import TARGETS, InstructionSet
from cldnnc.bundle import writer
from cldnnrt import container
from cldnnrt.format import BlobEntry, Place, Port, Program, State
from cldnnrt.native.processor import processor
from tests.runtime import bundles
from tests.runtime.bundles import arena, launch

# For a driver and for the native build alike. All launches have groups of one.
PROGRAM = Program(
    """
#ifndef GROUP_PARAMETERS
#define GROUP_PARAMETERS
#endif
"""
    + re.sub(r"(?m)^(__kernel .*)\) \{$", r"\1 GROUP_PARAMETERS) {", bundles.PROGRAM.source)
    .replace("get_global_id", "get_group_id")
    .replace("get_global_size", "get_num_groups")
    .replace("size_t", "ulong")
    + """
__kernel void churn(ARG(x), ARG(y) GROUP_PARAMETERS) {
    uint value = get_group_id(0);
    for (int i = 0; i != *AS(int, x); i = (i + 1) & 0x7fffffff) value = (value ^ value >> 7) * 3 + 1;
    AS(uint, y)[get_group_id(0)] = value;
}
__kernel void count(ARG(total), ARG(y) GROUP_PARAMETERS) {
    AS(uint, y)[get_group_id(0)] = ++AS(uint, total)[get_group_id(0)];
}
"""
)
TILES = 4096


@cache
def native(data, names=None):
    """The bundle with machine code for the targets of these `names`, by default all."""
    contents = replace(container.Container(data).contents, programs=(PROGRAM,))
    sets = (InstructionSet(processor().architecture),)
    targets = [
        replace(
            TARGETS["cpu-avx2"], name=name, instruction_sets=sets if names is None or name in names else ()
        )
        for name in {plan.target for plan in contents.plans}
    ]
    return writer.to_bytes(with_images(contents, targets))


def churn_plan(cycles):
    """Each tile stirs its number for `x` rounds, for ever if that is negative. `runs` counts in a state."""
    launches = (
        replace(launch("churn", TILES, arena(0), arena(1)), cycles=cycles),
        replace(launch("count", TILES, Place("state", 0), arena(2)), cycles=max(cycles, 1)),
    )
    outputs = {name: Port((TILES,), "u32", "b", block) for block, name in ((1, "y"), (2, "runs"))}
    sizes, states = [64, 4 * TILES, 4 * TILES], (State("runs", 4 * TILES),)
    return bundles.plan(sizes, {"x": Port((), "i32", "", 0)}, outputs, launches, states=states, commit=1)


def churned(rounds):
    values = np.arange(TILES, dtype=np.uint32)
    for _ in range(rounds):
        values = (values ^ values >> 7) * np.uint32(3) + np.uint32(1)
    return values


def packing_plan(batch=1, source=0):
    """y = x * w * reversed(blob `source`), of which the last is made at load."""
    plan = bundles.square_plan(batch)
    first, second = plan.launches
    second = replace(second, arguments=(arena(1), Place("packed", 0), arena(2)))
    packing = (launch("reverse", 4, Place("weight", source), Place("packed", 0)),)
    return replace(plan, launches=(first, second), packed=(BlobEntry(16, f"{source:064}"),), packing=packing)


def packing_bundle():
    """Batches 1 and 2 share what they pack from the blob that runs read too. Batch 3 packs another."""
    plans = packing_plan(1), packing_plan(2), packing_plan(3, source=1)
    return bundles.pack(*plans, blobs=[bundles.blob([5, 6, 7, 8])], programs=(PROGRAM,))
