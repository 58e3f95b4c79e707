"""Checks random graphs against the reference, and prints each seed that fails.

python -m tests.fuzz.sweep --first 0 --count 2000 --workers 16 --target auto --device gpu
python -m tests.fuzz.sweep --first 17 --count 1 --device none --show
"""

import argparse
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from cldnnc.ir.dtypes import DType
from tests.fuzz import judge
from tests.fuzz.generator import generate
from tests.support.gpu import runnable

_SECONDS_PER_GRAPH = 180


def check(seed, target, device, show, stand_ins, with_ranges):
    """What is wrong with the graph of `seed`, or None."""
    signal.alarm(_SECONDS_PER_GRAPH)  # ends the process, even inside a driver
    options = None
    try:
        case = generate(seed, with_ranges, narrow=DType.bf16 if seed % 4 == 3 else DType.f16)
        options = case.options
        if stand_ins:
            options["persistent"] = False  # other drivers do not take its barriers and waits
        if show:
            print(case.graph, options, sep="\n", flush=True)
        if device == "none":
            judge.check_without_device(case, target)
        else:
            judge.check_on_device(case, runnable(target) if stand_ins else target, device)
    except AssertionError as error:
        return f"{options} {str(error) or traceback.format_exc(-2)}"
    except Exception:
        return f"{options}\n{traceback.format_exc(None if show else -2)[: None if show else 1500]}"
    finally:
        signal.alarm(0)
    return None


def sweep(seeds, workers, seconds, *settings):
    """For each seed that was reached in time, whether it passed."""
    pending, lock, passed = iter(seeds), threading.Lock(), {}
    deadline = time.monotonic() + seconds

    def take():
        with lock:
            return next(pending, None) if time.monotonic() < deadline else None

    def serve(_):
        seed = take()
        while seed is not None:
            # A fault may leave the driver unusable, so each one is followed by a new process.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                fault = None
                while seed is not None and not fault:
                    try:
                        fault = process.submit(check, seed, *settings).result()
                    except BrokenProcessPool:
                        fault = f"the process crashed, or took more than {_SECONDS_PER_GRAPH} s"
                    passed[seed] = not fault
                    if fault:
                        print(f"seed {seed}: {fault}", flush=True)
                    seed = take()

    with ThreadPoolExecutor(workers) as threads:
        list(threads.map(serve, range(workers)))
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--target", default="auto")
    parser.add_argument("--device", help="as for cldnnrt.load; 'none' simulates the arena with the reference")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no graph after this time")
    parser.add_argument("--show", action="store_true", help="print each graph, and whole tracebacks")
    parser.add_argument("--stand-ins", action="store_true", help="run an NVIDIA target on another device")
    parser.add_argument("--ranges", action="store_true", help="give the inputs ranges, and run three sizes")
    given = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if given.device not in (None, "none"):
        os.environ["CLDNN_DEVICE"] = given.device  # the target `auto` follows it
    start, seeds = time.monotonic(), range(given.first, given.first + given.count)
    passed = sweep(
        seeds,
        given.workers,
        given.seconds,
        given.target,
        given.device,
        given.show,
        given.stand_ins,
        given.ranges,
    )
    failed = sorted(seed for seed, has_passed in passed.items() if not has_passed)
    print(f"{len(passed)} graphs in {time.monotonic() - start:.0f} s; {len(failed)} failed:", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
