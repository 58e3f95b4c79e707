"""Infinities, signed zeros, ties, and sums and positions that outgrow their type."""

import math

import numpy as np
import pytest

from tests.frontends.onnx.models import (
    assert_same,
    check,
    floats,
    in_numpy,
    in_onnx_runtime,
    ints,
    lowered,
    normal,
    on_device,
    one_node,
    parse,
    refusal,
)


def test_powers_of_special_values(target):
    exponents = [0.5, -0.5, -0.75, -1, 1, 2, 3]
    outputs = ", ".join(f"float[32] y{at}" for at in range(len(exponents)))
    nodes = " ".join(f"y{at} = Pow(x, e{at})" for at in range(len(exponents)))
    weights = {f"e{at}": np.float32(exponent) for at, exponent in enumerate(exponents)}
    x = np.tile(floats(-np.inf, -4, -0.0, 0, 0.25, 9, np.inf, np.nan), 4)
    model = parse(f"g (float[32] x) => ({outputs}) {{ {nodes} }}", **weights)
    for exponent, result in zip(exponents, on_device(model, {"x": x}, target=target).values(), strict=True):
        with np.errstate(all="ignore"):
            expected = np.power(x, np.full(32, exponent, np.float32))  # a scalar 0.5 would become sqrt
        np.testing.assert_allclose(result, expected, rtol=1e-6, err_msg=str(exponent))
        zeros = expected == 0
        assert np.signbit(result[zeros]).tolist() == np.signbit(expected[zeros]).tolist(), exponent


@pytest.mark.parametrize(
    ("opset", "source", "scale", "attributes"),
    [
        (23, np.float16, np.float16, {}),
        (23, np.float32, np.float16, {}),
        (23, np.float16, np.float32, {}),
        (23, np.float16, np.float16, {"precision": 1}),
        (23, np.float32, np.float32, {"precision": 10}),
        (21, np.float16, np.float16, {}),
    ],
)
def test_the_type_that_quantisation_divides_in(target, opset, source, scale, attributes):
    inputs = [(normal(4000) * 5).astype(source), scale(0.1), np.int8(3)]
    model, feeds = one_node("QuantizeLinear", inputs, opset=opset, **attributes)
    assert_same(on_device(model, feeds, target=target), in_onnx_runtime(model, feeds))


@pytest.mark.parametrize(("scale", "output"), [(np.float16, 0), (np.float32, 10), (np.float16, 1)])
def test_dequantisation_to_and_from_half(scale, output):
    inputs = [(normal(999) * 5000).astype(np.int16), scale(0.1), np.int16(3)]
    check(*one_node("DequantizeLinear", inputs, opset=23, output_dtype=output), tolerance=0)


