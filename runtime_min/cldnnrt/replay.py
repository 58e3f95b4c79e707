"""One plan's kernels, with their arguments set once, ready to be queued."""

import struct
from math import prod

import pyopencl as cl

from . import driver
from .errors import BundleError, DeviceError
from .format import Launch, Place, Plan
from .memory import Allocation, Arena, lay_out
from .programs import Built, Programs
from .states import States
from .transfer import Address

Call = tuple[cl.Kernel, tuple[int, ...], tuple[int, ...] | None]
_ENOUGH_PER_UNIT = 16  # work-groups, among which one more matters little
_ULONG = struct.Struct("=Q")


class Replay:
    def __init__(
        self, plan: Plan, programs: Programs, arena: Arena, weights: dict[int, Allocation], states: States
    ) -> None:
        self.plan, self._arena, self._weights, self._states = plan, arena, weights, states
        self._places = lay_out(plan, arena.pool.device.max_allocation).places
        built = programs.get(launch.program for launch in plan.launches)
        units = arena.pool.device.compute_units
        self._calls: list[Call] = [
            (self._kernel(built[launch.program], launch), spread(launch, units), launch.local_size or None)
            for launch in plan.launches
        ]
        self._generation = -1
        self.calls()

    def calls(self, skipped: frozenset[int] = frozenset()) -> list[Call]:
        """The launches in order, without those numbered in `skipped`."""
        if self._generation != self._arena.generation:
            for (kernel, _, _), launch in zip(self._calls, self.plan.launches, strict=True):
                for position, place in enumerate(launch.arguments):
                    buffer, offset = self.address(place)
                    kernel.set_arg(2 * position, buffer)
                    kernel.set_arg(2 * position + 1, _ULONG.pack(offset))
            self._generation = self._arena.generation
        if not skipped:
            return self._calls
        return [call for number, call in enumerate(self._calls) if number not in skipped]

    def block(self, index: int) -> Address:
        part, offset = self._places[index]
        return self._arena.parts[part].buffer, offset

    def address(self, place: Place) -> Address:
        if place.space == "weight":
            return self._weights[place.index].buffer, place.offset
        if place.space == "state":
            return self._states.buffer(self.plan.states[place.index]), place.offset
        buffer, offset = self.block(place.index)
        return buffer, offset + place.offset

    def _kernel(self, program: Built, launch: Launch) -> cl.Kernel:
        try:
            kernel = driver.new_kernel(program, launch.kernel)
        except cl.LogicError:
            raise BundleError(f"the bundle launches {launch.kernel!r}, which its program lacks") from None
        if kernel.num_args != 2 * len(launch.arguments):
            raise BundleError(f"the bundle launches {launch.kernel!r} with a wrong number of arguments")
        device = self._arena.pool.device
        if device.compute_capability is None:  # NVIDIA reports 256 for kernels that run with more
            limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
            if prod(launch.local_size) > limit:
                raise DeviceError(
                    f"kernel {launch.kernel!r} needs work-groups of {prod(launch.local_size)}, "
                    f"and as built for this device allows {limit}"
                )
        return kernel


def spread(launch: Launch, units: int) -> tuple[int, ...]:
    """The global size: one work-group per unit, if the kernel allows it and its own fall unevenly."""
    groups = launch.global_size[0]
    if launch.most_groups and groups % units and groups < _ENOUGH_PER_UNIT * units:
        return (min(units, launch.most_groups),)
    return launch.global_size


def enqueue(queue: cl.CommandQueue, calls: list[Call]) -> None:
    launch = cl.enqueue_nd_range_kernel
    for kernel, global_size, local_size in calls:
        launch(queue, kernel, global_size, local_size)
