"""A model's memory and kernels on the device. Callers hold the workspace's turn."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .arena import Arena, largest
from .carried import CarriedState
from .container import Container
from .format import CARRIED, GENERATOR, BlobEntry, Launch, Place, Plan
from .inputs import size_classes
from .memory import Address, Allocation, Transfers, lay_out

States = dict[tuple[str, int], Any]  # by name and size, which is how plans share them
PlanSizes = tuple[int, list[int]]  # with the plan's index


class Instance(ABC):
    """Allocates everything that any of `plans` needs, so that no run does."""

    transfers: Transfers
    most_repeats: int | None = None  # set for a self-test; see `Golden`

    def __init__(self, container: Container, plans: list[Plan], arena: Arena, initial: States) -> None:
        """A clone is given its original's `initial` states, since the file may have changed by now."""
        self.container, self.plans, self.arena = container, plans, arena
        self.size_classes = size_classes(plans)
        pool, blobs, entries = arena.pool, container.contents.blobs, container.blob_entries
        stored = {entries[at]: at for at in sorted({at for plan in plans for at in plan.weight_blobs})}
        packed = dict.fromkeys(entry for plan in plans for entry in plan.packed)
        states = {(state.name, state.size): state.initial for plan in plans for state in plan.states}
        layouts = (lay_out(plan, pool.device.max_allocation) for plan in plans)
        self.sizes, self._places = zip(*layouts, strict=True)  # for each plan, of the arena's buffers
        demand = largest(self.sizes)
        pool.require_room(arena.growth(demand) + [size for _, size in states], [*stored, *packed])
        self._weights = pool.shared([*stored, *packed])
        missing = {entry: at for entry, at in stored.items() if entry not in self._weights}
        self._weights.update(zip(missing, arena.load_blobs(container, [*missing.values()]), strict=True))
        self._make_packed([entry for entry in packed if entry not in self._weights])
        pool.share(self._weights)
        self.files_in_use = {weight.file for weight in self._weights.values() if weight.file}
        self.initial = initial or {
            key: bytes(key[1] if blob is None else blobs[blob])
            for key, blob in states.items()
            if not key[0].startswith(CARRIED)
        }
        self.found: PlanSizes | None = (
            None  # all the extents of the last run, if its inputs' sizes still hold
        )
        self._states = {key: pool.allocate(key[1]) for key in states}
        self.reset()
        self.carried = CarriedState(self, plans[0])  # which its owner resets, once it can copy
        self._generations: dict[int, int] = {}  # of the arena, when a plan's arguments were set
        self._overwritten: dict[int, set[int]] = {}
        self.has_stopped_early = False  # which leaves the kernels' own states half way
        arena.fit(demand)
        arena.demands[self] = demand

    def close(self) -> None:
        del self._weights, self._states, self.transfers
        del self.arena.demands[self]
        self.arena.fit()

    def address(self, plan: int, index: int, space: str = "arena") -> Address:
        if space == "arena":
            part, offset = self._places[plan][index]
            return self.arena.parts[part].buffer, offset
        if space == "state":
            state = self.plans[plan].states[index]
            return self._states[state.name, state.size].buffer, 0
        entries = self.container.blob_entries if space == "weight" else self.plans[plan].packed
        return self._weights[entries[index]].buffer, 0

    def place(self, plan: int, place: Place) -> Address:
        buffer, start = self.address(plan, place.index, place.space)
        return buffer, start + place.offset

    def arguments(self, plan: int, launch: Launch, sources: Mapping[int, Any] | None = None) -> list[Address]:
        """A packing launch finds its blobs in `sources`."""

        def address(place: Place) -> Address:
            if sources is not None and place.space == "weight":
                return sources[place.index], place.offset
            return self.place(plan, place)

        return list(map(address, launch.arguments))

    def build(self, plan: int) -> None:
        """Makes the plan's kernels ready, with their arguments set."""
        if self._generations.get(plan) != self.arena.generation:
            self._bind(plan)
            self._generations[plan] = self.arena.generation

    def overwritten(self, index: int) -> set[int]:
        """The blocks of a plan's inputs whose place a run gives to other tensors."""
        if index not in self._overwritten:
            plan = self.plans[index]
            ports = (each for port in plan.inputs.values() for each in (port, port.formatted) if each)
            self._overwritten[index] = {each.block for each in ports if _is_reused(each.block, plan)}
        return self._overwritten[index]

    def read_states(self) -> States:
        """The model's states, without the kernels' own and the `carried` ones."""
        own = (key for key in self.initial if not key[0].startswith("#"))
        return {key: self.arena.read(self._states[key].buffer, key[1] or 1) for key in own}

    def write_states(self, values: States) -> None:
        for key, value in values.items():
            self.arena.write(self._states[key].buffer, value or b"\0")

    def reset(self, prefix: str = "") -> None:
        """Gives the states whose names start with `prefix` their initial values."""
        self.extents: PlanSizes | None = None  # that are on the device
        self.write_states({key: value for key, value in self.initial.items() if key[0].startswith(prefix)})

    def reseed(self, seed: int) -> None:
        """Starts the sequence of random numbers, if the model draws any."""
        start = np.array([seed, 0], np.uint64).tobytes()
        if (key := (GENERATOR, len(start))) in self._states:
            self.write_states({key: start})

    def recover(self) -> None:
        """Clears the status, and what else a run that went wrong has left in the kernels' own states."""
        if self.has_stopped_early:
            self.reset("#")
            self.has_stopped_early = False

    def _make_packed(self, entries: Sequence[BlobEntry]) -> None:
        made: list[Allocation] = self.arena.pool.new_weights([entry.size for entry in entries])
        self._weights.update(zip(entries, made, strict=True))
        left = set(entries)
        for index, plan in enumerate(self.plans):
            targets = [
                {plan.packed[x.index] for x in each.arguments if x.space == "packed"} for each in plan.packing
            ]
            if numbers := [number for number, written in enumerate(targets) if written <= left]:
                self._pack(index, numbers)
            left -= set(plan.packed)

    def advance(self, plan: Plan, extents: Sequence[int]) -> None:
        """Makes a run that has succeeded count for the `carried` state."""
        self.carried.advance(plan, extents)

    def store_programs(self) -> None:  # noqa: B027 (only a driver has any)
        """Caches what has been built so far, for later processes."""

    @abstractmethod
    def clone(self, arena: Any) -> "Instance": ...

    @abstractmethod
    def launch(self, plan: int, skipped: Collection[int], deadline: float | None) -> None:
        """Starts the launches that are not `skipped`. With a deadline, it waits for them too."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def launch_times(self, plan: int) -> list[float]:
        """Runs the plan, and gives the seconds of each launch."""

    @abstractmethod
    def _bind(self, plan: int) -> None: ...

    @abstractmethod
    def _pack(self, plan: int, numbers: Sequence[int]) -> None:
        """Runs those launches of the plan's `packing`, and waits."""


def _is_reused(index: int, plan: Plan) -> bool:
    own = plan.blocks[index]
    others = (each for at, each in enumerate(plan.blocks) if at != index and each.first_step < each.end_step)
    return any(
        max(own.offset, each.offset) < min(own.offset + own.size, each.offset + each.size) for each in others
    )