def extreme_rows(dtype, length):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rng = np.random.default_rng(0)
    ranges = [(high, high), (low, low), (high // 2, high), (low, low // 2 + 1), (low, high), (low, high)]
    rows = [rng.integers(*ends, length, dtype, endpoint=True) for ends in ranges]
    # The large and the small values pull different ways.
    pulls = [[length * sign, -sign, *[0] * (length - 2)] for sign in (1, -1) if low]
    return np.array([*rows, *pulls], dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_an_integer_mean_is_exact(target, dtype):
    x = extreme_rows(dtype, 37)
    model, feeds = one_node("ReduceMean", [x, ints(1)], keepdims=0)
    expected = [abs(total) // 37 * (-1 if total < 0 else 1) for total in map(sum, x.tolist())]
    assert on_device(model, feeds, target=target)["out0"].tolist() == expected
    assert in_numpy(model, feeds)["out0"].tolist() == expected


def test_the_mean_of_twelve_million_200s(target):
    model = parse(
        "g (int32[1] x) => (int32[1] y) { all = Expand(x, size)  y = ReduceMean(all) }", size=ints(12_000_000)
    )
    assert on_device(model, {"x": np.int32([200])}, target=target)["y"].tolist() == [200]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_integer_length_is_exact(target, dtype):
    pairs = [[0, 0], [1, 1], [3, -4], [2**24 + 1, 0], [3 * 400_000_001, 4 * 400_000_001], [2**31 - 1] * 2]
    pairs += [[3 * n, 4 * n - 1] for n in (1, 999, 400_000_001)] + [[-(2**31), 0]]
    model, feeds = one_node("ReduceL2", [np.array(pairs, dtype), ints(1)], keepdims=0)
    expected = [min(math.isqrt(a * a + b * b), np.iinfo(dtype).max) for a, b in pairs]
    assert on_device(model, feeds, target=target)["out0"].tolist() == expected


def test_a_length_whose_square_outgrows_64_bits():
    model, feeds = one_node("ReduceL2", [ints(3 << 40, 4 << 40)])
    assert in_numpy(model, feeds)["out0"].tolist() == [5 << 40]


def last_of_many(operator, rows):
    """Equal bytes, which no buffer holds, of which the last is chosen."""
    text = f"""g (uint8[1] x) => (int64[1] y) {{
        all = Expand(x, size)
        y = {operator}<select_last_index = 1>(all)
    }}"""
    return parse(text, size=ints(rows))


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
def test_a_position_past_2_to_the_31(target, operator):
    model = last_of_many(operator, 2**31 + 100)
    assert on_device(model, {"x": np.uint8([7])}, target=target)["y"].tolist() == [2**31 + 99]


def test_a_position_past_2_to_the_31_is_never_narrowed():
    nodes = lowered(last_of_many("ArgMax", 2**31 + 100)).nodes
    assert {node.output.dtype.name for node in nodes} == {"u8", "i64"}


def test_too_many_values_to_average_or_select_from():
    text = "g (int64[3000000000] x) => (int64[?] y) {{ y = {}(x) }}"
    assert "the limit is 2,147,483,648" in refusal(parse(text.format("ReduceMean")))
    assert "the limit is 2**31" in refusal(parse(text.format("NonZero")))


def transposed_convolution(x, weights, strides, dilations):
    """By its definition: each tap adds its own products to the outputs that it reaches."""
    reach = np.subtract(x.shape[2:], 1) * strides + 1
    result = np.zeros((1, weights.shape[1], *(reach + np.subtract(weights.shape[2:], 1) * dilations)))
    for tap in np.ndindex(weights.shape[2:]):
        starts = np.multiply(tap, dilations)
        cells = map(slice, starts, starts + reach, strides)
        result[..., *cells] += np.einsum("bi...,io->bo...", x, weights[..., *tap])
    return result


@pytest.mark.parametrize(
    ("kernel", "strides", "dilations"),
    [([3, 3], [2, 2], [1, 1]), ([2, 4], [3, 2], [1, 1]), ([3, 2], [1, 2], [2, 2]), ([4, 3], [3, 4], [2, 6])],
)
def test_a_transposed_convolution_keeps_an_infinity_to_its_window(target, kernel, strides, dilations):
    x, weights = normal(1, 16, 6, 7), normal(16, 16, *kernel)
    x[0, 3, 2, 4] = np.inf
    model, feeds = one_node("ConvTranspose", [x, weights], strides=strides, dilations=dilations)
    expected = transposed_convolution(x, weights, strides, dilations).astype(np.float32)
    assert np.isinf(expected).sum() == 16 * math.prod(kernel)
    assert_same(on_device(model, feeds, target=target), {"out0": expected})


def test_every_phase_of_a_transposed_convolution():
    for size, stride, dilation, pad in np.ndindex(5, 4, 4, 3):
        window = {"strides": [stride + 1], "dilations": [dilation + 1], "pads": [pad * 2, 1]}
        inputs = [normal(2, 4, 7), normal(4, 3, size + 1)]
        check(*one_node("ConvTranspose", inputs, group=2, output_padding=[stride], **window))


def test_a_negative_limit_of_boxes_selects_none():
    check(*one_node("NonMaxSuppression", [normal(1, 5, 4), normal(1, 1, 5), ints(-1), floats(1)], fed=(0, 1)))
