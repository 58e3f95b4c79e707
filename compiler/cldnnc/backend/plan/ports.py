"""A graph's inputs, outputs and state as a caller sees them."""

from collections.abc import Mapping

from cldnnc.backend.layouts.compact import port_extents
from cldnnc.ir import sizes as sz
from cldnnc.ir.carried import Sum, as_terms
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnc.ir.sizes import Dim
from cldnnrt.format import Needs, Plan, Port, Range, StateSize


def interface(graph: Graph, dims: Mapping[str, object]) -> Plan:
    """A plan that has nothing but ports and sizes: enough to choose a plan for some inputs."""
    slots = {size: slot for slot, size in enumerate(port_extents(graph))}
    ranges = (*(Range(x.name, x.low, x.high, x.typical) for x in graph.ranges), *map(_range_of, graph.sums))

    def port(tensor: Tensor) -> Port:
        extents = tuple(slots[size] if isinstance(size, Dim) else None for size in tensor.sizes)
        # The runtime may allow a sum less than its terms could reach.
        axes = zip(extents, tensor.shape, strict=True)
        shape = tuple(most if at is None or at >= len(ranges) else ranges[at].high for at, most in axes)
        return Port(shape, tensor.dtype.name, "", 0, extents=() if tensor.is_fixed else extents)

    inputs = {name: port(tensor) for name, tensor in graph.inputs.items()}
    outputs = {name: port(output) for name, output in graph.outputs.items()}
    fixed = {name: size for name, size in dims.items() if isinstance(size, int)}
    state_sizes = tuple(
        StateSize(
            x.name, x.low, x.high, x.initial,
            fixed=0 if isinstance(x.now, Dim) else x.now,
            extent=slots[x.now] if isinstance(x.now, Dim) else None,
            next=None if x.next == x.now else slots[x.next],
        )
        for x in graph.state_sizes
    )  # fmt: skip
    return Plan(
        "", "", fixed, Needs(), inputs, outputs, 0, 0, (), (), (), ranges=ranges, state_sizes=state_sizes
    )


def _range_of(own: Sum) -> Range:
    symbols, plus = as_terms(own.size) or ([], 0)
    typical = min(sz.typical(own.size), own.high)
    return Range(own.name, sz.lowest(own.size), own.high, typical, tuple(x.slot for x in symbols), plus)
