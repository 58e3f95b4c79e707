"""What the official node cases leave out: older opsets, constant operands and rarer attributes."""

import numpy as np
import pytest

from cldnnc.ir.dtypes import DType
from tests.frontends.onnx.models import check, floats, ints, lowered, normal, one_node, parse

X = normal(2, 3, 4, 5)
POSITIVE = np.abs(normal(3, 4, 5)) + 0.5


def bytes_of(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


U8 = bytes_of(np.uint8, 9, 4)
NODES = [
    ("Clip", 7, [X], {"min": -0.5}),
    ("Clip", 13, [X, floats(1)[0], floats(-1)[0]], {}),
    ("Pad", 7, [X], {"pads": [0, 1, 0, 2, 0, 0, 1, -1], "value": 3.0}),
    ("Pad", 19, [X, ints(0, 0, -1, 2, 0, 0, 2, -2)], {"mode": "reflect"}),
    ("Pad", 19, [X, ints(0, 0, 3, 2, 0, 0, 2, 4)], {"mode": "wrap"}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [100, -1], "axes": [1, 3]}),
    ("Slice", 13, [X, ints(-100), ints(-200), ints(3), ints(-1)], {}),
    ("Slice", 13, [X, ints(3), ints(1), ints(2)], {}),
    ("Split", 11, [X], {"split": [1, 4], "axis": -1, "outputs": 2}),
    ("Squeeze", 11, [X[:1, :, :1]], {"axes": [-2]}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
    ("TopK", 9, [X], {"k": 2, "axis": 2, "outputs": 2}),
    ("ReduceSum", 11, [X], {"axes": [1, -1], "keepdims": 0}),
    ("ReduceMean", 13, [(X * 10).astype(np.int32)], {"axes": [2]}),
    ("Softmax", 11, [X], {}),
    ("LogSoftmax", 11, [X], {"axis": 2}),
    ("Hardmax", 11, [X], {"axis": 2}),
    ("Dropout", 7, [X], {}),
    ("BatchNormalization", 7, [X, *[POSITIVE] * 4], {"spatial": 0}),
    ("BatchNormalization", 15, [X[:, :, 0, 0], *[POSITIVE[:, 0, 0]] * 4], {}),
    ("GroupNormalization", 21, [normal(2, 6, 5), normal(6), normal(6, seed=1)], {"num_groups": 2}),
    ("PRelu", 9, [X, normal(3, 1, 1)], {}),
    ("LRN", 13, [normal(1, 7, 2, 2)], {"size": 5, "alpha": 0.3}),
    ("Gather", 13, [X, ints(4, 2, 0)], {"axis": 3}),
    ("Gather", 13, [X, ints([0, 1], [2, 3])], {"axis": 2}),
    ("Gather", 13, [X, ints(1, 1, -2)], {"axis": 1}),
    ("Gather", 13, [X, ints()], {"axis": 1}),
    ("ScatterND", 16, [X, ints([0, 1], [1, 2], [0, -2]), normal(3, 4, 5)], {"reduction": "add"}),
    ("Compress", 11, [X, np.array([True, False, True])], {"axis": 1}),
    ("Pow", 15, [ints(-3, 2, 7, 1, -1), ints(3, 40, 0, 100, 77)], {"fed": (0, 1)}),
    ("Div", 14, [ints(7, -7, 7, -7), ints(2, 2, -2, -2)], {}),
    ("CumSum", 14, [X, np.int32(-2)], {"exclusive": 1, "reverse": 1}),
    ("Einsum", 12, [X, normal(2, 3, 6, 5)], {"equation": "bhqd,bhkd->bhqk"}),
    ("Einsum", 12, [X, normal(5, 2), normal(4, 4)], {"equation": "...ij, jK, ii -> ...K"}),
    ("Einsum", 12, [X, normal(1, 3, 5)], {"equation": "abcd,abe->ea"}),
    ("MatMulInteger", 10, [U8.reshape(2, 2, 9), U8, np.uint8(7), U8[:4, 0]], {}),
    ("ConvInteger", 10, [U8.reshape(1, 2, 3, 6), U8.reshape(2, 2, 3, 3), np.uint8(99)], {"pads": [1] * 4}),
    ("DequantizeLinear", 13, [bytes_of(np.int8, 3, 4), POSITIVE[:, 0, 0], bytes_of(np.int8, 3)], {"axis": 0}),
    ("QuantizeLinear", 10, [X * 40, floats(0.5)[0], np.int8(-9)], {}),
    ("Attention", 23, [X, normal(2, 1, 6, 5), normal(2, 1, 6, 7), normal(4, 6) > -1], {"is_causal": 1}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("operator", "opset", "inputs", "options"), NODES, ids=[f"{n[0]}-{n[1]}" for n in NODES]
)
def test_node(operator, opset, inputs, options):
    check(*one_node(operator, inputs, opset=opset, **options))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"clip": 0.8}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"clip": 0.8}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "Elu"],
                "activation_alpha": [0.3, 0.7],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_recurrent_layers_with_rows_of_unequal_length(operator, options, direction):
    sides, width = 1 + (direction == "bidirectional"), 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    inputs = [normal(5, 3, 6), normal(sides, width, 6), normal(sides, width, 4) / 2, normal(sides, 2 * width)]
    inputs += [np.array([5, 2, 0], np.int32), normal(sides, 3, 4)]
    if operator == "LSTM":
        inputs += [normal(sides, 3, 4, seed=1), normal(sides, 12)]
    options = {name: value * sides if isinstance(value, list) else value for name, value in options.items()}
    outputs = 3 if operator == "LSTM" else 2
    check(*one_node(operator, inputs, (0, 4), outputs, hidden_size=4, direction=direction, **options))


