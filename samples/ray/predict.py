"""Batch inference with Ray Data. Install the extra `[ray]`, then:

    cldnnc compile samples/digits/topo.json -o digits.pkg --target portable
    python samples/ray/predict.py digits.pkg samples/digits/inputs.npz out.npz --workers 2

The first axis of every input and output is the batch. Each worker opens its own device.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import ray

import cldnnrt

Batch = dict[str, np.ndarray]
ROW = "#row"


class Predictor:
    def __init__(self, bundle: bytes | str, digest: str, threads: int) -> None:
        self.model = cldnnrt.load(bundle, digest=digest, threads=threads)

    def __call__(self, batch: Batch) -> Batch:
        """Pads the short last batch, which a bundle with a range of batches would take as it is."""
        rows, inputs = len(batch[ROW]), {}
        for name, tensor in self.model.inputs.items():
            spare = np.zeros((tensor.shape[0] - rows, *batch[name].shape[1:]), batch[name].dtype)
            inputs[name] = np.concatenate([batch[name], spare])
        outputs = self.model.run(inputs)
        return {ROW: batch[ROW], **{name: values[:rows] for name, values in outputs.items()}}


def predict(bundle: Path, inputs: Batch, workers: int = 2, threads: int = 1) -> Batch:
    """The outputs for every row of `inputs`, in the same order."""
    with cldnnrt.load(bundle) as model:
        digest, names = model.digest, list(model.outputs)
        batch_size = next(iter(model.inputs.values())).shape[0]
    count, *others = {len(values) for values in inputs.values()}
    if others or not count:
        raise ValueError("every input needs the same number of rows, and at least one")
    rows = [{ROW: row, **{name: values[row] for name, values in inputs.items()}} for row in range(count)]
    results = ray.data.from_items(rows, override_num_blocks=min(2 * workers, count)).map_batches(
        Predictor,
        # The bytes reach workers on any machine. Where they share a file system, a path will do.
        fn_constructor_args=(bundle.read_bytes(), digest, threads),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,  # on a cluster with GPUs, add num_gpus=1
    )
    batches = list(results.iter_batches(batch_size=None))
    order = np.argsort(np.concatenate([batch[ROW] for batch in batches]))
    return {name: np.concatenate([batch[name] for batch in batches])[order] for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a bundle over the rows of an .npz file, on Ray.")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("outputs", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each worker; Ray reserves as many cores")
    options = parser.parse_args()
    np.savez(
        options.outputs,
        **predict(options.bundle, dict(np.load(options.inputs)), options.workers, options.threads),
    )


if __name__ == "__main__":
    main()
