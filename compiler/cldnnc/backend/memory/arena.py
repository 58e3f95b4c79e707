"""From ordered launches to blocks of the arena: lifetimes, work in place, and checked offsets."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.dispatches import Dispatch
from cldnnc.backend.layouts.storage import Storage
from cldnnc.backend.memory.order import low_peak_order
from cldnnc.backend.memory.overlap import check_no_overlap
from cldnnc.backend.memory.packer import lower_bound, pack
from cldnnc.backend.memory.timeline import Step
from cldnnc.errors import CompileError
from cldnnc.ir.expr import Tensor
from cldnnrt.format import Block

_VECTOR_BYTES = 16
_CACHE_LINE_BYTES = 128
_LARGE_BLOCK_BYTES = 1 << 16  # below this in every block, a cache line is more padding than it is worth


@dataclass(frozen=True)
class Boundary:
    """The roots that the runtime fills before a run and reads after it, and which roots the arena holds."""

    inputs: Collection[Tensor]
    outputs: Collection[Tensor]
    in_arena: Callable[[Tensor], bool]


@dataclass(frozen=True)
class Arena:
    blocks: tuple[Block, ...]
    block_of: dict[Tensor, int]
    size: int
    lower_bound: int


@dataclass(frozen=True)
class Span:
    """The launches of a loop or a branch."""

    first: int
    end: int
    flag: Tensor
    repeats: bool
    layer: str


@dataclass
class _Lifetime:
    name: str
    size: int
    first: int
    end: int


def schedule(dispatches: Sequence[Dispatch], boundary: Boundary, storage: Storage) -> list[Dispatch]:
    roots = dict.fromkeys(root for item in dispatches for root in item.roots() if boundary.in_arena(root))
    numbers = {root: number for number, root in enumerate(roots)}

    def numbered(item: Dispatch, written: bool) -> tuple[int, ...]:
        own = set() if written else set(item.roots(True))
        used = dict.fromkeys(item.roots(written))
        return tuple(numbers[root] for root in used if root in numbers and root not in own)

    steps = [Step(numbered(item, False), numbered(item, True), item.after) for item in dispatches]
    keep = {numbers[root] for root in boundary.outputs if root in numbers}
    order = low_peak_order(steps, list(map(storage.nbytes, roots)), keep)
    return [dispatches[position] for position in order]


def plan_arena(
    kernels: Sequence[Kernel],
    boundary: Boundary,
    storage: Storage,
    reuse: bool,
    spans: Sequence[range] = (),
    regions: Sequence[Span] = (),
) -> Arena:
    """`spans` gives, for each kernel, the launches that may run while it does."""
    lives, block_of = _lifetimes(kernels, boundary, storage, regions, in_place=reuse)
    if spans:
        lives = [replace(life, first=spans[life.first].start, end=spans[life.end - 1].stop) for life in lives]
    if not reuse:
        lives = [replace(life, first=0, end=max(1, len(kernels))) for life in lives]
    rows = [(life.first, life.end, life.size) for life in lives]
    is_large = any(life.size >= _LARGE_BLOCK_BYTES for life in lives)
    # A user's kernel may take a pointer to OpenCL's widest vector, which is as long as a cache line.
    has_custom = any(kernel.custom_launch for kernel in kernels)
    alignment = _CACHE_LINE_BYTES if is_large or has_custom else _VECTOR_BYTES
    offsets = pack(rows, alignment)
    check_no_overlap(rows, offsets)
    blocks = tuple(
        Block(life.name, offset, life.size, life.first, life.end)
        for life, offset in zip(lives, offsets, strict=True)
    )
    size = max((block.offset + block.size for block in blocks), default=0)
    return Arena(blocks, block_of, size, lower_bound(rows, alignment))


def _lifetimes(
    kernels: Sequence[Kernel], boundary: Boundary, storage: Storage, regions: Sequence[Span], in_place: bool
) -> tuple[list[_Lifetime], dict[Tensor, int]]:
    """The life of each block, and the block of each root."""
    lives = {root: _Lifetime(root.name, storage.nbytes(root), 0, 1) for root in boundary.inputs}
    for step, kernel in enumerate(kernels):
        for argument in kernel.arguments:
            root = argument.tensor
            if boundary.in_arena(root):
                lives.setdefault(root, _Lifetime(root.name, storage.nbytes(root), step, step)).end = step + 1
    for root in boundary.outputs:
        lives.setdefault(root, _Lifetime(root.name, storage.nbytes(root), 0, 1)).end = max(1, len(kernels))
    lasting = _outlast(lives, regions, boundary, len(kernels))
    owners = _owners(kernels, lives, {*boundary.inputs, *boundary.outputs, *lasting}) if in_place else {}
    for root, owner in owners.items():
        lives[owner].end = max(lives[owner].end, lives[root].end)
    numbers = {root: number for number, root in enumerate(root for root in lives if root not in owners)}
    return [lives[root] for root in numbers], {root: numbers[owners.get(root, root)] for root in lives}


def _outlast(
    lives: dict[Tensor, _Lifetime], regions: Sequence[Span], boundary: Boundary, steps: int
) -> set[Tensor]:
    """Makes what is alive at either end of a loop live through all of it. Returns those that die there."""
    found: set[Tensor] = set()
    # A run that is repeated for its time must go the same way, and end.
    for root in boundary.inputs if regions else ():
        lives[root].end = steps
    for region in reversed(regions):
        flag = lives[region.flag]
        flag.end = max(flag.end, region.end if region.repeats else region.first)
        for root, life in lives.items() if region.repeats else ():
            if life.first < region.first < life.end or life.first < region.end < life.end:
                life.first, life.end = min(life.first, region.first), max(life.end, region.end)
                found.update([root] if life.end == region.end else ())
    return found


def _owners(
    kernels: Sequence[Kernel], lives: dict[Tensor, _Lifetime], ports: set[Tensor]
) -> dict[Tensor, Tensor]:
    """For each result that is computed in place, the first root of the block that it takes over."""
    writes = Counter(item.tensor for kernel in kernels for item in kernel.arguments if item.written)

    def can_overwrite(source: Tensor, output: Tensor, step: int) -> bool:
        # A port's block may be swapped for the caller's own buffer, so it holds nothing else.
        if source not in lives or output not in lives or {source, output} & ports:
            return False
        same_size = source.dtype.size == output.dtype.size and lives[source].size == lives[output].size
        return same_size and writes[output] == 1 and lives[source].end == step + 1

    owners: dict[Tensor, Tensor] = {}
    for step, kernel in enumerate(kernels):
        written = [argument.tensor for argument in kernel.arguments if argument.written]
        outputs = [root for root in written if root not in kernel.private]
        for source in kernel.overwritable if len(outputs) == 1 else ():
            if source not in written and can_overwrite(source, outputs[0], step):
                owners[outputs[0]] = owners.get(source, source)
                break
    return owners


def check_memory_limit(arena: Arena, other_bytes: int, limit: int) -> None:
    """Lists the tensors of the peak in a CompileError, if the arena and `other_bytes` exceed `limit`."""
    if arena.size + other_bytes <= limit:
        return
    change: Counter[int] = Counter()
    for block in arena.blocks:
        change[block.first_step] += block.size
        change[block.end_step] -= block.size
    steps = sorted(change)
    alive = list(accumulate(change[step] for step in steps))
    peak_step = steps[alive.index(max(alive))] if steps else 0
    blocks = [block for block in arena.blocks if block.first_step <= peak_step < block.end_step]
    blocks.sort(key=lambda block: -block.size)
    listing = "".join(f"\n  {block.size:>15,}  {block.name!r}" for block in blocks[:20])
    more = f"\n  and {len(blocks) - 20} smaller ones" if len(blocks) > 20 else ""
    raise CompileError(
        f"the model needs {arena.size + other_bytes:,} bytes of device memory (an arena of {arena.size:,}, "
        f"and {other_bytes:,} of weights and state), but the limit is {limit:,}. The arena's peak, at "
        f"launch {peak_step}, is formed by these tensors:{listing}{more}"
    )