def test_quantised_convolution_per_channel_keeps_its_weights_in_8_bits():
    weights, scales = bytes_of(np.uint8, 4, 3, 3, 3), floats(0.01, 0.02, 0.03, 0.04)
    image = [bytes_of(np.uint8, 1, 6, 7, 7), np.float32(0.05), np.uint8(120)]
    inputs = [
        *image,
        weights,
        scales,
        np.full(4, 128, np.uint8),
        np.float32(0.7),
        np.uint8(99),
        np.int32([5, -900, 70, 0]),
    ]
    model, feeds = one_node("QLinearConv", inputs, group=2, pads=[1, 0, 1, 2])
    check(model, feeds)
    read = {tensor for node in lowered(model).nodes for tensor in node.inputs}
    assert [tensor.dtype for tensor in read if tensor.shape == weights.shape] == [DType.u8]


@pytest.mark.parametrize("fed", [(0, 1), (0, 1, 2, 3, 4)])
@pytest.mark.parametrize("centred", [0, 1])
def test_suppression(centred, fed):
    inputs = [np.abs(normal(2, 40, 4)), normal(2, 3, 40), ints(9), floats(0.2), floats(0.4)]
    check(*one_node("NonMaxSuppression", inputs, fed, center_point_box=centred))


def test_a_run_time_length_survives_gathers_and_arithmetic():
    model = parse(
        """g (float[1, 30, 4] boxes, float[1, 2, 30] scores) => (float[?, 5] found) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            which = Gather<axis = 1>(kept, two)
            column = Slice(kept, one, ends, one)
            flat = Reshape(column, rest)
            labels = Unsqueeze(flat, one)
            plain = Squeeze(boxes, zero)
            chosen = Gather(plain, which)
            scaled = Mul(chosen, overlap)
            classes = Cast<to = 1>(labels)
            found = Concat<axis = -1>(scaled, classes)
        }""",
        most=ints(20), overlap=floats(0.3), least=floats(0.1), two=np.int64(2),
        zero=ints(0), one=ints(1), ends=ints(2), rest=ints(-1),
    )  # fmt: skip
    check(model, {"boxes": normal(1, 30, 4), "scores": normal(1, 2, 30)})


@pytest.mark.parametrize("limit", [-9, 0, 9])
def test_boolean_indexing(limit):
    model = parse(
        """g (float[4, 5] x) => (float[?] y, int64[2, ?] where) {
            mask = Greater(x, limit)
            where = NonZero(mask)
            pairs = Transpose(where)
            y = GatherND(x, pairs)
        }""",
        limit=np.float32(limit),
    )
    check(model, {"x": normal(4, 5)})


@pytest.mark.parametrize("limit", [-9, 0, 9])
def test_rows_chosen_by_a_mask_as_pytorch_exports_them(limit):
    model = parse(
        """g (float[7, 2, 3] x, float[7] scores) => (best, label, shape, count) {
            mask = Greater(scores, limit)
            where = NonZero(mask)
            column = Transpose(where)
            index = Squeeze(column, one)
            widest = Max(index)
            common = Shape(widest)
            expanded = Expand(index, common)
            tuples = Unsqueeze(expanded, one)
            rows = GatherND(x, tuples)
            best = ReduceMax(rows, one)
            turned = Transpose(rows)
            label = ArgMax<axis = 0, keepdims = 0>(turned)
            shape = Shape(turned)
            count = Shape<start = -1>(label)
        }""",
        limit=np.float32(limit),
        one=ints(1),
    )
    check(model, {"x": normal(7, 2, 3), "scores": normal(7)})
