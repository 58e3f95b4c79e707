"""Counts the self-test's false alarms: sound bundles of the sample networks, on many random inputs.

python -m tests.goldens.false_alarms --targets cpu-avx2 generic:native,f16 --count 100 --workers 2
python -m tests.goldens.false_alarms --samples resnet50-seeded --targets nvidia-sm90:tf32,f16 --device gpu

Each input gets the outputs and tolerances that `compile --golden` would store, and the self-test's verdict.
A bundle is compiled once for all inputs, and a reference is computed once for all targets.
"""

import argparse
import functools
import hashlib
import multiprocessing
import os
import pickle
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import cldnnc
import cldnnrt
from benchmarks import models
from cldnnc import reference
from cldnnc.api import arguments
from cldnnc.backend.targets import find_target
from cldnnc.goldens import tolerances
from cldnnc.goldens.seeded import draw_inputs
from cldnnrt.compare import mismatch
from samples.inception_v4 import network as inception_v4
from samples.resnet50 import network as resnet50
from tests.support.lowering import prepare

ROOT = Path(__file__).resolve().parents[2]
# One thread each, and freed arrays are kept for the next layer, which saves a tenth of a reference's time.
_WORKER_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


def _published_minilm(folder):
    from huggingface_hub import hf_hub_download

    from samples.minilm import rank

    dims = {"batch_size": 4, "sequence_length": 64}
    return Path(hf_hub_download(rank.REPOSITORY, "onnx/model.onnx")), dims


# Each puts its model in a folder, and gives the path and the dimensions. The seeded ones download nothing.
SAMPLES = {
    "digits": lambda folder: (ROOT / "samples/digits/topo.json", {}),
    "resnet50": lambda folder: (resnet50.write(folder, batch=1), {}),
    "inception_v4": lambda folder: (inception_v4.write(folder, batch=1), {}),
    "minilm": _published_minilm,
    "resnet50-seeded": lambda folder: (models.export("resnet50"), {}),
    "minilm-seeded": lambda folder: (models.export("minilm"), {}),
}


@dataclass(frozen=True)
class Network:
    name: str
    path: Path
    dims: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Tally:
    inputs: int
    alarms: dict[int, str]  # by seed
    worst: float  # error, as a share of the tolerance


def fetch(name, folder):
    path, dims = SAMPLES[name](folder / name)
    return Network(name, path, tuple(dims.items()))


@functools.cache
def _graph(network):
    return prepare(network.path, "generic", dims=dict(network.dims)).graphs[0]


