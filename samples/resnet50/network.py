"""ResNet-50 with the ImageNet weights of timm/resnet50.a1_in1k (Ross Wightman, Apache License 2.0).

    python samples/resnet50/network.py build/resnet50

writes the topology and its weights, compiles them, and classifies scikit-image's photograph of a cat.
It needs huggingface_hub, scikit-image and, for the names of the classes, timm.
"""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import cldnnc
import cldnnrt
from cldnnc import Topology
from cldnnc import primitives as p

REPOSITORY = "timm/resnet50.a1_in1k"
WEIGHTS = "weights.safetensors"
BLOCKS_PER_STAGE = (3, 4, 6, 3)


def topology(batch: int | str = "batch", height: int | str = 224, width: int | str = 224) -> Topology:
    """From "image" to "logits". A size may be a name, to be set with `--dim`."""
    net = Topology(outputs=["logits"])

    def stored(layer: str, *names: str) -> list[str]:
        return [net.add(p.Data(id=f"{layer}.{name}", file=WEIGHTS, key=f"{layer}.{name}")) for name in names]

    def conv_norm(x: str, conv: str, norm: str, pad: int = 0, stride: int = 1) -> str:
        x = net.add(p.Convolution(id=conv, inputs=[x, *stored(conv, "weight")], stride=stride, pad=pad))
        statistics = stored(norm, "running_mean", "running_var", "weight", "bias")
        return net.add(p.BatchNorm(id=norm, inputs=[x, *statistics], epsilon=1e-5))

    def relu(x: str, name: str) -> str:
        return net.add(p.Activation(id=name, inputs=[x], function="relu"))

    def bottleneck(x: str, name: str, stride: int, projects: bool) -> str:
        y = relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1"), f"{name}.act1")
        y = relu(conv_norm(y, f"{name}.conv2", f"{name}.bn2", pad=1, stride=stride), f"{name}.act2")
        y = conv_norm(y, f"{name}.conv3", f"{name}.bn3")
        if projects:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride=stride)
        return relu(net.add(p.Eltwise(id=f"{name}.sum", inputs=[y, x], mode="sum")), f"{name}.act3")

    x = net.add(p.InputLayout(id="image", shape=[batch, 3, height, width]))
    x = relu(conv_norm(x, "conv1", "bn1", pad=3, stride=2), "act1")
    x = net.add(p.Pooling(id="maxpool", inputs=[x], mode="max", size=3, stride=2, pad=1, rounding="floor"))
    for stage, blocks in enumerate(BLOCKS_PER_STAGE, 1):
        for block in range(blocks):
            x = bottleneck(x, f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1, block == 0)
    x = net.add(p.Reduce(id="features", inputs=[x], mode="mean", axes=["y", "x"]))
    net.add(p.FullyConnected(id="logits", inputs=[x, *stored("fc", "weight", "bias")]))
    return net


def write(folder: Path, batch: int | str = "batch", height: int | str = 224, width: int | str = 224) -> Path:
    """Put topo.json and the weights in `folder`, and return the path of the former."""
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "model.safetensors"), folder / WEIGHTS)
    topology(batch, height, width).save(folder / "topo.json")
    return folder / "topo.json"


def cat(size: int = 224) -> NDArray[np.float32]:
    """The photograph's middle (Stefan van der Walt, CC0), prepared as in training: [1, 3, size, size]."""
    from skimage import data, transform

    photograph = data.chelsea()
    side = round(min(photograph.shape[:2]) * 0.95)
    top, left = ((extent - side) // 2 for extent in photograph.shape[:2])
    pixels = transform.resize(photograph[top : top + side, left : left + side], (size, size), order=3)
    normalised = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile ResNet-50 and classify a photograph.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/resnet50"))
    parser.add_argument("--target", default="auto")
    parser.add_argument("--precision", default="native")
    options = parser.parse_args()
    from timm.data import ImageNetInfo

    source, bundle = write(options.folder), options.folder / "resnet50.pkg"
    cldnnc.compile(source, target=options.target, precision=options.precision, dims={"batch": 1}).save(bundle)
    logits = cldnnrt.load(bundle).run({"image": cat()})["logits"][0]
    odds, classes = np.exp(logits - logits.max()), ImageNetInfo()
    for label in np.argsort(-logits)[:5]:
        print(f"{odds[label] / odds.sum():6.1%}  {classes.index_to_description(label)}")


if __name__ == "__main__":
    main()
