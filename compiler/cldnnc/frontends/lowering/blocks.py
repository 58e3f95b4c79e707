"""A model's own quantised weights, as `BlockWeights`. Their values never change on the way."""

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.frontends.builder import Builder, Point
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.blocks import BlockWeights, holds_codes
from cldnnc.ir.dtypes import Array, DType, for_outside
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.graph import Graph, Node


def fields_of(builder: Builder, packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` numbers of `bits` each in every row of bytes, low bits first."""
    each = 8 // bits

    def element(point: Point) -> Expr:
        byte = packed[*point[:-1], point[-1] // each]
        return fn.apply("shr", byte, fn.cast(point[-1] % each * bits, DType.u8)) & (1 << bits) - 1

    return builder.compute((*packed.sizes[:-1], count), DType.u8, element)


def unpacked(packed: Array, bits: int) -> Array:
    """As `fields_of`, in numpy."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.reshape(packed[..., None] >> shifts & (1 << bits) - 1, (*packed.shape[:-1], -1))


def weights_of_bytes(name: str, packed: Array, scales: Array, zeros: Array | None, bits: int) -> BlockWeights:
    """From `packed[column, byte]`, whose rows fill the blocks of `scales` and `zeros`."""
    return BlockWeights.repacking(name, packed, _narrowest(scales), _needed(zeros, bits), bits)


def weights_of_codes(
    name: str, codes: Array, scales: Array, zeros: Array | None, bits: int, block: int
) -> BlockWeights:
    """From signed or unsigned `codes[column, term]`. Without `zeros`, the code 0 stands for 0."""
    offset = np.uint8(1 << bits - 1 if codes.dtype == np.int8 else 0)
    zeros = np.zeros(scales.shape, np.uint8) if zeros is None else zeros
    if zeros.itemsize == 1:
        zeros = zeros.view(np.uint8) + offset
    blocks = ceil_div(codes.shape[1], block)
    whole = np.zeros((len(codes), blocks * block), np.uint8)
    np.add(codes.view(np.uint8), offset, out=whole[:, : codes.shape[1]])
    return BlockWeights.packing(
        name, whole.reshape(-1, blocks, block), _narrowest(scales), _needed(zeros, bits), bits
    )


def decode(builder: Builder, weights: BlockWeights, sizes: sz.Sizes, term_axis: int, dtype: DType) -> Tensor:
    """The matrix. `read_blocks_directly` lets its readers do without it."""
    return builder.compute(sizes, dtype, lambda at: weights.element(at[term_axis], at[1 - term_axis]))


def read_blocks_directly(graph: Graph) -> Graph:
    """Products and gathers read the packed tensors themselves, through any views of a decoded matrix."""
    decoders: dict[Tensor, Node] = {}
    nodes = []
    for node in graph.nodes:
        is_map = isinstance(node.op, ops.Map) and node.is_compact
        if (is_map and isinstance(node.value, Load)) or isinstance(node.op, ops.MatMul):
            node = node.inlining(decoders)
        if is_map and any(map(holds_codes, node.inputs)) and all(x.data is not None for x in node.inputs):
            decoders[node.output] = node
        nodes.append(node)
    return graph.with_nodes(nodes) if decoders else graph


def _narrowest(scales: Array) -> Array:
    """Scales that come from 16-bit weights often fit f16 exactly, which saves a tenth of the bytes."""
    with np.errstate(all="ignore"):
        halves = (wide := for_outside(scales)).astype(np.float16)
    return halves if np.array_equal(halves, wide) else scales


def _needed(zeros: Array | None, bits: int) -> Array | None:
    return None if zeros is None or (zeros == 1 << bits - 1).all() else zeros
