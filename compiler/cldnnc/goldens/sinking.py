"""Moves into a loop what was computed for all its steps, so that a sample that ends it early pays for few."""

from collections.abc import Iterator
from dataclasses import replace

from cldnnc.ir import ops
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import Index, axes
from cldnnc.ir.rewrite import at, index_variables, replace_loads

_MOST_DEPTH = 8


def with_rows_in_loops(graph: Graph, passes: int) -> Graph:
    """For a run in which no loop makes more than so many `passes`."""

    def sunk(node: Node, reader: Node, depth: int) -> Iterator[Node]:
        """`node`, which stands for `reader`, after the single rows that it needs."""
        for whole in node.inputs if depth < _MOST_DEPTH else ():
            producer = graph.producers.get(whole)
            if not producer or graph.readers[whole] != [reader] or whole in graph.results:
                continue
            places = {load.indices[:1] for load in node.loads if load.tensor is whole}
            if len(places) > 1 or whole.rank < 2 or whole.shape[0] <= 2 * passes:
                continue
            ((place,),) = places
            if place.terms and not index_variables(place) and (row := _row(producer, place)):
                yield from sunk(row, producer, depth + 1)
                node = _reading_row(node, whole, row.output)
        yield node

    regions = graph.regions
    return graph.with_nodes(
        new for node in graph.nodes for new in (sunk(node, node, 0) if regions[node.output] else [node])
    )


def _row(node: Node, place: Index) -> Node | None:
    """The node for one position of its first axis."""
    op, whole = node.op, node.output

    def part(operand: ops.Operand) -> ops.Operand:
        shape = operand.shape[1:]
        return ops.Operand(shape, operand.at((place, *axes(shape))), operand.sizes[1:])

    shape = op.shape[1:]
    if isinstance(op, ops.MatMul) and whole.rank > 2:
        own: ops.Op = replace(op, shape=shape, left=part(op.left), right=part(op.right))
    elif isinstance(op, ops.Map):
        own = ops.Map(shape)
    else:
        return None
    output = Tensor(whole.name, shape, whole.dtype, sizes=whole.sizes[1:])
    return replace(node, op=own, value=at(node.value, op.shape, (place, *axes(shape))), output=output)


def _reading_row(node: Node, whole: Tensor, row: Tensor) -> Node:
    def from_row(load: Load) -> Expr | None:
        return row[load.indices[1:]] if load.tensor is whole else None

    return node.map(lambda expr: replace_loads(expr, from_row))
