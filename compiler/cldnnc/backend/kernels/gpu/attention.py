"""Attention in one kernel on tensor cores: keys pass in blocks, and no score reaches memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from cldnnc.backend.codegen.body import lanes
from cldnnc.backend.codegen.kernel import Accessor, Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.gpu.matrices import in_chunks, operand_type
from cldnnc.backend.options import Parameters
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
_SMALL_HEADS = 128  # the sizes of a query and a value together, up to which two work-groups share a unit


@dataclass(frozen=True)
class _Tile:
    op: ops.Attention
    instruction: str
    keys: int  # in a block

    @property
    def pitches(self) -> list[int]:
        """The bytes of a key and of a value. For mma, a spare chunk in each spreads them over the banks."""
        sizes = self.op.query.shape[-1], self.op.shape[-1]
        if self.instruction == "wgmma":
            return [128 * ceil_div(size, 64) for size in sizes]
        return [32 * ceil_div(size, 16) + 16 for size in sizes]

    @property
    def block_bytes(self) -> int:
        """Of the blocks that are in local memory at once."""
        return min(2, ceil_div(self.op.key.shape[-1], self.keys)) * self.keys * sum(self.pitches)

    @property
    def local_bytes(self) -> int:
        return self.block_bytes + _QUERIES * self.pitches[0] * (self.instruction == "wgmma")

    @property
    def parameters(self) -> Parameters:
        return {"keys": self.keys} | ({"instruction": "wgmma"} if self.instruction == "wgmma" else {})


def attention_candidates(node: Node, op: ops.Attention, context: KernelContext) -> Iterator[Candidate]:
    if max(op.query.shape[-1], op.shape[-1]) > _MAX_HEAD:
        return
    dtype = operand_type([op.query.value, op.key.value, op.value.value], context)
    if not dtype or not dtype.is_narrow:
        return
    if not sz.is_fixed((op.key.sizes[-2], node.output.sizes[-1])):
        return
    *heads, queries, length = (max(1, sz.typical(x)) for x in (*node.output.sizes[:-1], op.key.sizes[-1]))
    target, sizes = context.target, op.query.shape[-1] + op.shape[-1]
    waves = ceil_div(math.prod(heads) * ceil_div(queries, _QUERIES), target.compute_units)
    for instruction in dict.fromkeys(["mma", target.matrix_instruction or "mma"]):
        is_wgmma = instruction == "wgmma"
        # Alone on its compute unit, a work-group has registers for longer blocks. So it has with wgmma.
        is_lean = is_wgmma and sizes <= _SMALL_HEADS and context.options.narrow_type
        for keys in range(16, 1 + (128 if node in context.persistent else 112 if is_lean else 64), 16):
            tile = _Tile(op, instruction, keys)
            if tile.local_bytes <= target.local_memory - 8192:
                per_key = 16 + sizes / (12 if is_wgmma else 6)
                # Other work-groups hide the longer waits of wgmma.
                first = 2500 + 1000 * (is_wgmma and waves == 1)
                cycles = waves * (first + ceil_div(length, keys) * (keys + 16) * per_key)
                build = partial(_build, node, context, dtype, tile)
                yield Candidate("attention", tile.parameters, cycles / target.clock_hz, build)


def _build(node: Node, context: KernelContext, dtype: DType, tile: _Tile) -> list[Kernel]:
    op = tile.op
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

    def vectors(size: int, widest: int) -> tuple[int, tuple[Index, ...]]:
        run = math.gcd(size, widest)
        return run, (*head, variable("row", queries), variable("column", size // run) * run + lanes(run))

    names = ("head", "row", "column")
    score_width, score_point = vectors(length, 2)
    store_width, point = vectors(width, 2 if width % 16 else 4)
    kernel = builder.finish(
        "attention",
        tiles=sz.product(heads) * sz.ceiling(query_count, _QUERIES),
        group_size=256,
        local_bytes=tile.local_bytes,
        parameters=tile.parameters,
        sizes=tile,
        queries=queries,
        length=length,
        query_count=builder.bound(query_count),
        key_count=builder.bound(key_count),
        tiles_per_head=builder.bound(sz.ceiling(query_count, _QUERIES)),
        block_count=builder.bound(sz.ceiling(key_count, tile.keys)),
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
    shares_unit = head_size + width <= _SMALL_HEADS and (tile.keys <= 64 or tile.instruction == "wgmma")
    return [*staging, replace(kernel, registers=128 if shares_unit else 0)]
