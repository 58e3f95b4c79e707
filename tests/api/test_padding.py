"""`--pad` is refused where outputs cannot be trimmed, and where the model sees the padding."""

import numpy as np
import onnx
import onnxruntime
import pytest

import cldnnc
import cldnnrt
from cldnnc.api import compile as compiling
from cldnnc.goldens.seeded import seeded_inputs
from cldnnc.tools.against import verify_against
from tests.support.commands import input_layout, layer, topology
from tests.support.lowering import prepare
from tests.support.transformers import transformer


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
LAST_STATE = (
    "g (float[n, b, 1] x, int32[b] lengths) => (float[?, b, 1] y, float[n, ?, b, 1] all)"
    "<float[2, 1, 1] w = {0.9, -0.7}>"
    '{ all, y = RNN<hidden_size = 1, direction = "bidirectional">(x, w, w, , lengths) }'
)
CONSTANTS = (
    "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] back = {-1}, int64[1] cut = {-2},"
    " int64[1] start = {-99}, float high = {50}, float none = {0}, float half = {0.5},"
    " float[1, 1, 3] w = {0.5, -1, 2}, float[1] bias = {1}, float[3, 2] table = {1, 2, 3, 4, 5, 6}>"
)


def model(inputs, body, output="float"):
    return parse(f"g ({inputs}) => ({output} y) {CONSTANTS} {{ {body} }}".replace(" y) <", "[] y) <"))


ROWS, SIGNAL = "float[b, n] x", "float[b, 1, n] x"
TWO_CONVOLUTIONS = "first = Conv<pads = [1, 1]>(x, w, bias) [leak] second = Conv<pads = [1, 1]>(first, w) "
WIDTH = "shape = Shape<start = 1>(x) width = Cast<to = 1>(shape) "
DETECTOR = model(
    "float[b, n, 4] boxes, float[b, 1, n] scores",
    "[nms] y = NonMaxSuppression(boxes, scores, two, half, high)",
    "int64",
)
CHANGES = "the result of layer '{}' depends on the padding"
REFUSED = {
    "mean": (model(ROWS, "[it] y = ReduceMean(x, one)"), "n", CHANGES.format("it")),
    "mean of the batch": (
        model(ROWS, "[it] m = ReduceMean(x, zero) y = Sub(x, m)"),
        "b",
        CHANGES.format("it"),
    ),
    "log-sum-exp": (model(ROWS, "[it] y = ReduceLogSumExp(x, one)"), "n", CHANGES.format("it")),
    "softmax": (model(ROWS, "[it] y = Softmax(x)"), "n", CHANGES.format("it")),
    "maximum": (model(ROWS, "[it] y = ReduceMax(x, one)"), "n", CHANGES.format("it")),
    "maximum that noise always wins": (
        model(
            ROWS,
            "up = Abs(x) low = Sub(up, half) all = ReduceSum(up) m = Add(low, all) [it] y = ReduceMax(m)",
        ),
        "b",
        CHANGES.format("it"),
    ),
    "last position": (model(ROWS, "[it] y = Gather<axis = 1>(x, back)"), "n", CHANGES.format("it")),
    "flip": (model(ROWS, "[it] y = Slice(x, back, start, one, back)"), "n", "layer 'it' moves the padding"),
    "shape": (model(ROWS, "y = Shape(x)", "int64"), "b", "computed from the padded size"),
    "shape behind a threshold": (
        model(ROWS, WIDTH + "[it] box = Div(x, width) found = Greater(x, high) y = Where(found, box, none)"),
        "n",
        CHANGES.format("it"),
    ),
    "shape behind a gate": (
        model(
            ROWS, WIDTH + "[it] box = Div(x, width) f = Greater(x, high) g = Cast<to = 1>(f) y = Mul(box, g)"
        ),
        "n",
        CHANGES.format("it"),
    ),
    "border": (model(SIGNAL, TWO_CONVOLUTIONS + "y = Relu(second)"), "n", CHANGES.format("leak")),
    "border behind a threshold": (
        model(SIGNAL, TWO_CONVOLUTIONS + "far = Mul(high, high) y = Greater(second, far)", "bool"),
        "n",
        CHANGES.format("leak"),
    ),
    "top k": (model(ROWS, "[it] y, at = TopK(x, two)"), "n", "layer 'it' ranks the padding"),
    "top k of the batch": (model(ROWS, "[it] y, at = TopK<axis = 0>(x, one)"), "b", "layer 'it' ranks"),
    "suppression": (DETECTOR, "n", "layer 'nms'"),
    "suppression in a batch": (DETECTOR, "b", "length is found at run time"),
    "non-zero": (
        model(ROWS, "f = Greater(x, high) y = NonZero(f)", "int64"),
        "b",
        "length is found at run time",
    ),
    "recurrence without lengths": (
        parse(LAST_STATE.replace(", , lengths", "")),
        "n",
        "depends on the padding",
    ),
    "lengths that only divide": (
        model(
            ROWS + ", int64[b, 1] lengths",
            "e = Exp(x) [it] s = ReduceSum(e, one) count = Cast<to = 1>(lengths) y = Div(s, count)",
        ),
        "n",
        CHANGES.format("it"),
    ),
    "transformer without a mask": (transformer(masked=False), "n", "depends on the padding"),
}
KEPT = {
    "mean of each item": (model(ROWS, "y = ReduceMean(x, one)"), ["b"], {}),
    "sum": (model(ROWS, "y = ReduceSum(x, one)"), ["b", "n"], {}),
    "largest size": (model(ROWS, "size = Abs(x) y = ReduceMax(size, one)"), ["b", "n"], {}),
    "log-sum-exp": (model(ROWS, "y = ReduceLogSumExp(x, one)"), ["b", "n"], {"x": -1e4}),
    "top k of each item": (model(ROWS, "y, at = TopK(x, two)"), ["b"], {}),
    "squeezed": (model(ROWS, "s = Squeeze(x) y = Relu(s)"), ["b", "n"], {}),
    "flattened and back": (
        model(ROWS, "s = Shape(x) f = Reshape(x, back) r = Relu(f) y = Reshape(r, s)"),
        ["b", "n"],
        {},
    ),
    "masked mean": (pooled(MASKED_MEAN, ", int64[b, n] mask"), ["b", "n"], {}),
    "ratio of means": (pooled(MASKED_MEAN.replace("Sum", "Mean"), ", int64[b, n] mask"), ["b", "n"], {}),
    "mask that is true on padding": (
        pooled(
            MASKED_MEAN.replace("weight = Cast<to = 1>(mask)", "m = Not(mask) weight = Cast<to = 1>(m)"),
            ", bool[b, n] mask",
        ),
        ["n"],
        {"mask": 1},
    ),
    "causal convolutions": (
        model(
            SIGNAL,
            "a = Conv<pads = [2, 0]>(x, w, bias) c = Conv<pads = [2, 2]>(a, w) r = Relu(c)"
            " y = Slice(r, zero, cut, two)",
        ),
        ["b", "n"],
        {},
    ),
    "position within the input": (
        model(ROWS + ", int64[1] at", "s = CumSum(x, one) y = Gather<axis = 1>(s, at)"),
        ["b", "n"],
        {},
    ),
    "last real position": (
        model(ROWS + ", int64[1] lengths", "at = Sub(lengths, one) y = Gather<axis = 1>(x, at)"),
        ["b", "n"],
        {},
    ),
    "recurrence with lengths": (parse(LAST_STATE), ["b", "n"], {}),
    "transformer": (transformer(), ["b", "n"], {}),
    "causal transformer": (transformer(masked=False, causal=True), ["b", "n"], {}),
}


