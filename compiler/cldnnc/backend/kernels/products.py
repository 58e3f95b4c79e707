"""What the tuned products of CPUs and GPUs share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldnnc.backend.kernels.space import Point
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.expr import Expr
from cldnnc.ir.index import Index, axes, unflatten
from cldnnc.ir.rewrite import variables


def padded(source: ops.Operand, point: Sequence[Index]) -> Expr:
    """The element at `point`, or zero outside."""
    clamped = [index.clamp(extent) for index, extent in zip(point, source.shape, strict=True)]
    return fn.where(fn.inside(point, source.shape), source.at(clamped), 0)


class LeadingAxes:
    """A matmul's axes but the last: groups where the right matrix changes along them, and else rows."""

    def __init__(self, op: ops.MatMul) -> None:
        used = variables(op.right.value)
        own = [axis for axis, index in enumerate(axes(op.right.shape)[:-2]) if index.atom in used]
        shared = [axis for axis in range(len(op.shape) - 1) if axis not in own]
        self._order = (*own, *shared)
        self._group_shape, self._row_shape = ([op.shape[axis] for axis in chosen] for chosen in (own, shared))
        self.groups, self.rows = math.prod(self._group_shape), math.prod(self._row_shape)

    def __call__(self, group: Index, row: Index) -> Point:
        indices = (*unflatten(group, self._group_shape), *unflatten(row, self._row_shape))
        by_axis = dict(zip(self._order, indices, strict=True))
        return tuple(by_axis[axis] for axis in sorted(by_axis))
