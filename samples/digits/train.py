"""Trains the demo's small network, and writes topo.json, weights.safetensors, inputs.npz and expected.npz.

    python samples/digits/train.py

It needs PyTorch and scikit-learn, which ships the data: "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0).
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from cldnnc import Topology
from cldnnc import primitives as p

FOLDER = Path(__file__).parent
HELD_OUT = 297
STEPS = 400


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Sequential:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(256, 10)),
    )
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(images), (64,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def topology(model: nn.Sequential) -> Topology:
    net = Topology(outputs=["probabilities"])

    def stored(name: str, layer: nn.Module, *fields: str) -> list[str]:
        values = layer.state_dict()
        return [net.add(p.Data(id=f"{name}.{field}", values=values[field].numpy())) for field in fields]

    x = net.add(p.InputLayout(id="image", data_type="f32", format="bfyx", shape=[10, 1, 8, 8]))
    x = net.add(p.Convolution(id="conv1", inputs=[x, *stored("conv1", model[0], "weight")], pad=1))
    statistics = stored("norm1", model[1], "running_mean", "running_var", "weight", "bias")
    x = net.add(p.BatchNorm(id="norm1", inputs=[x, *statistics], epsilon=1e-5))
    x = net.add(p.Activation(id="relu1", inputs=[x], function="relu"))
    x = net.add(p.Convolution(id="conv2", inputs=[x, *stored("conv2", model[3], "weight", "bias")], pad=1))
    x = net.add(p.Activation(id="relu2", inputs=[x], function="relu"))
    x = net.add(p.Pooling(id="pool", inputs=[x], mode="max", size=2, stride=2))
    x = net.add(p.FullyConnected(id="logits", inputs=[x, *stored("logits", model[8], "weight", "bias")]))
    net.add(p.Softmax(id="probabilities", inputs=[x]))
    return net


def main() -> None:
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    with torch.no_grad():
        probabilities = model(images).softmax(1)
    print(f"{(probabilities.argmax(1) == labels).sum()} of {HELD_OUT} held-out digits are right")
    shown = [labels.tolist().index(digit) for digit in range(10)]
    topology(model).save(FOLDER / "topo.json", weights="weights.safetensors")
    np.savez(FOLDER / "inputs.npz", image=images[shown].numpy())
    np.savez(FOLDER / "expected.npz", probabilities=probabilities[shown].numpy())


if __name__ == "__main__":
    main()
