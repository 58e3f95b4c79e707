import numpy as np
import pytest

from tests.frontends.topology.harness import (
    Stored,
    assert_close,
    assert_same,
    entry,
    floats,
    normal,
    supplied,
    topology,
)

X = normal(2, 3, 4, 5)


def test_reshape(backend):
    assert_same(backend("reshape", X, shape=[0, -1, 2]), X.reshape(2, 30, 2))


@pytest.mark.parametrize("order", [[2, 0, 3, 1], ["y", "b", "x", "f"]])
def test_permute(backend, order):
    assert_same(backend("permute", X, order=order), X.transpose(2, 0, 3, 1))


def test_crop(backend):
    assert_same(backend("crop", X, shape=[1, 2, 4, 2], offsets=[1, 1, 0, 2]), X[1:, 1:, :, 2:4])


@pytest.mark.parametrize(
    "keys", [{"offsets": [[0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 3, 0]]}, {"offsets": [0, 1, 3], "axis": "y"}]
)
def test_split(backend, keys):
    source = topology(
        supplied("x", X),
        entry("cut", "split", "x", names=["top", "middle", "bottom"], **keys),
        entry("used", "activation", "cut:middle", function="negative"),
    )
    results = backend.load(source).run({"x": X})
    assert list(results) == ["cut:top", "cut:bottom", "used"]
    for result, expected in zip(results.values(), [X[:, :, :1], X[:, :, 3:], -X[:, :, 1:3]], strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(("axis", "number"), [("f", 1), ("b", 0), ("x", 3), (-2, 2)])
def test_concatenation_of_mixed_formats(backend, axis, number):
    source = topology(
        supplied("a", X, format="yxfb"),
        supplied("b", X, format="b_fs_yx_fsv16"),
        entry("one", "concatenation", "a", axis=axis),
        entry("all", "concatenation", "one", "b", "one", axis=axis),
    )
    assert_same(backend.load(source).run({"a": X, "b": -X})["all"], np.concatenate([X, -X, X], number))


@pytest.mark.parametrize(
    ("given", "axes", "placed"),
    [
        ((2, 3), ["f", "x"], (2, 1, 3, 1)),
        ((1, 1, 2, 3), [1, 3], (2, 1, 3, 1)),
        ((2, 1, 3, 2), [], (2, 1, 3, 2)),
        ((2,), [], (1, 1, 1, 2)),
    ],
)
def test_broadcast(backend, given, axes, placed):
    x, shape = normal(*given), (4, 2, 3, 4)
    expected = [x.reshape(placed)[tuple(np.mod(place, placed))] for place in np.ndindex(*shape)]
    assert_same(backend("broadcast", x, shape=shape, axes=axes), np.reshape(expected, shape))


def test_tile(backend):
    assert_same(backend("tile", X, axis="y", tiles=3), np.concatenate([X, X, X], 2))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("mirror_101", {"mode": "reflect"}),
        ("mirror", {"mode": "symmetric"}),
        ("edge", {"mode": "edge"}),
        ("constant", {"constant_values": 7}),
        ("zero", {}),
    ],
)
def test_border(backend, mode, options):
    result = backend("border", X, before=[1, 0, 3, 2], after=[1, 4], mode=mode, value=7)
    assert_same(result, np.pad(X, [(1, 0), (0, 0), (3, 1), (2, 4)], **options))


@pytest.mark.parametrize("top_k", [3, 1])
@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize(("axis", "number"), [("f", 1), ("x", 3), ("none", 3)])
def test_arg_max_min_and_lookup_table(backend, axis, number, mode, top_k):
    x = np.round(X)
    source = topology(
        supplied("x", x),
        entry("where", "arg_max_min", "x", mode=mode, top_k=top_k, axis=axis),
        entry("what", "lookup_table", "x", "where", axis=axis),
        outputs=["where", "what"],
    )
    results = backend.load(source).run({"x": x})
    rows = x.reshape(2, 1, 1, -1) if axis == "none" else x
    places = np.argsort(-rows if mode == "max" else rows, number, kind="stable").take(range(top_k), number)
    assert_same(results["where"], places.astype(np.float32))
    assert_same(results["what"], np.take_along_axis(rows, places, number))


def test_positions_past_f16_in_another_type(backend):
    x = np.zeros((1, 3000), np.float16)
    x[0, 2999] = 1
    assert_same(backend("arg_max_min", x, axis="f", data_type="i32"), np.array([[2999]], np.int32))


@pytest.mark.parametrize("shape", [(4,), (1, 1, 1, 4)])
def test_index_select(backend, shape):
    indices = np.array([3, 0, -2, 3], np.int32).reshape(shape)
    assert_same(backend("index_select", X, indices, axis="y"), X[:, :, [3, 0, 2, 3]])


def test_index_select_reverses(backend):
    assert_same(backend("index_select", X, axes=["f", "x"], reverse=True), X[:, ::-1, :, ::-1])


@pytest.mark.parametrize("declared", [(6, 4), (4, 1, 1, 6)])
def test_embed(backend, declared):
    weights, bias, indices = normal(6, 4), normal(4), np.array([[5, 0, 2], [1, 1, 4]])
    result = backend("embed", floats(indices[:, None, None]), Stored(weights.reshape(declared)), Stored(bias))
    assert_close(result, (weights[indices] + bias)[:, :, None])


@pytest.mark.parametrize("axis", [1, 0, 3])
def test_one_hot(backend, axis):
    indices = np.array([0, 2, -1, 3, 1, 2], np.int32).reshape(1, 2, 1, 3)
    expected = np.stack([indices[0] == value for value in range(3)], axis).astype(np.int32)
    assert_same(backend("one_hot", indices, shape=expected.shape, axis=axis), expected)
