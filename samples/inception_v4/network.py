"""Inception-v4 (Szegedy et al., 2016) with seeded weights, for benchmarks and tests.

    python samples/inception_v4/network.py build/inception_v4

writes topo.json and its weights. Layers are named as in timm's `inception_v4`.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cldnnc import Topology
from cldnnc import primitives as p

WEIGHTS = "weights.safetensors"
EPSILON = 1e-5
# Plain random filters pass on little but the mean of a ReLU's output, so that every image gives nearly the
# same logits. Filters that sum to zero amplify every rounding error instead. This lies between.
CENTRING = 0.25
GAIN = 2.15  # keeps the activations near 1 at every depth

# Output features, and the window: "1x7" is padded to keep the size, "3x3v" is not, and "3x3/2" has stride 2.
Step = tuple[int, str]


class _Layers:
    def __init__(self, seed: int) -> None:
        self.net = Topology(outputs=["logits"])
        self.features = {"image": 3}
        self._random = np.random.default_rng(seed)

    def uniform(self, name: str, count: int, low: float, high: float) -> str:
        return self.net.add(p.Data(id=name, values=self._random.uniform(low, high, count).astype(np.float32)))

    def filters(self, name: str, *shape: int) -> str:
        values: NDArray[np.float32] = self._random.standard_normal(shape, np.float32)
        if shape[1] > 3:
            values -= CENTRING * values.mean(tuple(range(1, len(shape))), keepdims=True)
        return self.net.add(p.Data(id=name, values=values * math.sqrt(GAIN / math.prod(shape[1:]))))

    def conv(self, x: str, name: str, step: Step) -> str:
        """A convolution, a batch norm and a ReLU."""
        features, window = step
        size, stride = (int(window[0]), int(window[2])), 2 if window.endswith("/2") else 1
        pad = [0, 0] if window[3:] else [extent // 2 for extent in size]
        weights = self.filters(f"{name}.conv.weight", features, self.features[x], *size)
        bias = self.uniform(f"{name}.conv.bias", features, -0.02, 0.02)
        x = self.net.add(p.Convolution(id=f"{name}.conv", inputs=[x, weights, bias], stride=stride, pad=pad))
        statistics = [
            self.uniform(f"{name}.bn.running_mean", features, -0.02, 0.02),
            self.uniform(f"{name}.bn.running_var", features, 0.8, 1.2),
            self.uniform(f"{name}.bn.weight", features, 0.9, 1.1),
            self.uniform(f"{name}.bn.bias", features, -0.02, 0.02),
        ]
        x = self.net.add(p.BatchNorm(id=f"{name}.bn", inputs=[x, *statistics], epsilon=EPSILON))
        self.features[name] = features
        return self.net.add(p.Activation(id=name, inputs=[x], function="relu"))

    def chain(self, x: str, name: str, *steps: Step) -> str:
        for number, step in enumerate(steps):
            x = self.conv(x, f"{name}.{number}" if len(steps) > 1 else name, step)
        return x

    def shrink(self, x: str, name: str) -> str:
        self.features[name] = self.features[x]
        return self.net.add(p.Pooling(id=name, inputs=[x], mode="max", size=3, stride=2, rounding="floor"))

    def pooled(self, x: str, name: str, features: int) -> str:
        average = self.net.add(
            p.Pooling(id=f"{name}.0", inputs=[x], mode="average_no_padding", size=3, pad=1)
        )
        self.features[average] = self.features[x]
        return self.conv(average, f"{name}.1", (features, "1x1"))

    def join(self, name: str, *parts: str) -> str:
        self.features[name] = sum(self.features[part] for part in parts)
        return self.net.add(p.Concatenation(id=name, inputs=parts, axis="f"))

    def stem(self, x: str) -> str:
        x = self.chain(x, "features", (32, "3x3/2"), (32, "3x3v"), (64, "3x3"))
        x = self.join(
            "features.3", self.shrink(x, "features.3.maxpool"), self.conv(x, "features.3.conv", (96, "3x3/2"))
        )
        x = self.join(
            "features.4",
            self.chain(x, "features.4.branch0", (64, "1x1"), (96, "3x3v")),
            self.chain(x, "features.4.branch1", (64, "1x1"), (64, "1x7"), (64, "7x1"), (96, "3x3v")),
        )
        return self.join(
            "features.5",
            self.conv(x, "features.5.conv", (192, "3x3/2")),
            self.shrink(x, "features.5.maxpool"),
        )

    def inception_a(self, x: str, name: str) -> list[str]:
        return [
            self.chain(x, f"{name}.branch0", (96, "1x1")),
            self.chain(x, f"{name}.branch1", (64, "1x1"), (96, "3x3")),
            self.chain(x, f"{name}.branch2", (64, "1x1"), (96, "3x3"), (96, "3x3")),
            self.pooled(x, f"{name}.branch3", 96),
        ]

    def reduction_a(self, x: str, name: str) -> list[str]:
        return [
            self.chain(x, f"{name}.branch0", (384, "3x3/2")),
            self.chain(x, f"{name}.branch1", (192, "1x1"), (224, "3x3"), (256, "3x3/2")),
            self.shrink(x, f"{name}.branch2"),
        ]

    def inception_b(self, x: str, name: str) -> list[str]:
        longest = (192, "1x1"), (192, "7x1"), (224, "1x7"), (224, "7x1"), (256, "1x7")
        return [
            self.chain(x, f"{name}.branch0", (384, "1x1")),
            self.chain(x, f"{name}.branch1", (192, "1x1"), (224, "1x7"), (256, "7x1")),
            self.chain(x, f"{name}.branch2", *longest),
            self.pooled(x, f"{name}.branch3", 128),
        ]

    def reduction_b(self, x: str, name: str) -> list[str]:
        return [
            self.chain(x, f"{name}.branch0", (192, "1x1"), (192, "3x3/2")),
            self.chain(x, f"{name}.branch1", (256, "1x1"), (256, "1x7"), (320, "7x1"), (320, "3x3/2")),
            self.shrink(x, f"{name}.branch2"),
        ]

    def inception_c(self, x: str, name: str) -> list[str]:
        direct = self.conv(x, f"{name}.branch0", (256, "1x1"))
        short, long = self.conv(x, f"{name}.branch1_0", (384, "1x1")), x
        for number, step in enumerate([(384, "1x1"), (448, "3x1"), (512, "1x3")]):
            long = self.conv(long, f"{name}.branch2_{number}", step)
        return [
            direct,
            self.conv(short, f"{name}.branch1_1a", (256, "1x3")),
            self.conv(short, f"{name}.branch1_1b", (256, "3x1")),
            self.conv(long, f"{name}.branch2_3a", (256, "1x3")),
            self.conv(long, f"{name}.branch2_3b", (256, "3x1")),
            self.pooled(x, f"{name}.branch3", 256),
        ]


def topology(
    batch: int | str = "batch", height: int | str = 299, width: int | str = 299, seed: int = 0
) -> Topology:
    """From "image" to "logits", with the weights in memory. A size may be a name, to be set with `--dim`."""
    layers = _Layers(seed)
    x = layers.stem(layers.net.add(p.InputLayout(id="image", shape=[batch, 3, height, width])))
    blocks = [
        *[layers.inception_a] * 4,
        layers.reduction_a,
        *[layers.inception_b] * 7,
        layers.reduction_b,
        *[layers.inception_c] * 3,
    ]
    for number, block in enumerate(blocks, 6):
        x = layers.join(f"features.{number}", *block(x, f"features.{number}"))
    weights = layers.filters("last_linear.weight", 1000, layers.features[x])
    bias = layers.uniform("last_linear.bias", 1000, -0.02, 0.02)
    x = layers.net.add(p.Reduce(id="global_pool", inputs=[x], mode="mean", axes=["y", "x"]))
    layers.net.add(p.FullyConnected(id="logits", inputs=[x, weights, bias]))
    return layers.net


def write(folder: Path, batch: int | str = "batch", height: int | str = 299, width: int | str = 299) -> Path:
    """Put topo.json and the weights in `folder`, and return the path of the former."""
    folder.mkdir(parents=True, exist_ok=True)
    topology(batch, height, width).save(folder / "topo.json", weights=WEIGHTS)
    return folder / "topo.json"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write Inception-v4 with seeded weights.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/inception_v4"))
    print(write(parser.parse_args().folder))
