"""Where each root tensor of a plan lies: in the arena, in a blob of weights or in a state."""

from __future__ import annotations

from collections.abc import Iterable

from cldnnc.ir.expr import Tensor
from cldnnc.memory.arena import Arena
from cldnnc.plans.pool import Pool
from cldnnrt.format import Place, State


class Places:
    def __init__(self, arena: Arena, pool: Pool) -> None:
        self.arena, self.pool = arena, pool
        self.states: list[State] = []
        self._known: dict[Tensor, Place] = {}

    def of(self, root: Tensor) -> Place:
        return self._known.get(root) or Place("arena", self.arena.block_of[root])

    def add_weights(self, roots: Iterable[Tensor], in_slabs: bool) -> None:
        arrays = {root: root.data for root in roots if root.data is not None}
        self._known.update(zip(arrays, self.pool.weights(arrays.values(), in_slabs), strict=True))

    def model_state(self, tensor: Tensor, initial: int | None) -> Place:
        """`initial` is a blob. The user's name is escaped, since a leading # marks a kernel's own state."""
        escape = "\\" if tensor.name.startswith(("#", "\\")) else ""
        return self._state(tensor, State(escape + tensor.name, tensor.nbytes, initial))

    def kernel_state(self, tensor: Tensor) -> Place:
        return self._state(tensor, State(f"#{tensor.name}", tensor.nbytes))

    def _state(self, tensor: Tensor, state: State) -> Place:
        if tensor not in self._known:
            self._known[tensor] = Place("state", len(self.states))
            self.states.append(state)
        return self._known[tensor]
