"""Us beside PyTorch on an NVIDIA GPU, in alternating rounds of one run, on checked outputs.

    python -m benchmarks.gpu [CASE...]      a case is MODEL:BATCH[:TARGET[:PRECISION]]

In f16 the peer is torch.compile with freezing and channels-last, replayed as a CUDA graph. In f32 it is cuDNN
in a CUDA graph, with TF32 off. Each case is prepared in a process of its own; then they are timed in turn.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import cldnnc
import cldnnrt
from benchmarks import models
from cldnnc.bundle import debug

NETWORKS = ("resnet50", "inception_v4", "mobilenetv2_100", "vit_base_patch16_224", "minilm")
CASES = [f"{name}:{batch}" for name in NETWORKS for batch in (1, 32)]
CASES += ["resnet50:1:generic:native", "resnet50:32:generic:native"]
TOLERANCES = {"native": 1e-4, "tf32": 1e-2, "f16": 2e-2}
ROUNDS, RUNS = 7, 20

Run = Callable[[], object]
Measure = Callable[[], dict[str, Any]]


class Case(NamedTuple):
    name: str
    batch: str = "1"
    target: str = "auto"
    precision: str = "f16"


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def peer(module: Any, inputs: dict[str, Any], precision: str) -> tuple[Run, Run, Any]:
    """A run with data on the device, a run from host to host, and the output."""
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    tensors = [tensor.cuda() for tensor in inputs.values()]
    if precision == "f16":
        torch._inductor.config.freezing = True
        module = torch.compile(module.half().to(memory_format=torch.channels_last), dynamic=False)
        tensors = [t.half().to(memory_format=torch.channels_last) if t.ndim == 4 else t for t in tensors]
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
            start = time.perf_counter()
            for _ in range(RUNS):
                run()
            times[name].append((time.perf_counter() - start) / RUNS * 1e3)
    return {name: round(median(rounds), 4) for name, rounds in times.items()}


def prepare(text: str, options: argparse.Namespace) -> Measure:
    """Builds and checks both sides, and returns the function that times them."""
    import torch
    import torch._inductor.config

    case = Case(*text.split(":"))
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    path = models.export(case.name, int(case.batch))
    module, inputs = models.build(case.name, int(case.batch))
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    expected = module.cuda()(*(tensor.cuda() for tensor in inputs.values())).cpu().numpy()

    start = time.perf_counter()
    bundle = cldnnc.compile(path, target=case.target, precision=case.precision).to_bytes()
    compiled = time.perf_counter()
    model = cldnnrt.load(bundle, device="gpu")
    output = model.run(arrays)["output"]
    facts = {
        "device": model.device.name,
        "launches": len(debug.current_plan(model).launches),
        "compile_s": round(compiled - start, 1),
        "first_result_s": round(time.perf_counter() - compiled, 1),
        "error": relative_error(output, expected),
    }
    runs: dict[str, Run] = {"host_ms": lambda: model.run(arrays), "ms": model.execute}
    if not options.no_peer:
        runs["peer_ms"], runs["peer_host_ms"], peer_output = peer(module, inputs, case.precision)
        facts["peer_error"] = relative_error(peer_output, expected)

    def measure() -> dict[str, Any]:
        found = facts | milliseconds(runs)
        found["right"] = facts["error"] <= TOLERANCES[case.precision] and np.array_equal(
            model.run(arrays)["output"], output
        )
        found["kernels_ms"] = round(1e3 * sum(debug.launch_times(model)), 4)
        if "peer_ms" in found:
            found["ratio"] = round(found["ms"] / found["peer_ms"], 3)
        return found

    return measure


def work(text: str, prepared: Callable[[str], Measure], ready: Any, turn: Any, results: Any) -> None:
    try:
        try:
            measure = prepared(text)
        finally:
            ready.wait()
        with turn:
            results[text] = measure()
    except Exception:
        results[text] = {"right": False, "failure": traceback.format_exc()[-2000:]}
    ready.wait()  # a process that exits disturbs the others' timing


def in_turns(prepared: Callable[[str], Measure], cases: list[str]) -> dict[str, dict[str, Any]]:
    """Prepares the cases side by side, measures one at a time, and prints what each found."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = (prepared, manager.Barrier(len(cases), timeout=1800), manager.Lock(), manager.dict())
        processes = [context.Process(target=work, args=(text, *shared)) for text in cases]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        results = {text: shared[-1].get(text, {"right": False}) for text in cases}
    for text, found in results.items():
        print(text, found)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--no-peer", action="store_true", help="time cldnnc alone")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    results = in_turns(partial(prepare, options=options), options.cases)
    if options.json:
        options.json.write_text(json.dumps(results))
    return 0 if all(found["right"] for found in results.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
