import math
import operator

import numpy as np
import pytest

from cldnnc.ir.layout import FORMATS
from tests.frontends.topology.harness import (
    Stored,
    assert_close,
    assert_same,
    entry,
    floats,
    lowered,
    normal,
    supplied,
    topology,
)

A, B = -0.25, 0.5
FUNCTIONS = {
    "elu": lambda x: x if x > 0 else A * (math.exp(x) - 1),
    "none": lambda x: x,
    "logistic": lambda x: 1 / (1 + math.exp(-x)),
    "hyperbolic_tan": math.tanh,
    "relu": lambda x: max(x, 0),
    "relu_negative_slope": lambda x: x if x > 0 else A * x,
    "clamp": lambda x: max(A, min(B, x)),
    "softrelu": lambda x: math.log(1 + math.exp(x)),
    "abs": abs,
    "linear": lambda x: A * x + B,
    "square": lambda x: x * x,
    "negative": lambda x: -x,
    "not": lambda x: x == 0,
    **{
        name: getattr(math, name)
        for name in [
            "sqrt",
            "sin",
            "asin",
            "sinh",
            "cos",
            "acos",
            "cosh",
            "log",
            "log2",
            "exp",
            "tan",
            "atan",
            "floor",
            "ceil",
        ]
    },
}
MODES = {
    "mod": math.fmod,
    "sum": operator.add,
    "sub": operator.sub,
    "prod": operator.mul,
    "div": operator.truediv,
    "max": max,
    "min": min,
    "pow": operator.pow,
}
TESTS = {
    **{name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]},
    "logic_and": lambda left, right: bool(left and right),
    "logic_or": lambda left, right: bool(left or right),
}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_activation(backend, function):
    x = floats(
        [0.01, 0.3, 1, 7.5] if function in ("sqrt", "log", "log2") else [-1, -0.6, -0.1, 0, 0.3, 0.9, 1]
    )
    assert_close(
        backend("activation", x, function=function, a=A, b=B), [FUNCTIONS[function](float(v)) for v in x]
    )


@pytest.mark.parametrize(
    ("function", "expected"),
    [("softrelu", [0, 200]), ("logistic", [0, 1]), ("elu", [-1, 200]), ("hyperbolic_tan", [-1, 1])],
)
def test_activation_does_not_overflow(backend, function, expected):
    assert_close(backend("activation", floats([-200, 200]), function=function), expected)


def test_activation_with_parameters_per_feature(backend):
    x, pairs = normal(2, 3, 2, 2), normal(3, 2)
    a, b = pairs.T[:, :, None, None]
    prelu = backend("activation", x, Stored(pairs[:, 0]), function="relu_negative_slope")
    assert_close(prelu, np.where(x > 0, x, a * x))
    assert_close(backend("activation", x, Stored(pairs), function="linear"), a * x + b)


def test_activation_keeps_wide_integers_exact(backend):
    x = np.array([-5, 2**40 + 1, 2**24 + 1], np.int64)
    assert_same(backend("activation", x, function="linear", a=3, b=1), 3 * x + 1)


@pytest.mark.parametrize("mode", [*MODES, *TESTS])
def test_eltwise_broadcasts_both_ways(backend, mode):
    left, right = floats([[-7.5], [0], [2], [3]]), floats([[2, 3, 1, 0 if mode in TESTS else 4]])
    result = backend("eltwise", left, right, mode=mode)
    assert result.dtype == (np.int8 if mode in TESTS else np.float32)
    assert_close(result, [[(MODES | TESTS)[mode](float(a), float(b)) for b in right[0]] for a in left[:, 0]])


@pytest.mark.parametrize("dtype", [np.int32, np.int8, np.int64])
@pytest.mark.parametrize(("mode", "expected"), [("div", [3, -3, -3, 3]), ("mod", [1, -1, 1, -1])])
def test_integer_division_truncates(backend, mode, expected, dtype):
    left, right = np.array([[7, -7, 7, -7], [2, 2, -2, -2]], dtype)
    assert_same(backend("eltwise", left, right, mode=mode), np.array(expected, dtype))


def test_eltwise_folds_from_the_left(backend):
    a, b, c = normal(3, 2, 5)
    assert_close(backend("eltwise", a, b, c, mode="sub"), a - b - c)
    assert_close(backend("eltwise", a, b, c, mode="sum", coefficients=[2, -1, 0.5]), 2 * a - b + c / 2)


def test_eltwise_strides(backend):
    large, small = normal(1, 2, 5, 6), normal(1, 2, 3, 2)
    assert_close(
        backend("eltwise", large, small, mode="sum", strides=[[2, 3], 1]), large[..., ::2, ::3] + small
    )


def test_eltwise_compares_mixed_types_by_value(backend):
    result = backend("eltwise", np.array([200, 1], np.uint8), np.array([-56, 2], np.int8), mode="gt")
    assert_same(result, np.array([1, 0], np.int8))


@pytest.mark.parametrize("shape", [(3,), (1, 3, 1, 1), (2, 1, 1, 3), (1,)])
def test_scale(backend, shape):
    x, factor, bias = normal(2, 3, 4, 3), normal(*shape), normal(1, 1, 4, 1)
    expected = x * (factor[:, None, None] if len(shape) == 1 else factor) + bias
    assert_close(backend("scale", x, Stored(factor), bias), expected)


def test_select(backend):
    result = backend("select", floats([1, 2, np.nan]), floats([np.nan, 5, 6]), floats([-0.5, 0, 0]))
    assert_same(result, floats([1, 5, 6]))


def test_reorder_truncates_and_saturates(backend):
    result = backend("reorder", floats([-1.9, 1.9, 300, -300]), data_type="i8")
    assert_same(result, np.array([-1, 1, 127, -128], np.int8))


@pytest.mark.parametrize(
    ("mode", "combine"), [("subtract", np.subtract), ("mul", np.multiply), ("div", np.divide)]
)
def test_reorder_with_a_mean(backend, mode, combine):
    x, mean = np.arange(24, dtype=np.uint8).reshape(2, 3, 2, 2), normal(1, 3, 2, 2)
    listed = backend("reorder", x, data_type="f32", mean_mode=mode, mean=[10, 20, 40])
    assert_close(listed, combine(x, floats([10, 20, 40])[:, None, None]))
    assert_close(backend("reorder", x, Stored(mean), data_type="f32", mean_mode=mode), combine(x, mean))


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_formats_keep_the_logical_order(backend, name):
    x = normal(*(3, 19, 2, 3, 2, 5)[: FORMATS[name].rank])
    source = topology(
        supplied("x", x, format=name),
        entry("plain", "reorder", "x"),
        entry("negated", "activation", "plain", function="negative"),
        entry("half", "reorder", "negated", format=name, data_type="f16"),
    )
    graph = lowered(source)
    assert graph.formats == {graph.inputs["x"]: FORMATS[name], graph.outputs["half"]: FORMATS[name]}
    assert_same(backend.load(source).run({"x": x})["half"], (-x).astype(np.float16))