@functools.cache
def _fingerprint(network):
    """Of the graph, its weights and the code that makes goldens, so that no stale reference is used."""
    graph = _graph(network)
    digest = hashlib.sha256(str(graph).encode())
    for tensor in graph.readers:
        if tensor.data is not None:
            digest.update(np.ascontiguousarray(tensor.data))
    for package in (reference, tolerances):
        for source in sorted(Path(package.__file__).parent.glob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _kind(precision):
    """tf32 and f16 get the same goldens."""
    return "f16" if precision == "tf32" else precision


def goldens(network, seed, kinds, folder, deadline=float("inf")):
    """The expected outputs for each kind of precision, or None if they are not on disk and time is up."""
    stem = f"{network.name}-{_fingerprint(network)}-{seed}"
    paths = {kind: folder / f"{stem}-{kind}.pickle" for kind in kinds}
    if missing := [kind for kind, path in paths.items() if not path.exists()]:
        if time.time() > deadline:
            return None
        graph = _graph(network)
        inputs = draw_inputs(graph, seed)
        folder.mkdir(parents=True, exist_ok=True)
        for kind in missing:
            partial = paths[kind].with_suffix(f".{os.getpid()}.partial")
            partial.write_bytes(pickle.dumps(tolerances.reference_outputs(graph, inputs, kind)))
            partial.replace(paths[kind])
    return {kind: pickle.loads(path.read_bytes()) for kind, path in paths.items()}


def device_outputs(network, target, precision, seeds, device):
    # The first input decides which tensors stay in f32.
    golden = draw_inputs(_graph(network), seeds[0]) if precision == "f16" else "none"
    bundle = cldnnc.compile(network.path, target, precision, dict(network.dims), golden=golden)
    with cldnnrt.load(bundle.to_bytes(), device) as model:
        return {seed: model.run(draw_inputs(_graph(network), seed)) for seed in seeds}


def judge(outputs, expected):
    """Both are by seed, and then by name."""
    alarms, worst = {}, 0.0
    for seed, items in expected.items():
        for name, item in items.items():
            actual = outputs[seed][name]
            if difference := mismatch(actual, item.values, item.rtol, item.atol):
                alarms[seed] = f"output {name!r} {difference}"
            wanted = item.values.astype(np.float64)
            with np.errstate(all="ignore"):
                shares = np.abs(actual - wanted) / (item.atol + item.rtol * np.abs(wanted))
            worst = float(np.maximum(worst, shares.max(initial=0, where=actual != wanted)))
    return Tally(len(expected), alarms, worst)


def sweep(names, cases, seeds, workers, device, folder, references, seconds):
    """Yields (sample, target, precision) with a Tally, or with the error that stopped that case."""
    deadline, kinds = time.time() + seconds, sorted({_kind(precision) for _, precision in cases})
    spawn = multiprocessing.get_context("spawn")
    # The references yield to the builds, which cannot be cut into small pieces.
    with (
        ProcessPoolExecutor(workers, spawn) as builders,
        ProcessPoolExecutor(workers, spawn, os.nice, (5,)) as referees,
    ):
        runs, answers = {}, {}
        fetches = {builders.submit(fetch, name, folder): name for name in names}
        for fetched in as_completed(fetches):
            if error := fetched.exception():
                yield (fetches[fetched],), error
                continue
            network = fetched.result()
            for case in cases if device != "none" else ():
                runs[network.name, *case] = builders.submit(device_outputs, network, *case, seeds, device)
            answers[network.name] = {
                seed: referees.submit(goldens, network, seed, kinds, references, deadline) for seed in seeds
            }
        for name, futures in answers.items():
            known = {seed: found for seed, future in futures.items() if (found := future.result())}
            for target, precision in cases if runs else ():
                run = runs.pop((name, target, precision))
                expected = {seed: found[_kind(precision)] for seed, found in known.items()}
                yield (name, target, precision), run.exception() or judge(run.result(), expected)


def _cases(text):
    target, _, precisions = text.partition(":")
    try:
        name = find_target(target).name
        return [(name, arguments.precision(item)) for item in (precisions or "native").split(",")]
    except cldnnc.CompileError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    option = parser.add_argument
    option("--samples", nargs="+", choices=SAMPLES, default=[name for name in SAMPLES if "-" not in name])
    option("--targets", nargs="+", type=_cases, required=True, metavar="TARGET[:PRECISION,...]")
    option("--first", type=int, default=0, help="the first seed")
    option("--count", type=int, default=100, help="inputs for each sample")
    option("--workers", type=int, default=os.cpu_count(), help="processes for references, and for bundles")
    option("--device", help="`none` only stores the references")
    option("--models", type=Path, default=ROOT / "build/samples", help="where the samples are written")
    option("--references", type=Path, default=ROOT / "build/references", help="kept between runs")
    option("--seconds", type=float, default=float("inf"), help="after which no reference is begun")
    chosen = parser.parse_args()
    os.environ.update(_WORKER_SETTINGS)
    cases = list(dict.fromkeys(case for several in chosen.targets for case in several))
    seeds, start, failed = range(chosen.first, chosen.first + chosen.count), time.monotonic(), False
    for case, tally in sweep(
        dict.fromkeys(chosen.samples), cases, seeds, chosen.workers, chosen.device,
        chosen.models, chosen.references, chosen.seconds,
    ):  # fmt: skip
        if isinstance(tally, Tally):
            summary = f"{len(tally.alarms)} alarms in {tally.inputs} inputs"
            lines = [f"{summary}, worst error {tally.worst:.3f} of the tolerance"]
            lines += [f"  seed {seed}: {alarm}" for seed, alarm in list(tally.alarms.items())[:3]]
            failed |= bool(tally.alarms) or tally.inputs < len(seeds)
        else:
            lines, failed = [f"did not run: {tally!r}"], True
        print(f"[{time.monotonic() - start:4.0f} s] {' '.join(case)}: " + "\n".join(lines), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
