"""Lets consumers read through reshapes, permutations, crops, rolls and broadcasts."""

from cldnnc.ir.expr import Apply, Const, Load, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.ops import Map
from cldnnc.ir.rewrite import memory_loads
from cldnnc.passes.rotations import as_rotation, is_unary


def is_free(node: Node) -> bool:
    """Whether reading through the node costs no more than reading its output."""
    if isinstance(node.op, Map) and isinstance(node.value, Const):
        return True
    return node.is_view and node.is_compact


def _views_compact_input(node: Node, inputs: set[Tensor]) -> bool:
    """An input has no gaps, so its strides vary. Multiplying by those is cheap, while dividing is not."""
    load = node.value
    if not (
        isinstance(node.op, Map) and isinstance(load, Load) and load.tensor in inputs and node.is_compact
    ):
        return False
    steps = {expr.function for expr in node.subexpressions() if isinstance(expr, Apply)}
    is_plain = len(memory_loads(load)) == 1 and load.tensor.dtype is node.output.dtype
    return is_plain and bool(node.symbols) and steps <= {"mul", "cast"}


def inline_views(graph: Graph) -> Graph:
    views: dict[Tensor, Node] = {}
    unary_maps: dict[Tensor, Node] = {}
    nodes, inputs = [], set(graph.inputs.values())
    for original in graph.nodes:
        node = original.inlining(views)
        node = as_rotation(node, unary_maps) or node
        if is_free(node) or _views_compact_input(node, inputs):
            views[node.output] = node
        elif is_unary(node) and len(graph.readers[node.output]) == 1:
            unary_maps[node.output] = node
        nodes.append(node)
    return graph.with_nodes(nodes)
