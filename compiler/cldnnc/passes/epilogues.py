"""Fuses elementwise work into the store of the operation that it follows."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from cldnnc.ir import ops
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.graph import Graph, Node, merged_layers
from cldnnc.ir.index import axes
from cldnnc.ir.inverse import inverse
from cldnnc.ir.rewrite import binding, rewrite

# Bounds on a fused node. They keep compile time linear, and arguments within OpenCL's guaranteed 1 KB.
MAX_WEIGHT = 64
MAX_INPUTS = 24

_CLOSED = (ops.Map, ops.Concat, ops.Custom, ops.Scatter)


def fit_together(first: Node, second: Node) -> bool:
    if first.weight + second.weight > MAX_WEIGHT or len(second.inputs) > MAX_INPUTS:
        return False
    return len({*first.inputs, *second.inputs}) <= MAX_INPUTS and first.is_compact and second.is_compact


def only_load(node: Node, tensor: Tensor) -> Load | None:
    """The node's load of `tensor`, if it reads just one element for each of its own."""
    first, *others = (load for load in node.loads if load.tensor is tensor)
    return first if all(other.indices == first.indices for other in others) else None


def fuse_epilogues(graph: Graph) -> Graph:
    uses = Counter({tensor: len(readers) for tensor, readers in graph.readers.items()})
    uses.update(list(graph.results))
    nodes: dict[Tensor, Node] = {}
    steps: dict[Tensor, int] = {}
    views: dict[Tensor, Node] = {}
    beyond_half = dict(graph.beyond_half)
    for step, original in enumerate(graph.nodes):
        node = original.inlining(views)
        added = [node]
        if isinstance(node.op, ops.Map) and not node.is_view:
            candidates = [nodes[tensor] for tensor in node.inputs if tensor in nodes and uses[tensor] == 1]
            # The latest, so that the other operands of a residual sum are ready in any case.
            for producer in sorted(candidates, key=lambda candidate: -steps[candidate.output]):
                if fused := _fuse(producer, node):
                    del nodes[producer.output]
                    added = fused
                    break
        if len(added) == 2:
            views[node.output] = added[1]
            uses[added[0].output] = uses[node.output]
            if node.output in beyond_half:
                beyond_half[added[0].output] = beyond_half[node.output]
        for new in added:
            nodes[new.output], steps[new.output] = new, step
    return replace(graph, beyond_half=beyond_half).with_nodes(nodes.values())


def _fuse(producer: Node, consumer: Node) -> list[Node]:
    """The fused node, followed by a view where the consumer has another shape or order."""
    load = only_load(consumer, producer.output)
    if isinstance(producer.op, _CLOSED) or load is None or not fit_together(producer, consumer):
        return []
    shape = consumer.op.shape
    point = inverse(load, shape)
    if point is None:
        return []

    def splice(expr: Expr) -> Expr:
        return producer.value if isinstance(expr, Load) and expr.tensor is producer.output else expr

    layers = merged_layers(producer, consumer)
    if shape == producer.op.shape and point == axes(shape):
        return [Node(producer.op, rewrite(consumer.value, splice), consumer.output, layers)]
    output = Tensor(f"{consumer.output.name}#stored", producer.op.shape, consumer.output.dtype)
    return [
        Node(producer.op, rewrite(consumer.value, splice, binding(shape, point)), output, layers),
        Node(ops.Map(shape), output[load.indices], consumer.output, consumer.layers[-1:]),
    ]
