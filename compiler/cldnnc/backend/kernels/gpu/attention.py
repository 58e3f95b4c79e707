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
from cldnnc.ir.dtypes import DType
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, unflatten, variable

_MAX_HEAD = 128
_QUERIES = 128  # per tile: 16 for each of eight warps


def attention_candidates(node: Node, op: ops.Attention, context: KernelContext) -> Iterator[Candidate]:
    if max(op.query.shape[-1], op.shape[-1]) > _MAX_HEAD:
        return
    if operand_type([op.query.value, op.key.value, op.value.value], context) is not DType.f16:
        return
    length = op.key.shape[-1]
    # Alone on its compute unit, a work-group has registers for longer blocks.
    for keys in range(16, 129 if node in context.persistent else 65, 16):
        if _local_bytes(op, keys) <= context.target.local_memory - 8192:
            tiles = math.prod(op.shape[:-2]) * ceil_div(op.shape[-2], _QUERIES)
            cycles = ceil_div(length, keys) * (keys + 16) * (16 + (op.query.shape[-1] + op.shape[-1]) / 6)
            seconds = (
                (2500 + cycles) * ceil_div(tiles, context.target.compute_units) / context.target.clock_hz
            )
            yield Candidate("attention", {"keys": keys}, seconds, partial(_build, node, op, context, keys))


def _steps(size: int) -> int:
    return ceil_div(size, 16)


def _local_bytes(op: ops.Attention, keys: int) -> int:
    """Two blocks of keys and values. A spare chunk in each row spreads the rows over the banks."""
    return 2 * keys * 16 * (2 * _steps(op.query.shape[-1]) + 2 * _steps(op.shape[-1]) + 2)


def _build(node: Node, op: ops.Attention, context: KernelContext, keys: int) -> list[Kernel]:
    builder, staging = context.builder(), list[Kernel]()
    *heads, queries, width = op.shape
    head_size, length = op.key.shape[-2:]
    head = unflatten(variable("head", math.prod(heads)), heads)

    def rows(name: str, operand: ops.Operand, count: int, size: int, is_transposed: bool = False) -> Accessor:
        element, kernels = in_chunks(
            context, f"{node.output.name}#{name}", (*heads, count), size, DType.f16,
            lambda row, at: operand.at((*row[:-1], at, row[-1]) if is_transposed else (*row, at)),
        )  # fmt: skip
        staging.extend(kernels)
        start = element((*head, variable("row", count)), variable("chunk", ceil_div(size, 8)) * 8)
        return builder.pointer(name, start, ("head", "row", "chunk"))

    def vectors(size: int) -> tuple[int, tuple[Index, ...]]:
        pair = math.gcd(size, 2)
        return pair, (*head, variable("row", queries), variable("column", size // pair) * pair + lanes(pair))

    names = ("head", "row", "column")
    (score_width, score_point), (store_width, point) = vectors(length), vectors(width)
    kernel = builder.finish(
        "attention",
        tiles=math.prod(heads) * ceil_div(queries, _QUERIES),
        group_size=256,
        local_bytes=_local_bytes(op, keys),
        parameters={"keys": keys},
        queries=queries,
        length=length,
        head_size=head_size,
        width=width,
        zeroes_nan=op.zeroes_nan,
        keeps_weights_whole=context.options.precision != "f16",
        query=rows("query", op.query, queries, head_size),
        key=rows("key", op.key, length, head_size, is_transposed=True),
        value=rows("value", op.value, length, width),
        score=builder.reader(
            "score", op.score.at(score_point), names, score_width, [(DType.f32, score_width)]
        ),
        score_width=score_width,
        store=builder.epilogue("store", node, point, names, store_width, [(DType.f32, store_width)]),
        store_width=store_width,
    )
    return [*staging, replace(kernel, registers=128 if head_size + width <= 128 and keys <= 64 else 0)]
