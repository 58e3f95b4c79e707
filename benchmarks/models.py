"""The networks that the benchmarks run: public architectures with seeded weights.

Only a name with timm's tag for trained weights, after a dot, downloads anything.
`python benchmarks/models.py NAME...` exports them to ONNX and prints the paths.
"""

from __future__ import annotations

import argparse
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch

CACHE = Path(__file__).resolve().parents[1] / "build" / "models"
# The side of the image, or the number of tokens.
DEFAULT_SIZES = {
    "resnet18": 224,
    "resnet50": 224,
    "resnet50.a1_in1k": 224,
    "resnet101": 224,
    "inception_v4": 299,
    "mobilenetv2_100": 224,
    "densenet121": 224,
    "efficientnet_b0": 224,
    "vit_base_patch16_224": 224,
    "minilm": 128,
}
_VOCABULARY = 30522
_CALIBRATION_SIZE = 128


def example_inputs(name: str, batch: int = 1, size: int | None = None, seed: int = 0) -> dict[str, Any]:
    """Numpy arrays, by the names that they have in the exported model."""
    rng, size = np.random.default_rng(seed), size or DEFAULT_SIZES[name]
    if name == "minilm":
        mask = np.ones((batch, size), np.int64)
        mask[:, size - size // 8 :] = 0
        return {"input_ids": rng.integers(0, _VOCABULARY, (batch, size)), "attention_mask": mask}
    # Noise alone would average out, and every image would give nearly the same output.
    patches = rng.standard_normal((batch, 3, 3, 3)).repeat(-(-size // 3), 2).repeat(-(-size // 3), 3)
    image = 0.8 * patches[:, :, :size, :size] + 0.6 * rng.standard_normal((batch, 3, size, size))
    return {"image": image.astype(np.float32)}


def build(name: str, batch: int = 1, size: int | None = None) -> tuple[torch.nn.Module, dict[str, Any]]:
    """The module, and tensors to call it with, in the order of its arguments."""
    import torch

    torch.manual_seed(0)
    size = size or DEFAULT_SIZES[name]
    module = _sentence_encoder() if name == "minilm" else _image_model(name, size)
    inputs = {key: torch.from_numpy(array) for key, array in example_inputs(name, batch, size).items()}
    return module.eval().requires_grad_(False), inputs


def export(name: str, batch: int = 1, size: int | None = None, folder: Path = CACHE) -> Path:
    """The model as an ONNX file with one output, `output`. It is written only if it is not there yet."""
    path = folder / f"{name}-b{batch}-{size or DEFAULT_SIZES[name]}.onnx"
    return _exported(path, name, batch, size, {})


def open_axes(name: str) -> dict[int, str]:
    """The axes of each input that `export_open` leaves open, with the names of their dimensions."""
    return {0: "batch", 1: "tokens"} if name == "minilm" else {2: "height", 3: "width"}


def export_open(name: str, folder: Path = CACHE) -> Path:
    """As `export`, with sizes that the compiler has to be told."""
    return _exported(folder / f"{name}-open.onnx", name, 2 if name == "minilm" else 1, None, open_axes(name))


def _exported(path: Path, name: str, batch: int, size: int | None, axes: dict[int, str]) -> Path:
    if not path.exists():
        import torch

        module, inputs = build(name, batch, size)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module, tuple(inputs.values()), partial, dynamo=False, opset_version=17,
                input_names=list(inputs), output_names=["output"],
                dynamic_axes=dict.fromkeys(inputs, axes) if axes else None,
            )  # fmt: skip
        partial.replace(path)
    return path


def _image_model(name: str, size: int) -> torch.nn.Module:
    import timm
    import torch

    if "." in name:
        return timm.create_model(name, pretrained=True)
    module = timm.create_model(name, **({"img_size": size} if name.startswith("vit") else {})).eval()
    _randomise_biases(module)
    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(_calibrate) for layer in norms]
    if norms:
        with torch.no_grad():
            module(torch.from_numpy(example_inputs(name, 2, _CALIBRATION_SIZE, seed=1)["image"]))
    for hook in hooks:
        hook.remove()
    return module


def _calibrate(norm: Any, arguments: tuple[torch.Tensor, ...]) -> None:
    """Keeps the activations near unit size. Removing all of their mean would make a deep network chaotic."""
    import torch

    (values,) = arguments
    norm.running_mean.copy_(0.2 * values.mean((0, 2, 3)))
    norm.running_var.fill_((values - norm.running_mean[:, None, None]).square().mean().item())
    gain = 1.0 if norm.weight.any() else 0.4  # timm starts each residual branch at zero
    if isinstance(getattr(norm, "act", None), torch.nn.SiLU):
        gain = 0.1  # where it bends, SiLU widens the differences in size between images at every layer
    norm.weight.uniform_(0.8 * gain, 1.2 * gain)


def _randomise_biases(module: torch.nn.Module) -> None:
    """They start as zeros, which a compiler could drop."""
    import torch

    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.05)
    for layer in module.modules():
        if isinstance(layer, torch.nn.LayerNorm):
            torch.nn.init.uniform_(layer.weight, 0.8, 1.2)


def _sentence_encoder() -> torch.nn.Module:
    """The architecture of all-MiniLM-L6-v2."""
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = transformers.BertConfig(
                vocab_size=_VOCABULARY, hidden_size=384, num_hidden_layers=6, num_attention_heads=12,
                intermediate_size=1536, initializer_range=0.05,
            )  # fmt: skip
            self.bert = transformers.BertModel(config, add_pooling_layer=False)

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    module = Encoder()
    _randomise_biases(module)
    return module


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(DEFAULT_SIZES))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--size", type=int, help="the side of the image, or the number of tokens")
    chosen = parser.parse_args()
    for model in chosen.names:
        print(export(model, chosen.batch, chosen.size))
