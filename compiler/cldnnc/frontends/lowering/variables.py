"""Declares variables and assigns to them. See `ir/control.py`."""

from collections.abc import Callable, Sequence

import numpy as np

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.regions import Region
from cldnnc.ir import sizes as sz
from cldnnc.ir.control import Assign, Variable
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Scalar, Subscript, Tensor, cast
from cldnnc.ir.index import axes
from cldnnc.ir.sizes import Size, Symbol


def known_symbols(builder: Builder) -> set[Symbol]:
    """Those made so far, which a region that starts now does not change."""
    return {*builder.sizing.ranges.values(), *builder.sizing.lengths}


def declare(
    builder: Builder,
    shape: Sequence[Size],
    dtype: DType,
    first: Callable[[Point], Scalar] | None,
    before: Region | None = None,
) -> Tensor:
    """`before` is a region that has been entered already."""
    sizes = builder.checked_sizes(shape, dtype)
    largest = sz.largest(sizes)
    if 0 in largest:
        return builder.compute(sizes, dtype, lambda _: 0)
    value = cast(first(axes(largest)) if first else 0, dtype.widened)
    return builder.control(
        Variable(largest, first is not None), dtype, value, sizes, before.enter if before else None
    )


def declare_size(
    builder: Builder, first: Size, low: int, high: int, before: Region | None = None
) -> tuple[Tensor, Size]:
    """A variable, and the size that it holds."""
    holder = declare(builder, (1,), DType.i32, lambda _: first, before)
    return holder, builder.sizing.held_in(holder, 0, low, high)


def assign_size(builder: Builder, region: Region, holder: Tensor, size: Size) -> None:
    assign_each(builder, region, holder, (1,), lambda _: size)


def assign(builder: Builder, region: Region, variable: Tensor, value: Tensor) -> None:
    """As much of `value` as the variable has room for."""
    if value is not variable:
        sizes = list(map(sz.minimum, value.sizes, variable.shape))
        assign_each(builder, region, variable, sizes, value.__getitem__)


def assign_each(
    builder: Builder,
    region: Region,
    variable: Tensor,
    sizes: Sequence[Size],
    element: Callable[[Point], Scalar],
    place: Callable[[Point], Sequence[Subscript]] | None = None,
) -> None:
    """With `place`, which shifts a point, only a box within the variable changes."""
    shape = sz.largest(sizes)
    if variable.size and np.all(shape):
        point = axes(shape)
        op = Assign(shape, variable[tuple(place(point) if place else point)], place is None)
        value = cast(element(point), variable.dtype.widened)
        builder.control(op, variable.dtype, value, tuple(sizes), region.exit)
