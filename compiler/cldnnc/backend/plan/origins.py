"""Traces what a packing reads back to constants that the bundle holds anyway."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from cldnnc.backend.layouts.packing import Packing
from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.rewrite import at, replace_loads


class Origins:
    """`stored` are the constants that the plan reads as they are."""

    def __init__(self, packings: Mapping[Tensor, Packing], stored: Iterable[Tensor]) -> None:
        self._packings = packings
        self._matrices: dict[Hashable, Tensor] = {}
        for tensor in stored:
            self._transpose_of(tensor)

    def traced(self, node: Node) -> Node:
        """A packing's map, reading no other packing's result and no second copy of tied weights."""

        def origin(load: Load) -> Expr | None:
            earlier = self._packings.get(load.tensor)
            # A copy in the same type rounds as the earlier packing would have.
            if earlier and earlier.dtype is node.output.dtype:
                inner = self.traced(earlier.as_map(load.tensor.name))
                return at(inner.value, inner.output.shape, load.indices)
            other = self._transpose_of(load.tensor)
            return other[load.indices[::-1]] if other else None

        return node.map(lambda value: replace_loads(value, origin))

    def _transpose_of(self, tensor: Tensor) -> Tensor | None:
        """A matrix that was met before. Without one, this one is kept for those that come later."""
        if (data := tensor.data) is None or tensor.rank != 2 or not tensor.size:
            return None
        other, bits = self._matrices.get(_sketch(data.T)), f"u{data.itemsize}"
        if other and other.data is not None and np.array_equal(other.data.view(bits), data.T.view(bits)):
            return None if other is tensor else other
        self._matrices.setdefault(_sketch(data), tensor)
        return None


def _sketch(matrix: Array) -> Hashable:
    return matrix.shape, matrix.dtype, matrix[0].tobytes(), matrix[-1].tobytes()
