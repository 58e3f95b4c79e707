"""Finding positions, and reading at them."""

from typing import Literal

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.reductions import arg_extreme, top_positions
from cldnnc.frontends.shapes import misfit
from cldnnc.frontends.topology.fields import AnyCase, Axis, AxisOrNone, DataType, OneOrMore, Positive, Sizes
from cldnnc.frontends.topology.operands import (
    as_integers,
    axis_number,
    axis_numbers,
    feature_count,
    need_positions,
)
from cldnnc.frontends.topology.primitive import Primitive, TopologyBuilder
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.index import with_axis


def _along(builder: Builder, x: Tensor, axis: int | str | None) -> tuple[Tensor, int]:
    """With no axis, each batch is one row."""
    if axis is not None:
        return x, axis_number(axis, x.rank)
    feature_count(x)
    return views.reshape(builder, x, (x.sizes[0], 1, 1, sz.product(x.sizes[1:]))), 3


class ArgMaxMin(Primitive):
    """The positions of the `top_k` largest or smallest values along `axis`, best first; of equal values the
    first wins. With no axis it searches each flattened batch, and gives `[b,1,1,top_k]`.

    Positions have the input's float type (`i32` for integers) unless `data_type` says otherwise. A type
    that cannot hold them all, such as f16 past 2048, is an error.
    """

    type: Literal["arg_max_min"] = "arg_max_min"
    mode: AnyCase[Literal["max", "min"]] = "max"
    top_k: Positive = 1
    axis: AxisOrNone = None
    data_type: DataType | None = None

    def lower(self, builder: Builder, x: Tensor) -> Tensor:
        rows, axis = _along(builder, x, self.axis)
        dtype = DType[self.data_type] if self.data_type else x.dtype if x.dtype.is_float else DType.i32
        need_positions(rows.shape[axis], dtype, "data_type")
        if self.top_k == 1:
            return views.convert(builder, arg_extreme(builder, rows, self.mode, axis), dtype)
        positions = top_positions(builder, rows, axis, self.top_k, self.mode == "max")
        return views.convert(builder, positions, dtype)


class LookupTable(Primitive):
    """The values that the positions from `arg_max_min` point at, in the shape of `indices`. With no axis
    they address each flattened batch. Indices behave as in `index_select`.
    """

    type: Literal["lookup_table"] = "lookup_table"
    axis: AxisOrNone = None

    def lower(self, builder: Builder, x: Tensor, indices: Tensor) -> Tensor:
        rows, axis = _along(builder, x, self.axis)
        places, _ = _along(builder, as_integers(builder, indices), self.axis)
        cause = str(misfit("indices", indices, x))
        builder.sizing.matched(with_axis(places.sizes, axis, 0), with_axis(rows.sizes, axis, 0), cause)
        values = views.take_along(builder, rows, places, axis)
        return views.reshape(
            builder, views.indexed(builder, values, indices, rows.sizes[axis]), indices.sizes
        )


class IndexSelect(Primitive):
    """Gathers along `axis`, as numpy's take does; indices of shape `[1,1,1,n]` count as `[n]`. A negative
    index counts from the end. One out of range fails the compile if it is in `data`, and else the run.

    With `reverse` there are no indices, and `axes` (or `axis`) are flipped.
    """

    type: Literal["index_select"] = "index_select"
    axis: Axis = "b"
    axes: OneOrMore[Axis] | None = None
    reverse: bool = False

    def lower(self, builder: Builder, x: Tensor, indices: Tensor | None = None) -> Tensor:
        along = axis_numbers([self.axis] if self.axes is None else self.axes, x.rank)
        if self.reverse == (indices is not None):
            raise ShapeError("it needs either indices as its second input, or 'reverse'")
        if indices is None:
            cells = [
                views.Cells(n - 1, n, -1) if axis in along else views.Cells(0, n)
                for axis, n in enumerate(x.sizes)
            ]
            return views.strided_slice(builder, x, cells)
        if len(along) != 1:
            raise ShapeError("indices select along one axis only")
        places = as_integers(builder, indices)
        if places.sizes[:-1] == (1, 1, 1):
            places = views.reshape(builder, places, places.sizes[-1:])
        return views.indexed(builder, views.take(builder, x, places, along[0]), indices, x.sizes[along[0]])


class Embed(Primitive):
    """Looks up a vector for each of the n indices of a batch, adds the bias `[e]`, and gives `[b,n,1,e]`.
    Weights are `[vocabulary,e]`; clDNN's `[e,1,1,vocabulary]` is read as that too, without transposing.
    Indices may be floats, and behave as in `index_select`.
    """

    type: Literal["embed"] = "embed"

    def lower(self, builder: Builder, indices: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        feature_count(indices)
        if weights.rank == 4 and weights.sizes[1:3] == (1, 1):
            weights = views.reshape(builder, weights, (weights.sizes[3], weights.sizes[0]))
        if weights.rank != 2:
            raise ShapeError(f"the weights must be [vocabulary,e], but have the shape {list(weights.sizes)}")
        places = views.reshape(
            builder, as_integers(builder, indices), (indices.sizes[0], sz.product(indices.sizes[1:]), 1)
        )
        vectors = views.indexed(builder, views.take(builder, weights, places, 0), indices, weights.sizes[0])
        if bias is None:
            return vectors
        cause = f"a bias of shape {list(bias.sizes)} does not fit vectors of {weights.sizes[1]}"
        row = views.reshape(
            builder, bias, [builder.sizing.unified(sz.product(bias.sizes), weights.sizes[1], cause)]
        )
        return builder.elementwise(Expr.__add__, vectors, row, dtype=weights.dtype)


class OneHot(Primitive):
    """Has a new axis at `axis`, which holds 1 where the position equals the index. The indices have the
    other axes of `shape`, after any leading 1. An index that is negative or too large gives all zeros.
    The type is that of the indices unless `data_type` is given.
    """

    type: Literal["one_hot"] = "one_hot"
    shape: Sizes
    axis: Axis
    data_type: DataType | None = None

    def lower(self, builder: TopologyBuilder, indices: Tensor) -> Tensor:
        shape = builder.positive_sizes(self.shape)
        axis = axis_number(self.axis, len(shape))
        others = shape[:axis] + shape[axis + 1 :]
        cause = f"{list(shape)} without axis {axis} is not the indices' shape, {list(indices.sizes)}"
        builder.sizing.matched((*[1] * len(others), *indices.sizes), (*[1] * indices.rank, *others), cause)
        places = views.reshape(builder, indices, others)

        dtype = DType[self.data_type] if self.data_type else indices.dtype
        return builder.compute(
            shape, dtype, lambda at: fn.equal(places[at[:axis] + at[axis + 1 :]], at[axis])
        )
