"""Bounds on the values that become sizes, so that what a model has clipped needs no `--max-length`."""

import math
import operator
from collections.abc import Callable, Mapping

from cldnnc.frontends.symbolic import is_of_sizes, tabulated
from cldnnc.ir import ops
from cldnnc.ir.expr import Apply, Const, Expr, Load, Position, Result, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.rewrite import walk

Interval = tuple[float, float]

_MOST_DEPTH = 64  # of nodes that are looked through


class Bounds:
    """Sure ones, though perhaps far too wide. A float may also be NaN."""

    def __init__(
        self,
        nodes: Mapping[Tensor, Node],
        magnitudes: Mapping[Tensor, float],
        elements: Callable[[Tensor], list[Expr]],
    ) -> None:
        self._nodes, self._magnitudes, self._elements = nodes, magnitudes, elements
        self._known: dict[Tensor, list[float]] = {}

    def of(self, root: Expr) -> Interval:
        if (values := tabulated(root)) is not None:
            return values.min().item(), values.max().item()
        return self._of(root, [], 0)

    def _of(self, root: Expr, result: list[float], depth: int) -> Interval:
        found: dict[Expr, Interval] = {}
        for expr in walk([root]):
            ends = result if isinstance(expr, Result) else []
            if isinstance(expr, Const):
                ends = [expr.value]
            elif isinstance(expr, Position):
                ends = [expr.index.low, expr.index.high]
            elif isinstance(expr, Load):
                if expr.tensor not in self._known and depth < _MOST_DEPTH:
                    self._known[expr.tensor] = self._ends(expr.tensor, depth + 1)
                ends = self._known.get(expr.tensor, [])
            elif isinstance(expr, Apply):
                ends = _applied(expr, [found[argument] for argument in expr.arguments])
            low, high = float(expr.dtype.lowest), float(expr.dtype.highest)
            is_sure = bool(ends) and all(low <= end <= high for end in ends)
            found[expr] = (min(ends), max(ends)) if is_sure else (low, high)
        return found[root]

    def _ends(self, tensor: Tensor, depth: int) -> list[float]:
        """Values that enclose all its elements, or none."""
        if tensor.dim is not None:
            return [tensor.dim.low, tensor.dim.high]
        if tensor.data is not None:
            return [tensor.data.min().item(), tensor.data.max().item()]
        if tensor in self._magnitudes:
            return [-self._magnitudes[tensor], self._magnitudes[tensor]]
        # One size that is taken from a shape is not just any of them.
        if tensor.shape in ((), (1,)) and is_of_sizes(element := self._elements(tensor)[0]):
            return list(self.of(element))
        node = self._nodes.get(tensor)
        if not node or not isinstance(node.op, ops.Map | ops.Concat) or tensor.dtype.is_narrow:
            return []
        parts = [end for part in node.op.expressions() for end in self._of(part, [], depth)]
        return list(self._of(node.value, parts, depth))


def _applied(expr: Apply, arguments: list[Interval]) -> list[float]:
    first, last = arguments[0], arguments[-1]
    exact: dict[str, Callable[[float, float], float]] = {"min": min, "max": max}
    rounded = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    if expr.function == "where":
        return [*arguments[1], *last]
    if expr.function in exact:
        return [exact[expr.function](a, b) for a in first for b in last]
    if not all(map(math.isfinite, (*first, *last))):
        return []
    if expr.function in ("cast", "floor", "ceil", "rint"):
        from_nan = expr.dtype.is_integer and expr.arguments[0].dtype.is_float and not is_of_sizes(expr)
        return [math.floor(first[0]), math.ceil(first[1]), *[0] * from_nan]
    if expr.function == "div" and last[0] > 0:
        ends = [a / b for a in first for b in last]
    else:
        ends = [float(rounded[expr.function](a, b)) for a in first for b in last if expr.function in rounded]
    if not expr.dtype.is_float:
        return [math.trunc(end) for end in ends]
    return [end * factor for end in ends for factor in (1 - 1e-6, 1 + 1e-6)]
