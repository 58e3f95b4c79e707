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

REDUCTIONS = {
    "log_sum_exp": lambda x, **along: np.log(np.exp(x).sum(**along)),
    **{name: getattr(np, name) for name in ["sum", "max", "min", "mean", "prod"]},
    "sum_square": lambda x, **along: (x * x).sum(**along),
    "l1": lambda x, **along: abs(x).sum(**along),
    "l2": lambda x, **along: np.sqrt((x * x).sum(**along)),
    "log_sum": lambda x, **along: np.log(x.sum(**along)),
    "logical_and": np.all,
    "logical_or": np.any,
}


@pytest.mark.parametrize("mode", REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "axes", "numbers", "keep"),
    [
        ((2, 3, 2, 3, 2, 4), ["z", "f"], (3, 1), False),
        ((2, 3, 2, 4, 2), ["z", -1], (2, 4), True),
        ((2, 1, 2, 3), ["b", "f", "y", "x"], (0, 1, 2, 3), False),
    ],
)
def test_reduce(backend, mode, shape, axes, numbers, keep):
    x = normal(*shape) + (3 if mode == "log_sum" else 0)
    if mode.startswith("logical"):
        x[x < (-1 if mode == "logical_and" else 1)] = 0
    result = backend("reduce", x, mode=mode, axes=axes, keep_dims=keep)
    assert result.dtype == (np.int8 if mode.startswith("logical") else np.float32)
    assert_close(result, REDUCTIONS[mode](x.astype(float), axis=numbers, keepdims=keep))


def test_log_sum_exp_does_not_overflow(backend):
    x = floats([[1000, 1000], [-1000, -1000], [-np.inf, -np.inf]])
    assert_close(backend("reduce", x, mode="log_sum_exp", axes="f"), np.log(2) + x[:, 0])


@pytest.mark.parametrize("mode", ["sum", "prod", "all", "any", "max"])
def test_contract(backend, mode):
    x = np.maximum(normal(2, 3, 2, 5), 0)
    assert_close(backend("contract", x, mode=mode, axes=["y"]), getattr(np, mode)(x, 2)[None])


@pytest.mark.parametrize(
    ("keys", "numbers"), [({}, (1, 2, 3)), ({"axes": "f"}, 1), ({"axes": ["x", 0]}, (0, 3))]
)
def test_softmax(backend, keys, numbers):
    x = normal(2, 3, 4, 5) + 200
    powers = np.exp(x.astype(float))
    assert_close(backend("softmax", x, **keys), powers / powers.sum(numbers, keepdims=True))


@pytest.mark.parametrize("count", [4, 2])
def test_batch_norm(backend, count):
    x, vectors = normal(2, 3, 3, 3), abs(normal(4, 3))
    mean, variance, scale, shift = vectors[:, :, None, None]
    expected = (x - mean) / np.sqrt(variance + 0.01)
    result = backend("batch_norm", x, *map(Stored, vectors[:count]), epsilon=0.01)
    assert_close(result, expected * scale + shift if count == 4 else expected)


def lrn_by_loops(x, size, k, alpha, beta, axes):
    result = np.zeros(x.shape)
    for place in np.ndindex(*x.shape):
        reach = [slice(max(at - (size - 1) // 2, 0), at + size // 2 + 1) for at in place]
        window = x[tuple(reach[axis] if axis in axes else at for axis, at in enumerate(place))].astype(float)
        result[place] = float(x[place]) * (k + alpha * (window**2).sum() / size ** len(axes)) ** -beta
    return result


@pytest.mark.parametrize("size", [4, 3, 1, 20])
@pytest.mark.parametrize(("region", "axes"), [("across_channel", [1]), ("within_channel", [2, 3])])
def test_lrn(backend, size, region, axes):
    x = normal(2, 5, 4, 3)
    result = backend("lrn", x, size=size, k=2, alpha=3, beta=0.75, region=region)
    assert_close(result, lrn_by_loops(x, size, 2, 3, 0.75, axes))


def test_lrn_of_large_halves_in_a_partial_block(backend):
    x = (normal(2, 19, 2, 3) * 1000).astype(np.float16)
    source = topology(
        supplied("x", x, format="b_fs_yx_fsv16"),
        entry("lrn", "lrn", "x", size=5, k=1, alpha=0.5, beta=0.5),
        entry("relu", "activation", "lrn", function="relu"),
    )
    result = backend.load(source).run({"x": x})["relu"]
    assert result.dtype == np.float16
    assert_close(result, np.maximum(lrn_by_loops(x, 5, 1, 0.5, 0.5, [1]), 0), tolerance=1e-3)


@pytest.mark.parametrize("normalize_variance", [True, False])
@pytest.mark.parametrize(("across", "axes"), [(False, (2, 3)), (True, (1, 2, 3))])
def test_mvn(backend, across, axes, normalize_variance):
    x = normal(2, 3, 4, 5) + 3
    expected = x - x.mean(axes, keepdims=True)
    if normalize_variance:
        expected /= np.sqrt(x.var(axes, keepdims=True) + 0.1)
    assert_close(
        backend("mvn", x, across_channels=across, normalize_variance=normalize_variance, epsilon=0.1),
        expected,
    )


@pytest.mark.parametrize("scales", [3, 1])
@pytest.mark.parametrize(("across", "axes"), [(False, 1), (True, (1, 2, 3))])
def test_normalize(backend, across, axes, scales):
    x, scale = normal(2, 3, 4, 5), normal(scales)
    expected = scale[:, None, None] * x / np.sqrt(0.1 + (x * x).sum(axes, keepdims=True))
    assert_close(backend("normalize", x, Stored(scale), across_spatial=across, epsilon=0.1), expected)


def test_normalize_keeps_short_vectors(backend):
    result = backend("normalize", floats([[3e-4, 4e-4], [0, 0]]), Stored(floats([1])), epsilon=0)
    assert_close(result[0], [0.6, 0.8])
    assert_same(result[1], floats([0, 0]))
