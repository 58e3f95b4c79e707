"""Lets consumers read through reshapes, permutations, crops, rolls and broadcasts."""

from cldnnc.ir.expr import Const, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.ops import Map
from cldnnc.passes.rotations import as_rotation, is_unary


def is_free(node: Node) -> bool:
    """Whether reading through the node costs no more than reading its output."""
    if isinstance(node.op, Map) and isinstance(node.value, Const):
        return True
    return node.is_view and node.is_compact


def inline_views(graph: Graph) -> Graph:
    views: dict[Tensor, Node] = {}
    unary_maps: dict[Tensor, Node] = {}
    nodes = []
    for original in graph.nodes:
        node = original.inlining(views)
        node = as_rotation(node, unary_maps) or node
        if is_free(node):
            views[node.output] = node
        elif is_unary(node) and len(graph.readers[node.output]) == 1:
            unary_maps[node.output] = node
        nodes.append(node)
    return graph.with_nodes(nodes)
