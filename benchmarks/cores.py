"""How evenly a CPU bundle's work falls on any number of cores, measured on one of them, as Markdown.

Each launch is cut as for that many cores, and each core's share is timed alone. A launch takes as long as its
slowest share. That shows uneven and repeated work, but not the waking of threads or the sharing of memory.
`python benchmarks/cores.py resnet50 minilm --cores 2 3 16`
"""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from itertools import pairwise

import models
import numpy as np
import pyopencl as cl

import cldnnc
import cldnnrt
from cldnnc.bundle import writer
from cldnnrt import container, devices
from cldnnrt.launches import Call, spread

REPEATS = 9
# So that a launch can run a part of the work-groups, and say how many there are in all.
EDITS = {"get_group_id(0)": "get_global_id(0)", "get_num_groups(0)": "get_global_offset(1)"}


def load_in_parts(bundle: bytes) -> cldnnrt.Model:
    contents = container.Container(bundle).contents
    programs = contents.programs
    for old, new in EDITS.items():
        programs = tuple(replace(program, source=program.source.replace(old, new)) for program in programs)
    return cldnnrt.load(writer.to_bytes(replace(contents, programs=programs)), "cpu", verify=False)


def run_shares(queue: cl.CommandQueue, call: Call, groups: int, cores: int) -> list[float]:
    """The seconds of each core's share of `groups` work-groups."""
    edges = sorted({groups * core // cores for core in range(cores + 1)})
    events = [
        cl.enqueue_nd_range_kernel(queue, call[0], (end - first, 1), (1, 1), (first, groups))
        for first, end in pairwise(edges)
    ]
    queue.finish()
    return [1e-9 * (event.profile.end - event.profile.start) for event in events]


def efficiencies(name: str, target: str, counts: list[int]) -> list[float]:
    """For each count of cores: one core's time, over that many times theirs."""
    bundle, inputs = cldnnc.compile(models.export(name), target).to_bytes(), models.example_inputs(name)
    with cldnnrt.load(bundle, "cpu") as whole:
        expected = whole.run(inputs)["output"]
    with load_in_parts(bundle) as model:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        queue = cl.CommandQueue(model.engine.context, model.device.handle, profiling)
        instance = model._open()

        def run(cores: int) -> list[list[float]]:
            model.upload(inputs)
            work = zip(instance.calls(0), instance.plans[0].launches, strict=True)
            times = [run_shares(queue, call, spread(launch, cores)[0], cores) for call, launch in work]
            np.testing.assert_array_equal(model._uploaded().results({})["output"], expected)
            return times

        rounds = [[run(cores) for cores in (1, *counts)] for _ in range(REPEATS)]
    single, *shared = (
        sum(np.median(launch, axis=0).max() for launch in zip(*runs, strict=True))
        for runs in zip(*rounds, strict=True)
    )
    return [single / (cores * seconds) for cores, seconds in zip(counts, shared, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(models.DEFAULT_SIZES))
    parser.add_argument("--cores", type=int, nargs="+", default=[2, 3, 4, 6, 12, 16, 24, 48])
    parser.add_argument("--target", default="cpu-avx2")
    chosen = parser.parse_args()
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
    if devices.best("cpu").compute_units > 1:
        parser.error("this needs a driver that can be held to one thread, such as PoCL")
    print(f"| Cores | {' | '.join(map(str, chosen.cores))} |\n|---{'|--:' * len(chosen.cores)}|")
    for name in chosen.names:
        shares = efficiencies(name, chosen.target, chosen.cores)
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
