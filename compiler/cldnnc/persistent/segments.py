"""Cuts a plan's kernels into persistent launches, and works out what each kernel must wait for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cldnnc.codegen.code import Argument, Kernel
from cldnnc.ir import ops
from cldnnc.ir.expr import Tensor
from cldnnc.kernels.site import Site
from cldnnc.kernels.work import Work
from cldnnc.memory.arena import Arena
from cldnnrt.format import Place

# A kernel's parameters may take 4 KB, and each buffer takes 16 bytes of them.
_MAX_BUFFERS = 250
_MAX_KERNELS = 192
# These may run long, and a whole launch has to stay far below a display driver's watchdog.
_SERIAL = (ops.Cumulative, ops.Sort, ops.Scatter, ops.Suppress, ops.Custom)
_MAX_FLOPS = 2e11


@dataclass(frozen=True)
class Member:
    kernel: Kernel
    work: Work


def can_join(member: Member, site: Site) -> bool:
    node = member.work.node
    is_brief = node in site.persistent and not isinstance(node.op, _SERIAL)
    return is_brief and member.kernel.group_size == site.target.group_size


def cut_segments(
    work: Sequence[Work], site: Site, place: Callable[[Tensor], Place]
) -> Iterator[list[Member]]:
    """Runs of kernels in order. One that cannot join others is a run of its own."""
    run: list[Member] = []
    buffers: set[tuple[str, int]] = set()
    flops = 0
    for member in (Member(kernel, item) for item in work for kernel in item.kernels):
        own = {(at.space, at.index) for at in (place(item.tensor) for item in member.kernel.arguments)}
        is_full = (
            len(run) == _MAX_KERNELS
            or len(buffers | own) > _MAX_BUFFERS
            or flops + member.work.flops > _MAX_FLOPS
        )
        if run and (is_full or not can_join(member, site) or not can_join(run[-1], site)):
            yield run
            run, buffers, flops = [], set(), 0
        run.append(member)
        buffers |= own
        flops += member.work.flops
    if run:
        yield run


def waits(members: Sequence[Member], arena: Arena) -> list[list[int]]:
    """For each member, the earlier ones that it waits for, less those that these have waited for."""
    before: list[set[int]] = []
    direct: list[list[int]] = []
    for position, member in enumerate(members):
        before.append(set())
        direct.append([])
        for earlier in reversed(range(position)):
            if earlier not in before[-1] and _must_follow(member, members[earlier], arena):
                direct[-1].append(earlier)
                before[-1] |= {earlier, *before[earlier]}
    return direct


def _must_follow(later: Member, earlier: Member, arena: Arena) -> bool:
    if later.work is earlier.work or earlier.work.position in later.work.after:
        return True
    return any(
        _clash(mine, theirs, arena) for mine in later.kernel.arguments for theirs in earlier.kernel.arguments
    )


def _clash(first: Argument, second: Argument, arena: Arena) -> bool:
    """Whether they reuse one piece of the arena. Within one tensor, the flow of data says who waits."""
    if first.tensor is second.tensor or not (first.written or second.written):
        return False
    if first.tensor not in arena.block_of or second.tensor not in arena.block_of:
        return False
    one, other = (arena.blocks[arena.block_of[argument.tensor]] for argument in (first, second))
    return one.offset < other.offset + other.size and other.offset < one.offset + one.size
