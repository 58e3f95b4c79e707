"""Times a bundle with ranges beside bundles that are fixed to each size, and prints Markdown.

    python -m benchmarks.ranges [MODEL...] [--device gpu]

On a CPU the times are from host array to host array in f32, and ONNX Runtime takes turns too. On a GPU they
are of data on the device in f16, and each size is prepared in a process of its own. All outputs are checked.
"""

from __future__ import annotations

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import cldnnc
import cldnnrt
from benchmarks import models
from benchmarks.gpu import lasting_inputs
from cldnnc.backend.targets import target_for
from cldnnc.bundle import debug
from cldnnrt import devices

RANGES = {"minilm": ("1..8", "1..256"), "resnet18": ("32..512", "32..512")}
SIZES = {"minilm": ((1, 9), (5, 70), (8, 256)), "resnet18": ((33, 47), (97, 131), (225, 223), (511, 509))}
TOLERANCES = {"native": 1e-4, "tf32": 1e-2, "f16": 2e-2}
ROUNDS, TURN_SECONDS = 12, 0.05
HEAD = (
    "Model", "Size", "Range, ms", "Fixed, ms", "Over fixed", "Over ONNX Runtime", "Tuned for",
    "Bytes over ONNX", "Error",
)  # fmt: skip

Run = Callable[[], Any]


class Case(NamedTuple):
    name: str
    size: tuple[int, int]
    device: str
    precision: str


def inputs_of(case: Case) -> dict[str, Any]:
    if case.name == "minilm":
        return models.example_inputs(case.name, *case.size)
    image = models.example_inputs(case.name, 1, max(case.size))["image"]
    return {"image": np.ascontiguousarray(image[:, :, : case.size[0], : case.size[1]])}


@cache
def compiled(name: str, device: str, precision: Any, sizes: tuple[int | str, ...]) -> bytes:
    dims = dict(zip(models.open_axes(name).values(), sizes, strict=True))
    target = target_for(devices.best(device)).name
    with nullcontext() if device == "cpu" else lasting_inputs():
        return cldnnc.compile(models.export_open(name), target, precision, dims, golden="none").to_bytes()


def peer(case: Case, path: Path, inputs: dict[str, Any]) -> Run:
    """ONNX Runtime on a CPU. A GPU's machine only needs PyTorch, to check the outputs."""
    if case.device == "cpu":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = devices.best("cpu").compute_units
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, inputs)[0]
    import torch

    torch.set_num_threads(2)
    module, _ = models.build(case.name)
    return lambda: module(*map(torch.from_numpy, inputs.values())).numpy()


def turn(run: Run) -> float:
    """The median seconds of some runs, once the threads of whoever came before have stopped spinning."""
    time.sleep(TURN_SECONDS)
    times: list[float] = []
    run()
    while len(times) < 3 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times)


def prepare(case: Case) -> Callable[[], list[str]]:
    """Builds and checks both bundles, and returns the function that times them for a row of the table."""
    path, inputs = models.export_open(case.name), inputs_of(case)
    reference = peer(case, path, inputs)
    bundles = [compiled(case.name, case.device, case.precision, x) for x in (RANGES[case.name], case.size)]
    loaded, expected = [cldnnrt.load(bundle, case.device) for bundle in bundles], reference()
    errors = [np.linalg.norm(x.run(inputs)["output"] - expected) / np.linalg.norm(expected) for x in loaded]
    if not all(error <= TOLERANCES[case.precision] for error in errors):
        raise SystemExit(f"{case}: the relative errors of the range and of the fixed size are {errors}")
    tier = [each.typical for each in debug.current_plan(loaded[0]).ranges]

    def measure() -> list[str]:
        runs: list[Run] = [*(partial(model.run, inputs) for model in loaded), reference]
        if case.device != "cpu":
            for model in loaded:
                model.upload(inputs)
            runs = [model.execute for model in loaded]
        # Whoever follows ONNX Runtime is a few percent slower, so our two take that place in turn.
        orders = [runs, [runs[1], runs[0], *runs[2:]]] * (ROUNDS // 2)
        timed = ({run: turn(run) for run in order} for order in orders)
        rounds = np.array([[times[run] for run in runs] for times in timed])
        ours, fixed = 1e3 * np.median(rounds[:, :2], 0)
        ratios = [f"{ratio:.2f}" for ratio in np.median(rounds[:, :1] / rounds[:, 1:], 0)]
        size, tuned = ("\N{MULTIPLICATION SIGN}".join(map(str, x)) for x in (case.size, tier))
        cells = [case.name, size, f"{ours:.3f}", f"{fixed:.3f}", *[*ratios, ""][:2], tuned]
        return [*cells, f"{len(bundles[0]) / path.stat().st_size:.2f}", f"{errors[0]:.0e}"]

    return measure


def in_turn(ready: Any, lock: Any, case: Case) -> list[str]:
    try:
        try:
            measure = prepare(case)
        finally:
            ready.wait()
        with lock:
            return measure()
    finally:
        ready.wait()  # a process that frees its memory disturbs the others' timing


def side_by_side(cases: list[Case]) -> list[list[str]]:
    """A driver builds one program at a time in each process."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        list(pool.map(models.export_open, {case.name for case in cases}))
        work = partial(in_turn, manager.Barrier(len(cases), timeout=900), manager.Lock())
        return list(pool.map(work, cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(RANGES)}; all without any")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--precision", choices=list(TOLERANCES))
    chosen = parser.parse_args()
    if unknown := set(chosen.names) - set(RANGES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    precision = chosen.precision or ("native" if chosen.device == "cpu" else "f16")
    cases = [Case(name, x, chosen.device, precision) for name in chosen.names or RANGES for x in SIZES[name]]
    print(f"{devices.best(chosen.device).name}, {precision}\n\n| {' | '.join(HEAD)} |\n{'|---' * len(HEAD)}|")
    for cells in (prepare(case)() for case in cases) if chosen.device == "cpu" else side_by_side(cases):
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
