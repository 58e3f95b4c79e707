"""The random operators: their generator, their distributions and their streams."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import random
from cldnnc.frontends.source import Range
from cldnnc.ir.dtypes import DType
from tests.frontends.onnx.models import in_numpy, lowered, one_node, parse, refusal

COUNT = 40_000
# Of a standard normal, which a fair sample passes once in a million.
SIGMAS = 4.9


def drawn(operator, inputs=(), **attributes):
    return in_numpy(*one_node(operator, inputs, fed=range(len(inputs)), **attributes))["out0"]


def assert_uniform(shares):
    """Kolmogorov and Smirnov's test, at one in a million."""
    ordered = np.sort(shares.ravel())
    assert np.abs(ordered - (np.arange(ordered.size) + 0.5) / ordered.size).max() < 2.7 / ordered.size**0.5


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < SIGMAS / a.size**0.5


def assert_frequency(hits, chance):
    assert abs(hits.mean() - chance) <= SIGMAS * (chance * (1 - chance) / hits.size) ** 0.5


@pytest.mark.parametrize(
    ("words", "expected"),
    [  # the known answers of Random123: a counter, a key and the result
        ("0 0 0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 6, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
    ],
)
def test_philox(words, expected):
    builder = Builder()
    x = builder.input("x", [6], DType.u32)
    result = random._stored(builder, random.philox([x[at] for at in range(4)], [x[4], x[5]]))
    found = reference.run(builder.finish({"y": result}), {"x": [int(word, 16) for word in words.split()]})
    assert [f"{word:08x}" for word in found["y"]] == expected.split()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform(dtype):
    values = drawn("RandomUniformLike", [np.zeros((200, 200), dtype)], low=-2.0, high=6.0)
    assert (values.dtype, values.shape) == (dtype, (200, 200))
    assert -2 <= values.min() < values.max() <= 6
    assert_uniform((values.astype(np.float64) + 2) / 8)
    assert_unrelated(values[1:], values[:-1])
    assert_unrelated(values[:, 1:], values[:, :-1])


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_normal(dtype):
    values = (drawn("RandomNormal", shape=[COUNT], mean=3.0, scale=0.5, dtype=dtype) - 3) / 0.5
    assert_uniform(np.array([(1 + math.erf(x / 2**0.5)) / 2 for x in values]))
    assert_frequency(np.abs(values) > 3, 0.0027)


def test_bernoulli():
    chances = np.float32([0, 0.02, 0.7, 1])
    hits = drawn("Bernoulli", [np.repeat(chances[:, None], COUNT, 1)], dtype=TensorProto.BOOL)
    for row, chance in zip(hits, chances, strict=True):
        assert_frequency(row, float(chance))


def test_multinomial():
    chances = np.array([[0, 0.1, 0, 0.6, 0.3, 0], [0.25, 0.25, 0.01, 0, 0, 0.49]])
    with np.errstate(divide="ignore"):
        classes = drawn(
            "Multinomial", [np.float32(np.log(chances) + np.array([[500], [-500]]))], sample_size=COUNT
        )
    assert (classes.dtype, classes.shape) == (np.int32, (2, COUNT))
    for (row, which), chance in np.ndenumerate(chances):
        assert_frequency(classes[row] == which, chance)


ALL = """
g (float[rows, columns] x) => (float[] a, float[] b, float[] n, float[] hit, int32[] class) {
    a = RandomUniformLike<seed = 1.0>(x)
    b = RandomUniformLike<seed = 1.0>(x)
    n = RandomNormalLike(x)
    hit = Bernoulli(a)
    class = Multinomial<sample_size = 5>(x)
}"""


def test_nodes_and_runs_share_no_stream():
    model = reference.Interpreter(lowered(parse(ALL), dims={"rows": 100, "columns": 100}))
    first, second = (model.run({"x": np.zeros((100, 100))}) for _ in range(2))
    assert_unrelated(first["a"], first["b"])
    assert_unrelated(first["a"], second["a"])
    assert_unrelated(first["b"], second["a"])


def test_a_value_depends_neither_on_the_largest_shape_nor_on_other_nodes():
    feeds = {"x": np.zeros((3, 5))}
    fixed = in_numpy(parse(ALL), feeds, dims={"rows": 3, "columns": 5}, outputs=["n"])
    ranged = in_numpy(parse(ALL), feeds, dims={"rows": Range(1, 9, 4), "columns": Range(1, 70, 9)})
    np.testing.assert_array_equal(fixed["n"], ranged["n"])


@pytest.mark.parametrize("dims", [{"rows": 3, "columns": 37}, {"rows": "1..4", "columns": "1..50"}])
def test_every_target_draws_what_the_reference_does(target, dims):
    feeds = {"x": np.zeros((3, 37), np.float32)}
    expected = reference.Interpreter(lowered(parse(ALL), dims={"rows": 3, "columns": 37}))
    model = cldnnrt.load(cldnnc.compile(parse(ALL), target, dims=dims).to_bytes())
    for _ in range(3):
        ours, theirs = model.run(feeds), expected.run(feeds)
        np.testing.assert_allclose(ours.pop("n"), theirs.pop("n"), atol=1e-5)
        np.testing.assert_equal(ours, theirs)


def test_refusals():
    assert "floating-point" in refusal(one_node("RandomNormalLike", [np.zeros(2, np.int32)])[0])
    assert "[batch, classes]" in refusal(one_node("Multinomial", [np.zeros(2, np.float32)])[0])
    assert "negative" in refusal(one_node("RandomUniform", [], fed=(), shape=[-1])[0])


NESTED = """
g (int64 count) => (float[] y) {
    y = Loop(count, "") <body = outer (int64 i, bool go) => (bool still, float[] rows) {
        still = Identity(go)
        rows = Loop(count, "") <body = inner (int64 j, bool on) => (bool yet, float[] row) {
            yet = Identity(on)
            row = RandomUniform<shape = [2]>()
        }>
    }>
}"""


def test_iterations_share_no_stream(target):
    source, feeds = parse(NESTED), {"count": np.array(3)}
    model = cldnnrt.load(cldnnc.compile(source, target, max_length=4).to_bytes())
    first, second = (model.run(feeds)["y"] for _ in range(2))
    assert np.unique([first, second]).size == 2 * 3 * 3 * 2
    np.testing.assert_array_equal(first, in_numpy(source, feeds, max_lengths={"*": 9})["y"])
