"""Inputs and outputs cross the API without gaps, while other tensors are laid out for their largest shape."""

from dataclasses import replace
from functools import reduce

from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.carried import next_sizes
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.extents import reshaped
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import axes
from cldnnc.ir.sizes import Dim, Size


def port_extents(graph: Graph) -> list[Size]:
    """The sizes of ports that vary: first those that the runtime gives, then those that a launch finds."""
    given = (*map(sz.of_symbol, graph.ranges), *(each.size for each in graph.sums))
    sizes = (*(size for x in graph.outputs.values() for size in x.sizes), *next_sizes(graph.state_sizes))
    return list(dict.fromkeys([*given, *(size for size in sizes if isinstance(size, Dim))]))


def with_compact_ports(graph: Graph) -> Graph:
    """Only the first axis of each port then varies. The sizes that must be found are `found_extents`."""
    inputs = {name: _compact(tensor) for name, tensor in graph.inputs.items()}
    outputs = {name: _compact(output) for name, output in graph.outputs.items()}
    before = [_reshape(inputs[name], own) for name, own in graph.inputs.items() if inputs[name] is not own]
    after = [_reshape(x, outputs[name]) for name, x in graph.outputs.items() if outputs[name] is not x]
    found = None
    if sizes := port_extents(graph)[len(graph.ranges) + len(graph.sums) :]:
        found = Tensor("#extents", (len(sizes),), DType.i64)
        (slot,), values = axes(found.shape), [fn.cast(size, DType.i64) for size in sizes]
        value = reduce(
            lambda rest, at: fn.where(fn.equal(slot, at), values[at], rest), range(1, len(sizes)), values[0]
        )
        after.append(Node(ops.Map(found.shape), value, found, ("#extents",)))
    # A caller cannot hold a tensor of varying size in a blocked format.
    ports = {*graph.inputs.values(), *graph.outputs.values()}
    return replace(
        graph,
        inputs=inputs,
        outputs=outputs,
        nodes=(*before, *graph.nodes, *after),
        formats={
            tensor: own for tensor, own in graph.formats.items() if tensor.is_fixed or tensor not in ports
        },
        found_extents=found,
    )


def _compact(tensor: Tensor) -> Tensor:
    last = max((axis for axis, size in enumerate(tensor.sizes) if isinstance(size, Dim)), default=0)
    if not last or not tensor.size:
        return tensor
    sizes = (sz.product(tensor.sizes[: last + 1]), *tensor.sizes[last + 1 :])
    # As long as the largest shape, which a product of sizes need not reach.
    shape = (sz.highest(sz.product(tensor.shape[: last + 1])), *tensor.shape[last + 1 :])
    return Tensor(tensor.name, shape, tensor.dtype, sizes=sizes)


def _reshape(source: Tensor, target: Tensor) -> Node:
    value = source[reshaped(axes(target.shape), target.sizes, source.sizes)]
    return Node(ops.Map(target.shape), value, target, (target.name,))
