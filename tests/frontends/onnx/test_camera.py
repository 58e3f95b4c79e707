import numpy as np
import pytest

from cldnnc import CompileError, reference
from cldnnc.frontends.camera import parse as parse_conversion
from cldnnc.frontends.camera import with_conversions
from cldnnc.frontends.onnx import read
from cldnnc.frontends.source import Specialization
from cldnnc.ir.verify import verify
from tests.frontends import ranged
from tests.frontends.onnx.models import parse

FRAME = np.random.default_rng(0).integers(0, 256, (2, 5, 6, 3), np.uint8)


def seen_by_model(specs, shape="2, 3, 5, 6", frame=FRAME, **request):
    model = parse(f'g (float[{shape}] "in:0") => (float[{shape}] y) {{ y = Identity("in:0") }}')
    graph = with_conversions(read(model), specs).lower(Specialization(**request))
    verify(graph)
    assert (graph.inputs["in:0"].shape, graph.inputs["in:0"].dtype.numpy) == (frame.shape, frame.dtype)
    return reference.run(graph, {"in:0": frame})["y"]


@pytest.mark.parametrize(
    "options",
    [
        "u8,nhwc,bgr,scale=1/255,mean=0.4,0.5,0.6,std=0.2,0.25,0.3",
        "U8, NHWC, BGR, std=[0.2, 0.25, 0.3], mean=0.4/0.5/0.6, scale=3.92156863e-3",
    ],
)
def test_mean_and_std_are_in_the_models_channel_order(options):
    expected = (FRAME[..., ::-1] / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.25, 0.3]
    np.testing.assert_allclose(seen_by_model([f"in:0:{options}"]), expected.transpose(0, 3, 1, 2), atol=1e-6)


def test_a_model_that_already_has_channels_last():
    np.testing.assert_array_equal(seen_by_model(["in:0:u8,nhwc,bgr"], "2, 5, 6, 3"), FRAME[..., ::-1])


def test_a_planar_frame():
    planar = FRAME.transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(seen_by_model(["in:0:u8,mean=128"], frame=planar), planar - 128.0)


@pytest.mark.parametrize("shape", [(2, 3, 5, 6), (2, 5, 6, 3)])
def test_a_shape_in_either_order(shape):
    result = seen_by_model(["in:0:u8,nhwc"], "n, 3, h, w", shapes={"in:0": shape})
    np.testing.assert_array_equal(result, FRAME.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    "sizes",
    [{"dims": {"n": "1..3", "h": "1..9", "w": "3..8"}}, {"shapes": {"x": ("1..3", "1..9", "3..8", 3)}}],
)
def test_frames_of_any_size(sizes, target):
    model = parse("g (float[n, 3, h, w] x) => (y, z) { y = Neg(x)  z = GlobalAveragePool(x) }")
    ours = ranged.on_device(model, conversions=["x:u8,nhwc,bgr,mean=1,2,3"], target=target, **sizes)
    for frame in (FRAME, FRAME[:1, :2, :3]):
        seen, results = (frame[..., ::-1] - [1.0, 2, 3]).transpose(0, 3, 1, 2), ours.run({"x": frame})
        np.testing.assert_array_equal(results["y"], -seen)
        np.testing.assert_allclose(results["z"], seen.mean((2, 3), keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("specs", "cause"),
    [
        (["image:u8"], r"the inputs are \['in:0'\]"),
        (["in:0:u8,yuv"], "cannot read 'yuv'"),
        (["in:0:scale=1/0"], "cannot read"),
        (["in:0:std=0"], "std cannot be 0"),
        (["in:0:bgr,rgb"], "contradicts"),
        (["in:0:mean=1,2"], "mean has 2 values, but the input has 3 channels"),
        (["in:0:u8", "in:0:i8"], "twice"),
    ],
)
def test_mistakes(specs, cause):
    with pytest.raises(CompileError, match=cause):
        seen_by_model(specs)


def test_a_type_may_have_numpy_s_name():
    assert parse_conversion("image:UINT8", ["image"]) == parse_conversion("image:u8", ["image"])
