"""Real networks, exported on first use and kept in the folder that CLDNNC_TEST_MODELS names, or a cache."""

import os
import warnings
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("CLDNNC_TEST_MODELS", Path.home() / ".cache" / "cldnnc" / "test-models"))
EXPORTERS = ("torchscript", "dynamo")


def _photograph(height, width):
    from skimage import data

    pixels = data.chelsea()[:height, :width].transpose(2, 0, 1)[None]
    return ((pixels / 255 - 0.45) / 0.225).astype(np.float32, order="C")


def _image(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def _tokens(batch, length):
    """Token ids and a mask whose last row is padded."""
    mask = np.ones((batch, length), np.int64)
    mask[-1, length // 2 :] = 0
    return {
        "input_ids": np.random.default_rng(0).integers(1000, 20000, mask.shape) * mask,
        "attention_mask": mask,
    }


def _seeded_cnn(name):
    """Random weights, with batch statistics taken from data so that activations keep their scale."""
    import timm
    import torch

    torch.manual_seed(0)
    network = timm.create_model(name)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            # Mostly open activations: a deep random network is otherwise chaotic, as no trained one is.
            torch.nn.init.constant_(layer.bias, 1.0)
            torch.nn.init.constant_(layer.weight, 0.5)
    with torch.no_grad():
        network(torch.from_numpy(_image(4, 3, 224, 224)))
    return network, lambda network, pixel_values: network(pixel_values)


def _pretrained(kind, name, outputs, part=lambda network: network, **options):
    import transformers

    def forward(network, **inputs):
        result = network(**inputs, **options)
        return tuple(getattr(result, output) for output in outputs)

    return part(getattr(transformers, kind).from_pretrained(name)), forward


# Each name has a function that makes the network, and the inputs to export and test it with.
NETWORKS = {
    "mobilenet_v2": (lambda: _seeded_cnn("mobilenetv2_100"), {"pixel_values": _image(1, 3, 224, 224)}),
    "efficientnet_b0": (lambda: _seeded_cnn("efficientnet_b0"), {"pixel_values": _image(1, 3, 224, 224)}),
    "minilm": (
        lambda: _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", ["last_hidden_state"]),
        _tokens(2, 24),
    ),
    "vit_b16": (
        lambda: _pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224", ["logits"]),
        {"pixel_values": _image(1, 3, 224, 224)},
    ),
    "distilgpt2": (
        lambda: _pretrained("AutoModelForCausalLM", "distilbert/distilgpt2", ["logits"], use_cache=False),
        _tokens(1, 32),
    ),
    "whisper_tiny_encoder": (
        lambda: _pretrained(
            "WhisperModel", "openai/whisper-tiny", ["last_hidden_state"], lambda whole: whole.encoder
        ),
        {"input_features": _image(1, 80, 3000) * 0.5},
    ),
    "detr": (
        lambda: _pretrained("DetrForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"]),
        # On noise its boxes are chaotic: weights that are off by f16's rounding move ONNX Runtime's by 1%.
        lambda: {"pixel_values": _photograph(256, 320)},
    ),
}


def exported(name, exporter):
    """The path of the ONNX file, and inputs for it."""
    make, inputs = NETWORKS[name]
    inputs = inputs() if callable(inputs) else inputs
    folder = FOLDER / f"{name}-{exporter}"
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _export(*make(), inputs, folder / "model.onnx", exporter == "dynamo")
        (folder / "done").touch()
    return folder / "model.onnx", inputs


def _export(network, forward, inputs, path, dynamo):
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *values):
            return forward(self.network, **dict(zip(inputs, values, strict=True)))

    examples = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Wrapper().eval(), examples, path, input_names=list(inputs), dynamo=dynamo, verbose=False
        )


def minilm_file(name):
    """A file of the published ONNX export of MiniLM."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))


MINILM_INPUTS = {**_tokens(2, 24), "token_type_ids": np.zeros((2, 24), np.int64)}
