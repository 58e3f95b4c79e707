"""Attention and MultiHeadAttention, as ONNX Runtime's optimiser writes them, and RotaryEmbedding."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import attention, reductions, views
from cldnnc.frontends.lowering.linear import matmul
from cldnnc.frontends.onnx.contrib import contrib
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.operators.microsoft.activations import biased
from cldnnc.frontends.onnx.registry import Call, scalar
from cldnnc.frontends.shapes import broadcast_load
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.extents import offset
from cldnnc.ir.sizes import Size, Sizes

_MASKED = -10000.0  # the default of mask_filter_value
HEADS: dict[str, Any] = {
    "num_heads": int,
    "unidirectional": 0,
    "scale": float | None,
    "mask_filter_value": float | None,
}


def _visibility(call: Call, mask: Tensor, scores: Sizes) -> Callable[[Point], Expr]:
    """A mask has flags for the keys, or each sequence's end, or the ends followed by the starts."""
    sizing, (batch, _, queries, keys) = call.builder.sizing, scores
    cause = f"a mask of shape {list(mask.sizes)} does not fit scores of shape {list(scores)}"
    if mask.rank == 2:
        sizing.require_spread(mask.sizes, (batch, keys), cause)
        return lambda at: broadcast_load(mask, (at[0], at[3]), (batch, keys)) > 0
    if mask.rank == 3:
        sizing.matched(mask.sizes, (batch, queries, keys), cause)
        return lambda at: mask[at[0], at[2], at[3]] > 0
    if mask.rank != 1:
        raise ShapeError(cause)
    (count,) = mask.sizes
    if sz.same(count, batch):
        return lambda at: mask[at[0]] > at[3]
    sizing.unified((count - batch) * (count - 2 * batch), 0, cause)
    has_no_starts = fn.equal(count - batch, 0)
    return lambda at: (mask[at[0]] > at[3]) & (has_no_starts | (mask[at[0] + offset(batch)] <= at[3]))


def _attended(
    call: Call, parts: Sequence[Tensor], past: Size, mask: Tensor | None, bias: Tensor | None, dtype: DType
) -> tuple[Tensor, Tensor]:
    """The result, and the scores before the softmax."""
    builder, (queries, keys, values) = call.builder, parts
    scores = attention.scaled_scores(builder, queries, keys, call["scale"] or None)
    is_visible = mask and _visibility(call, mask, scores.sizes)
    if bias:
        cause = f"attention_bias of shape {list(bias.sizes)} does not fit the scores"
        builder.sizing.require_spread(bias.sizes, scores.sizes, cause)
    count, before = queries.sizes[2], keys.sizes[2] - queries.sizes[2]
    if is_causal := call["unidirectional"] and count != 1:
        cause = "unidirectional needs one query, or as many as there are new keys"
        builder.sizing.unified((count - 1) * (before - past), 0, cause)

    def element(point: Point) -> Expr:
        score = scores[point] + broadcast_load(bias, point, scores.sizes) if bias else scores[point]
        if is_visible:
            score = fn.where(is_visible(point), score, score + call.get("mask_filter_value", _MASKED))
        if is_causal:
            score = fn.where(fn.position(point[3]) <= point[2] + offset(before), score, -math.inf)
        return score

    masked = builder.compute(scores.sizes, scores.dtype, element)
    result = attention.mixed(builder, reductions.softmax(builder, masked, [3]), values, dtype)
    return attention.heads_joined(builder, result), masked


