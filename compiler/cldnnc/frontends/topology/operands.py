"""Checks and adjustments that several primitives apply to their inputs."""

from collections.abc import Sequence
from typing import TypeVar

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering.views import checked_axis, convert, reshape
from cldnnc.frontends.shapes import misfit
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Size

Item = TypeVar("Item")


def need_floats(*tensors: Tensor) -> None:
    for tensor in tensors:
        if not tensor.dtype.is_float:
            raise ShapeError(f"it needs f32, f16 or bf16, but gets {tensor}; convert with a reorder")


def need_axes(tensor: Tensor, letters: str, role: str = "input") -> None:
    if tensor.rank != len(letters):
        raise ShapeError(f"the {role} must be [{','.join(letters)}], but has the shape {list(tensor.sizes)}")


def feature_count(tensor: Tensor) -> Size:
    if tensor.rank < 2:
        raise ShapeError(f"the input of shape {list(tensor.sizes)} has no feature axis")
    return tensor.sizes[1]


def per_feature(builder: Builder, vector: Tensor, like: Tensor, role: str, shared: bool = False) -> Tensor:
    """One value per feature (or, if `shared`, one for all), shaped to broadcast against `like`."""
    features, count = feature_count(like), sz.product(vector.sizes)
    fault = misfit(f"the {role}", vector, like, "the features of an input")
    if sum(size != 1 for size in vector.sizes) > 1:
        raise fault
    if shared:
        builder.sizing.require_spread((count,), (features,), str(fault))
    else:
        count = builder.sizing.unified(count, features, str(fault))
    return reshape(builder, vector, (1, count, *[1] * (like.rank - 2)))


def stretched(builder: Builder, operand: Tensor, like: Tensor, role: str) -> Tensor:
    """An operand that broadcasts to `like`: a vector per feature, or of equal rank with axes of size 1."""
    if sz.product(operand.sizes) == 1:
        return reshape(builder, operand, [1] * like.rank)
    if operand.rank != like.rank:
        return per_feature(builder, operand, like, role)
    cause = f"the {role} of shape {list(operand.sizes)} does not broadcast to {list(like.sizes)}"
    builder.sizing.require_spread(operand.sizes, like.sizes, cause)
    return operand


def per_batch(builder: Builder, operand: Tensor, batch: Size, has_batch_axis: bool) -> Tensor:
    """One row of values for each batch, if the first axis is as long as `batch`; else one row for all."""
    if has_batch_axis and operand.sizes[0] != 1 and not sz.is_fixed(both := (operand.sizes[0], batch)):
        batch = builder.sizing.unified(*both, f"{list(operand.sizes)} is not for a batch of 1 or {batch}")
    elif not has_batch_axis or operand.sizes[0] != batch:
        return reshape(builder, operand, (1, sz.product(operand.sizes)))
    return reshape(builder, operand, (batch, sz.product(operand.sizes[1:])))


def summable(builder: Builder, source: Tensor, weights: Tensor) -> Tensor:
    """`source` in a type that holds its products with `weights`: integers become f32, i32 or i64."""
    if source.dtype.is_float:
        return source
    if weights.dtype.is_float:
        return convert(builder, source, DType.f32)
    return convert(builder, source, DType.i64 if DType.i64 in (source.dtype, weights.dtype) else DType.i32)


def comparable(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Neither of i8 and u8 holds the other."""
    if {left.dtype, right.dtype} == {DType.i8, DType.u8}:
        return fn.cast(left, DType.i32), fn.cast(right, DType.i32)
    return left, right


def as_integers(builder: Builder, indices: Tensor) -> Tensor:
    """clDNN keeps indices in floats."""
    return convert(builder, indices, DType.i32) if indices.dtype.size < 8 else indices


def need_positions(count: int, dtype: DType, key: str) -> None:
    """Refuse a type that would round some of `count` positions."""
    most = 1 << dtype.digits if dtype.is_float else int(dtype.highest) + 1
    if count > most:
        raise ShapeError(
            f"{dtype.name} holds only {most} positions, not {count}; set {key!r} to a wider type"
        )


def axis_number(axis: int | str, rank: int) -> int:
    """Letters count b and f from the left, and w, z, y and x from the right."""
    if isinstance(axis, int):
        return checked_axis(axis, rank)
    number = "bf".index(axis) if axis in "bf" else rank - 1 - "xyzw".index(axis)
    if number >= rank or (axis not in "bf" and number < 2):
        raise ShapeError(f"axis {axis} does not exist in a tensor of {rank} axes")
    return number


def axis_numbers(axes: Sequence[int | str], rank: int) -> list[int]:
    numbers = [axis_number(axis, rank) for axis in axes]
    if len(set(numbers)) < len(numbers):
        raise ShapeError(f"the axes {list(axes)} name one axis twice")
    return numbers


def repeated(name: str, values: Sequence[Item], count: int) -> tuple[Item, ...]:
    """`count` values, from as many or from one."""
    if len(values) not in (1, count):
        raise ShapeError(f"{name} has {len(values)} values, but needs {count} or one for all")
    return tuple(values) * count if len(values) == 1 else tuple(values)


def per_spatial_axis(name: str, values: Sequence[Item], source: Tensor) -> tuple[Item, ...]:
    """One value for each axis after b and f."""
    if source.rank < 3:
        raise ShapeError(f"the input of shape {list(source.sizes)} has no axes after b and f")
    return repeated(name, values, source.rank - 2)
