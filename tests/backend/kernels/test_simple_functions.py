"""Every scalar function and cast in every type, one element and one vector at a time, on edge values."""

import numpy as np
import pytest

from cldnnc import reference
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ARITHMETIC, BITWISE, COMPARISONS, FLOAT_FUNCTIONS
from cldnnc.reference.expressions import FUNCTIONS
from tests.support.graphs import plan_of, run
from tests.support.layers import Net

UNARY = (FLOAT_FUNCTIONS - {"pow"}) | {"neg", "abs", "not"}
FLOATS = (
    0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, -2.5, 2, 3, 1e-3, -0.3, 7.25, 20, -87, 127.5, -128.5, 255.9, 256,
    2049, 32768, 65504, 65520, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -1e19, 2.0**64,
    1e30, np.inf, -np.inf, np.nan,
)  # fmt: skip


def edge_values(dtype):
    if dtype is DType.bool:
        return np.array([False, True, True])
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return np.array(FLOATS).astype(dtype.numpy)
    low, high, bits = dtype.lowest, dtype.highest, 8 * dtype.size
    numbers = (
        low,
        low + 1,
        high,
        high - 1,
        high // 2,
        0,
        1,
        -1,
        2,
        -2,
        3,
        -7,
        100,
        bits - 1,
        bits,
        bits + 1,
        -bits,
    )
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype.numpy)


def functions_of(dtype):
    """Each as a function of two elements."""
    if dtype is DType.bool:
        names = {"min", "max", "and", "or", "xor", "not"}
    else:
        names = ARITHMETIC | (FLOAT_FUNCTIONS if dtype.is_float else BITWISE)
    names = names - {"round_half", "round_bfloat"} | COMPARISONS

    def applying(name):
        return lambda a, b: fn.apply(name, a) if name in UNARY else fn.apply(name, a, b)

    found = {name: applying(name) for name in sorted(names)}
    found["where"] = lambda a, b: fn.where(a < b, a, b)
    found["limits"] = lambda a, b: fn.where(
        a < b, *(fn.constant(n, dtype) for n in (dtype.lowest, dtype.highest))
    )
    found["max with a number"] = lambda a, b: fn.maximum(a, fn.constant(1, dtype))
    if dtype.is_integer:
        found["wraps"] = lambda a, b: fn.where((a + 1 > a) & (abs(a) >= 0), a * b / 2, -a / 2)
    return found


def table(net, functions, a, b, dtype):
    """One node with a row for each function, so that they all share a kernel."""

    def element(point):
        value = fn.constant(0, dtype)
        for row, function in enumerate(functions):
            value = fn.where(
                fn.equal(point[0], row), fn.cast(function(a[point[1]], b[point[1]]), dtype), value
            )
        return value

    return net.compute((len(functions), a.size), dtype, element)


def pairs(dtype, is_vector):
    """Every pair of edge values. An odd count rules vectors out."""
    left, right = (grid.reshape(-1) for grid in np.meshgrid(*[edge_values(dtype)] * 2))
    count = -(-left.size // 16) * 16 + (not is_vector)
    return np.resize(left, count), np.resize(right, count)


def assert_rows_match(graph, target, inputs, labels):
    actual = run(graph, target, inputs, optimize=False)
    for name, expected in reference.run(graph, inputs).items():
        for label, got, wanted in zip(labels, actual[name], expected, strict=True):
            if wanted.dtype.kind == "f" and label in FLOAT_FUNCTIONS | {"div"}:
                limits = np.finfo(wanted.dtype)
                ulps = 1 if wanted.dtype == np.float16 else 16  # what OpenCL allows its worst functions
                np.testing.assert_allclose(
                    got, wanted, ulps * limits.eps, limits.tiny, err_msg=f"{name} {label}"
                )
            else:
                np.testing.assert_array_equal(got, wanted, f"{name} {label}")


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.name)
def test_functions(dtype, target):
    net, inputs, outputs, functions = Net(), {}, {}, functions_of(dtype)
    for kind in ("scalar", "vector"):
        inputs[f"{kind} a"], inputs[f"{kind} b"] = values = pairs(dtype, kind == "vector")
        a, b = (net.image(values[0].size, name=f"{kind} {name}", dtype=dtype) for name in "ab")
        outputs[kind] = table(net, list(functions.values()), a, b, dtype)
    graph = net.finish(outputs)
    widths = sorted(launch.parameters["width"] for launch in plan_of(graph, target, optimize=False).launches)
    assert widths.count(1) == len(widths) / 2 >= 1  # bf16 takes several launches for each table
    assert_rows_match(graph, target, inputs, list(functions))


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.name)
def test_casts(dtype, target):
    net, inputs, outputs = Net(), {}, {}
    for count in (47, 48):
        casts = []
        for source in DType:
            name = f"{source.name} {count}"
            inputs[name], x = np.resize(edge_values(source), count), net.image(count, name=name, dtype=source)
            casts.append(x)

        def element(point, sources=casts):
            value = fn.constant(0, dtype)
            for row, x in enumerate(sources):
                value = fn.where(fn.equal(point[0], row), fn.cast(x[point[1]], dtype), value)
            return value

        outputs[str(count)] = net.compute((len(casts), count), dtype, element)
    assert_rows_match(net.finish(outputs), target, inputs, [source.name for source in DType])


def test_the_reference_knows_just_these_functions():
    assert set(FUNCTIONS) == ARITHMETIC | BITWISE | COMPARISONS | FLOAT_FUNCTIONS | {"where"}


@pytest.mark.parametrize(
    ("function", "a", "b", "expected"),
    [
        ("div", [-7, 7, 5, -128], [2, -2, 0, -1], [-3, -3, 0, -128]),
        ("rem", [-7, 7, 5, -128], [2, -2, 0, -1], [-1, 1, 0, 0]),
        ("shl", [1, 1, 1, 3], [7, 8, -1, 1], [-128, 0, 0, 6]),
        ("shr", [-128, -128, 64, 64], [7, 9, 8, 1], [-1, -1, 0, 32]),
    ],
)
def test_the_reference_on_integers_by_hand(function, a, b, expected):
    net = Net()
    result = net.elementwise(
        lambda *pair: fn.apply(function, *pair), *(net.constant(x, DType.i8) for x in (a, b))
    )
    assert net.value_of(result).tolist() == expected


def test_the_reference_saturates_casts():
    net = Net()
    values = net.constant([np.nan, -np.inf, 1e30, -1.9, 2.9, 2.0**63], DType.f32)
    result = net.elementwise(lambda value: fn.cast(value, DType.i64), values)
    assert net.value_of(result).tolist() == [0, -(2**63), 2**63 - 1, -1, 2, 2**63 - 1]
