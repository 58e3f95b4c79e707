"""Renders one persistent kernel from the tile functions of its members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cldnnc.backend.codegen.body import AccessorBody
from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.codegen.programs import kernel_name, render_program
from cldnnc.backend.plan.persistent.segments import Member, Segment
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import functions as fn
from cldnnc.ir.expr import Tensor
from cldnnc.ir.extents import definition
from cldnnc.ir.index import variable
from cldnnc.ir.sizes import Dim
from cldnnrt.format import Place, Program

KERNEL_NAME = "persistent_run"
# A poll takes about half a microsecond, and no ticket a millisecond.
_MAX_POLLS = 1 << 20
_COUNTER_SPACING = 32  # a cache line each, so that polling one does not slow the next
_MAX_PREFETCHED_BYTES = 8 << 20
_FOLLOWS = -2  # in place of the waits of a follower


@dataclass(frozen=True)
class _TableRow:
    """A member as the wrapper sees it. Each of its tickets stands for every `tickets`-th tile."""

    number: int
    function: str
    first_ticket: int
    tickets: int
    tiles: int  # or, negated, the kind of a count that the wrapper works out
    waits: tuple[int, ...]
    follower: int  # that the same work-group goes on with, or 0
    tensors: list[tuple[int, int]]  # a buffer and an offset each
    prefetch: tuple[int, int, int]  # a buffer, and the first and the number of the lines to fetch from it


@dataclass(frozen=True)
class _Counting:
    """How the wrapper finds the `tiles` of a layer of some `kind` from the `given` extents."""

    given: tuple[int, int]
    statements: list[str]
    tiles: str


@dataclass(frozen=True)
class PersistentKernel:
    program: Program
    buffers: list[Place]  # its arguments, after the counters and the status word
    counters: int
    groups: int


def persistent_kernel(segment: Segment, target: Target, place: Callable[[Tensor], Place]) -> PersistentKernel:
    members = segment.members
    names: dict[str, str] = {}
    kernels: dict[str, Kernel] = {}
    buffers: dict[Place, int] = {}
    layers: list[_TableRow] = []

    def locate(tensor: Tensor, further: int = 0) -> tuple[int, int]:
        found = place(tensor)
        return buffers.setdefault(replace(found, offset=0), len(buffers)), found.offset + further

    def weights_of(following: Sequence[Member]) -> tuple[int, int, int]:
        """The lines of the next member's weights, unless it only looks a few rows up in them."""
        for member in following:
            constants = [item.tensor for item in member.kernel.arguments if item.tensor.data is not None]
            largest = max(constants, key=lambda tensor: tensor.nbytes, default=None)
            if largest and largest.nbytes <= _MAX_PREFETCHED_BYTES and not member.kernel.fetches_weights:
                buffer, offset = locate(largest)
                return buffer, offset // target.cache_line, ceil_div(largest.nbytes, target.cache_line)
        return 0, 0, 0

    drawn, kinds, followers = 0, dict[Dim, int](), segment.followers
    for number, (member, awaited) in enumerate(zip(members, segment.waits, strict=True)):
        kernel = member.kernel
        name = names.setdefault(kernel.source, kernel_name(len(names), member.dispatch.node.own_layers))
        kernels[name] = kernel
        tensors = [locate(argument.tensor, argument.offset) for argument in kernel.arguments]
        tickets = min(kernel.tiles, target.compute_units)
        ahead = weights_of(() if segment.repeats else members[number + 1 : number + 2])
        tiles, count = kernel.tiles, kernel.tile_count
        if count is not None and all(symbol.is_given for symbol in count.symbols):
            tiles = -kinds.setdefault(count, len(kinds) + 1)
        awaited = (_FOLLOWS,) if number in followers.values() else awaited
        follower = followers.get(number, 0)
        layers.append(_TableRow(number, name, drawn, tickets, tiles, awaited, follower, tensors, ahead))
        drawn += tickets
    program = render_program(
        "persistent",
        kernels,
        target,
        segment.footprint.local_bytes,
        most_waits=segment.most_waits,
        row_size=segment.row_words,
        name=KERNEL_NAME,
        layers=layers,
        tickets=drawn,
        counting=_counting(list(kinds), locate) if kinds else None,
        buffers=len(buffers),
        spacing=_COUNTER_SPACING,
        max_polls=_MAX_POLLS,
        repeats=segment.repeats,
        follows=_FOLLOWS,
    )
    return PersistentKernel(
        program, list(buffers), (len(layers) + 2) * _COUNTER_SPACING, min(drawn, target.compute_units)
    )


def _counting(counts: Sequence[Dim], locate: Callable[[Tensor], tuple[int, int]]) -> _Counting:
    kind, tiles = variable("kind", len(counts) + 2), definition(0)
    for number, count in enumerate(counts, 1):
        tiles = fn.where(fn.equal(kind, number), definition(count), tiles)
    body = AccessorBody(lambda _, slot, written: ("given", slot[0]), str, 1, (), True, False)
    result = body.vector(tiles).text
    return _Counting(locate(counts[0].symbols[0].tensor), body.statements, result)