@pytest.mark.parametrize("case", REFUSED)
def test_padding_that_can_change_an_output_is_refused(case):
    source, dim, cause = REFUSED[case]
    message = f"cannot pad '{dim}': that can change the output 'y', as .*{cause}.* --dim {dim}="
    with pytest.raises(cldnnc.CompileError, match=message):
        cldnnc.compile(source, "generic", dims={"b": [1, 4], "n": 8}, pad=dim, golden="none")


@pytest.mark.parametrize("case", KEPT)
def test_padding_that_a_model_ignores_gives_the_result_of_the_real_size(case):
    source, pad, values = KEPT[case]
    real = {"b": 2 if "b" in pad else 3, "n": 5 if "n" in pad else 8}
    inputs = seeded_inputs(prepare(source, "generic", dims=real).graphs[0], seed=7)
    if "lengths" in inputs:
        inputs["lengths"] = np.resize([real["n"], 3], inputs["lengths"].shape).astype(inputs["lengths"].dtype)
    expected = onnxruntime.InferenceSession(source.SerializeToString()).run(["y"], inputs)[0]
    bundle = cldnnc.compile(source, dims={"b": 3, "n": 8}, pad=pad, pad_values=values, golden="none")
    with cldnnrt.load(bundle.to_bytes()) as loaded:
        np.testing.assert_allclose(loaded.run(inputs)["y"], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("source", "values", "message"),
    [
        (pooled(MASKED_MEAN, ", int64[b, n] mask"), {"mask": 1}, "can change the output 'y'"),
        (model("int64[b, n] ids", "y = Gather(table, ids)"), {"ids": 3}, "every padded run would fail"),
    ],
)
def test_a_wrong_pad_value_is_refused(source, values, message):
    with pytest.raises(cldnnc.CompileError, match=message):
        cldnnc.compile(source, "generic", dims={"b": 2, "n": 8}, pad="n", pad_values=values)


def test_a_custom_kernel_may_not_see_the_padding():
    def compile_after(step):
        source = "__kernel void mine(__global const float *x, __global float *y) { *y = *x; }"
        layout = {"data_type": "f32", "shape": [1, 1]}
        network = topology(
            input_layout("x", 1, "n"),
            layer("step", **step),
            layer(
                "y", "custom_gpu_primitive", "step", source=source, entry_point="mine", output_layout=layout
            ),
        )
        network["primitives"][1]["inputs"] = ["x"]
        return cldnnc.compile(network, "generic", dims={"n": 8}, pad="n", golden="none")

    compile_after({"kind": "reduce", "mode": "sum", "axes": [1]})
    with pytest.raises(cldnnc.CompileError, match="layer 'step' depends on the padding"):
        compile_after({"kind": "reduce", "mode": "mean", "axes": [1]})
    with pytest.raises(cldnnc.CompileError, match="layer 'y' is a custom kernel"):
        compile_after({"kind": "activation", "function": "relu"})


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
def test_verify_compares_a_short_input_at_its_real_size(tmp_path, fold, length, fails, monkeypatch):
    monkeypatch.setattr(
        compiling, "require_padding_ignored", lambda *_: None
    )  # as in a bundle of an older release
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
