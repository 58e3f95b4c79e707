"""ONNX Runtime's operators on weights of a few bits. Constant ones stay packed, as `BlockWeights`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.common.mapped import release
from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.blocks import decode, fields_of, unpacked, weights_of_bytes, weights_of_codes
from cldnnc.frontends.lowering.linear import block_matmul, matmul
from cldnnc.frontends.onnx.contrib import contrib
from cldnnc.frontends.onnx.operators.quantization import dequantize
from cldnnc.frontends.onnx.registry import Call
from cldnnc.frontends.shapes import fixed_shape
from cldnnc.ir import functions as fn
from cldnnc.ir.blocks import BlockWeights
from cldnnc.ir.dtypes import Array, DType, Shape
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.index import with_axis

_BITS = (4, 2, 8)
_SMALLEST_BLOCK = 16
_INT8_ACTIVATIONS = 4  # as an `accuracy_level`


@dataclass(frozen=True)
class _Rows:
    """A matrix with a row of bytes for each column of a product. Zeros of u8 are packed as the codes are."""

    name: str
    packed: Tensor
    scales: Tensor
    zeros: Tensor | None
    bits: int
    block: int

    def arrays(self, builder: Builder) -> tuple[Array, Array, Array | None] | None:
        """Bytes, scales and plain zeros, if the compiler knows them."""
        packed, scales = builder.known_value(self.packed), builder.known_value(self.scales)
        zeros = builder.known_value(self.zeros) if self.zeros else None
        if packed is None or scales is None or (self.zeros and zeros is None):
            return None
        if zeros is not None and zeros.dtype == np.uint8:
            zeros = unpacked(zeros, self.bits)[:, : scales.shape[1]]
        return packed, scales, zeros

    def weights(self, packed: Array, scales: Array, zeros: Array | None) -> BlockWeights:
        missing = scales.shape[1] * self.block * self.bits // 8 - packed.shape[1]
        whole = np.pad(packed, [(0, 0), (0, missing)]) if missing else packed
        weights = weights_of_bytes(self.name, whole, scales, zeros, self.bits)
        release(packed)
        release(scales)
        return weights

    def at_run_time(self, builder: Builder, depth: int, groups: Tensor | None) -> Tensor:
        """As `[term, column]`."""
        codes, zeros = fields_of(builder, self.packed, self.bits, depth), self.zeros
        if zeros and zeros.dtype is DType.u8:
            zeros = fields_of(builder, zeros, self.bits, self.scales.shape[1])

        def element(point: Point) -> Expr:
            term, column = point
            place = column, groups[term] if groups else term // self.block
            zero = zeros[place] if zeros else 1 << self.bits - 1
            return (fn.cast(codes[column, term], DType.f32) - zero) * self.scales[place]

        matrix = builder.compute((depth, self.packed.shape[0]), DType.f32, element)
        return builder.checked(matrix, groups, 0, self.scales.shape[1] - 1, "a group") if groups else matrix


def _block_size(call: Call) -> int:
    block = int(call["block_size"])
    if block < _SMALLEST_BLOCK or block & block - 1:
        raise ShapeError(f"block_size must be a power of two and at least {_SMALLEST_BLOCK}, not {block}")
    return block


def _shaped(builder: Builder, tensor: Tensor, noun: str, shape: Shape) -> Tensor:
    """Files hold these flat as often as not."""
    if math.prod(fixed_shape(tensor, noun)) != math.prod(shape):
        raise ShapeError(f"{noun} must have the shape {list(shape)}, not {list(tensor.shape)}")
    if tensor.data is not None:  # at once, since no allowance covers all of a large model's weights
        return builder.constant(tensor.data.reshape(shape))
    return views.reshape(builder, tensor, shape)


@contrib(
    "MatMulNBits", "T u8 T any i32 T",
    K=int, N=int, bits=_BITS, block_size=int, accuracy_level=(0, 1, 2, 3, 4), weight_prepacked=(0,),
)  # fmt: skip
def matmul_n_bits(
    call: Call,
    x: Tensor,
    weights: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    builder, depth, columns = call.builder, call["K"], call["N"]
    if x.dtype is DType.f64:
        raise ShapeError("its input cannot be f64")
    if min(depth, columns) < 1:
        raise ShapeError(f"K and N must be positive, not {depth} and {columns}")
    cause = f"the last axis of its input must have the size K={depth}, but the shape is {list(x.sizes)}"
    if not x.rank:
        raise ShapeError(cause)
    builder.sizing.unified(x.sizes[-1], depth, cause)
    if weights.size and x.size:
        rows = _rows_of_product(call, weights, scales, zero_points)
        groups = _shaped(builder, g_idx, "g_idx", (g_idx.size,)) if g_idx else None
        if groups and groups.size not in (depth, rows.scales.shape[1] * rows.block):
            raise ShapeError(f"g_idx must have K={depth} elements, not {groups.size}")
        product = _product(call, x, rows, groups and views.narrow(builder, groups, 0, range(depth)))
    else:  # empty weights stand for a projection that is left out
        product = builder.compute((*x.sizes[:-1], columns), x.dtype, lambda _: 0)
    if not bias:
        return product
    return builder.elementwise(Expr.__add__, product, _shaped(builder, bias, "its bias", (columns,)))


def _rows_of_product(call: Call, weights: Tensor, scales: Tensor, zeros: Tensor | None) -> _Rows:
    builder, columns, bits, block = call.builder, call["N"], call["bits"], _block_size(call)
    blocks = ceil_div(call["K"], block)
    if zeros and zeros.dtype not in (DType.u8, scales.dtype):
        raise ShapeError(f"its zero points must be u8 or {scales.dtype.name}, not {zeros.dtype.name}")
    count = ceil_div(blocks * bits, 8) if zeros and zeros.dtype is DType.u8 else blocks
    return _Rows(
        weights.name,
        _shaped(builder, weights, "its weights", (columns, blocks * block * bits // 8)),
        _shaped(builder, scales, "its scales", (columns, blocks)),
        zeros and _shaped(builder, zeros, "its zero points", (columns, count)),
        bits,
        block,
    )


def _product(call: Call, x: Tensor, rows: _Rows, groups: Tensor | None) -> Tensor:
    builder, depth = call.builder, call["K"]
    arrays, known = rows.arrays(builder), builder.known_value(groups) if groups else None
    if arrays is None or (groups and known is None):
        return matmul(builder, x, rows.at_run_time(builder, depth, groups))
    if known is None or np.array_equal(known, np.arange(depth) // rows.block):
        weights = rows.weights(*arrays)
    else:
        x, weights = _by_groups(builder, x, rows, known, *arrays)
    return block_matmul(builder, x, weights, call["N"], call["accuracy_level"] == _INT8_ACTIVATIONS)


def _by_groups(
    builder: Builder, x: Tensor, rows: _Rows, groups: Array, packed: Array, scales: Array, zeros: Array | None
) -> tuple[Tensor, BlockWeights]:
    """Both operands with their terms sorted by group, and each group filled up to whole blocks."""
    block, count = rows.block, scales.shape[1]
    if groups.min() < 0 or groups.max() >= count:
        raise ShapeError(f"g_idx must lie in 0..{count - 1}, but it has {groups.min()}..{groups.max()}")
    members = [np.flatnonzero(groups == group) for group in range(count)]
    members = [np.pad(terms, (0, -len(terms) % block), constant_values=-1) for terms in members]
    owners = np.repeat(np.arange(count), [len(terms) // block for terms in members])
    order = np.concatenate(members)
    zeros = np.full(scales.shape, 1 << rows.bits - 1, np.uint8) if zeros is None else zeros
    codes = unpacked(packed, rows.bits)[:, order]
    release(packed)
    weights = weights_of_codes(rows.name, codes, scales[:, owners], zeros[:, owners], rows.bits, block)
    terms = builder.constant(order, DType.i32)

    def element(point: Point) -> Expr:
        term = terms[point[-1]]
        return fn.where(term < 0, 0, x[*point[:-1], term]) if order.min() < 0 else x[*point[:-1], term]

    return builder.compute((*x.sizes[:-1], len(order)), x.dtype, element), weights


@contrib(
    "GatherBlockQuantized", "Q index float Q", bits=_BITS, block_size=128, gather_axis=0, quantize_axis=1
)
def gather_block_quantized(
    call: Call, data: Tensor, indices: Tensor, scales: Tensor, zero_points: Tensor | None = None
) -> Tensor:
    """As in every gather, an index out of range fails the run."""
    axis, along = (views.checked_axis(call[name], data.rank) for name in ("gather_axis", "quantize_axis"))
    if data in call.four_bit:
        blocked = replace(call, attributes={"axis": along, "block_size": _block_size(call)})
        table = dequantize(blocked, data, scales, zero_points)
    elif data.dtype is DType.u8:
        table = _table_of_bytes(call, data, scales, zero_points, along)
    else:
        raise ShapeError("its data must be int4, uint4 or u8, not i8")
    result = views.take(call.builder, table, indices, axis)
    return views.indexed(call.builder, result, indices, table.sizes[axis])


def _table_of_bytes(call: Call, data: Tensor, scales: Tensor, zeros: Tensor | None, along: int) -> Tensor:
    builder, block, bits = call.builder, _block_size(call), call["bits"]
    shape = fixed_shape(data, "its data")
    shape = (*shape[:-1], shape[-1] * 8 // bits)
    grid = with_axis(shape, along, ceil_div(shape[along], block))
    if fixed_shape(scales, "its scales") != grid:
        raise ShapeError(f"its scales must have the shape {list(grid)}, not {list(scales.shape)}")
    packed_grid = (*grid[:-1], ceil_div(grid[-1] * bits, 8))
    zeros = zeros and _shaped(builder, zeros, "its zero points", packed_grid)
    reshape = call.origin(data, "Reshape")  # of the weights of the last product
    rows = _Rows(reshape[1][0].name if reshape else data.name, data, scales, zeros, bits, block)
    if data.size and data.rank == 2 and along == 1 and block <= shape[1] and (arrays := rows.arrays(builder)):
        return decode(builder, rows.weights(*arrays), shape, 1, scales.dtype)
    codes = fields_of(builder, data, bits, shape[-1])
    middles = zeros and fields_of(builder, zeros, bits, grid[-1])

    def element(point: Point) -> Expr:
        place = with_axis(point, along, point[along] // block)
        zero = middles[place] if middles else 1 << bits - 1
        return (fn.cast(codes[point], DType.f32) - zero) * scales[place]

    return builder.compute(shape, scales.dtype, element)
