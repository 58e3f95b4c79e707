"""Finds a roll, or the half turn of a rotary embedding, in a concatenation of two crops of one tensor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from cldnnc.ir import ops
from cldnnc.ir.expr import Expr, Load, Tensor, position, where
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, with_axis
from cldnnc.ir.rewrite import at, children, loads, replace_loads


def is_unary(node: Node) -> bool:
    """Whether the node is one operation, such as a change of sign, on one element."""
    is_single = isinstance(node.op, ops.Map) and node.weight == 1 and len(node.loads) == 1
    return is_single and node.inputs[0].dtype is node.output.dtype and not children(node.loads[0])


def as_rotation(concat: Node, unary_maps: Mapping[Tensor, Node]) -> Node | None:
    """The concatenation as a map, if its first part starts where its second ends in the same tensor."""
    if not isinstance(concat.op, ops.Concat) or len(concat.op.parts) != 2:
        return None
    if not isinstance(concat.output.sizes[concat.op.axis], int):
        return None
    return _rotation(concat) or _rotation(concat.inlining(unary_maps))


def _rotation(concat: Node) -> Node | None:
    op = concat.op
    assert isinstance(op, ops.Concat)
    (first, second), axis = op.parts, op.axis
    first_loads, second_loads = loads(first.value), loads(second.value)
    if len(first_loads) != 1 or len(second_loads) != 1:
        return None
    (end,), (start,) = first_loads, second_loads
    source, shift, point = start.tensor, second.shape[axis], axes(op.shape)
    if end.tensor is not source or source.dtype is not concat.output.dtype or children(start):
        return None

    def continued(indices: tuple[Index, ...]) -> Load:
        """The second part's load, also past that part's end."""
        return loads(at(start, second.shape, indices))[-1]

    own = axes(first.shape)
    if continued(with_axis(own, axis, own[axis] + shift)).indices != end.indices:
        return None
    rotated = continued(with_axis(point, axis, (point[axis] + shift) % op.shape[axis]))
    if not all(map(Index.within, rotated.indices, source.shape)):
        return None

    def part_value(part: ops.Operand, offset: int) -> Expr:
        return replace_loads(part.at(with_axis(point, axis, point[axis] - offset)), lambda _: rotated)

    split = first.shape[axis]
    value: Expr = rotated
    if not (isinstance(first.value, Load) and isinstance(second.value, Load)):
        value = where(position(point[axis]) < split, part_value(first, 0), part_value(second, split))
    return replace(concat, op=ops.Map(op.shape), value=value)
