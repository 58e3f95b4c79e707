"""A native run again with new arrays. Checking them afresh would take longer than a small model does."""

from functools import partial
from typing import Any

import numpy as np

from .format import DTYPES, Plan, Port
from .memory import Address
from .native.instance import NativeInstance, view
from .native.system import address_of
from .outputs import actual_shape
from .run import Run
from .state_sizes import sizes_at

_DIRECT_BYTES = 256 << 10
_DIRECT_INPUT_BYTES = 32 << 10
_INPUT_ALIGNMENT = 16
_MOST_SPARE = 4
_ALIGNMENT = 128  # of the arena's blocks


class Rerun:
    """Follows a `run` that has succeeded on host arrays."""

    def __init__(self, run: Run) -> None:
        self._run, self._arena, self._generation = run, run.instance.arena, run.instance.arena.generation
        plan = run.plan
        self._held = sizes_at(plan, run.given)
        self._inputs = self._views(plan.inputs)
        lent = {
            name
            for name, place in self._inputs
            if place.nbytes >= _DIRECT_INPUT_BYTES and plan.inputs[name].in_place
        }
        self._lent = [(name, plan.inputs[name].block, place) for name, place in self._inputs if name in lent]
        self._copied = [(name, place) for name, place in self._inputs if name not in lent]
        self._take_outputs()
        found = None if plan.found_extents is None else run.instance.address(run.index, plan.found_extents)
        self._found = found and view(found, (plan.found_count,), DTYPES["i64"])
        status = None if plan.status is None else run.instance.address(run.index, plan.status, "state")
        self._status = status and memoryview(status[0])[:8].cast("I")

    @staticmethod
    def can_follow(run: Run) -> bool:
        ports = (*run.plan.inputs.values(), *run.plan.outputs.values())
        is_trimmed = any(port.length or port.padded_dims for port in ports)
        return bool(run.plan.images) and not is_trimmed

    def __call__(self, inputs: Any, deadline: float | None) -> dict[str, Any] | None:
        """None if the arrays or the arena are not as they were."""
        run, arena = self._run, self._arena
        is_intact = arena.holder is run.token and arena.generation == self._generation
        if not (is_intact and type(inputs) is dict and len(inputs) == len(self._inputs)):
            return None
        if run.instance.carried.sizes != self._held:
            return None
        for name, place in self._inputs:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.shape != place.shape or array.dtype != place.dtype:
                return None
        for name, place in self._copied:
            place[...] = inputs[name]
        written: dict[str, Address] = {}
        if self._direct or self._lent:
            written = self._launch_in_place(inputs, deadline)
        else:
            run.launch(deadline)
        if self._status and any(self._status):
            run.finish()
        if self._found is not None and (found := self._found.tolist()) != run.found:
            run.found = found
            self._take_outputs()
        results = {
            name: view(written[name], place.shape, place.dtype) if name in written else place.copy()
            for name, place in self._outputs
        }
        if run.instance.files_in_use:
            run.check_files()
        run.count()
        return results

    def _views(self, ports: dict[str, Port]) -> list[tuple[str, Any]]:
        run, extents = self._run, self._run.extents

        def place(port: Port) -> Any:
            address = run.instance.address(run.index, port.block)
            return view(address, actual_shape(port, extents), DTYPES[port.data_type])

        return [(name, place(port)) for name, port in ports.items()]

    def _take_outputs(self) -> None:
        plan = self._run.plan
        self._outputs = self._views(plan.outputs)
        self._direct: dict[str, tuple[int, int]] = {}  # the block of each, and the bytes that launches touch
        for name, place in self._outputs:
            port = plan.outputs[name]
            size = place.nbytes if port.in_place else plan.blocks[port.block].size
            # The result should not hold on to much more than itself.
            if place.nbytes >= _DIRECT_BYTES and size <= _MOST_SPARE * place.nbytes and _is_own(port, plan):
                self._direct[name] = port.block, size

    def _launch_in_place(self, inputs: Any, deadline: float | None) -> dict[str, Address]:
        """The kernels read large inputs where the caller has them, and write large outputs to new memory."""
        run, blocks, starts = self._run, {}, []
        for name, block, place in self._lent:
            array = inputs[name]
            if not array.flags.c_contiguous or (start := address_of(array)) % _INPUT_ALIGNMENT:
                place[...] = array
                array, start = place, address_of(place)
            blocks[block] = array, 0
            starts.append(start)
        for block, size in self._direct.values():
            memory = np.empty(size + 2 * _ALIGNMENT, np.uint8)
            start = address_of(memory)
            blocks[block] = memory, -start % _ALIGNMENT
            starts.append(start + -start % _ALIGNMENT)
        assert isinstance(run.instance, NativeInstance)
        run.lacks_inputs = bool(self._lent)
        try:
            run.launch(deadline, start=partial(run.instance.launch_with, blocks, starts))
        finally:
            run.executed &= not self._direct  # the arena lacks them
        return {name: blocks[block] for name, (block, _) in self._direct.items()}


def _is_own(port: Port, plan: Plan) -> bool:
    """Whether no other port has its block."""
    uses = [each.block for each in (*plan.inputs.values(), *plan.outputs.values())]
    return uses.count(port.block) == 1
