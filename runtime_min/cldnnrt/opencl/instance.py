"""A model whose kernels a driver builds, each plan's at its first use."""

import struct
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import inf
from typing import Any

import pyopencl as cl

from ..container import Container
from ..errors import DeviceError
from ..format import Plan
from ..instance import Instance, States
from ..jumps import followed
from ..memory import Address
from ..threads import in_threads
from . import driver
from .arena import DriverArena
from .flags import Flags
from .launches import Call, Repeating, make_call
from .programs import Programs
from .transfer import QueuedTransfers, pinned_bytes

_BACKGROUND = ThreadPoolExecutor()
# The driver's own wait is the quickest, but deaf to Ctrl-C. A plan earns it with a few brief runs in a row.
_BRIEF_SECONDS, _BRIEF_RUNS = 0.5, 3
_MOST_EVENTS = 1024
_PACKING_BYTES = 64 << 20  # of sources that are on the device at once


class DriverInstance(Instance):
    arena: DriverArena
    transfers: QueuedTransfers

    def __init__(
        self, container: Container, plans: list[Plan], programs: Programs, arena: DriverArena, initial: States
    ) -> None:
        self.programs = programs
        self._calls: dict[int, list[Call]] = {}
        self._flags: Flags | None = None  # kept, since to drop a read that is under way would wait for it
        self._brief_runs: dict[int, int] = {}  # for each plan that has run, how many in a row were brief
        self._started: tuple[int, float] | None = None  # a plan's launch that has yet to be timed
        pinned = 0 if arena.pool.device.shares_host_memory else max(map(pinned_bytes, plans))
        super().__init__(container, plans, arena, initial)
        self.transfers = QueuedTransfers(arena.queue, pinned)
        driver.owners.add(self)

    @staticmethod
    def of(container: Container, plans: list[Plan], arena: Any, now: int) -> "DriverInstance":
        """The first `now` plans are built while the weights are copied."""
        programs = Programs(container.contents.programs, arena.pool.device, arena.context)
        building = in_threads(_BACKGROUND, programs.built, [plan.launches for plan in plans[:now]])
        instance = DriverInstance(container, plans, programs, arena, {})
        try:
            list(building)
        except BaseException:
            instance.close()
            raise
        return instance

    def clone(self, arena: DriverArena) -> "DriverInstance":
        return DriverInstance(self.container, self.plans, self.programs, arena, self.initial)

    def close(self) -> None:
        del self._calls, self.programs
        super().close()

    def store_programs(self) -> None:
        self.programs.store_all()

    def launch(self, plan: int, skipped: Collection[int], deadline: float | None) -> None:
        queue, every = self.arena.queue, self._calls[plan]
        calls: Iterable[Call | Repeating] = every
        if self.plans[plan].regions:
            calls = (
                call for _, call in self._path(plan, skipped, inf if deadline is None else deadline, queue)
            )
        elif skipped:
            calls = [call for number, call in enumerate(every) if number not in skipped]
        if (brief_runs := self._brief_runs.get(plan)) is None:
            self.programs.require_launchable(self.plans[plan].launches)
        # A launch can fail alone where the driver compiles it: in the first run, or on PoCL in any.
        watches_all, events = brief_runs is None or self.programs.is_pocl, []
        for call in calls:
            events.append(cl.enqueue_nd_range_kernel(queue, *call))
            if not watches_all:
                del events[:-1]
            elif len(events) > len(every) + _MOST_EVENTS:  # a loop
                cl.wait_for_events(events[:_MOST_EVENTS])
                del events[:_MOST_EVENTS]
        self._started = (plan, time.monotonic()) if deadline is None else None
        self.transfers.watch(events)
        if deadline is not None or (brief_runs or 0) < _BRIEF_RUNS:
            # Before any read is queued, since a queued read cannot be abandoned.
            self.arena.wait(inf if deadline is None else deadline)
            self.wait()
            self._brief_runs.setdefault(plan, 0)

    def wait(self) -> None:
        started, self._started = self._started, None
        try:
            self.transfers.finish()
        except cl.Error as error:
            failure = driver.device_error(error, "running the model")
            raise DeviceError(f"{failure}.{self.programs.explain_failure()}") from None
        if started:
            plan, is_brief = started[0], time.monotonic() - started[1] < _BRIEF_SECONDS
            self._brief_runs[plan] = self._brief_runs.get(plan, 0) + 1 if is_brief else 0

    def launch_times(self, plan: int) -> list[float]:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        queue = cl.CommandQueue(self.arena.context, self.arena.pool.device.handle, profiling)
        path = self._path(plan, (), inf, queue)
        events = [(number, cl.enqueue_nd_range_kernel(queue, *call)) for number, call in path]
        queue.finish()
        times = [0.0] * len(self._calls[plan])
        for number, event in events:
            times[number] += 1e-9 * (event.profile.end - event.profile.start)
        return times

    def _path(
        self, plan: int, skipped: Collection[int], deadline: float, queue: Any
    ) -> Iterator[tuple[int, Call | Repeating]]:
        """The launches to make, with their numbers. The caller queues each before it asks for the next."""
        own = self.plans[plan]
        status = None if own.status is None else self.address(plan, own.status, "state")
        words = 2 if own.faults and self.most_repeats is None else 1
        self._flags = flags = Flags(self.arena, queue, status, words, deadline)
        path = followed(own, skipped, lambda at, n: flags.read(self.place(plan, at), n), self.most_repeats)
        calls = self._calls[plan]
        return ((at, (*calls[at], (repeats,)) if repeats else calls[at]) for at, repeats in path)

    def _bind(self, plan: int) -> None:
        launches, device = self.plans[plan].launches, self.arena.pool.device
        if plan not in self._calls:
            built = self.programs.built(launches)
            self._calls[plan] = [make_call(launch, built[launch.program], device) for launch in launches]
        for call, launch in zip(self._calls[plan], launches, strict=True):
            _set_arguments(call, self.arguments(plan, launch))

    def _pack(self, plan: int, numbers: Sequence[int]) -> None:
        arena, launches = self.arena, [self.plans[plan].packing[number] for number in numbers]
        built, events = self.programs.built(launches), []
        self.programs.require_launchable(launches)
        sources: dict[int, cl.Buffer] = {}
        for launch in launches:
            new = sorted({at.index for at in launch.arguments if at.space == "weight"} - sources.keys())
            sources.update(zip(new, (x.buffer for x in arena.load_blobs(self.container, new)), strict=True))
            call = make_call(launch, built[launch.program], arena.pool.device)
            _set_arguments(call, self.arguments(plan, launch, sources))
            events.append(cl.enqueue_nd_range_kernel(arena.queue, *call))
            if launch is launches[-1] or sum(each.size for each in sources.values()) > _PACKING_BYTES:
                cl.wait_for_events(events)
                sources, events = {}, []


def _set_arguments(call: Call, arguments: Sequence[Address]) -> None:
    for position, (buffer, offset) in enumerate(arguments):
        call[0].set_arg(2 * position, buffer)
        call[0].set_arg(2 * position + 1, struct.pack("=Q", offset))