def self_attention(
    call: Call, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None = None
) -> list[Tensor]:
    """`projected` has the queries, keys and values side by side."""
    builder, widths = call.builder, call["qkv_hidden_sizes"] or [projected.sizes[-1] // 3] * 3
    if projected.rank != 3 or len(widths) != 3:
        raise ShapeError("it needs an input of three axes, and three hidden sizes")
    parts = views.split_into(builder, projected, 2, widths)
    queries, *cached = (attention.heads_first(builder, part, call["num_heads"]) for part in parts)
    if past:
        builder.sizing.matched(past.sizes[:1], (2,), "the past must have the keys and the values")
        present = views.concat(builder, [past, views.stack(builder, cached, 0)], 3)
        cached = [views.entry(builder, present, 0, side) for side in (0, 1)]
    result, _ = _attended(call, [queries, *cached], past.sizes[3] if past else 0, mask, bias, queries.dtype)
    if call.output_count == 1:
        return [result]
    return [result, present if past else views.stack(builder, cached, 0)]


@contrib(
    "Attention", "T T T i32 T T", outputs=2, **HEADS, qkv_hidden_sizes=list[int] | None,
    do_rotary=(0,), rotary_embedding_dim=int | None, past_present_share_buffer=(0,),
)  # fmt: skip
def projected_attention(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
) -> list[Tensor]:
    projected = views.convert(call.builder, biased(call, matmul(call.builder, x, weights), bias), x.dtype)
    return self_attention(call, projected, mask_index, past, attention_bias)


def _unpacked(call: Call, packed: Tensor, count: int) -> list[Tensor]:
    """From `[batch, tokens, heads, count, features]`, each as `[batch, tokens, width]`."""
    builder, cause = call.builder, f"a packed input of shape {list(packed.sizes)} must have {count} parts"
    builder.sizing.matched(packed.sizes[2:-1], (call["num_heads"], count), cause)
    sizes = (*packed.sizes[:2], packed.sizes[2] * packed.sizes[4])
    return [views.reshape(builder, views.entry(builder, packed, 3, at), sizes) for at in range(count)]


@contrib("MultiHeadAttention", "T T T T i32 T T T i32 i32", outputs=4, **HEADS)
def multi_head_attention(
    call: Call,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
) -> list[Tensor]:
    builder = call.builder
    if past_sequence_length or cache_indirection:
        raise UnsupportedError("a buffer that past and present share is not supported; export without it")
    if bool(past_key) != bool(past_value):
        raise ShapeError("past_key and past_value must come together")
    if key and value:
        parts = [query, key, value]
    else:
        parts = [query, *_unpacked(call, key, 2)] if key else _unpacked(call, query, 3)
    if bias:
        # Keys and values that come with their heads apart are a cache, and have their biases already.
        widths = [x.sizes[2] if x.rank == 3 else x.sizes[1] * x.sizes[3] for x in parts]
        pairs = zip(parts, views.split_into(builder, bias, 0, widths), strict=True)
        parts = [builder.elementwise(Expr.__add__, x, own) if x.rank == 3 else x for x, own in pairs]
    queries, keys, values = (attention.heads_first(builder, part, call["num_heads"]) for part in parts)
    if past_key and past_value:
        keys = views.concat(builder, [past_key, keys], 2)
        values = views.concat(builder, [past_value, values], 2)
    before, parts = past_key.sizes[2] if past_key else 0, [queries, keys, values]
    result, scores = _attended(call, parts, before, key_padding_mask, attention_bias, query.dtype)
    return [result, keys, values, views.convert(builder, scores, query.dtype)]


@contrib(
    "RotaryEmbedding", "T i64 T T", interleaved=int | None, num_heads=int | None,
    rotary_embedding_dim=int | None, scale=float | None, is_packed_batching=(0,),
)  # fmt: skip
def rotary_embedding(call: Call, x: Tensor, position_ids: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    builder, (rows, pairs) = call.builder, cosines.sizes
    heads = attention.heads_first(builder, x, call["num_heads"] or sz.highest(x.sizes[-1] // (2 * pairs)))
    batch, _, tokens, size = heads.sizes
    used = (call["rotary_embedding_dim"] or sz.highest(size)) // 2
    if position_ids.rank < 2:  # the first of the positions
        first = scalar(position_ids)
        ids = builder.compute((batch, tokens), DType.i64, lambda at: first + at[1])
    else:
        ids = views.fitted(
            builder, position_ids, (batch, tokens), "position_ids must have one for each token"
        )
    tables = [views.narrow(builder, table, 1, range(used)) for table in (cosines, sines)]
    result = attention.rotated(
        builder, heads, tables[0], tables[1], lambda at: ids[at[0], at[2]], bool(call["interleaved"])
    )
    builder.checked(result, ids, 0, rows - 1, "a position")
    return result if x.rank == 4 else attention.heads_joined(builder, result)
