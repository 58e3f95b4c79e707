"""Large or planar pooling over one or two axes, and the depthwise convolutions that `depthwise` leaves.

A tile copies a padded band, and vectors run along its features or, if it has one feature, along its lines.
A convolution over three axes takes one plane of its window after the other.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product

from cldnnc.backend.codegen.body import INT_MAX, lanes, literal
from cldnnc.backend.codegen.kernel import Kernel, Point
from cldnnc.backend.kernels.context import Candidate, KernelContext, candidates_of
from cldnnc.backend.kernels.cpu import machine
from cldnnc.backend.kernels.cpu.grid import CpuGrid, TiledAxis
from cldnnc.backend.kernels.cpu.window_forms import (
    FEWEST_WIDE_TAPS,
    SlidingWindow,
    convolved,
    pooled,
    source_plane,
    sums_in,
)
from cldnnc.backend.kernels.maps import stage
from cldnnc.backend.kernels.space import is_vector
from cldnnc.common.arithmetic import ceil_div, round_up
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Apply, Const, Expr, Load, Position
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, unflatten, variable
from cldnnc.ir.rewrite import loads, rewrite

_FEWEST_POOLED_TAPS = 4  # along one axis; smaller windows are better off with no copy
_MOST_UNROLLED_TAPS = 4  # of a window that a map does better
_MOST_SHUFFLED_PHASES = 16
_SUMS = 8  # vectors in registers
_MOST_ROWS = 4
_LINE_CYCLES = 20
_SORTING_CYCLES = 3  # of a vector into phases
_CANDIDATES = 4


@dataclass(frozen=True)
class _Tiling:
    features: int  # in a vector
    vectors: int  # of a strip
    bands: int
    columns: int  # tiles across


def window_candidates(node: Node, context: KernelContext) -> Iterator[Candidate]:
    op = node.op
    if not isinstance(op, ops.Conv | ops.Reduction) or not node.output.size:
        return
    window = convolved(node, op, context) if isinstance(op, ops.Conv) else pooled(node, op)
    if not window or max(axis.reach(axis.extent) for axis in (window.down, window.across)) >= INT_MAX // 2:
        return
    if isinstance(op, ops.Conv) or _overlaps(window) or _pools_planes(window, context):
        best = machine.cheapest(_CANDIDATES, _tilings(window, context), partial(_seconds, window, context))
        yield from candidates_of("cpu_window", best, partial(_kernels, window, context))


def _overlaps(window: SlidingWindow) -> bool:
    return any(x.taps >= max(_FEWEST_POOLED_TAPS, 2 * x.stride) for x in (window.down, window.across))


def _pools_planes(window: SlidingWindow, context: KernelContext) -> bool:
    """Whether the source lies in lines, from which `fold` would gather each tap's elements one by one."""
    down, across, output = window.down, window.across, window.node.output
    if across.taps == 1 or any(axis.stride > axis.taps for axis in (down, across)):
        return False
    if across.stride > _MOST_SHUFFLED_PHASES * (4 if down.taps >= FEWEST_WIDE_TAPS else 1):
        return False
    if output.is_fixed and down.taps * across.taps <= _MOST_UNROLLED_TAPS:
        return False
    is_long = 2 * sz.typical(output.sizes[-1]) >= context.target.vector_width
    return is_long and _moves_vectors(window, 1, context)[0]


def _width(features: int, context: KernelContext) -> int:
    return features if features > 1 else context.target.vector_width


def _pixels(tiling: _Tiling, context: KernelContext) -> int:
    """Of a strip."""
    return tiling.vectors * _width(tiling.features, context) // tiling.features


