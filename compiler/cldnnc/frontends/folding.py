"""What the compiler knows of values while it builds a graph: constants, and arithmetic on sizes."""

from dataclasses import replace

import numpy as np

from cldnnc.frontends.checks import Checks
from cldnnc.frontends.sizing import LimitError
from cldnnc.frontends.symbolic import MOST_ELEMENTS, Elements, as_size, is_of_sizes
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Const, Expr, ShapeError, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.index import axes, flatten
from cldnnc.reference import evaluate_node
from cldnnc.reference.cost import Allowance


class Folding:
    """`nodes` are the builder's, among which it replaces those that it can simplify."""

    def __init__(self, nodes: dict[Tensor, Node], checks: Checks) -> None:
        self._nodes, self._checks = nodes, checks
        self._computable: set[Tensor] = set()
        self._of_sizes: set[Tensor] = set()  # whose values follow from sizes and constants
        self._values: dict[Tensor, Array] = {}
        self._allowance = Allowance()
        self._elements = Elements(nodes, self.known_value)

    def note(self, node: Node) -> None:
        """For each new node."""
        others = [tensor for tensor in node.inputs if not self.is_constant(tensor)]
        if not others and node.output.is_fixed and not isinstance(node.op, ops.Custom):
            self._computable.add(node.output)
        elif others and all(tensor.dim is not None or tensor in self._of_sizes for tensor in others):
            self._simplify(node)

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether the tensor's value follows from constants alone."""
        return (tensor.data is not None and tensor.is_fixed) or tensor in self._computable

    def value_of(self, tensor: Tensor) -> Array:
        """The value of a tensor that must be known at compile time."""
        if not self.is_constant(tensor):
            raise LimitError(f"{tensor.name!r} must be known at compile time, but it depends on an input")
        if (value := self.known_value(tensor)) is None:
            raise LimitError(f"{tensor.name!r}, of shape {list(tensor.shape)}, is too large to evaluate")
        return value

    def known_value(self, tensor: Tensor) -> Array | None:
        """For shortcuts that a lowering can do without: None if it depends on an input or costs too much."""
        if not self.is_constant(tensor):
            return None
        pending = [tensor]
        while pending:
            current = pending[-1]
            if current.data is not None or current in self._values:
                pending.pop()
                continue
            node = self._nodes[current]
            missing = [source for source in node.inputs if source.data is None and source not in self._values]
            if not missing:
                if not self._allowance.take(node):
                    return None
                self._require_passing(current)
                self._values[current] = evaluate_node(node, self._values)
            pending += missing
        return tensor.data if tensor.data is not None else self._values[tensor]

    def elements(self, tensor: Tensor) -> list[Expr]:
        """Of a small tensor, as simple as they can be made."""
        if not tensor.is_fixed or tensor.size > MOST_ELEMENTS:
            raise LimitError(f"a short list of sizes is needed, not a tensor of shape {list(tensor.sizes)}")
        return self._elements.of(tensor)

    def _simplify(self, node: Node) -> None:
        """Shape arithmetic becomes a constant, or one map of sizes in place of a chain of them."""
        output = node.output
        if not output.is_fixed or output.size > MOST_ELEMENTS:
            return
        elements = self._elements.of(output)
        if all(isinstance(element, Const) for element in elements):
            output.data = np.array([getattr(x, "value", 0) for x in elements], output.dtype.numpy)
            output.data = output.data.reshape(output.shape)
            del self._nodes[output]
        elif all(map(is_of_sizes, elements)):
            self._of_sizes.add(output)
            if all(as_size(element) is not None for element in elements):
                value = fn.selected(elements, flatten(axes(output.shape), output.shape))
                self._nodes[output] = replace(node, op=ops.Map(output.shape), value=value)

    def _require_passing(self, result: Tensor) -> None:
        """The compiler is about to use `result` itself, so no run may ever check it."""
        for check in self._checks.of_results.get(result, ()):
            is_known = all(tensor.data is not None or tensor in self._values for tensor in check.inputs)
            if isinstance(check.op, ops.Check) and is_known and evaluate_node(check, self._values):
                raise ShapeError(check.op.message)
