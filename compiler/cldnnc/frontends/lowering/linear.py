"""Matrix products."""

from cldnnc.frontends.builder import Builder, broadcast_load, broadcast_shape
from cldnnc.frontends.lowering.views import permute, reshape
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType, Shape
from cldnnc.ir.expr import ShapeError, Tensor
from cldnnc.ir.index import axes

# What to subtract from each operand of a quantised product. Each broadcasts to its operand.
ZeroPoints = tuple[Tensor | None, Tensor | None]


def transposed(builder: Builder, matrices: Tensor) -> Tensor:
    if matrices.rank < 2:
        raise ShapeError(f"a tensor of shape {list(matrices.shape)} cannot be transposed")
    return permute(builder, matrices, [*range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2])


def factor(tensor: Tensor, shape: Shape, dtype: DType, zero: Tensor | None = None) -> ops.Operand:
    """`tensor - zero`, broadcast to `shape`, as an operand of a product that is summed as `dtype`."""
    value = fn.cast(broadcast_load(tensor, axes(shape)), dtype.widened)
    if zero:
        value -= fn.cast(broadcast_load(zero, axes(shape)), dtype.widened)
    return ops.Operand(shape, value)


def matmul(
    builder: Builder,
    left: Tensor,
    right: Tensor,
    zero_points: ZeroPoints | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """numpy's matmul. `dtype` defaults to that of `left`, or i32 with zero points. f16 is summed in f32."""
    if not left.rank or not right.rank or left.shape[-1] != right.shape[-min(2, right.rank)]:
        raise ShapeError(f"{list(left.shape)} and {list(right.shape)} cannot be multiplied as matrices")
    rows = left if left.rank > 1 else reshape(builder, left, (1, left.size))
    columns = right if right.rank > 1 else reshape(builder, right, (right.size, 1))
    batch = broadcast_shape(rows.shape[:-2], columns.shape[:-2])
    shape = (*batch, rows.shape[-2], columns.shape[-1])
    dtype = dtype or (DType.i32 if zero_points else left.dtype)
    if left.size and right.size:
        first, second = (
            factor(tensor, (*batch, *tensor.shape[-2:]), dtype, zero)
            for tensor, zero in zip((rows, columns), zero_points or (None, None), strict=True)
        )
        product = builder.emit(ops.MatMul(shape, first, second), dtype)
    else:
        product = builder.compute(shape, dtype, lambda _: 0)
    kept = (*left.shape[-2:-1], *(right.shape[-1:] if right.rank > 1 else ()))
    return reshape(builder, product, (*batch, *kept))
