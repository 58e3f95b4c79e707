import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import cldnnc
import cldnnrt
from benchmarks import models
from cldnnc import reference
from samples.inception_v4 import network as inception_v4
from samples.resnet50 import network as resnet50
from tests.frontends.topology.harness import assert_close, lowered, normal

DIGITS = Path(__file__).parents[3] / "samples" / "digits"
TOLERANCES = {"native": 1e-4, "f16": 1e-2}


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_digits_are_read_as_in_pytorch(backend):
    result = backend.load(DIGITS / "topo.json").run(dict(np.load(DIGITS / "inputs.npz")))["probabilities"]
    assert_close(result, np.load(DIGITS / "expected.npz")["probabilities"])
    assert (result.argmax(1) == np.arange(10)).sum() >= 9


@pytest.fixture(scope="module")
def inception():
    return inception_v4.topology("batch", "height", "width")


def test_inception_v4_has_the_published_layers(inception, cases):
    layers = json.loads((cases / "inception_v4_layers.json").read_text())
    by_id = {item.id: item for item in inception.primitives}
    graph = lowered(inception, shapes={"image": (1, 3, 299, 299)}, outputs=list(by_id))
    shapes = {name: list(output.shape) for name, output in graph.outputs.items()}

    def having(kind):
        return [item for item in by_id.values() if item.type == kind]

    convolutions = [
        [
            shapes[item.inputs[0]],
            shapes[item.inputs[1]],
            [*item.stride] * 2,
            [pad for (pad,) in item.pad],
            shapes[item.id],
        ]
        for item in having("convolution")
    ]
    assert len(convolutions) == 149
    for layer in layers["convolutions"]:
        assert [
            layer[key] for key in ("input_shape", "weights_shape", "stride", "pad", "output_shape")
        ] in convolutions
    for kind, key in (("batch_norm", "epsilon"), ("activation", "function")):
        found = [(shapes[item.id], getattr(item, key)) for item in having(kind)]
        assert all((layer["shape"], layer[key]) in found for layer in layers[f"{kind}s"])


def assert_like_pytorch(source, model, images, target):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        expected = model.eval()(torch.tensor(images)).numpy()
    shapes = {"image": images.shape}
    assert (
        distance(reference.run(lowered(source, shapes=shapes), {"image": images})["logits"], expected) < 1e-4
    )
    for precision, tolerance in TOLERANCES.items():
        bundle = cldnnc.compile(source, target=target, precision=precision, shapes=shapes)
        assert (
            distance(cldnnrt.load(bundle.to_bytes()).run({"image": images})["logits"], expected) < tolerance
        )
    return expected


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 3, 299, 299), (3, 3, 139, 171)])
def test_inception_v4_equals_timm(inception, shape, target):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    state = {item.id: torch.tensor(item.values) for item in inception.primitives if item.type == "data"}
    for name in [name for name in state if name.endswith("conv.bias")]:
        # timm's convolutions have no bias.
        state[name.replace("conv.bias", "bn.running_mean")] -= state.pop(name)
    model = timm.create_model("inception_v4", norm_eps=inception_v4.EPSILON)
    model.load_state_dict(state)
    logits = assert_like_pytorch(inception, model, normal(*shape), target)
    if len(logits) > 1:
        assert distance(logits[0], logits[1]) > 5 * TOLERANCES["f16"]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (3, 3, 161, 193)])
def test_resnet50_equals_timm_and_sees_a_cat(tmp_path, shape, target):
    timm = pytest.importorskip("timm")
    images = normal(*shape)
    images[0] = resnet50.cat()[0, :, : shape[2], : shape[3]]
    source = resnet50.write(tmp_path, "batch", "height", "width")
    logits = assert_like_pytorch(
        source, timm.create_model("resnet50.a1_in1k", pretrained=True), images, target
    )
    assert logits[0].argmax() in range(281, 286)  # ImageNet's five house cats


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (3, 3, 161, 193)])
def test_resnet50_with_seeded_weights_equals_timm(tmp_path, shape, target):
    """For machines that cannot download the trained weights."""
    pytest.importorskip("timm")
    model, _ = models.build("resnet50")
    save_file(
        {name: tensor.numpy() for name, tensor in model.state_dict().items()}, tmp_path / resnet50.WEIGHTS
    )
    resnet50.topology("batch", "height", "width").save(tmp_path / "topo.json")
    assert_like_pytorch(tmp_path / "topo.json", model, normal(*shape), target)