def _rows(window: SlidingWindow, tiling: _Tiling) -> int:
    return min(_SUMS // tiling.vectors, _MOST_ROWS, window.down.extent)


def _grid(window: SlidingWindow, tiling: _Tiling, context: KernelContext) -> CpuGrid:
    strips = sz.ceiling(window.node.output.sizes[-1], _pixels(tiling, context))
    return CpuGrid(
        sz.product(window.group_sizes(tiling.features)),
        TiledAxis("row", window.height, tiling.bands),
        TiledAxis("strip", strips, tiling.columns),
    )


def _tilings(window: SlidingWindow, context: KernelContext) -> Iterator[_Tiling]:
    _, features, *_, length = window.node.output.sizes
    shared = math.gcd(features, context.target.vector_width) if isinstance(features, int) else 1
    for count, vectors in product((shared, 1) if shared >= 4 else (1,), (8, 7, 4, 3, 2, 1)):
        strips = ceil_div(max(1, sz.typical(length)), _pixels(_Tiling(count, vectors, 1, 1), context))
        for bands, columns in product(*map(_tile_counts, (max(1, sz.typical(window.height)), strips))):
            yield _Tiling(count, vectors, bands, columns)


def _tile_counts(units: int) -> list[int]:
    return [1 << power for power in range(units.bit_length())]


def _inner(window: SlidingWindow, width: int) -> range:
    """The cells of a line from which `width` neighbours are read with no clamp."""
    reach = window.across.reach(window.across.extent)
    x, y = variable("x", reach), variable("y", window.down.reach(window.down.extent))
    edges = [
        (-index.constant, extent - index.constant)
        for index, extent in sums_in(window.cell(window.point(1, y, x)))
        if extent and index.terms == x.terms
    ]
    starts, ends = zip((0, reach), *edges, strict=True)
    return range(max(starts), min(ends) - width + 1)


def _without_edges(cells: Expr, x: Index, last: int) -> tuple[Expr, sz.Size]:
    """Cells at `x` with no test for the ends of their line, and how much of `0..last` that suits."""
    lasts: list[sz.Size] = [last]

    def rule(expr: Expr) -> Expr:
        match expr:
            case Apply(function="le", arguments=(Const(value=0), Position(index=index))) if index.low >= 0:
                return fn.constant(True, DType.bool)
            case Apply(function="lt", arguments=(Position(index=index), end)) if index.terms == x.terms:
                size: sz.Size | None = end.tensor.dim if isinstance(end, Load) else None
                if (size := int(end.value) if isinstance(end, Const) else size) is not None:
                    lasts.append(size - 1 - index.high + last)
                    return fn.constant(True, DType.bool)
        return expr

    return rewrite(cells, rule), reduce(sz.minimum, lasts)


def _moves_vectors(window: SlidingWindow, features: int, context: KernelContext) -> tuple[bool, bool]:
    """Whether the source is read, and the output written, a vector at a time."""
    width, output = _width(features, context), window.node.output
    along = width // features
    inner = _inner(window, along)
    if not inner:
        return False, False
    source = window.cell(window.point(features, Index(), lanes(along) + inner.start))
    reads = all(is_vector(context, load, width) for load in loads(source)[-1:])
    if window.across.extent < along:
        return reads, False
    written = loads(output[window.point(features, Index(), lanes(along))])[-1]
    return reads, is_vector(context, written, width)


def _seconds(window: SlidingWindow, context: KernelContext, tiling: _Tiling) -> float | None:
    cycles, groups = _tile_cycles(window, context, tiling), _grid(window, tiling, context).groups
    tiles = max(1, sz.typical(groups)) * tiling.bands * tiling.columns
    return cycles and machine.seconds(context.target, tiles * cycles, tiles)


def _phases(window: SlidingWindow, tiling: _Tiling) -> int:
    return window.across.stride if tiling.features == 1 else 1


def _pitch(window: SlidingWindow, tiling: _Tiling, context: KernelContext) -> int:
    """The elements of a band's line: whole vectors for each phase."""
    pixels = _grid(window, tiling, context).longest("strip") * _pixels(tiling, context)
    unit = _phases(window, tiling) * _width(tiling.features, context)
    return round_up(window.across.reach(pixels) * tiling.features, unit)


def _tile_cycles(window: SlidingWindow, context: KernelContext, tiling: _Tiling) -> float | None:
    """None if the tile does not fit."""
    target, grid, rows = context.target, _grid(window, tiling, context), _rows(window, tiling)
    lines, strips = grid.longest("row"), grid.longest("strip")
    width, pixels = _width(tiling.features, context), strips * _pixels(tiling, context)
    pitch = _pitch(window, tiling, context)
    cells = window.down.reach(lines) * pitch
    held = (cells + pitch) * max(4, window.fold.body.dtype.size)
    held += 4 * (lines + rows) * pixels * tiling.features * (window.planes > 1)
    if held > target.stack_bytes or sz.highest(grid.tiles) > INT_MAX:
        return None
    reads, writes = (1 / width if whole else 1 for whole in _moves_vectors(window, tiling.features, context))
    # Along a line, many loads straddle two cache lines.
    tap = max(target.fma_latency, (rows * tiling.vectors + 1) * (0.5 if tiling.features > 1 else 0.7))
    passes = window.down.taps if isinstance(window.node.op, ops.Conv) else 1  # pooling folds down first
    cycles = ceil_div(lines, rows) * strips * passes * (window.across.taps * tap + 4)
    cycles += (window.down.taps - passes) * lines * pitch / width
    if _phases(window, tiling) > 1:
        cycles += _SORTING_CYCLES * (cells if passes > 1 else lines * pitch) / width
    cycles += (
        2 * cells * reads * (1 if held <= target.l1_bytes else 1.5) + window.down.reach(lines) * _LINE_CYCLES
    )
    return cycles * window.planes + 2 * lines * pixels * tiling.features * writes


def _kernels(window: SlidingWindow, context: KernelContext, tiling: _Tiling) -> list[Kernel]:
    node, down, across, features = window.node, window.down, window.across, tiling.features
    op, dtype, width = node.op, window.fold.body.dtype, _width(tiling.features, context)
    builder, names, along = context.builder(), ("group", "y", "x"), width // features
    builder.keep_within_extents()
    read_weight, source_sizes, has_plane, packing = None, None, None, list[Kernel]()
    in_plane = ("plane",) * (window.planes > 1)
    if isinstance(op, ops.Conv):
        taps = op.weights.shape[2:]
        weights, packing = stage(
            context, f"{node.output.name}#weights", (op.shape[1] // features, *taps, features), dtype,
            lambda point: op.weights.at((point[0] * features + point[-1], Index(), *point[1:-1])),
        )  # fmt: skip
        feature, tap = window.point(features, Index(), Index())[1], variable("tap", math.prod(taps))
        weight = weights[(feature // features, *unflatten(tap, taps), feature % features)]
        read_weight = builder.reader("weight", weight, ("group", "tap"), features)
        source_sizes = (1, *op.source.sizes[2:])[-2:]
        if in_plane:
            depth = source_plane(op, window.point(features, Index(), Index()))
            has_plane = builder.reader(
                "has_plane", fn.inside([depth], op.source.sizes[2:3]), ("group", "plane")
            )

    def cell(x: Index) -> Expr:
        return window.cell(window.point(features, variable("y", down.reach(down.extent)), x))

    def written(count: int) -> Point:
        x = variable("x", across.extent - count + 1) + lanes(count)
        return window.point(features, variable("y", down.extent), x)

    read_inner, store_vector, inner = None, None, _inner(window, along)
    last_inner: sz.Size = 0
    if inner:
        x = variable("x", len(inner)) + lanes(along)
        value, last_inner = _without_edges(cell(x + inner.start), x, len(inner) - 1)
        read_inner = builder.reader("inner", value, (*names, *in_plane), width)
    if features == 1 and across.extent >= width:
        store_vector = builder.epilogue("store_vector", node, written(width), names, width, [(dtype, width)])
    store_four = None
    if store_vector and width > 4 and (across.extent % width >= 4 or not node.output.is_fixed):
        store_four = builder.epilogue("store_four", node, written(4), names, 4, [(dtype, 4)])
    kernel = _grid(window, tiling, context).kernel(
        builder,
        "cpu_window",
        dict(vars(tiling)),
        dtype=dtype,
        kind=window.fold.kind,
        identity=literal(window.fold.identity),
        down=down,
        across=across,
        width=width,
        shuffles=across.stride <= _MOST_SHUFFLED_PHASES,
        pitch=_pitch(window, tiling, context),
        rows=_rows(window, tiling),
        pixels=_pixels(tiling, context),
        length=node.output.sizes[-1],
        source_sizes=source_sizes,
        planes=window.planes,
        in_plane=in_plane,
        has_plane=has_plane,
        first_inner=inner.start,
        last_inner=last_inner + inner.start,
        read_inner=read_inner,
        read_cell=builder.reader(
            "cell", cell(variable("x", across.reach(across.extent))), (*names, *in_plane), features
        ),
        read_weight=read_weight,
        store_vector=store_vector,
        store_four=store_four,
        store=builder.epilogue("store", node, written(1), names, features, [(dtype, features)]),
    )
    # Its terms alone would not tell that the work is worth several threads. It errs high.
    cycles = 2 * kernel.tiles * int(_tile_cycles(window, context, tiling) or 0)
    return [*packing, replace(kernel, cycles=cycles)]
