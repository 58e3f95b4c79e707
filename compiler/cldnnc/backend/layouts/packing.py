"""Weights in the form that a kernel reads, as a value that numpy or a launch can turn into bytes."""

import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.compare import structure
from cldnnc.ir.dtypes import Array, DType, Shape
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, total, unflatten
from cldnnc.ir.layout import Layout
from cldnnc.ir.rewrite import loads
from cldnnc.reference import evaluate_node


@dataclass(frozen=True, eq=False)
class Packing:
    """`source` as `dtype`, with an axis for each digit of `layout`. Unused lanes hold zeros."""

    source: ops.Operand
    layout: Layout
    dtype: DType
    # Winograd's `[outputs, taps]`. It maps the source's last axes, which one whole digit must merge.
    transform: Array | None = None

    @property
    def key(self) -> Hashable:
        """Equal for packings that give the same."""
        transform = None if self.transform is None else self.transform.tobytes()
        return self.source.shape, structure(self.source.value), self.layout, self.dtype, transform

    def apply(self) -> Tensor:
        """The constant. It stays a view where strides allow, which the bundle copies on several threads."""
        shape, digits = self.source.shape, self.layout.digits
        name = next((load.tensor.name for load in loads(self.source.value)), "weights")
        whole = Tensor(name, shape, self.dtype if self.transform is None else stored_type(self.source.value))
        values = evaluate_node(Node(ops.Map(shape), self.source.value, whole, ()), {})
        values = values.reshape([math.prod(shape[axis] for axis in merged) for merged in self._merged])
        extents = dict(zip(digits, self.layout.extents(shape), strict=True))
        room = [math.prod(n for d, n in extents.items() if d.axes == merged) for merged in self._merged]
        if tuple(room) != values.shape:
            values = np.pad(values, [(0, n - used) for n, used in zip(room, values.shape, strict=True)])
        split = sorted(digits, key=lambda digit: (digit.axes, -digit.step, digit.block is not None))
        values = values.reshape([extents[digit] for digit in split]).transpose(list(map(split.index, digits)))
        if self.transform is not None:
            with np.errstate(all="ignore"):
                values = _transformed(values, self._tap_axis, self.transform)
                values = values.astype(self.dtype.numpy, copy=False)
        return Tensor(name, values.shape, self.dtype, values)

    def as_map(self, name: str) -> Node:
        """A node whose output is what `apply` gives: the same bytes, but for the rounding of a transform."""
        extents = list(self.layout.extents(self.source.shape))
        if self.transform is not None:
            extents[self._tap_axis] = len(self.transform)
        digits = list(zip(self.layout.digits, axes(tuple(extents)), strict=True))
        positions = [total((at, d.step) for d, at in digits if d.axes == merged) for merged in self._merged]
        if self.transform is None:
            value = self._element(positions)
        else:
            matrix = Tensor(f"{name}#transform", self.transform.shape, DType.f32, self.transform)
            taps = map(Index, range(matrix.shape[1]))
            terms = (matrix[positions[-1], tap] * self._element([*positions[:-1], tap]) for tap in taps)
            value = reduce(operator.add, terms)
        narrows = self.dtype is DType.f16 and any(load.tensor.dtype is not DType.f16 for load in loads(value))
        output = Tensor(name, tuple(extents), self.dtype, may_overflow=narrows)
        return Node(ops.Map(output.shape), value, output, ())

    @property
    def _merged(self) -> list[Shape]:
        """The source's axes, in the groups that the digits run over."""
        return sorted({digit.axes for digit in self.layout.digits})

    @property
    def _tap_axis(self) -> int:
        return [digit.axes for digit in self.layout.digits].index(self._merged[-1])

    def _element(self, positions: list[Index]) -> Expr:
        shapes = [[self.source.shape[axis] for axis in merged] for merged in self._merged]
        sizes, point = list(map(math.prod, shapes)), list[Index]()
        for position, shape, size in zip(positions, shapes, sizes, strict=True):
            point += unflatten(position.clamp(size), shape) if len(shape) > 1 else [position.clamp(size)]
        return fn.where(fn.inside(positions, sizes), self.source.at(point), 0)


def stored_type(value: Expr) -> DType:
    """The narrowest type that is known to hold the value."""
    return value.tensor.dtype if isinstance(value, Load) else value.dtype


def _transformed(values: Array, axis: int, matrix: Array) -> Array:
    """In small products over the last two axes, for which BLAS starts no threads."""
    outer, inner = values.shape[:axis], values.shape[axis + 1 :]
    source = np.ascontiguousarray(values, np.float32).reshape(*values.shape[:-2], -1)
    result = np.empty((*outer, len(matrix), *source.shape[axis + 1 :]), np.float32)
    np.matmul(matrix, np.moveaxis(source, axis, -2), out=np.moveaxis(result, axis, -2))
    return result.reshape(*outer, len(matrix), *inner)
