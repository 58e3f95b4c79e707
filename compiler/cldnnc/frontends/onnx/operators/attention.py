"""ONNX's Attention."""

import math

from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import attention as steps
from cldnnc.frontends.lowering import reductions, views
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.shapes import broadcast_load
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Size, Sizes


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
    builder = call.builder
    queries = steps.heads_first(builder, query, call["q_num_heads"])
    keys, values = (steps.heads_first(builder, tensor, call["kv_num_heads"]) for tensor in (key, value))
    if past_key and past_value and not lengths:
        keys = views.concat(builder, [past_key, keys], 2)
        values = views.concat(builder, [past_value, values], 2)
    elif past_key or past_value:
        raise ShapeError("past_key and past_value must come together, and without nonpad_kv_seqlen")
    scores = steps.scaled_scores(builder, queries, keys, call["scale"])
    capped = steps.soft_capped(builder, scores, call["softcap"])
    bias = _bias(call, scores.sizes, mask, past_key.sizes[2] if past_key else 0, lengths)
    biased = builder.elementwise(Expr.__add__, capped, bias, dtype=scores.dtype) if bias else capped
    weights = reductions.softmax(builder, biased, [3])
    result = steps.mixed(builder, weights, values, query.dtype)

    if bias and (mask or lengths or call.get("left_window_size", -1) >= 0):
        # A query that sees no key gives zeros. Mending the result, not the weights, keeps attention fusable.
        peak = reductions.fold_axes(builder, "max", [3], lambda added: added, bias)
        result, weights = (
            builder.elementwise(lambda item, top: fn.where(fn.equal(top, -math.inf), 0, item), tensor, peak)
            for tensor in (result, weights)
        )
    if query.rank == 3:
        result = steps.heads_joined(builder, result)
    shown = (scores, capped, biased, weights)[call["qk_matmul_output_mode"]]
    return [result, keys, values, views.convert(builder, shown, query.dtype)]
