"""The kernel of reductions, windows and row operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cldnnc.codegen.body import INT_MAX, lanes, literal
from cldnnc.codegen.code import Accessor, Kernel
from cldnnc.codegen.environment import spelling
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Load, Result, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, Var, axes, variable
from cldnnc.ir.rewrite import loads, rewrite, variables
from cldnnc.kernels.site import Site
from cldnnc.kernels.space import Point, Run, Space, deal, is_vector, memory_order, point_at, widest_vector

_RUN_LENGTH = 128  # terms that are summed on their own before they join the total
_FULLY_UNROLLED = 27
_SHORTEST_SPLIT = 1 << 12
_GPU_THREADS_PER_UNIT = 1024  # enough loads in flight to use the bandwidth


@dataclass(frozen=True)
class _Fold:
    kind: str
    dtype: DType
    identity: str
    term: Accessor
    tail_term: Accessor | None


@dataclass(frozen=True)
class _Loops:
    """A node's variables in two sets: those that its folds keep, and those that they run over."""

    kept: Point
    folded: Point

    @property
    def length(self) -> int:
        return math.prod(loop.high + 1 for loop in self.folded)

    def bind(self, expr: Expr, kept: Sequence[Index], folded: Sequence[Index]) -> Expr:
        pairs = zip((*self.kept, *self.folded), (*kept, *folded), strict=True)
        return rewrite(expr, bound={loop.atom: index for loop, index in pairs if isinstance(loop.atom, Var)})


@dataclass(frozen=True)
class _Cut:
    """How the work is shared. Vectors of `width` run along the kept axes (see `space`) or the folded."""

    space: Space
    folded_runs: list[Run]
    width: int
    team: int
    chunks: int

    @property
    def folded_width(self) -> int:
        return self.width // self.space.width


def fold_kernels(node: Node, site: Site) -> list[Kernel]:
    op = node.op
    assert isinstance(op, ops.Reduce | ops.Row)
    point = axes(op.shape)
    if isinstance(op, ops.Reduce):
        loops, folds = _Loops(point, axes(op.extents, "r")), [op.fold]
    else:
        kept = tuple(index for axis, index in enumerate(point) if axis not in op.along)
        loops, folds = _Loops(kept, tuple(point[axis] for axis in op.along)), list(op.folds)
    cut = _choose_cut(node, loops, folds[0].body, site)
    if cut.chunks == 1:
        return [_kernel(node, loops, folds, cut, site)]
    dtype = folds[0].body.dtype
    partial = site.scratch(f"{node.output.name}#partial", (*op.shape, cut.chunks), dtype)
    last_fold = ops.Fold(folds[0].kind, partial[(*point, *axes((cut.chunks,), "r"))])
    finish = replace(node, op=ops.Reduce(op.shape, (cut.chunks,), last_fold))
    return [_kernel(node, loops, folds, cut, site, partial), *fold_kernels(finish, site)]


