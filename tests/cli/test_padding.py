"""`--pad` is refused where outputs cannot be trimmed, and warned of where the model sees the padding."""

import numpy as np
import onnx
import pytest

import cldnnc
from cldnnc.goldens.seeded import seeded_inputs
from cldnnc.job import prepare
from cldnnc.tools.against import verify_against


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')


@pytest.mark.parametrize("sizes", [[101], [100, 102]])
def test_strided_outputs_are_refused_though_neighbouring_sizes_give_the_same(sizes):
    frames = parse(
        "g (float[1, 1, n] x) => (float[1, 1, m] y) { y = MaxPool<kernel_shape = [10], strides = [10]>(x) }"
    )
    with pytest.raises(cldnnc.CompileError, match=r"cannot pad 'n': the output 'y' is \[1, 1, 10\]"):
        cldnnc.compile(frames, "generic", dims={"n": sizes}, pad="n")


@pytest.mark.parametrize("sizes", [[18], [18, 36]])
def test_outputs_that_are_rounded_to_a_multiple_are_refused(sizes):
    down_and_up = parse(
        "g (float[1, 1, n] x) => (float[1, 1, m] y) <float[3] scales = {1, 1, 3}>"
        "{ small = MaxPool<kernel_shape = [3], strides = [3]>(x) y = Resize(small, , scales) }"
    )
    with pytest.raises(cldnnc.CompileError, match=r"\[1, 1, 6\] at n=7"):
        cldnnc.compile(down_and_up, "generic", dims={"n": sizes}, pad="n")


def pooled(body, more_inputs=""):
    return parse(f"g (float[b, n] x{more_inputs}) => (float[b, 1] y) <int64[1] last = {{1}}> {{ {body} }}")


MASKED_MEAN = (
    "weight = Cast<to = 1>(mask) kept = Mul(x, weight)"
    " total = ReduceSum(kept, last) count = ReduceSum(weight, last) y = Div(total, count)"
)
LAST_STATE = parse(
    "g (float[n, b, 1] x, int32[b] lengths) => (float[1, b, 1] y) <float[1, 1, 1] w = {0.9}>"
    "{ all, y = RNN<hidden_size = 1>(x, w, w, , lengths) }"
)


@pytest.mark.parametrize(
    ("model", "options", "warns"),
    [
        (pooled("y = ReduceMean(x, last)"), {}, True),
        (pooled("y = ReduceMean(x, last)"), {"pad": "b"}, False),
        (pooled("y = ReduceMean(x, last)"), {"atol": 10}, False),
        (pooled("y = ReduceSum(x, last)"), {}, False),
        (pooled("y = ReduceLogSumExp(x, last)"), {}, True),
        (pooled("y = ReduceLogSumExp(x, last)"), {"pad_values": {"x": -1e4}}, False),
        (pooled(MASKED_MEAN, ", int64[b, n] mask"), {}, False),
        (pooled(MASKED_MEAN, ", int64[b, n] mask"), {"pad_values": {"mask": 1}}, True),
        (LAST_STATE, {}, False),
    ],
)
def test_goldens_show_whether_the_model_ignores_padding(model, options, warns, caplog):
    cldnnc.compile(
        model, "generic", dims={"b": [1, 4], "n": 8}, golden="random", **{"pad": ["b", "n"], **options}
    )
    warnings = [message for message in caplog.messages if "does not ignore padding" in message]
    assert len(warnings) == warns
    assert all("with n padded from 4 to 8, its output 'y' differs" in message for message in warnings)


def test_a_random_mask_of_floats_is_a_mask(caplog):
    biased = parse(
        "g (float[1, n] x, float[1, n] mask) => (float[1, n] y) <float one = {1}, float low = {-10000}>"
        "{ hidden = Sub(one, mask) bias = Mul(hidden, low) scores = Add(x, bias) y = Softmax(scores) }"
    )
    inputs = seeded_inputs(prepare(biased, "generic", dims={"n": 64}).graphs[0])
    assert set(np.unique(inputs["mask"])) == {0, 1}
    cldnnc.compile(biased, "generic", dims={"n": 4}, pad="n", golden="random")
    assert not caplog.messages


@pytest.mark.parametrize(
    ("fold", "length", "fails"), [("Mean", 3, True), ("Mean", 8, False), ("Sum", 3, False)]
)
def test_verify_compares_a_short_input_at_its_real_size(tmp_path, fold, length, fails):
    onnx.save(pooled(f"y = Reduce{fold}(x, last)"), tmp_path / "model.onnx")
    cldnnc.compile(tmp_path / "model.onnx", dims={"b": 2, "n": 8}, pad="n").save(tmp_path / "model.pkg")
    inputs = {"x": np.ones((2, length))}
    (verdict,) = verify_against(tmp_path / "model.pkg", tmp_path / "model.onnx", None, inputs)
    assert bool(verdict.failures) == ("does not ignore the padding" in str(verdict)) == fails


def test_verify_passes_a_size_that_only_padding_makes_possible(tmp_path, caplog):
    framed = parse(
        "g (float[1, n] x) => (float[1, n] y) <int64[2] fours = {-1, 4}, int64[2] flat = {1, -1}>"
        "{ frames = Reshape(x, fours) kept = Relu(frames) y = Reshape(kept, flat) }"
    )
    onnx.save(framed, tmp_path / "model.onnx")
    cldnnc.compile(framed, dims={"n": 16}, pad="n").save(tmp_path / "model.pkg")
    (verdict,) = verify_against(tmp_path / "model.pkg", tmp_path / "model.onnx", None, {"x": np.ones((1, 5))})
    assert not verdict.failures and "compared padded" in caplog.text
