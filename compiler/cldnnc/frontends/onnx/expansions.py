"""Lets a sketch count a call of a function that it has already expanded for inputs of the same kind."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.onnx.registry import Value
from cldnnc.ir.expr import Tensor

Values = Sequence[Value | None]

# Skipping less would make ordinary models, whose activations are functions, lower twice.
_LEAST_OPERATIONS = 64


@dataclass(frozen=True)
class _Expansion:
    results: Sequence[Tensor | None]
    operations: int
    chosen: int
    nodes: int


class Expansions:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._known: dict[Hashable, _Expansion] = {}

    def results(self, call: Hashable, inputs: Values, expand: Callable[[], Values]) -> Values:
        """`call` stands for everything but the inputs that the expansion depends on."""
        builder, tally = self._builder, self._builder.tally
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        if not tally.may_skip or len(tensors) < len(inputs):
            return expand()
        key = (call, *(x if builder.is_constant(x) else (x.shape, x.dtype) for x in tensors))
        if (known := self._known.get(key)) and tally.skips(known.operations):
            tally.add_nodes(known.nodes)
            tally.add_operations(known.operations)
            tally.chosen += known.chosen
            builder.reads += filter(builder.is_constant, tensors)  # the function may have read any of them
            return [x if x is None or builder.is_constant(x) else builder.stand_in(x) for x in known.results]
        operations, chosen, nodes = tally.operations, tally.chosen, tally.nodes
        results = expand()
        plain = [value for value in results if value is None or isinstance(value, Tensor)]
        if tally.operations - operations >= _LEAST_OPERATIONS and len(plain) == len(results):
            self._known[key] = _Expansion(
                plain, tally.operations - operations, tally.chosen - chosen, tally.nodes - nodes
            )
        return results
