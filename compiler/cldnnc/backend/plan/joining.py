"""Joins each sequence of launch-bound kernels of a plan into a persistent kernel."""

from collections.abc import Sequence
from dataclasses import replace

from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.dispatches import Dispatch
from cldnnc.backend.plan.persistent.levels import FEWEST_KERNELS
from cldnnc.backend.plan.persistent.program import KERNEL_NAME, persistent_kernel
from cldnnc.backend.plan.persistent.segments import split_segments
from cldnnc.backend.plan.places import Places
from cldnnc.backend.plan.regions import regions_among
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnrt.format import Block, Launch, Place, Plan

# A persistent kernel takes the arena as one buffer, and every device can allocate this much in one piece.
_MAX_ARENA_BYTES = 128 << 20


def join_launches(
    plan: Plan, dispatches: Sequence[Dispatch], context: KernelContext, places: Places, apart: bool
) -> Plan:
    """With `apart`, each kernel that could be joined gets a persistent kernel to itself, for timing."""
    if not context.persistent or plan.arena_bytes > _MAX_ARENA_BYTES:
        return plan

    def place_in_whole(root: Tensor) -> Place:
        """The same place, but through the block that spans the arena, which follows the others."""
        place = places.of(root)
        if place.space != "arena":
            return place
        return Place("arena", len(plan.blocks), plan.blocks[place.index].offset)

    target = context.target
    launches: list[Launch] = []
    done = 0
    for segment in split_segments(dispatches, context, places.arena, place_in_whole, apart):
        members = segment.members
        done += len(members)
        if len(members) < (1 if apart else FEWEST_KERNELS) or not segment.can_be_one_launch(context):
            launches += plan.launches[done - len(members) : done]
            continue
        kernel = persistent_kernel(segment, target, place_in_whole)
        status_word = places.status()
        counters = places.kernel_state(Tensor(f"counters{done}", (kernel.counters,), DType.u32))
        launches.append(
            Launch(
                places.pool.program(kernel.program),
                KERNEL_NAME,
                (kernel.groups * target.group_size,),
                (target.group_size,),
                (counters, status_word, *kernel.buffers),
                "persistent",
                {"kernels": len(members)},
            )
        )
    if tuple(launches) == plan.launches:
        return plan
    return replace(
        plan,
        blocks=(*plan.blocks, Block("#arena", 0, plan.arena_bytes, 0, 0)),
        launches=tuple(launches),
        status=places.status().index,
        states=tuple(places.states),
        stepwise=plan.launches,
        regions=regions_among(plan.regions, launches),
    )
