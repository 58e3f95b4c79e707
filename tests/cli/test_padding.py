"""`--pad` is refused where outputs cannot be trimmed, and warned of where the model sees the padding."""

import onnx
import pytest

import cldnnc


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
