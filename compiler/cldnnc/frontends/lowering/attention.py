"""The steps of attention, in the textbook form that the fusion passes look for.

Queries, keys and values are `[batch, heads, positions, features]`.
"""

from collections.abc import Callable

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Subscript, Tensor
from cldnnc.ir.extents import as_real, divided
from cldnnc.ir.index import with_axis
from cldnnc.ir.sizes import Dim, Size


def heads_first(builder: Builder, x: Tensor, heads: int | None) -> Tensor:
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise ShapeError(f"an input of shape {list(x.sizes)} needs four axes, or three and a number of heads")
    return views.permute(
        builder, views.reshape(builder, x, (*x.sizes[:2], heads, x.sizes[2] // heads)), (0, 2, 1, 3)
    )


def heads_joined(builder: Builder, x: Tensor) -> Tensor:
    """The inverse of `heads_first`."""
    moved = views.permute(builder, x, (0, 2, 1, 3))
    return views.reshape(builder, moved, (*moved.sizes[:2], sz.product(moved.sizes[2:])))


def _shared_by(builder: Builder, x: Tensor, heads: Size) -> Tensor:
    """Keys or values with each head repeated for the queries of its group."""
    group = heads // x.sizes[1]
    cause = f"{heads} query heads cannot share {x.sizes[1]} key and value heads"
    builder.sizing.unified(group * x.sizes[1], heads, cause)
    if group == 1:
        return x
    return builder.gather(
        x, with_axis(x.sizes, 1, heads), lambda at: with_axis(at, 1, divided(at[1], group)[0])
    )


def scaled_scores(builder: Builder, queries: Tensor, keys: Tensor, scale: float | None) -> Tensor:
    _, heads, _, depth = queries.sizes
    usual = 1 / fn.sqrt(as_real(depth)) if isinstance(depth, Dim) else depth**-0.5
    factor = usual if scale is None else scale
    columns = transposed(builder, _shared_by(builder, keys, heads))
    products = matmul(builder, queries, columns, dtype=queries.dtype.widened)
    return builder.elementwise(lambda product: product * factor, products)


def soft_capped(builder: Builder, scores: Tensor, cap: float | None) -> Tensor:
    return builder.elementwise(lambda score: cap * fn.apply("tanh", score / cap), scores) if cap else scores


def mixed(builder: Builder, weights: Tensor, values: Tensor, dtype: DType) -> Tensor:
    """The weighted sums of the values."""
    return matmul(builder, weights, _shared_by(builder, values, weights.sizes[1]), dtype=dtype)


def rotated(
    builder: Builder,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    position: Callable[[Point], Subscript],
    interleaved: bool,
) -> Tensor:
    """The rotary embedding. The tables have a row for each position and a column for each pair of features.

    Features past the last pair stay as they are.
    """
    cause = f"the tables {list(cosines.sizes)} and {list(sines.sizes)} do not fit heads of size {x.sizes[3]}"
    if cosines.rank != 2 or isinstance(pairs := cosines.sizes[1], Dim) or not pairs:
        raise ShapeError(cause)
    builder.sizing.matched(cosines.sizes, sines.sizes, cause)
    builder.sizing.require_room(2 * pairs, x.sizes[3], cause)

    def element(point: Point) -> Expr:
        feature, row = point[3] % (2 * pairs), position(point)
        if interleaved:
            pair, side, partner = feature // 2, feature % 2, feature + 1 - feature % 2 * 2
        else:
            pair, side, partner = feature % pairs, feature // pairs, (feature + pairs) % (2 * pairs)
        other = x[with_axis(point, 3, partner)]
        turned = x[point] * cosines[row, pair] + fn.where(fn.equal(side, 0), -other, other) * sines[row, pair]
        return fn.where(fn.inside(point[3:], [2 * pairs]), turned, x[point])

    return builder.compute(x.sizes, x.dtype, element)
