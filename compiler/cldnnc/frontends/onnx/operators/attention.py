"""Attention, in the textbook form that the fusion passes look for."""

import math

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import reductions, views
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.shapes import broadcast_load
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.extents import as_real, divided
from cldnnc.ir.index import with_axis
from cldnnc.ir.sizes import Dim, Size, Sizes


def _heads_first(builder: Builder, x: Tensor, heads: int | None) -> Tensor:
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise ShapeError(f"an input of shape {list(x.sizes)} needs four axes, or three and a number of heads")
    return views.permute(
        builder, views.reshape(builder, x, (*x.sizes[:2], heads, x.sizes[2] // heads)), (0, 2, 1, 3)
    )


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


def _bias(call: Call, shape: Sizes, mask: Tensor | None, past: Size, lengths: Tensor | None) -> Tensor | None:
    """What is added to scores of `shape`: minus infinity where a query may not see a key."""
    left = call.get("left_window_size", -1)
    right = 0 if call["is_causal"] else call.get("right_window_size", -1)
    if not (mask or lengths or left >= 0 or right >= 0):
        return None
    queries, keys = shape[2:]
    rows = queries if left >= 0 or right >= 0 else 1
    needed: Sizes = (shape[0] if lengths else 1, 1, rows, keys)
    sizing, cause = call.builder.sizing, f"the mask does not fit scores of shape {list(shape)}"
    if mask:
        sizing.require_spread(mask.sizes[:-1], shape[:-1], cause)
        sizing.require_room(mask.sizes[-1], keys, cause)
        own = (*[1] * (4 - mask.rank), *mask.sizes)
        needed = tuple(needed[axis] if own[axis] == 1 else shape[axis] for axis in range(4))
    if lengths:
        sizing.matched(lengths.sizes, shape[:1], f"the lengths do not fit scores of shape {list(shape)}")

    def element(point: Point) -> Expr:
        key = fn.position(point[3])
        ahead = key - point[2] - (lengths[point[0]] - queries if lengths else past)
        allowed = [key < lengths[point[0]]] if lengths else []
        allowed += [ahead >= -left] if left >= 0 else []
        allowed += [ahead <= right] if right >= 0 else []
        added: Expr = fn.constant(0, DType.f32)
        if mask:
            if not sz.same(mask.sizes[-1], keys):
                allowed.append(fn.inside(point[3:], mask.sizes[-1:]))
            if mask.dtype is DType.bool:
                allowed.append(broadcast_load(mask, point, (*needed[:3], mask.sizes[-1])))
            else:
                added = reductions.as_float(broadcast_load(mask, point, (*needed[:3], mask.sizes[-1])))
        return fn.where(fn.all_of(allowed), added, -math.inf)

    return call.builder.compute(needed, mask.dtype if mask and mask.dtype.is_float else DType.f32, element)


@operator("Attention", qk_matmul_output_mode=(0, 1, 2, 3))
def attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
) -> list[Tensor]:
    builder, cap = call.builder, call["softcap"]
    queries = _heads_first(builder, query, call["q_num_heads"])
    keys, values = (_heads_first(builder, tensor, call["kv_num_heads"]) for tensor in (key, value))
    if past_key and past_value and not lengths:
        keys = views.concat(builder, [past_key, keys], 2)
        values = views.concat(builder, [past_value, values], 2)
    elif past_key or past_value:
        raise ShapeError("past_key and past_value must come together, and without nonpad_kv_seqlen")
    _, heads, _, depth = queries.sizes
    scale = call.get("scale", 1 / fn.sqrt(as_real(depth)) if isinstance(depth, Dim) else depth**-0.5)

    columns = transposed(builder, _shared_by(builder, keys, heads))
    products = matmul(builder, queries, columns, dtype=query.dtype.widened)
    scores = builder.elementwise(lambda product: product * scale, products)
    capped = builder.elementwise(lambda score: cap * fn.apply("tanh", score / cap), scores) if cap else scores
    bias = _bias(call, scores.sizes, mask, past_key.sizes[2] if past_key else 0, lengths)
    biased = builder.elementwise(Expr.__add__, capped, bias, dtype=scores.dtype) if bias else capped
    weights = reductions.softmax(builder, biased, [3])
    result = matmul(builder, weights, _shared_by(builder, values, heads), dtype=query.dtype)

    if bias and (mask or lengths or call.get("left_window_size", -1) >= 0):
        # A query that sees no key gives zeros. Mending the result, not the weights, keeps attention fusable.
        peak = reductions.fold_axes(builder, "max", [3], lambda added: added, bias)
        result, weights = (
            builder.elementwise(lambda item, top: fn.where(fn.equal(top, -math.inf), 0, item), tensor, peak)
            for tensor in (result, weights)
        )
    if query.rank == 3:
        result = views.permute(builder, result, (0, 2, 1, 3))
        result = views.reshape(builder, result, (*result.sizes[:2], sz.product(result.sizes[2:])))
    shown = (scores, capped, biased, weights)[call["qk_matmul_output_mode"]]
    return [result, keys, values, views.convert(builder, shown, query.dtype)]