def _choose_cut(node: Node, loops: _Loops, body: Expr, site: Site) -> _Cut:
    written = Load(node.value.dtype, node.output, axes(node.op.shape))
    folded_variables = {loop.atom for loop in loops.folded}
    streamed = [load for load in loads(body) if variables(load) & folded_variables]
    main = max(streamed, key=lambda load: (load.tensor.data is None, load.tensor.size), default=written)
    kept_shape, widest = tuple(loop.high + 1 for loop in loops.kept), widest_vector(site, [main])
    folded_runs = memory_order(site, main, loops.folded)
    # A window's indices mix both sets of variables, and its output is the better guide.
    is_window = any(len(list(index.leaves())) > 1 for index in main.indices) and loops.length < 256
    kept_runs = memory_order(site, written if is_window else main, loops.kept)
    is_adjacent = bool(folded_runs) and folded_runs[-1].stride == 1 and loops.length >= 16 and not is_window

    def stays_vector(kept: Sequence[Index], folded: Sequence[Index], width: int) -> bool:
        return is_vector(site, loads(loops.bind(main, kept, folded))[-1], width)

    def fits_folded(width: int) -> bool:
        position = variable("position", loops.length // width) * width + lanes(width)
        return stays_vector(loops.kept, point_at(position, folded_runs, len(loops.folded)), width)

    space = deal(
        site,
        kept_shape,
        kept_runs,
        1 if is_adjacent else widest,
        lambda point, width: stays_vector(point, loops.folded, width),
        work_per_point=loops.length,
    )
    width = space.width
    if is_adjacent:
        width = next(n for n in (16, 8, 4, 2, 1) if n <= widest and (n == 1 or fits_folded(n)))
    positions = loops.length // (width // space.width)
    team, chunks = _share(site, space.items, positions, is_adjacent)
    can_split = isinstance(node.op, ops.Reduce) and loops.length >= _SHORTEST_SPLIT
    return _Cut(space, folded_runs, width, team, chunks if can_split else 1)


def _share(site: Site, items: int, positions: int, is_adjacent: bool) -> tuple[int, int]:
    """How many work-items of a group, and how many groups, fold the positions of one item."""
    target = site.target
    if target.kind == "cpu":
        return 1, max(1, min(-(-4 * target.compute_units // items), positions // 512))
    wanted = target.compute_units * _GPU_THREADS_PER_UNIT
    # Neighbouring work-items should read neighbouring memory, be it along the fold or across items.
    largest = (
        target.group_size
        if is_adjacent
        else max(1, target.group_size // min(8, 1 << (items - 1).bit_length()))
    )
    team = 1
    while team < largest and 4 * team <= positions and (items * team < wanted or (is_adjacent and team < 32)):
        team *= 2
    if not is_adjacent and positions <= _FULLY_UNROLLED:
        team = 1
    return team, max(1, min(-(-wanted // (items * team)), positions // (8 * team)))


def _kernel(
    node: Node, loops: _Loops, folds: list[ops.Fold], cut: _Cut, site: Site, partial: Tensor | None = None
) -> Kernel:
    code, space, group_size = site.code(), cut.space, site.target.group_size
    positions, tail = divmod(loops.length, cut.folded_width)
    rank, names = len(loops.folded), ("item", "step", "position")
    position = variable("position", positions) * cut.folded_width + lanes(cut.folded_width)
    vector_point = point_at(position, cut.folded_runs, rank)
    tail_point = point_at(
        variable("position", max(tail, 1)) + (loops.length - max(tail, 1)), cut.folded_runs, rank
    )
    results = [(fold.body.dtype, space.width) for fold in folds]

    def reader(name: str, slot: int, point: Point, width: int) -> Accessor:
        return code.reader(
            name, loops.bind(folds[slot].body, space.point, point), names, width, results[:slot]
        )

    def row_writer(name: str, point: Point, width: int) -> Accessor:
        written = loads(loops.bind(node.output[axes(node.op.shape)], space.point, point))[-1]
        value = loops.bind(node.value, space.point, point)
        return code.writer(name, value, node.output, written.indices, names, width, results)

    rendered = [
        _Fold(
            fold.kind,
            fold.body.dtype,
            literal(fold.identity),
            reader(f"term{slot}", slot, vector_point, cut.width),
            reader(f"tail_term{slot}", slot, tail_point, 1) if tail else None,
        )
        for slot, fold in enumerate(folds)
    ]
    is_row = isinstance(node.op, ops.Row)
    if is_row:
        store = row_writer("store", vector_point, cut.width)
    else:
        value = Result(partial.dtype) if partial else loops.bind(node.value, space.point, loops.folded)
        point = (*space.point, variable("chunk", cut.chunks)) if partial else space.point
        store = code.writer(
            "store", value, partial or node.output, point, ("item", "step", "chunk"), space.width, results
        )
    rounds = -(-positions // (cut.chunks * cut.team))
    element_bytes = max(max(4, fold.body.dtype.size) for fold in folds)
    return code.finish(
        "fold",
        tiles=-(-space.items // (group_size // cut.team)) * cut.chunks,
        group_size=group_size,
        local_bytes=group_size * space.width * element_bytes if cut.team > 1 else 0,
        parameters={"width": cut.width, "team": cut.team, "chunks": cut.chunks},
        space=space,
        folds=rendered,
        results=[f"result{slot}" for slot in range(len(folds))],
        team_is_adjacent=space.width == 1 and bool(cut.folded_runs) and cut.folded_runs[-1].stride == 1,
        positions=positions,
        position_type=spelling().index_type(positions > INT_MAX // 2),
        rounds=rounds,
        run_length=min(rounds, _RUN_LENGTH),
        unroll="UNROLL" if rounds <= _FULLY_UNROLLED else "",
        tail=tail,
        keeps_folded_axes=is_row,
        store=store,
        store_tail=row_writer("store_tail", tail_point, 1) if is_row and tail else None,
    )
