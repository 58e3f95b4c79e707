"""Us beside PyTorch on an NVIDIA GPU, in alternating rounds of one run, on checked outputs.

    python -m benchmarks.gpu CASE...      a case is MODEL:BATCH[:TARGET[:PRECISION]]

In f16 the peer is torch.compile with freezing and channels-last, replayed as a CUDA graph. In f32 it is cuDNN
in a CUDA graph, with TF32 off. In int8 it is our own f16. Each case is prepared in a process of its own; then
they are timed in turn.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import cldnnc
import cldnnrt
from benchmarks import models
from benchmarks.turns import Measure, in_turns
from cldnnc.backend import pipeline
from cldnnc.backend.memory.arena import Boundary
from cldnnc.bundle import debug, writer
from cldnnrt.container import Container

TOLERANCES = {"native": 1e-4, "tf32": 1e-2, "f16": 2e-2, "int8": 1e-1}
ROUNDS, RUNS = 7, 20
SAMPLES = 3  # for int8
_ROUND_SECONDS = 0.02  # after which a round ends with fewer runs
_FIRST_RESULT = """
import time, cldnnrt
from benchmarks import models
inputs = models.example_inputs({case.name!r}, {case.batch})
start = time.perf_counter()
cldnnrt.load({path!r}, device="gpu").run(inputs)
print(time.perf_counter() - start)
"""

Run = Callable[[], object]


class Case(NamedTuple):
    name: str
    batch: str = "1"
    target: str = "auto"
    precision: str = "f16"


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@contextmanager
def lasting_inputs() -> Iterator[None]:
    """What is compiled here gives its inputs' memory to no other tensor, so `execute` can be repeated.

    A repeat would otherwise run on leftovers, which took from 0.94 to 1.35 of the time of real inputs.
    """

    def boundary(inputs: Any, outputs: Any, in_arena: Any) -> Boundary:
        return Boundary(inputs, outputs | inputs, in_arena)

    with mock.patch.object(pipeline, "Boundary", boundary):
        yield


def in_half(module: Any, tensors: list[Any]) -> tuple[Any, list[Any]]:
    """And with channels last, as is fastest for PyTorch."""
    import torch

    halves = (x.half() if x.is_floating_point() else x for x in tensors)
    last = torch.channels_last
    return module.half().to(memory_format=last), [
        x.to(memory_format=last) if x.ndim == 4 else x for x in halves
    ]


def peer(module: Any, inputs: dict[str, Any], precision: str) -> tuple[Run, Run, Any]:
    """A run with data on the device, a run from host to host, and the output."""
    import torch
    import torch._inductor.config

    torch._inductor.config.compile_threads = 1  # the cases take the cores
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    tensors = [tensor.cuda() for tensor in inputs.values()]
    if precision == "f16":
        torch._inductor.config.freezing = True
        module, tensors = in_half(module, tensors)
        module = torch.compile(module, dynamic=False)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                module(*tensors)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            output = module(*tensors)

    def on_device() -> None:
        graph.replay()
        torch.cuda.synchronize()

    def host_to_host() -> Any:
        for tensor, source in zip(tensors, inputs.values(), strict=True):
            tensor.copy_(source.cuda())
        graph.replay()
        return output.float().cpu().numpy()

    return on_device, host_to_host, host_to_host()


def milliseconds(runs: dict[str, Run]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            run()  # the GPU changes contexts
            start, count = time.perf_counter(), 0
            while count < RUNS and (count < 2 or time.perf_counter() - start < _ROUND_SECONDS):
                run()
                count += 1
            times[name].append((time.perf_counter() - start) / count * 1e3)
    return {name: round(median(rounds), 4) for name, rounds in times.items()}


def exported(case: Case, folder: Path) -> tuple[Any, dict[str, Any], Any, Path]:
    """The module on the GPU, its inputs on the host, its output in f32, and its ONNX file."""
    import torch

    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    module, inputs = models.build(case.name, int(case.batch))
    tensors = {name: tensor.cuda() for name, tensor in inputs.items()}
    expected = module.cuda()(*tensors.values()).cpu().numpy()
    axes = None
    if case.precision == "int8":  # with an open batch, a sample is one row
        tensors, axes = {name: tensor[:2] for name, tensor in tensors.items()}, {0: "batch"}
    path = models.write_onnx(module, tensors, folder / f"{'-'.join(case)}.onnx", axes)
    torch.cuda.empty_cache()
    return module, inputs, expected, path


@lasting_inputs()
def prepare(text: str, folder: Path, with_peer: bool = True) -> Measure:
    """Builds and checks both sides, and returns what times them. The bundle stays in `folder`."""
    case = Case(*text.split(":"))
    module, inputs, expected, path = exported(case, folder)
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    build, calibration = partial(cldnnc.compile, path, case.target), None
    if case.precision == "int8":
        build = partial(build, dims={"batch": int(case.batch)}, golden="none")
        calibration = [models.example_inputs(case.name, seed=1 + seed) for seed in range(SAMPLES)]
    in_f16 = build("f16") if calibration and with_peer else None
    start = time.perf_counter()
    build(case.precision, calibration=calibration).save(path.with_suffix(".pkg"))
    compiled = time.perf_counter()
    path.unlink()
    model = cldnnrt.load(path.with_suffix(".pkg"), device="gpu")
    output = model.run(arrays)["output"]
    facts = {
        "device": model.device.name,
        "launches": len(debug.current_plan(model).launches),
        "compile_s": round(compiled - start, 1),
        "first_result_s": round(time.perf_counter() - compiled, 1),
        "error": relative_error(output, expected),
    }
    runs: dict[str, Run] = {"host_ms": lambda: model.run(arrays), "ms": model.execute}
    if in_f16:
        other = cldnnrt.load(in_f16, device="gpu")
        runs |= {"peer_host_ms": lambda: other.run(arrays), "peer_ms": other.execute}
        facts["peer_error"] = relative_error(other.run(arrays)["output"], expected)
    elif with_peer:
        runs["peer_ms"], runs["peer_host_ms"], peer_output = peer(module, inputs, case.precision)
        facts["peer_error"] = relative_error(peer_output, expected)

    def measure() -> dict[str, Any]:
        found = facts | milliseconds(runs)
        timed = model.download()["output"]
        found["right"] = facts["error"] <= TOLERANCES[case.precision] and np.array_equal(timed, output)
        if "peer_ms" in found:
            found["ratio"] = round(found["ms"] / found["peer_ms"], 3)
        return found

    return measure


def first_result(text: str, folder: Path, from_source: bool) -> float:
    """Seconds from `load` to the first result of a prepared case, in a new process with empty caches."""
    case = Case(*text.split(":"))
    path = folder / f"{'-'.join(case)}.pkg"
    if from_source:
        contents = Container(path.read_bytes()).contents
        programs = tuple(replace(program, binary=None) for program in contents.programs)
        writer.write(replace(contents, programs=programs), path := folder / "source.pkg")
    script = _FIRST_RESULT.format(case=case, path=str(path))
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"CLDNN_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--no-peer", action="store_true", help="time cldnnc alone")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = in_turns(
            partial(prepare, folder=Path(folder), with_peer=not options.no_peer), options.cases
        )
    if options.json:
        options.json.write_text(json.dumps(results))
    return 0 if all(found["right"] for found in results.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
