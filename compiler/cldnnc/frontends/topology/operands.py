"""Checks and adjustments that several primitives apply to their inputs."""

from collections.abc import Sequence
from typing import TypeVar

from cldnnc.frontends.builder import Builder, misfit
from cldnnc.frontends.lowering.views import checked_axis, convert, reshape
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor

Item = TypeVar("Item")


def need_floats(*tensors: Tensor) -> None:
    for tensor in tensors:
        if not tensor.dtype.is_float:
            raise ShapeError(f"it needs f32 or f16, but gets {tensor}; convert with a reorder")


def need_axes(tensor: Tensor, letters: str, role: str = "input") -> None:
    if tensor.rank != len(letters):
        raise ShapeError(f"the {role} must be [{','.join(letters)}], but has the shape {list(tensor.shape)}")


def feature_count(tensor: Tensor) -> int:
    if tensor.rank < 2:
        raise ShapeError(f"the input of shape {list(tensor.shape)} has no feature axis")
    return tensor.shape[1]


def per_feature(builder: Builder, vector: Tensor, like: Tensor, role: str, shared: bool = False) -> Tensor:
    """One value per feature (or, if `shared`, one for all), shaped to broadcast against `like`."""
    features = feature_count(like)
    if not (features == vector.size and features in (1, *vector.shape)) and not (shared and vector.size == 1):
        raise misfit(f"the {role}", vector, like, "the features of an input")
    return reshape(builder, vector, (1, vector.size, *[1] * (like.rank - 2)))


def stretched(builder: Builder, operand: Tensor, like: Tensor, role: str) -> Tensor:
    """An operand that broadcasts to `like`: a vector per feature, or of equal rank with axes of size 1."""
    if operand.size == 1:
        return reshape(builder, operand, [1] * like.rank)
    if operand.rank != like.rank:
        return per_feature(builder, operand, like, role)
    if any(size not in (1, whole) for size, whole in zip(operand.shape, like.shape, strict=True)):
        raise ShapeError(
            f"the {role} of shape {list(operand.shape)} does not broadcast to {list(like.shape)}"
        )
    return operand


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
    most = {DType.f16: 1 << 11, DType.f32: 1 << 24}.get(dtype) or int(dtype.highest) + 1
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
        raise ShapeError(f"the input of shape {list(source.shape)} has no axes after b and f")
    return repeated(name, values, source.rank - 2)
