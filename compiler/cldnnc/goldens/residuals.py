"""Where to compare a deep network that amplifies coarse rounding until its outputs prove little."""

from cldnnc.ir import ops
from cldnnc.ir.expr import Apply, Tensor
from cldnnc.ir.graph import Graph


def residual_sums(graph: Graph, is_bf16: bool) -> set[Tensor]:
    """Those after a product that rounds. Several layers read one, so a plan keeps it in memory anyway."""
    rounded, found = set[Tensor](), set[Tensor]()
    for node in graph.nodes:
        output = node.output
        rounds = isinstance(node.op, ops.MatMul) and (is_bf16 or node.op.may_round)
        if rounds or not rounded.isdisjoint(node.inputs):
            rounded.add(output)
            terms = [x for x in node.inputs if x.data is None and x.sizes == output.sizes]
            is_sum = isinstance(node.value, Apply) and node.value.function == "add" and len(terms) > 1
            if is_sum and len(graph.readers[output]) > 1 and not graph.regions[output]:
                found.add(output)
    return found
