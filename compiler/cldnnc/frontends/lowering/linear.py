"""Matrix products."""

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering.views import permute, reshape
from cldnnc.frontends.shapes import broadcast_load
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.blocks import BlockWeights
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor
from cldnnc.ir.index import axes
from cldnnc.ir.sizes import Sizes

# What to subtract from each operand of a quantised product. Each broadcasts to its operand.
ZeroPoints = tuple[Tensor | None, Tensor | None]


def transposed(builder: Builder, matrices: Tensor) -> Tensor:
    if matrices.rank < 2:
        raise ShapeError(f"a tensor of shape {list(matrices.sizes)} cannot be transposed")
    return permute(builder, matrices, [*range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2])


def factor(tensor: Tensor, sizes: Sizes, dtype: DType, zero: Tensor | None = None) -> ops.Operand:
    """`tensor - zero`, broadcast to `sizes`, as an operand of a product that is summed as `dtype`."""
    shape = sz.largest(sizes)
    value = fn.cast(broadcast_load(tensor, axes(shape), sizes), dtype.widened)
    if zero:
        value -= fn.cast(broadcast_load(zero, axes(shape), sizes), dtype.widened)
    return ops.Operand(shape, value, sizes)


def matmul(
    builder: Builder,
    left: Tensor,
    right: Tensor,
    zero_points: ZeroPoints | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """numpy's matmul. `dtype` defaults to that of `left`, or i32 with zero points. f16 is summed in f32."""
    cause = f"{list(left.sizes)} and {list(right.sizes)} cannot be multiplied as matrices"
    if not left.rank or not right.rank:
        raise ShapeError(cause)
    depth = builder.sizing.unified(left.sizes[-1], right.sizes[-min(2, right.rank)], cause)
    rows = left if left.rank > 1 else reshape(builder, left, (1, *left.sizes))
    columns = right if right.rank > 1 else reshape(builder, right, (*right.sizes, 1))
    batch = builder.broadcast(rows.sizes[:-2], columns.sizes[:-2])
    sizes = (*batch, rows.sizes[-2], columns.sizes[-1])
    dtype = dtype or (DType.i32 if zero_points else left.dtype)
    if left.size and right.size:
        first, second = zero_points or (None, None)
        op = ops.MatMul(
            sz.largest(sizes),
            factor(rows, (*sizes[:-1], depth), dtype, first),
            factor(columns, (*batch, depth, sizes[-1]), dtype, second),
        )
        product = builder.emit(op, dtype, sizes=sizes)
    else:
        product = builder.compute(sizes, dtype, lambda _: 0)
    kept = (*left.sizes[-2:-1], *(right.sizes[-1:] if right.rank > 1 else ()))
    return reshape(builder, product, (*batch, *kept))


def block_matmul(
    builder: Builder, left: Tensor, weights: BlockWeights, columns: int, may_round: bool = False
) -> Tensor:
    """`left` times the first `columns` of the weights, and as many of their terms as it has."""
    rows = left if left.rank > 1 else reshape(builder, left, (1, *left.sizes))
    sizes = (*rows.sizes[:-1], columns)
    right = weights.operand((*rows.sizes[:-2], rows.sizes[-1], columns))
    op = ops.MatMul(sz.largest(sizes), factor(rows, rows.sizes, DType.f32), right, may_round)
    return reshape(builder, builder.emit(op, left.dtype, sizes=sizes), (*left.sizes[:-1], columns))
