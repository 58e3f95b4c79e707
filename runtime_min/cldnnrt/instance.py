"""A model's memory and kernels on the device. Callers hold the arena's turn."""

import struct
from typing import Any

import pyopencl as cl

from .arena import Arena, largest
from .container import Container
from .format import Plan
from .launches import Call, make_call
from .memory import Address, lay_out
from .programs import Programs
from .transfer import Transfers, pinned_bytes

States = dict[tuple[str, int], Any]  # by name and size, which is how plans share them


class Instance:
    """Allocates everything that any of `plans` needs, so that no run does. Kernels are built on first use."""

    def __init__(
        self, container: Container, plans: list[Plan], programs: Programs, arena: Arena, initial: States
    ) -> None:
        """A clone is given its original's `initial` states, since the file may have changed by now."""
        self.container, self.plans, self.programs, self.arena = container, plans, programs, arena
        pool, blobs = arena.pool, container.contents.blobs
        weights = sorted({index for plan in plans for index in plan.weight_blobs})
        states = {(state.name, state.size): state.initial for plan in plans for state in plan.states}
        layouts = (lay_out(plan, pool.device.max_allocation) for plan in plans)
        self.sizes, self._places = zip(*layouts, strict=True)  # for each plan, of the arena's buffers
        demand = largest(self.sizes)
        needed = arena.growth(demand) + [size for _, size in states]
        pool.require_room(needed, (container.blob_entries[index] for index in weights))
        self._weights = {index: pool.weight(container, index, arena.queue) for index in weights}
        self.files_in_use = {weight.file for weight in self._weights.values() if weight.file}
        self.initial = initial or {
            key: bytes(key[1] if blob is None else blobs[blob]) for key, blob in states.items()
        }
        self._states = {key: pool.allocate(key[1]) for key in states}
        self.reset()
        pinned = 0 if pool.device.shares_host_memory else max(map(pinned_bytes, plans))
        self.transfers = Transfers(arena.queue, pinned)
        self._calls: dict[int, list[Call]] = {}
        self._generations: dict[int, int] = {}  # of the arena, when a plan's arguments were set
        self.brief_runs: dict[int, int] = {}  # for each plan that has run, how many in a row were brief
        self._overwritten: dict[int, set[int]] = {}
        self.has_stopped_early = False  # which leaves the kernels' own states half way
        arena.fit(demand)
        arena.demands[self] = demand

    def close(self) -> None:
        del self._calls, self._weights, self._states, self.transfers, self.programs
        del self.arena.demands[self]
        self.arena.fit()

    def address(self, plan: int, index: int, space: str = "arena") -> Address:
        if space == "weight":
            return self._weights[index].buffer, 0
        if space == "state":
            state = self.plans[plan].states[index]
            return self._states[state.name, state.size].buffer, 0
        part, offset = self._places[plan][index]
        return self.arena.parts[part].buffer, offset

    def calls(self, plan: int) -> list[Call]:
        """The plan's kernels in order, with their arguments set."""
        if plan not in self._calls:
            launches, device = self.plans[plan].launches, self.arena.pool.device
            built = self.programs.built(self.plans[plan])
            self._calls[plan] = [make_call(launch, built[launch.program], device) for launch in launches]
        if self._generations.get(plan) != self.arena.generation:
            self._set_arguments(plan)
            self._generations[plan] = self.arena.generation
        return self._calls[plan]

    def overwritten(self, index: int) -> set[int]:
        """The blocks of a plan's inputs whose place a run gives to other tensors."""
        if index not in self._overwritten:
            plan = self.plans[index]
            ports = (each for port in plan.inputs.values() for each in (port, port.formatted) if each)
            self._overwritten[index] = {each.block for each in ports if _is_reused(each.block, plan)}
        return self._overwritten[index]

    def read_states(self) -> States:
        """The model's states, without the kernels' own."""
        values = {key: bytearray(key[1] or 1) for key in self._states if not key[0].startswith("#")}
        for key, value in values.items():
            cl.enqueue_copy(self.arena.queue, value, self._states[key].buffer)
        return values

    def write_states(self, values: States) -> None:
        for key, value in values.items():
            cl.enqueue_copy(self.arena.queue, self._states[key].buffer, value or b"\0")

    def reset(self, prefix: str = "") -> None:
        """Gives the states whose names start with `prefix` their initial values."""
        self.write_states({key: value for key, value in self.initial.items() if key[0].startswith(prefix)})

    def recover(self) -> None:
        """Clears the status, and what else a run that went wrong has left in the kernels' own states."""
        if self.has_stopped_early:
            self.reset("#")
            self.has_stopped_early = False

    def _set_arguments(self, plan: int) -> None:
        for (kernel, _, _), launch in zip(self._calls[plan], self.plans[plan].launches, strict=True):
            for position, place in enumerate(launch.arguments):
                buffer, start = self.address(plan, place.index, place.space)
                kernel.set_arg(2 * position, buffer)
                kernel.set_arg(2 * position + 1, struct.pack("=Q", start + place.offset))


def _is_reused(index: int, plan: Plan) -> bool:
    own = plan.blocks[index]
    others = (each for at, each in enumerate(plan.blocks) if at != index and each.first_step < each.end_step)
    return any(
        max(own.offset, each.offset) < min(own.offset + own.size, each.offset + each.size) for each in others
    )
