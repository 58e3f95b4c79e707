"""Several plans in one bundle."""

import tracemalloc

import numpy as np
import pytest

import cldnnc
from cldnnc import primitives as p
from cldnnrt import container


def network():
    rng, layers, last = np.random.default_rng(0), [p.InputLayout(id="x", shape=["batch", 64, 14, 14])], "x"
    for number, size in enumerate((3, 1, 3)):
        weights = rng.standard_normal((64, 64, size, size), np.float32)
        layers.append(p.Data(id=f"w{number}", values=weights))
        layers.append(p.Convolution(id=f"c{number}", inputs=[last, f"w{number}"], pad=size // 2))
        last = f"c{number}"
    return cldnnc.Topology(primitives=layers)


@pytest.mark.parametrize(
    ("name", "precision"), [("cpu-avx2", "native"), ("generic", "native"), ("nvidia-sm90", "f16")]
)
def test_more_batch_sizes_add_no_weights(name, precision):
    def weight_bytes(batches):
        bundle = cldnnc.compile(network(), name, precision, dims={"batch": batches}, golden="none")
        contents = container.Container(bundle.to_bytes()).contents
        code = {image.blob for plan in contents.plans for image in plan.images}
        return sum(blob.nbytes for index, blob in enumerate(contents.blobs) if index not in code)

    assert weight_bytes([32, 8, 1]) == weight_bytes([1])


@pytest.mark.parametrize(
    ("name", "precision"), [("cpu-avx2", "native"), ("generic", "native"), ("nvidia-sm90", "f16")]
)
def test_layers_that_share_weights_pack_them_once(name, precision):
    weights = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    layers = [p.InputLayout(id="x0", shape=[8, 1024]), p.Data(id="w", values=weights)]
    layers += [p.FullyConnected(id=f"x{step + 1}", inputs=[f"x{step}", "w"]) for step in range(50)]
    tracemalloc.start()
    cldnnc.compile(cldnnc.Topology(primitives=layers), name, precision, golden="none")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * weights.nbytes
