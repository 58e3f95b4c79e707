"""A native run again with new arrays. Checking them afresh would take longer than a small model does."""

from typing import Any

import numpy as np

from .format import DTYPES, Port
from .native.instance import view
from .outputs import actual_shape
from .run import Run
from .state_sizes import sizes_at


class Rerun:
    """Follows a `run` that has succeeded on host arrays."""

    def __init__(self, run: Run) -> None:
        self._run, self._arena, self._generation = run, run.instance.arena, run.instance.arena.generation

        def place(port: Port) -> Any:
            address = run.instance.address(run.index, port.block)
            return view(address, actual_shape(port, run.given), DTYPES[port.data_type])

        def views(ports: dict[str, Port]) -> list[tuple[str, Any]]:
            return [(name, place(port)) for name, port in ports.items()]

        plan = run.plan
        self._held = sizes_at(plan, run.given)
        self._inputs, self._outputs = views(plan.inputs), views(plan.outputs)
        status = None if plan.status is None else run.instance.address(run.index, plan.status, "state")
        self._status = status and memoryview(status[0])[:8].cast("I")

    @staticmethod
    def can_follow(run: Run) -> bool:
        ports = (*run.plan.inputs.values(), *run.plan.outputs.values())
        is_trimmed = any(port.length or port.padded_dims for port in ports)
        return bool(run.plan.images) and run.plan.found_extents is None and not is_trimmed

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
        for name, place in self._inputs:
            place[...] = inputs[name]
        run.launch(deadline)
        if self._status and any(self._status):
            run.finish()
        results = {name: place.copy() for name, place in self._outputs}
        if run.instance.files_in_use:
            run.check_files()
        run.count()
        return results
