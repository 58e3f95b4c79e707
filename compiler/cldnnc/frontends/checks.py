"""The checks that a run makes, while the graph is being built."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from cldnnc.frontends.regions import Regions
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.compare import structure
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Tensor, cast, where
from cldnnc.ir.graph import Node
from cldnnc.ir.index import axes
from cldnnc.ir.sizes import Dim, Size

Bounds = float | Dim | Sequence[Size]


class Checks:
    def __init__(self, regions: Regions) -> None:
        self.of_results: dict[Tensor, list[Node]] = {}  # made only if that tensor is needed
        self.required: dict[Hashable, Tensor] = {}  # made in any case; by their condition and region
        self._regions = regions

    def attach(self, result: Tensor, check: Node) -> None:
        self.of_results.setdefault(result, []).append(check)
        self._regions.floors[check.output] = self._regions.last_marker

    def has(self, condition: Expr) -> bool:
        return self._key(condition) in self.required

    def require(self, condition: Expr, check: Node) -> None:
        self.required[self._key(condition)] = check.output
        self._regions.floors[check.output] = self._regions.last_marker

    def mark(self) -> int:
        """This moment, for `take_back`."""
        return len(self._regions.floors)

    def take_back(self, mark: int) -> None:
        """Drops the checks made since then. The other nodes go too, unless something reads them."""
        floors, dropped = self._regions.floors, set()
        while len(floors) > mark:
            dropped.add(floors.popitem()[0])
        self.required = {key: check for key, check in self.required.items() if check not in dropped}
        for own in self.of_results.values() if dropped else ():
            own[:] = [check for check in own if check.output not in dropped]

    def _key(self, condition: Expr) -> Hashable:
        return structure(condition), *self._regions.open


def flag_check(condition: Expr, message: str) -> ops.Check:
    active, sure = fn.constant(True, DType.bool), fn.constant(1, DType.i32)
    return ops.Check((), (), cast(condition, DType.i32), sure, sure, active, message)


def bounds_check(
    values: Tensor, low: Bounds, high: Bounds, message: str, constant: Callable[[Any, DType], Tensor]
) -> ops.Check:
    point = axes(values.shape, "r")
    value = values[point]
    if not isinstance(low, float):
        value = where(fn.is_nan(value), min(map(sz.lowest, _listed(low))) - 1, cast(value, DType.i64))

    def end(numbers: Sequence[Any]) -> Expr:
        if len(numbers) > 1 and sz.is_fixed(numbers):
            return constant(numbers, value.dtype)[point[-1]]
        return fn.selected([cast(number, value.dtype) for number in numbers], point[-1] if point else 0)

    least, most = end(_listed(low)), end(_listed(high))
    active, counts = fn.present(point, values.sizes), () if values.is_fixed else values.sizes
    return ops.Check((), values.shape, value, least, most, active, message, counts=counts)


def span_of(low: Bounds, high: Bounds) -> str:
    return f"{low}..{high}" if sz.is_fixed([*_listed(low), *_listed(high)]) else "its axis"


def _listed(bounds: Bounds) -> list[Any]:
    return list(bounds) if isinstance(bounds, Sequence) else [bounds]
