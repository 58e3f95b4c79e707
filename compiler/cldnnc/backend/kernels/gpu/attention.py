"""Attention in one kernel on tensor cores: keys pass in blocks, and no score reaches memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cldnnc.backend.codegen.body import lanes
from cldnnc.backend.codegen.kernel import Accessor, Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.gpu.matrices import in_chunks, operand_type
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.extents import unflat
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, variable
from cldnnc.ir.sizes import Size

_MAX_HEAD = 128
_QUERIES = 128  # per tile: 16 for each of eight warps


def attention_candidates(node: Node, op: ops.Attention, context: KernelContext) -> Iterator[Candidate]:
    if max(op.query.shape[-1], op.shape[-1]) > _MAX_HEAD:
        return
    dtype = operand_type([op.query.value, op.key.value, op.value.value], context)
    if not dtype or not dtype.is_narrow:
        return
    if not sz.is_fixed((op.key.sizes[-2], node.output.sizes[-1])):
        return
    *heads, queries, length = (max(1, sz.typical(x)) for x in (*node.output.sizes[:-1], op.key.sizes[-1]))
    # Alone on its compute unit, a work-group has registers for longer blocks.
    for keys in range(16, 129 if node in context.persistent else 65, 16):
        if _local_bytes(op, keys) <= context.target.local_memory - 8192:
            tiles = math.prod(heads) * ceil_div(queries, _QUERIES)
            cycles = ceil_div(length, keys) * (keys + 16) * (16 + (op.query.shape[-1] + op.shape[-1]) / 6)
            seconds = (
                (2500 + cycles) * ceil_div(tiles, context.target.compute_units) / context.target.clock_hz
            )
            build = partial(_build, node, op, context, dtype, keys)
            yield Candidate("attention", {"keys": keys}, seconds, build)


def _steps(size: int) -> int:
    return ceil_div(size, 16)


def _local_bytes(op: ops.Attention, keys: int) -> int:
    """Two blocks of keys and values. A spare chunk in each row spreads the rows over the banks."""
    return 2 * keys * 16 * (2 * _steps(op.query.shape[-1]) + 2 * _steps(op.shape[-1]) + 2)


def _build(node: Node, op: ops.Attention, context: KernelContext, dtype: DType, keys: int) -> list[Kernel]:
    builder, staging = context.builder(), list[Kernel]()
    (queries, width), (head_size, length) = op.shape[-2:], op.key.shape[-2:]
    (*heads, query_count, _), key_count = node.output.sizes, op.key.sizes[-1]
    head = unflat(variable("head", math.prod(op.shape[:-2])), heads)

    def rows(name: str, operand: ops.Operand, count: Size, size: int, transposed: bool = False) -> Accessor:
        element, kernels = in_chunks(
            context, f"{node.output.name}#{name}", (*heads, count), size, dtype,
            lambda row, at: operand.at((*row[:-1], at, row[-1]) if transposed else (*row, at)),
        )  # fmt: skip
        staging.extend(kernels)
        start = element((*head, variable("row", sz.highest(count))), variable("chunk", ceil_div(size, 8)) * 8)
        return builder.pointer(name, start, ("head", "row", "chunk"))

    def vectors(size: int) -> tuple[int, tuple[Index, ...]]:
        pair = math.gcd(size, 2)
        return pair, (*head, variable("row", queries), variable("column", size // pair) * pair + lanes(pair))

    names = ("head", "row", "column")
    (score_width, score_point), (store_width, point) = vectors(length), vectors(width)
    kernel = builder.finish(
        "attention",
        tiles=sz.product(heads) * sz.ceiling(query_count, _QUERIES),
        group_size=256,
        local_bytes=_local_bytes(op, keys),
        parameters={"keys": keys},
        queries=queries,
        length=length,
        query_count=builder.bound(query_count),
        key_count=builder.bound(key_count),
        tiles_per_head=builder.bound(sz.ceiling(query_count, _QUERIES)),
        block_count=builder.bound(sz.ceiling(key_count, keys)),
        may_lack_keys=sz.lowest(key_count) == 0,
        head_size=head_size,
        width=width,
        zeroes_nan=op.zeroes_nan,
        dtype=dtype,
        keeps_weights_whole=not context.options.narrow_type,
        query=rows("query", op.query, query_count, head_size),
        key=rows("key", op.key, key_count, head_size, transposed=True),
        value=rows("value", op.value, key_count, width),
        score=builder.reader(
            "score", op.score.at(score_point), names, score_width, [(DType.f32, score_width)]
        ),
        score_width=score_width,
        store=builder.epilogue("store", node, point, names, store_width, [(DType.f32, store_width)]),
        store_width=store_width,
    )
    return [*staging, replace(kernel, registers=128 if head_size + width <= 128 and keys <= 64 else 0)]
