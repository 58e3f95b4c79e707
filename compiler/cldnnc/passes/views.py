"""Lets consumers read through reshapes, permutations, crops and broadcasts."""

from __future__ import annotations

from cldnnc.ir.expr import Const, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import Atom, Index, Lookup, Var
from cldnnc.ir.ops import Map

# Views that do not simplify nest their divisions, and each level multiplies the size of an index.
_MAX_INDEX_ATOMS = 64


def is_free(node: Node) -> bool:
    """Whether reading through the node costs no more than reading its output."""
    if isinstance(node.op, Map) and isinstance(node.value, Const):
        return True
    return node.is_view and sum(map(_atoms, node.loads[0].indices)) <= _MAX_INDEX_ATOMS


def _atoms(index: Index) -> int:
    def count(atom: Atom) -> int:
        return 1 if isinstance(atom, Var | Lookup) else 1 + _atoms(atom.of)

    return sum(map(count, index.terms))


def inline_views(graph: Graph) -> Graph:
    views: dict[Tensor, Node] = {}
    nodes = []
    for original in graph.nodes:
        node = original.inlining(views)
        if is_free(node):
            views[node.output] = node
        nodes.append(node)
    return graph.with_nodes(nodes)
