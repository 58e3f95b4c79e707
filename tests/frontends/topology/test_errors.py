import numpy as np
import pytest

from tests.frontends.topology.harness import (
    Stored,
    entry,
    lowered,
    normal,
    refusal,
    single,
    supplied,
    topology,
)

X = normal(1, 4, 6, 6)
RELU = {"function": "relu"}


def test_every_problem_is_given_at_once():
    message = refusal(
        topology(
            entry("image", "input_layout", shape=["batch", 4, 6, 6]),
            entry("typo", "convolutoin", "image"),
            entry("key", "pooling", "image", mode="avarage", size=2, strides=2),
            entry("orphan", "activation", "imgae", **RELU),
            entry("chicken", "activation", "egg", **RELU),
            entry("egg", "activation", "chicken", **RELU),
            entry("twin", "softmax", "image"),
            entry("twin", "softmax", "image"),
            entry("misfit", "reshape", "image", shape=[7]),
            entry("weights", "data", file="absent.npy"),
            entry("innocent", "eltwise", "typo", "misfit", mode="sum"),
            {"type": "softmax", "inputs": ["image"]},
            outputs=["inocent"],
            ouputs=[],
        ),
        dims={"batch": 2},
    )
    expected = [
        "the topology has 11 problems",
        "unknown key 'ouputs'; did you mean 'outputs'?",
        "'typo': unknown type 'convolutoin'; did you mean 'convolution'?",
        "'key' (pooling): unknown mode 'avarage'; did you mean 'average'?",
        "'key' (pooling): unknown key 'strides'; did you mean 'stride'?",
        "primitive 12 (softmax): the key 'id' is missing",
        "'twin' (softmax): duplicate id",
        "'orphan' (activation): its input 'imgae' does not exist; did you mean 'image'?",
        "'chicken' (activation): it is part of a cycle: 'chicken' reads 'egg' reads 'chicken'",
        "'weights' (data): the weights file 'absent.npy' does not exist",
        "'misfit' (reshape): the 288 elements of [2, 4, 6, 6] do not fill the shape [7]",
        "the output 'inocent' does not exist; did you mean 'innocent'?",
    ]
    for line, start in zip(message.splitlines(), expected, strict=True):
        assert line.strip().startswith(start)


@pytest.mark.parametrize(
    ("kind", "operands", "keys", "cause"),
    [
        ("reduce", [X], {"mode": "sum", "axes": ["z"]}, "axis z does not exist"),
        ("reduce", [X], {"mode": "sum", "axes": [4]}, "axis 4 does not exist"),
        ("reduce", [X], {"mode": "sum", "axes": ["x", -1]}, "one axis twice"),
        ("softmax", [X], {"axes": ["c"]}, "an axis is an integer or one of b, f"),
        ("softmax", [X.astype(np.int32)], {}, "needs f32, f16 or bf16"),
        ("crop", [X], {"shape": [1, 4, 6, 3], "offsets": [0, 0, 0, 4]}, "does not lie inside"),
        ("crop", [X], {"shape": [1, 4, 6]}, "a value for each axis"),
        ("pooling", [X], {"mode": "max", "size": 9, "pad": 1}, "larger than its padded input"),
        ("pooling", [X], {"mode": "max", "size": 2, "pad": 2}, "wholly in the padding"),
        ("pooling", [X], {"mode": "max", "size": 2.5}, "should be a whole number, but is 2.5"),
        ("pooling", [X], {"mode": "max", "size": [2, 2], "stride": [1, 0]}, "stride[1] should be greater"),
        ("pooling", [X], {"mode": "max", "size": True}, "a number is needed"),
        ("pooling", [X], {"mode": "max", "size": 2, "pad": [0, 0, 1, 1]}, "a pair [before, after]"),
        ("convolution", [X, normal(6, 1, 1, 1)], {"groups": 3}, "3 groups do not divide"),
        ("convolution", [X, normal(2, 1, 1, 1)], {}, "take 1 features"),
        ("convolution", [X, normal(2, 4, 1, 1), normal(3)], {}, "bias of shape [3]"),
        ("convolution", [X], {}, "takes: x, weights, [bias]"),
        ("convolution", [X, None, X], {}, "only an optional input can be empty"),
        ("fully_connected", [X, normal(144, 2)], {}, "weights of shape [o, 144]"),
        ("batch_norm", [X, normal(4), normal(2, 2)], {}, "the variance of shape [2, 2]"),
        ("scale", [normal(1, 1, 6, 6), X], {}, "does not broadcast"),
        ("eltwise", [X, normal(6)], {"mode": "sum"}, "equal ranks"),
        ("eltwise", [X.astype(np.int32)] * 2, {"mode": "pow"}, "not for integers"),
        ("eltwise", [X, X], {"mode": "max", "coefficients": [1, 2]}, "only sum"),
        ("activation", [X], {"function": "clamp", "b": 6}, "needs the key 'a'"),
        ("concatenation", [X, normal(1, 4, 6, 5)], {}, "differ on another axis"),
        ("permute", [X], {"order": [0, 1, 2]}, "not a permutation"),
        ("border", [X], {"before": 6, "mode": "mirror_101"}, "at most 5"),
        ("broadcast", [X], {"shape": [1, 4, 6, 9]}, "does not tile"),
        ("arg_max_min", [np.zeros((1, 2049), np.float16)], {}, "holds only 2048 positions"),
        ("index_select", [X, Stored([4], np.int32)], {"axis": "f"}, "the index 4 lies outside"),
        ("gemm", [X, X, normal(1, 1, 6, 6)], {}, "c has the shape"),
        ("lstm", [normal(1, 2, 3), normal(3, 8), normal(8, 2)], {}, "gates 8, inputs 3"),
        ("reorder", [X], {"format": "bfzyx"}, "has 5 axes"),
        ("reorder", [X], {"format": "b_fs_yx_fsv61"}, "did you mean 'b_fs_yx_fsv16'"),
        ("reshape", [X], {"shape": ["n", -1]}, "no input has a dimension 'n'"),
        ("data", [], {"shape": [2, 2], "values": [1, 2, 3]}, "needs 4 values, but there are 3"),
        ("data", [], {"shape": [3, 2], "values": [[1, 2, 3], [4, 5, 6]]}, "the values have [2, 3]"),
        ("data", [], {"values": [[1], [2, 3]]}, "equal lengths"),
        ("data", [], {"values": [1, "2"]}, "must be a number"),
        ("data", [], {"values": [1, 300], "data_type": "u8"}, "300 does not fit the type u8"),
        ("data", [], {"values": [1.5], "data_type": "i32"}, "1.5 does not fit"),
        ("data", [], {"values": [7e4], "data_type": "f16"}, "does not fit the type f16"),
        ("data", [], {"values": [1], "file": "a.npy"}, "both 'values' and 'file'"),
        ("input_layout", [], {"shape": [-1, 3]}, "give an open size a name"),
        ("input_layout", [], {"shape": ["batch", 3]}, "--dim batch=N"),
    ],
)
def test_a_misfit_names_its_primitive(kind, operands, keys, cause):
    message = refusal(single(kind, *operands, **keys)[0])
    assert message.startswith(f"the topology: 'subject' ({kind}): ")
    assert cause in message


