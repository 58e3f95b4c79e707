"""BERT's embeddings, summed and normalised."""

from collections.abc import Sequence

from cldnnc.frontends.lowering import reductions, views
from cldnnc.frontends.onnx.contrib import contrib, standard
from cldnnc.frontends.onnx.operators.normalization import layer_norm
from cldnnc.frontends.onnx.operators.quantization import dequantize
from cldnnc.frontends.onnx.registry import Call
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor


def _rows(call: Call, table: Tensor, ids: Tensor) -> Tensor:
    sizes = (*ids.sizes, *table.sizes[1:])
    rows = call.builder.gather(table, sizes, lambda at: (ids[at[: ids.rank]], *at[ids.rank :]))
    return call.builder.checked(rows, ids, 0, table.sizes[0] - 1)


@contrib(
    "EmbedLayerNormalization", "i32 i32 T T T T T i32 i32", outputs=3, epsilon=1e-12,
    mask_index_type=int | None,
)  # fmt: skip
def embedding_norm(
    call: Call,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
) -> list[Tensor]:
    builder = call.builder
    if input_ids.rank != 2 or bool(segment_ids) != bool(segments):
        raise ShapeError("input_ids must have two axes, and segment_ids must come with their embedding")
    batch, tokens = input_ids.sizes
    terms = [_rows(call, words, input_ids)]
    if position_ids:
        terms.append(_rows(call, positions, position_ids))
    else:
        builder.sizing.require_room(tokens, positions.sizes[0], "there are more tokens than positions")
        terms.append(builder.gather(positions, (tokens, *positions.sizes[1:]), lambda at: at))
    if segments and segment_ids:
        terms.append(_rows(call, segments, segment_ids))
    total = builder.elementwise(lambda first, *rest: sum(rest, first), *terms, dtype=words.dtype.widened)
    (result,) = layer_norm(standard(call, "LayerNormalization", axis=-1), total, gamma, beta)
    if mask:
        counts = reductions.fold_axes(builder, "add", [1], lambda x: fn.cast(fn.equal(x, 1), DType.i32), mask)
        lengths = views.reshape(builder, counts, (batch,))
    else:
        lengths = builder.compute((batch,), DType.i32, lambda _: 0)
    return [views.convert(builder, result, words.dtype), lengths, views.convert(builder, total, words.dtype)]


@contrib(
    "QEmbedLayerNormalization", "i32 i32 Q Q Q Q Q i32 T T T T T Q Q Q Q Q", outputs=2, epsilon=1e-12
)  # fmt: skip
def quantized_embedding_norm(
    call: Call,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    position_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
) -> Sequence[Tensor]:
    plain = standard(call, "DequantizeLinear")
    return embedding_norm(
        call,
        input_ids,
        segment_ids,
        dequantize(plain, words, word_scale, word_zero),
        dequantize(plain, positions, position_scale, position_zero),
        segments and segment_scale and dequantize(plain, segments, segment_scale, segment_zero),
        dequantize(plain, gamma, gamma_scale, gamma_zero),
        dequantize(plain, beta, beta_scale, beta_zero),
        mask,
    )[:2]
