"""Attention in one kernel. Vectors run along the queries, so that the softmax needs no sum across lanes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial

from cldnnc.backend.codegen.body import INT_MAX, lanes
from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.cpu import machine
from cldnnc.backend.kernels.cpu.few_queries import (
    MOST_QUERIES,
    few_queries_kernels,
    few_queries_seconds,
    suits,
)
from cldnnc.backend.kernels.cpu.grid import CpuGrid, TiledAxis
from cldnnc.backend.kernels.cpu.loops import Loop, LoopNest, nest
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Apply, Const, Expr, Result
from cldnnc.ir.extents import unflat
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, variable
from cldnnc.ir.rewrite import walk

_FEWEST_QUERIES = 4
_MOST_KEYS = 256  # in one chunk
_SCORE_CYCLES = 16  # per vector
_COPY_CYCLES = 0.4  # per element of the keys and values


@dataclass(frozen=True)
class _Tiling:
    query_tiles: int
    keys: int  # of a chunk
    height: int  # keys in a strip of scores


def attention_candidates(node: Node, op: ops.Attention, context: KernelContext) -> Iterator[Candidate]:
    *leading, queries, features = op.shape
    heads, (size, length) = math.prod(leading), op.key.shape[-2:]
    if any(item.value.dtype is not DType.f32 for item in (op.query, op.key, op.value, op.score)):
        return
    if not 0 < min(size, length) <= max(heads * queries, length) < INT_MAX // 16:
        return
    if not sz.is_fixed((op.key.sizes[-2], node.output.sizes[-1])):
        return
    if queries <= MOST_QUERIES and suits(op, context):
        build = partial(few_queries_kernels, node, op, context)
        yield Candidate("cpu_few_queries", {}, few_queries_seconds(node, op, context), build)
    if queries < _FEWEST_QUERIES:
        return
    *leading, queries, length = (max(1, sz.typical(x)) for x in (*node.output.sizes[:-1], op.key.sizes[-1]))
    heads, target, panel = math.prod(leading), context.target, _panel(node, context)
    panels, row_bytes = ceil_div(queries, panel.columns), 4 * (size + features + panel.columns)
    chunks = ceil_div(length, max(1, min(_MOST_KEYS, target.stack_bytes // 2 // row_bytes)))
    height = panel.strip_heights(ceil_div(length, chunks))[0]
    keys = ceil_div(length, chunks * height) * height
    for query_tiles in machine.tile_counts(panels):
        if (keys + ceil_div(panels, query_tiles) * panel.columns) * row_bytes > target.stack_bytes:
            continue
        per_key = (size + features) * panel.step_cycles(height) / height + panel.vectors * _SCORE_CYCLES
        cycles = heads * length * (panels * per_key + query_tiles * (size + features) * _COPY_CYCLES)
        seconds = machine.seconds(
            target, cycles * machine.imbalance(panels, query_tiles), heads * query_tiles
        )
        tiling = _Tiling(query_tiles, keys, height)
        build = partial(_tiers, node, op, context, tiling)
        yield Candidate("cpu_attention", asdict(tiling), seconds, build)


def _tiers(node: Node, op: ops.Attention, context: KernelContext, tiling: _Tiling) -> list[Kernel]:
    """Where a few queries may meet many keys, such runs have kernels of their own."""
    queries = node.output.sizes[-2]
    is_wide = sz.lowest(queries) <= MOST_QUERIES < sz.highest(queries)
    if not is_wide or sz.same(queries, op.key.sizes[-1]) or not suits(op, context):
        return _kernels(node, op, context, tiling)
    are_many = sz.minimum(sz.maximum(queries - MOST_QUERIES, 0), 1)
    few = few_queries_kernels(node, op, replace(context, gate=1 - are_many))
    return [*few, *_kernels(node, op, replace(context, gate=are_many), tiling)]


def _visible(score: Expr) -> Expr | None:
    """Where a score is not masked, if that can be told without it."""
    if not isinstance(score, Apply) or score.function != "where":
        return None
    condition, *choices = score.arguments
    if any(isinstance(expr, Result) for expr in walk([condition])):
        return None
    then, otherwise = (isinstance(x, Const) and x.value == -math.inf for x in choices)
    return condition if otherwise else ~condition if then else None


def _panel(node: Node, context: KernelContext) -> machine.Panel:
    queries = node.output.sizes[-2]
    # Where the queries may be few, a wider one would be mostly empty.
    most = 64 if isinstance(queries, int) else 2 * context.target.vector_width
    return machine.panel_for(context.target, max(_FEWEST_QUERIES, sz.typical(queries)), most)


def _kernels(node: Node, op: ops.Attention, context: KernelContext, tiling: _Tiling) -> list[Kernel]:
    *leading, queries, features = op.shape
    size, length = op.key.shape[-2:]
    builder, panel = context.builder(), _panel(node, context)
    *heads, query_count, _ = node.output.sizes
    panels, feature_height = ceil_div(queries, panel.columns), panel.strip_heights(features)[0]
    key_width, value_width = (math.gcd(count, context.target.vector_width) for count in (size, features))

    def vectors(count: int, width: int) -> Index:
        return variable("part", ceil_div(count, width)) * width + lanes(width)

    head, key = unflat(variable("head", math.prod(leading)), heads), variable("key", length)
    query = vectors(panels * panel.columns, panel.width).clamp(queries)
    written = (*head, variable("query", queries), vectors(features, value_width))
    asked = op.query.at((*head, written[-2], vectors(size, key_width)))
    mixing = nest([Loop(tiling.keys, features)], panel, 4, 1)
    score = op.score.at((*head, query, key))
    visible = _visible(score)
    if visible is not None or op.key.sizes[-1] != length:  # the template counts the strips of keys
        offsets = tuple(range(0, tiling.height * features, features))
        mixing = LoopNest((Loop("key_strips", tiling.height * features),), offsets, range(0))
    by_key = ("head", "key", "part")
    kernel = CpuGrid(
        sz.product(heads), TiledAxis("panel", sz.ceiling(query_count, panel.columns), tiling.query_tiles)
    ).kernel(
        builder,
        "cpu_attention",
        asdict(tiling),
        op=op,
        dtype=DType.f32,
        panel=panel,
        feature_height=feature_height,
        key_width=key_width,
        value_width=value_width,
        matching=nest([Loop(size, 1)], panel, 4, 1),
        mixing=mixing,
        query_count=query_count,
        key_count=op.key.sizes[-1],
        read_query=builder.reader("query", asked, ("head", "query", "part"), key_width),
        read_key=builder.reader("key", op.key.at((*head, vectors(size, key_width), key)), by_key, key_width),
        read_value=builder.reader("value", op.value.at((*head, key, written[-1])), by_key, value_width),
        score=builder.reader("score", score, by_key, panel.width, [(DType.f32, panel.width)]),
        visible=None if visible is None else builder.reader("visible", visible, by_key, panel.width),
        store=builder.epilogue(
            "store", node, written, ("head", "query", "part"), value_width, [(DType.f32, value_width)]
        ),
    )
    return [kernel]
