"""Attention, MultiHeadAttention, RotaryEmbedding and BERT's embeddings against ONNX Runtime."""

import numpy as np
import pytest

import cldnnrt
from tests.frontends import ranged
from tests.frontends.onnx.microsoft.nodes import check_sizes, contrib_node
from tests.frontends.onnx.models import in_numpy, in_onnx_runtime, lowered, normal, refusal

X = normal(2, 3, 8)


def whole(high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


def masks(keys):
    flags = whole(2, 2, 3, keys) | np.eye(1, keys, dtype=np.int32)
    return {
        "none": None,
        "ends": np.int32([keys, 2]),
        "spans": np.int32([keys, 2, 0, 1]),
        "keys": flags[:, 0],
        "pairs": flags,
    }


def fed(inputs, *weights):
    return [at for at, value in enumerate(inputs) if value is not None and at not in weights]


@pytest.mark.parametrize("mask", masks(3))
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (4, 1)])
def test_attention(mask, past, causal):
    cache, bias = (normal(2, 2, 2, past, 4), None) if past else (None, normal(1, 2, 3, 3))
    inputs = [X, normal(8, 24) / 2, normal(24), masks(3 + past)[mask], cache, bias]
    weights = (1, 2, 3) if mask == "spans" else (1, 2)
    made = contrib_node(
        "Attention", inputs, fed(inputs, *weights), 1 + bool(past), num_heads=2, unidirectional=causal
    )
    check_sizes(*made)


def test_attention_with_values_of_another_size_and_a_mild_mask():
    inputs, settings = (
        [X, normal(8, 22), normal(22), masks(3)["keys"]],
        {"mask_filter_value": -2.0, "scale": 0.1},
    )
    check_sizes(
        *contrib_node("Attention", inputs, (0, 3), num_heads=2, qkv_hidden_sizes=[8, 8, 6], **settings)
    )


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
@pytest.mark.parametrize(("new", "past", "causal"), [(5, 0, 0), (3, 0, 1), (3, 4, 1), (3, 4, 0)])
def test_multi_head_attention(mask, new, past, causal):
    caches = [normal(2, 2, past, 4, seed=seed) if past else None for seed in (1, 2)]
    parts = [X, normal(2, new, 8, seed=1), normal(2, new, 8, seed=2), normal(24)]
    inputs = [*parts, masks(new + past)[mask], normal(2, 1, 3, new + past), *caches]
    outputs = 3 if past else 1
    check_sizes(
        *contrib_node(
            "MultiHeadAttention", inputs, fed(inputs, 3), outputs, num_heads=2, unidirectional=causal
        )
    )


def test_cross_attention_with_a_cache_and_its_scores():
    inputs = [X, normal(2, 2, 5, 4), normal(2, 2, 5, 4, seed=1), normal(24)]
    model, feeds = contrib_node("MultiHeadAttention", inputs, (0, 1, 2), (0, 3), num_heads=2, scale=0.3)
    model.graph.output[1].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    check_sizes(model, feeds)


def test_a_causal_mask_needs_a_key_for_each_query_or_one_query():
    keys, settings = normal(2, 5, 8), {"num_heads": 2, "unidirectional": 1}
    check_sizes(*contrib_node("MultiHeadAttention", [X[:, :1], keys, keys], (0, 1, 2), **settings))
    assert "needs one query" in refusal(contrib_node("MultiHeadAttention", [X, keys, keys], **settings)[0])


def test_packed_inputs_give_what_separate_ones_do():
    packed = normal(2, 3, 2, 3, 4)
    parts = [packed[:, :, :, at].reshape(2, 3, 8) for at in range(3)]
    expected = in_onnx_runtime(*contrib_node("MultiHeadAttention", parts, num_heads=2))
    check_sizes(*contrib_node("MultiHeadAttention", [packed], num_heads=2), expected)
    check_sizes(
        *contrib_node("MultiHeadAttention", [parts[0], packed[..., 1:, :]], (0, 1), num_heads=2), expected
    )


def test_a_mask_of_another_form_is_refused():
    inputs = [X, X, X, None, np.zeros(8, np.int32)]
    assert "a mask of shape [8] does not fit" in refusal(
        contrib_node("MultiHeadAttention", inputs, num_heads=2)[0]
    )


@pytest.mark.parametrize("ids", [np.int64([4]), whole(9, 2, 3, dtype=np.int64)])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 16), 4, {}),
        ((2, 2, 3, 8), 4, {}),
        ((2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(ids, interleaved, shape, pairs, attributes):
    inputs = [normal(*shape), ids, normal(9, pairs), normal(9, pairs, seed=1)]
    model, feeds = contrib_node("RotaryEmbedding", inputs, (0, 1), interleaved=interleaved, **attributes)
    check_sizes(model, feeds)
    with pytest.raises(cldnnrt.InputError, match=r"a position outside 0\.\.8"):
        ranged.in_numpy(lowered(model)).run({**feeds, "in1": ids + 8})


@pytest.mark.parametrize("left_out", [(), (1, 4), (7, 8), (8,)])
def test_embeddings(left_out):
    tables = [normal(11, 8), normal(6, 8), normal(2, 8), normal(8), normal(8, seed=1)]
    inputs = [whole(11, 2, 5), whole(2, 2, 5), *tables, np.int32(np.arange(5) < [[5], [2]]), whole(6, 1, 5)]
    inputs = [None if at in left_out else value for at, value in enumerate(inputs)]
    model, feeds = contrib_node("EmbedLayerNormalization", inputs, fed(inputs, 2, 3, 4, 5, 6), 3)
    check_sizes(model, feeds)
    with pytest.raises(cldnnrt.InputError, match=r"an index outside 0\.\.10"):
        ranged.in_numpy(lowered(model)).run({**feeds, "in0": feeds["in0"] - 11})


@pytest.mark.parametrize(
    ("bidirectional", "buckets"),
    [(1, [3, 3, 3, 3, 2, 2, 2, 2, 1, 0, 5, 6, 6, 6]), (0, [6, 6, 5, 5, 4, 4, 3, 2, 1, 0, 0, 0, 0, 0])],
)
def test_relative_position_bias(bidirectional, buckets):
    """The buckets are those that T5 gives keys 0 to 13 for the query at 9."""
    table = normal(3, 8)
    inputs = [table.reshape(8, 3), np.int64(10), np.int64(14)]
    model, _ = contrib_node(
        "RelativePositionBias", inputs, (), max_distance=16, is_bidirectional=bidirectional
    )
    np.testing.assert_array_equal(in_numpy(model, {})["out0"][0, :, 9], table[:, buckets])
