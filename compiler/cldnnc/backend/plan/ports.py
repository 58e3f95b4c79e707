"""A graph's inputs and outputs as a caller sees them."""

from collections.abc import Mapping

from cldnnc.backend.layouts.compact import port_extents
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnrt.format import Needs, Plan, Port, Range


def interface(graph: Graph, dims: Mapping[str, object]) -> Plan:
    """A plan that has nothing but ports and ranges: enough to choose a plan for some inputs."""
    slots = {size: slot for slot, size in enumerate(port_extents(graph))}

    def port(tensor: Tensor) -> Port:
        extents = () if tensor.is_fixed else tuple(map(slots.get, tensor.sizes))
        return Port(tensor.shape, tensor.dtype.name, "", 0, extents=extents)

    inputs = {name: port(tensor) for name, tensor in graph.inputs.items()}
    outputs = {name: port(output) for name, output in graph.outputs.items()}
    fixed = {name: size for name, size in dims.items() if isinstance(size, int)}
    ranges = tuple(Range(symbol.name, symbol.low, symbol.high, symbol.typical) for symbol in graph.ranges)
    return Plan("", "", fixed, Needs(), inputs, outputs, 0, 0, (), (), (), ranges=ranges)
