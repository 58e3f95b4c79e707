"""Computes equal maps once. Exporters repeat some, such as an attention mask, for every layer."""

from collections.abc import Hashable

from cldnnc.ir.compare import structure
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnc.ir.ops import Map


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[Hashable, Tensor] = {}
    replacements: dict[Tensor, Tensor] = {}
    nodes = []
    for original in graph.nodes:
        node = original.reading(replacements)
        nodes.append(node)
        if isinstance(node.op, Map) and node.output not in graph.results:
            key = node.output.sizes, node.output.dtype, structure(node.value), graph.regions[node.output]
            if (known := first.setdefault(key, node.output)) is not node.output:
                replacements[node.output] = known
    return graph.with_nodes(nodes)
