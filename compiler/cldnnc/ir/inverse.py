"""Inverts the index maps that visit every element once: chains of reshapes and permutations."""

import math

from cldnnc.ir.dtypes import Shape
from cldnnc.ir.expr import Load
from cldnnc.ir.index import Atom, Index, Quotient, Remainder, Var, axes, flatten, total


def inverse(load: Load, shape: Shape) -> tuple[Index, ...] | None:
    """For each element of the loaded tensor, the one point of `shape` that loads it, if there is one."""
    source = load.tensor.shape
    if source == shape and load.indices == axes(shape):
        return load.indices
    flat = flatten(load.indices, source)
    if math.prod(shape) != load.tensor.size or flat.constant:
        return None
    position = flatten(axes(source), source)
    digits: dict[Atom | None, list[tuple[int, int, Index]]] = {}
    radix = 1
    for atom, factor in sorted(flat.terms.items(), key=lambda term: term[1]):
        digit = _digit(atom)
        if digit is None or factor != radix:
            return None
        axis, step, size = digit
        digits.setdefault(axis, []).append((step, size, position // factor % size))
        radix *= size
    point = []
    for index, extent in zip(axes(shape), shape, strict=True):
        parts = sorted(digits.get(index.atom, []), key=lambda part: part[0])
        reach = [1, *(step * size for step, size, _ in parts)]
        if reach != [*(step for step, _, _ in parts), extent]:
            return None
        point.append(total((value, step) for step, _, value in parts))
    return tuple(point)


def _digit(atom: Atom | None) -> tuple[Var, int, int] | None:
    """The atom as `variable // step % size`."""
    if isinstance(atom, Var):
        return atom, 1, atom.extent
    if isinstance(atom, Quotient | Remainder) and (inner := _digit(atom.of.atom)):
        axis, step, size = inner
        if size % atom.by == 0 and isinstance(atom, Quotient):
            return axis, step * atom.by, size // atom.by
        if size % atom.by == 0:
            return axis, step, atom.by
    return None
