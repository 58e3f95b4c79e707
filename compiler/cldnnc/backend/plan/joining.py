"""Joins each sequence of launch-bound kernels of a plan into a persistent kernel."""

from collections.abc import Sequence
from dataclasses import replace

from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.dispatches import Dispatch
from cldnnc.backend.plan.persistent.launch_bound import FEWEST_KERNELS, peak_seconds
from cldnnc.backend.plan.persistent.program import KERNEL_NAME, persistent_kernel
from cldnnc.backend.plan.persistent.segments import Segment, split_segments
from cldnnc.backend.plan.places import Places
from cldnnc.backend.plan.regions import regions_among
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.sizes import tuned_for
from cldnnrt.format import Block, Launch, Place, Plan

# A persistent kernel takes the arena as one buffer, which may have a quarter of an NVIDIA GPU's 2 GB or more.
_MAX_ARENA_BYTES = 448 << 20
_LOOP_SECONDS = 5e-3  # of one launch, after which the host may look at the clock
_LEAST_SECONDS = 1e-6  # of a kernel in it


def join_launches(
    plan: Plan,
    counts: Sequence[int],
    dispatches: Sequence[Dispatch],
    context: KernelContext,
    places: Places,
    apart: bool,
) -> Plan:
    """`counts` are the regions' fixed passes.

    With `apart`, each kernel that could be joined gets a persistent kernel to itself, for timing.
    """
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
    loops = {(x.first_step, x.end_step) for x in plan.regions if x.kind == "loop" and not apart}
    for segment in split_segments(dispatches, context, places.arena, place_in_whole, apart):
        members = segment.members
        done += len(members)
        is_body = (done - len(members), done) in loops
        makes_passes = is_body and any(member.kernel.makes_passes for member in members)
        fewest = 1 if apart or makes_passes else FEWEST_KERNELS
        if is_body and not makes_passes and segment.repeating().can_be_one_launch(context):
            segment = segment.repeating()
        elif len(members) < fewest or not segment.can_be_one_launch(context):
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
                most_repeats=_most_repeats(segment, context) if segment.repeats or makes_passes else 0,
            )
        )
    if tuple(launches) == plan.launches:
        return plan
    regions = [
        replace(x, passes=count)
        if x.end_launch == x.first_launch + 1 and count <= launches[x.first_launch].most_repeats
        else x
        for x, count in zip(regions_among(plan.regions, launches), counts, strict=True)
    ]
    return replace(
        plan,
        blocks=(*plan.blocks, Block("#arena", 0, plan.arena_bytes, 0, 0)),
        launches=tuple(launches),
        status=places.status().index,
        states=tuple(places.states),
        stepwise=plan.launches,
        regions=tuple(regions),
    )


def _most_repeats(body: Segment, context: KernelContext) -> int:
    nodes = [member.dispatch.node for member in body.members]
    symbols = tuple({symbol for node in nodes for symbol in node.symbols})
    with tuned_for(symbols, [symbol.high for symbol in symbols]):
        seconds = sum(_LEAST_SECONDS + peak_seconds(node, context.target, context.options) for node in nodes)
    return int(_LOOP_SECONDS / seconds)
