"""Cuts a graph down to what the last item of its batch depends on, so that any batch costs as much as one.

Nothing is assumed of the model. The ranges of each load's indices show which part of its tensor is read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, Shape
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import Index, axes
from cldnnc.ir.rewrite import binding, replace_loads, rewrite
from cldnnc.ir.sizes import Size, Sizes, symbols_of
from cldnnc.reference.expressions import Values, actual

Box = tuple[range, ...]


@dataclass(frozen=True)
class Subgraph:
    graph: Graph
    wholes: Mapping[Tensor, tuple[Tensor, Box]] = field(default_factory=dict)  # of the tensors that were cut

    def whole(self, tensor: Tensor) -> Tensor:
        return self.wholes[tensor][0] if tensor in self.wholes else tensor

    def part_of(self, tensor: Tensor, values: Array) -> Array:
        """The elements of `tensor` among those of its whole."""
        box = self.wholes[tensor][1] if tensor in self.wholes else ()
        return np.asarray(values[tuple(slice(cells.start, cells.stop) for cells in box)])

    def in_whole(self, tensor: Tensor, positions: Array, own: Shape, whole: Shape) -> Array:
        """From row-major positions in `tensor`, of the shape `own`, to those in its whole."""
        if not own:
            return positions
        starts = (
            [cells.start for cells in self.wholes[tensor][1]] if tensor in self.wholes else [0] * len(own)
        )
        point = zip(np.unravel_index(positions, own), starts, strict=True)
        return np.asarray(np.ravel_multi_index([at + start for at, start in point], whole))


def last_item(graph: Graph, sizes: Values | None = None) -> Subgraph:
    """The graph for the last position of each output's first axis, at these sizes of its ranges."""
    needed: dict[Tensor, Box] = {}

    def there(size: Size) -> int:
        """How many positions surely exist."""
        is_known = all(symbol.tensor in (sizes or {}) for symbol in symbols_of([size]))
        return actual([size], sizes or {})[0] if is_known else 0

    def need(tensor: Tensor, box: Box) -> None:
        pairs = zip(needed.get(tensor, box), box, strict=True)
        joined = (range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)
        needed[tensor] = tuple(
            cells if cells.stop <= there(size) else range(most)
            for cells, size, most in zip(joined, tensor.sizes, tensor.shape, strict=True)
        )

    for tensor in graph.outputs.values():
        box = _all_of(tensor.shape)
        need(tensor, (range(there(tensor.sizes[0]))[-1:] or box[0], *box[1:]) if box else box)
    for tensor in (*graph.lengths, *(check for check in graph.checks if graph.producers[check].symbols)):
        need(tensor, _all_of(tensor.shape))
    states = {state.tensor for state in graph.states}
    moved: list[Node] = []
    for node in reversed(graph.nodes):
        if node.output in needed:
            free, whole = _independent_axes(node.op), _all_of(node.op.shape)
            box = tuple(needed[node.output][at] if at in free else all_ for at, all_ in enumerate(whole))
            needed[node.output] = box
            moved.append(_within(node, box))
            for load in moved[-1].loads:
                need(load.tensor, tuple(range(index.low, index.high + 1) for index in load.indices))
    parts = {
        tensor: Tensor(tensor.name, tuple(map(len, box)), tensor.dtype, sizes=_sizes_in(box, tensor))
        for tensor, box in needed.items()
        if tensor.data is None and tensor not in states and box != _all_of(tensor.shape)
    }

    def from_part(load: Load) -> Expr | None:
        if load.tensor not in parts:
            return None
        point = zip(load.indices, needed[load.tensor], strict=True)
        return parts[load.tensor][tuple(index - cells.start for index, cells in point)]

    def reading_parts(node: Node) -> Node:
        is_affected = any(tensor in parts for tensor in node.inputs)
        changed = node.map(lambda expr: replace_loads(expr, from_part)) if is_affected else node
        return replace(changed, output=parts.get(node.output, node.output))

    cut = replace(
        graph.with_results(parts),
        inputs={name: parts.get(tensor, tensor) for name, tensor in graph.inputs.items()},
        nodes=tuple(map(reading_parts, reversed(moved))),
    )
    return Subgraph(cut, {part: (tensor, needed[tensor]) for tensor, part in parts.items()})


def _all_of(shape: Shape) -> Box:
    return tuple(map(range, shape))


def _sizes_in(box: Sequence[range], whole: Tensor | ops.Operand) -> Sizes:
    """An axis that is cut no longer varies."""
    cuts = zip(map(len, box), whole.shape, whole.sizes, strict=True)
    return tuple(size if length == most else length for length, most, size in cuts)


def _independent_axes(op: ops.Op) -> Sequence[int]:
    """Those along which a part of the output comes from the same part of each operand."""
    every = range(len(op.shape))
    if isinstance(op, ops.Map | ops.Reduction | ops.Summary):
        return every
    if isinstance(op, ops.Row):
        return [axis for axis in every if axis not in op.along]
    if isinstance(op, ops.Concat | ops.Cumulative):
        return [axis for axis in every if axis != op.axis]
    if isinstance(op, ops.MatMul | ops.Sort):
        return every[:-1]
    return every[:1] if isinstance(op, ops.Conv) else ()


def _within(node: Node, box: Box) -> Node:
    """The node for `box` alone. It still loads from whole tensors, and keeps its output for now."""
    op, shape = node.op, tuple(map(len, box))
    if shape == op.shape:
        return node
    cut = {axis: cells for axis, cells in enumerate(box) if len(cells) < op.shape[axis]}

    def part(whole: ops.Operand, leading: int) -> ops.Operand:
        """Only its `leading` axes are the output's."""
        own = [cut.get(at, range(n)) if at < leading else range(n) for at, n in enumerate(whole.shape)]
        sizes = tuple(map(len, own))
        point: list[Index] = [index + cells.start for index, cells in zip(axes(sizes), own, strict=True)]
        return ops.Operand(
            sizes, rewrite(whole.value, bound=binding(whole.shape, point)), _sizes_in(own, whole)
        )

    def shifted(expr: Expr) -> Expr:
        return part(ops.Operand(node.op.shape, expr), len(box)).value

    if isinstance(op, ops.Conv):
        op = replace(op, source=part(op.source, 1))
    elif isinstance(op, ops.MatMul):
        op = replace(op, left=part(op.left, len(box) - 1), right=part(op.right, len(box) - 2))
    elif isinstance(op, ops.Concat):
        op = replace(op, parts=tuple(part(each, len(box)) for each in op.parts))
    elif isinstance(op, ops.Sort):
        op = replace(op, keys=part(op.keys, len(box)))
    else:
        op = op.map(shifted)
    return replace(node, op=replace(op, shape=shape), value=shifted(node.value))
