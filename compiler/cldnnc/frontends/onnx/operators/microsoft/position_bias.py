"""T5's bias on the scores of attention, which depends on how far a key lies from a query."""

import numpy as np

from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.contrib import contrib
from cldnnc.frontends.onnx.registry import Call, single
from cldnnc.frontends.shapes import fixed_shape
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor

_FARTHEST = 1 << 20


def _buckets(count: int, farthest: int) -> Array:
    """For each distance. Half of them hold one distance each, and the others grow up to the farthest."""
    exact, distances = count // 2, np.arange(farthest + 1, dtype=np.float32)
    if not 0 < exact < farthest:
        raise ShapeError(f"{count} buckets do not fit a max_distance of {farthest}")
    shares = np.log(np.maximum(distances, exact) / exact) / np.float32(np.log(farthest / exact))
    return np.where(distances < exact, distances, np.minimum(exact + shares * (count - exact), count - 1))


@contrib("RelativePositionBias", "T i64 i64", max_distance=int, is_bidirectional=0)
def position_bias(call: Call, table: Tensor, query_length: Tensor, key_length: Tensor) -> Tensor:
    builder, is_bidirectional = call.builder, call["is_bidirectional"]
    if table.rank != 2 or call["max_distance"] > _FARTHEST:
        raise ShapeError(f"it needs a table of two axes, and a max_distance of at most {_FARTHEST:,}")
    rows, heads = fixed_shape(table, "its table")
    by_head = views.reshape(builder, table, (heads, rows))  # the table is stored column by column
    count = rows // 2 if is_bidirectional else rows
    buckets = builder.constant(_buckets(count, call["max_distance"]), DType.i32)

    def element(point: Point) -> Expr:
        ahead = fn.position(point[3]) - point[2]
        if is_bidirectional:  # a load stops at the last bucket
            return by_head[point[1], buckets[abs(ahead)] + fn.where(ahead > 0, count, 0)]
        return by_head[point[1], buckets[fn.maximum(-ahead, 0)]]

    sizes = (1, heads, *call.sizes(single(query_length)), *call.sizes(single(key_length)))
    return builder.compute(sizes, table.dtype, element)
