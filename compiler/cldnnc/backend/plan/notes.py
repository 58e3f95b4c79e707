"""Why a node that looks as if it could be part of another has a launch of its own."""

from __future__ import annotations

from collections.abc import Iterator

from cldnnc.backend.layouts.ports import Ports
from cldnnc.ir import ops
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.inverse import inverse
from cldnnc.passes.epilogues import MAX_INPUTS, MAX_WEIGHT, fit_together, only_load

_MOST_NOTES = 4
_PLAIN_LOADS = (ops.Conv, ops.MatMul, ops.Attention)


def missed_fusions(node: Node, graph: Graph, ports: Ports, optimize: bool) -> tuple[str, ...]:
    """`graph` is the final one. The reasons are read off it, and follow the rules of the passes."""
    if not isinstance(node.op, ops.Map):
        return ()
    if not optimize:
        return ("optimisation is off",)
    if (
        node.output in ports.formatted
        or ports.formatted.get(next(iter(node.inputs), node.output)) is node.output
    ):
        return ("it converts between logical order and the format that the model declares",)
    if node.output not in graph.producers:
        return (_why_copied(node, graph),)
    if node.is_view and node.output in graph.results:
        return ("an output needs a buffer of its own, in logical order",)
    notes = dict.fromkeys([*_not_after_producers(node, graph), *_not_before_readers(node, graph)])
    return tuple(notes)[:_MOST_NOTES]


def _name(node: Node, position: int = -1) -> str:
    return repr(node.layers[position] if node.layers else node.output.name)


def _why_copied(node: Node, graph: Graph) -> str:
    if any(state.tensor is node.output for state in graph.states):
        return "state changes only once everything has read its old value"
    source = next(iter(node.inputs), None)
    if source is None or source.data is not None:
        return "a constant part of a concatenation has to be copied there"
    if source not in graph.producers or source in graph.results:
        cause = "is an input, an output or state, and so has a buffer of its own"
    elif source.dtype is not node.output.dtype:
        cause = f"is {source.dtype.name}, and the whole is {node.output.dtype.name}"
    elif source.shape != node.output.shape:
        cause = "is read through a view"
    else:
        cause = "already has another place"
    return f"{source.name!r} is copied into the concatenation, since it {cause}"


def _not_after_producers(node: Node, graph: Graph) -> Iterator[str]:
    for tensor in node.inputs:
        producer = graph.producers.get(tensor)
        if producer and (cause := _keeps_apart(producer, node, tensor, graph)):
            yield f"with {_name(producer)} before it, since {cause}"


def _keeps_apart(producer: Node, node: Node, tensor: Tensor, graph: Graph) -> str | None:
    if tensor in graph.results:
        return "that result is an output as well"
    if len(graph.readers[tensor]) > 1:
        other = next(reader for reader in graph.readers[tensor] if reader is not node)
        is_same_layer = other.layers[:1] == node.layers[:1]
        return f"{'another kernel of this layer' if is_same_layer else _name(other, 0)} reads that result too"
    if isinstance(producer.op, ops.Concat | ops.Custom | ops.Scatter):
        return f"a {producer.op.name.lower()} operation takes no work into its store"
    load = only_load(node, tensor)
    if load is None or inverse(load, node.op.shape) is None:
        return "it does not read each element of that result exactly once"
    if not fit_together(producer, node):
        return f"together they would exceed {MAX_WEIGHT} operations or {MAX_INPUTS} tensors"
    return None


def _not_before_readers(node: Node, graph: Graph) -> Iterator[str]:
    for reader in graph.readers[node.output]:
        if isinstance(reader.op, _PLAIN_LOADS):
            kind = reader.op.name.lower()
            yield f"with the {kind} after it, from {_name(reader, 0)} on, which loads only plain tensors"
            return
