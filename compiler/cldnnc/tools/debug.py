"""A look inside a run, for the other tools and the tests."""

from collections.abc import Mapping
from statistics import median
from typing import Any

import numpy as np
import pyopencl as cl

from cldnnrt.format import Plan
from cldnnrt.model import Model
from cldnnrt.replay import enqueue

_POISON_BYTES = 1 << 26  # copied, since NVIDIA's driver faults on a fill that ends past 2 GiB


def current_plan(model: Model) -> Plan:
    """The plan of the last upload, or the first before any."""
    instance = model._open()
    return instance.plans[instance.upload.plan if instance.upload else 0]


def launch_times(model: Model, repeats: int = 10) -> list[float]:
    """The median seconds that the device spends in each launch of the uploaded plan. Upload inputs first."""
    with model._turn(None) as instance:
        upload = instance.current()
        calls = instance.replay(upload.plan).calls()
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        queue = cl.CommandQueue(model.engine.context, model.device.handle, profiling)
        rounds = []
        for _ in range(1 + repeats):  # the first may include compiling
            events = [cl.enqueue_nd_range_kernel(queue, *call) for call in calls]
            queue.finish()
            rounds.append([1e-9 * (event.profile.end - event.profile.start) for event in events])
        instance.finish(upload)
        return [median(times) for times in zip(*rounds[1:], strict=True)]


def run_until(model: Model, inputs: Mapping[str, Any], end_launch: int, first_launch: int = 0) -> None:
    """Uploads `inputs` and runs the launches before `end_launch`, so that `read_block` sees that moment."""
    with model._turn(None) as instance:
        upload = instance.send(inputs)
        replay = instance.replay(upload.plan)
        others = frozenset(range(len(replay.plan.launches))).difference(range(first_launch, end_launch))
        enqueue(model.queue, replay.calls(upload.skipped | others))
        instance.finish(upload)
        instance.states.reset_scratch()


def read_block(model: Model, block: int) -> bytes:
    """The present bytes of a block of the uploaded plan."""
    with model._turn(None) as instance:
        replay = instance.replay(instance.current().plan)
        data = instance.transfers.read(replay.block(block), (replay.plan.blocks[block].size,), np.dtype("u1"))
        instance.transfers.finish()
        return data.tobytes()


def run_poisoned(model: Model, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Runs in an arena filled with 0xFF, so that a read of unwritten memory shows as NaN or -1."""
    with model._turn(None) as instance:
        instance.arena.holder = None
        for part in instance.arena.parts:
            poison = memoryview(b"\xff" * min(part.size, _POISON_BYTES))
            for start in range(0, part.size, _POISON_BYTES):
                cl.enqueue_copy(model.queue, part.buffer, poison[: part.size - start], dst_offset=start)
        return model.run(inputs)
