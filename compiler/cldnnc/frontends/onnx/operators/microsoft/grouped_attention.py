"""GroupQueryAttention: one layer's attention in a language model, with its cache and its rotary embedding."""

import math

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import attention, reductions, views
from cldnnc.frontends.onnx.contrib import contrib, standard
from cldnnc.frontends.onnx.operators.microsoft.caches import Cache, cache_for
from cldnnc.frontends.onnx.operators.normalization import rms_norm
from cldnnc.frontends.onnx.registry import Call
from cldnnc.frontends.shapes import broadcast_load
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Load, ShapeError, Tensor
from cldnnc.ir.index import with_axis


def _projections(call: Call, query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    builder, heads, shared = call.builder, call["num_heads"], call["kv_num_heads"]
    if query.rank != 3 or min(heads, shared) < 1:
        raise ShapeError("it needs a query of three axes, and numbers of heads above 0")
    if key is None and value is None:
        packed = attention.heads_first(builder, query, heads + 2 * shared)
        return views.split_into(builder, packed, 1, [heads, shared, shared])
    if key is None or value is None:
        raise ShapeError("key and value must come together")
    queries = attention.heads_first(builder, query, heads)
    sizes = with_axis(queries.sizes, 1, shared)
    cause = "key and value must have the query's tokens and head size"
    others = (attention.heads_first(builder, x, shared) for x in (key, value))
    return [queries, *(views.fitted(builder, x, sizes, cause) for x in others)]


def _rotated(
    call: Call, x: Tensor, cache: Cache, cosines: Tensor | None, sines: Tensor | None, ids: Tensor | None
) -> Tensor:
    builder, interleaved = call.builder, bool(call["rotary_interleaved"])
    if cosines is None or sines is None:
        raise ShapeError("do_rotary needs cos_cache and sin_cache")
    if ids is None:
        builder.sizing.require_room(cache.total, cosines.sizes[0], "the sequence is longer than cos_cache")
        return attention.rotated(builder, x, cosines, sines, cache.position, interleaved)
    ids = views.fitted(builder, ids, (x.sizes[0], x.sizes[2]), "position_ids must have one for each token")
    is_first = fn.equal(cache.total - cache.new, 0)  # a first prompt counts on from the first of them
    own = builder.compute(ids.sizes, DType.i64, lambda at: fn.where(is_first, ids[0, 0] + at[1], ids[at]))
    result = attention.rotated(builder, x, cosines, sines, lambda at: own[at[0], at[2]], interleaved)
    return builder.checked(result, own, 0, cosines.sizes[0] - 1, "a position")


def _masked(call: Call, scores: Tensor, cache: Cache, bias: Tensor | None) -> Tensor:
    builder, window = call.builder, call["local_window_size"]
    if window == 0:
        raise ShapeError("local_window_size cannot be 0")
    if bias:
        cause = f"attention_bias of shape {list(bias.sizes)} does not fit the scores"
        builder.sizing.require_spread(bias.sizes[:-1], scores.sizes[:-1], cause)
        builder.sizing.require_room(cache.total, bias.sizes[-1], cause)

    def element(point: Point) -> Expr:
        key, last = fn.cast(cache.key_position(point), DType.i32), cache.last[point[0]]
        own = fn.cast(cache.position(point), DType.i32)
        allowed = [key <= own] if call["causal"] else []
        allowed += [key >= fn.minimum(own - window + 1, last)] if window > 0 else []
        score = scores[point]
        if bias:
            spread = broadcast_load(bias, point, (*scores.sizes[:-1], bias.sizes[-1]))
            assert isinstance(spread, Load)
            score += bias[*spread.indices[:-1], cache.key_position(point)]
        return fn.where(fn.all_of([*allowed, key <= last]), score, -math.inf)

    return builder.compute(scores.sizes, scores.dtype, element)


def _without_blind_rows(call: Call, result: Tensor, cache: Cache) -> Tensor:
    """Padding whose window holds no token gives zeros. It was shown the last token, to keep NaN away."""
    if (window := call["local_window_size"]) < 0 or sz.highest(cache.new) <= window:
        return result
    return call.builder.compute(
        result.sizes,
        result.dtype,
        lambda at: fn.where(cache.last[at[0]] + window > cache.position(at), result[at], 0),
    )


def _softmax_with_sink(builder: Builder, scores: Tensor, sinks: Tensor | None) -> Tensor:
    """Each head has one more score, 0 by default, whose share goes to no value."""
    sink = views.reshape(builder, sinks, (scores.sizes[1], 1, 1)) if sinks else builder.constant(0, DType.f32)
    peak = reductions.fold_axes(builder, "max", [3], fn.maximum, scores, sink)
    total = reductions.fold_axes(builder, "add", [3], lambda score, top: fn.exp(score - top), scores, peak)

    def share(score: Expr, top: Expr, whole: Expr, extra: Expr) -> Expr:
        return fn.exp(score - top) / (whole + fn.exp(extra - top))

    return builder.elementwise(share, scores, peak, total, sink)


def _head_norm(call: Call, x: Tensor, gain: Tensor | None, epsilon: str) -> Tensor:
    plain = standard(call, "RMSNormalization", axis=-1, epsilon=call.get(epsilon, call["qk_norm_epsilon"]))
    return rms_norm(plain, x, gain) if gain else x


@contrib(
    "GroupQueryAttention", "T T T any any i32 i32 T T i64 T T float float T T", outputs=3,
    num_heads=int, kv_num_heads=int, scale=float | None, softcap=float | None, causal=(1, 0),
    local_window_size=-1, smooth_softmax=-1, do_rotary=int | None, rotary_interleaved=int | None,
    qk_norm_epsilon=1e-6, q_norm_epsilon=float | None, k_norm_epsilon=float | None,
    qk_output=(0,), sliding_window_cache=(0, 1), k_quant_type=("NONE",), v_quant_type=("NONE",),
    kv_cache_bit_width=(0,),
)  # fmt: skip
def grouped_attention(
    call: Call,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
) -> list[Tensor]:
    builder, cap = call.builder, max(call.get("softcap", 0), 0)
    if bool(past_key) != bool(past_value) or k_scale or v_scale:
        raise ShapeError("past_key and past_value must come together, and without scales")
    if past_key and past_value:
        past_value = views.fitted(builder, past_value, past_key.sizes, "past_key and past_value differ")
    queries, keys, values = _projections(call, query, key, value)
    cache = cache_for(call, queries, past_key, seqlens_k, total_sequence_length)
    queries = _head_norm(call, queries, q_norm_weight, "q_norm_epsilon")
    keys = _head_norm(call, keys, k_norm_weight, "k_norm_epsilon")
    if call["do_rotary"]:
        tables = cos_cache, sin_cache
        queries, keys = (_rotated(call, x, cache, *tables, position_ids) for x in (queries, keys))
    present_key, keys = cache.updated(builder, past_key, keys)
    present_value, values = cache.updated(builder, past_value, values)
    scores = attention.scaled_scores(builder, queries, keys, call["scale"] or None)
    scores = _masked(call, attention.soft_capped(builder, scores, cap), cache, attention_bias)
    if head_sink or call["smooth_softmax"] == 1:
        weights = _softmax_with_sink(builder, scores, head_sink)
    else:
        weights = reductions.softmax(builder, scores, [3])
    result = attention.mixed(builder, weights, values, query.dtype)
    return [
        attention.heads_joined(builder, _without_blind_rows(call, result, cache)),
        present_key,
        present_value,
    ]