def test_problems_inside_a_branch_carry_its_path():
    then = topology(entry("act", "activation", "choice", function="rleu"))
    otherwise = topology(entry("flat", "reshape", "choice", shape=[5]))
    choice = entry(
        "choice", "condition", "x", "x", function="less", topology_true=then, topology_false=otherwise
    )
    message = refusal(topology(supplied("x", X), choice))
    assert "2 problems" in message
    assert "'choice/topology_true/act' (activation): unknown function 'rleu'" in message
    assert "'choice/topology_false/flat' (reshape)" in message


def test_a_state_and_its_producer_must_be_alike():
    source = topology(supplied("x", X), entry("state", "mutable_data", "x", shape=[4]))
    assert "'state' (mutable_data): it is f32[4], but its producer gives f32[1, 4, 6, 6]" in refusal(source)


def test_one_dimension_cannot_have_two_sizes():
    source = topology(*(entry(name, "input_layout", shape=["n"]) for name in "ab"))
    assert "'n' is both 2 and 3" in refusal(source, shapes={"a": (2,), "b": (3,)})


def test_a_broken_input_is_reported_instead_of_its_dimensions():
    source = topology(
        entry("a", "input_layout", shape=["n"], data_type="f23"), entry("b", "input_layout", shape=["m"])
    )
    assert refusal(source, dims={"n": 1, "m": 1}).startswith(
        "the topology: 'a' (input_layout): unknown data_type"
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({}, "no primitives"),
        ({"version": 0, "primitives": [{}]}, "version should be 1"),
        ({"version": True, "primitives": [{}]}, "version: a number is needed, not true"),
        ({"primitives": {"id": "x"}}, "primitives should be a valid list"),
        ({"primitives": [3]}, "primitive 1: it must be an object"),
        (topology(supplied("x", X), outputs=[]), "no outputs"),
    ],
)
def test_a_malformed_whole(source, cause):
    assert cause in refusal(source)


def test_names_cannot_steer_the_terminal():
    message = refusal(topology(entry("\x1b[2J", "softmax", "\x07")))
    assert message.isprintable()


def test_any_tensor_can_be_asked_for():
    source = topology(supplied("x", X), entry("a", "softmax", "x"), entry("b", "softmax", "a"))
    assert list(lowered(source).outputs) == ["b"]
    assert list(lowered(source, outputs=["a", "x"]).outputs) == ["a", "x"]


def test_another_framework_s_word_gets_its_meaning_and_not_the_nearest_spelling():
    assert "did you mean 'hyperbolic_tan'?" in refusal(single("activation", X, function="Tanh")[0])
