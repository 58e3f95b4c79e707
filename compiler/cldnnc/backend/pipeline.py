"""The way of a graph to a plan, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cldnnc.backend.codegen.kernel import FaultSlot
from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.dispatches import Dispatch, choose_dispatches
from cldnnc.backend.kernels.tied import tied_readers
from cldnnc.backend.kernels.zeros import densities
from cldnnc.backend.layouts.compact import with_compact_ports
from cldnnc.backend.layouts.placement import place_tensors
from cldnnc.backend.layouts.ports import Ports, separate_ports
from cldnnc.backend.layouts.selection import select_layouts
from cldnnc.backend.layouts.variables import lower_variables
from cldnnc.backend.memory.arena import Arena, Boundary, check_memory_limit, plan_arena, schedule
from cldnnc.backend.optimiser import fit_to_kernels, optimise
from cldnnc.backend.options import Options
from cldnnc.backend.plan.assemble import Assembler
from cldnnc.backend.plan.persistent.launch_bound import launch_bound_nodes
from cldnnc.backend.plan.persistent.levels import by_levels, level_spans
from cldnnc.backend.plan.pool import Pool
from cldnnc.backend.plan.regions import spans_of
from cldnnc.backend.targets import Target
from cldnnc.ir.control import Variable
from cldnnc.ir.dtypes import DType
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.layout import plain
from cldnnc.passes.analysis.fragility import find_fragility
from cldnnrt.format import Golden, Plan


@dataclass(frozen=True)
class LaidOut:
    """An optimised graph whose tensors have their layouts. `nodes` are those that need a kernel."""

    graph: Graph
    ports: Ports
    nodes: list[Node]
    context: KernelContext


def lay_out(graph: Graph, target: Target, options: Options) -> LaidOut:
    graph, ports = separate_ports(optimise(with_compact_ports(graph), target, options))
    fragility = find_fragility(graph)
    sparse = densities(graph.nodes) if target.kind == "cpu" else {}
    graph = fit_to_kernels(graph, target, options, sparse)
    nodes, storage = place_tensors(graph, ports, in_place=options.optimize, closes_gaps=target.kind == "cpu")
    nodes = lower_variables(graph, nodes, ports, storage, in_place=options.optimize)
    if options.optimize:
        storage.layouts = select_layouts(nodes, storage, ports.layouts, target)
    else:
        declared = {tensor: layout for tensor, layout in graph.formats.items() if tensor.data is None}
        storage.layouts = declared | ports.layouts
    wide = graph.wide | {tensor for tensor in fragility.extreme if tensor.dtype is DType.f32}
    context = KernelContext(target, options, storage, wide, fragility=fragility, densities=sparse)
    return with_persistent_nodes(LaidOut(graph, ports, nodes, context))


def with_persistent_nodes(laid_out: LaidOut) -> LaidOut:
    context = laid_out.context
    # The runtime skips a port's conversion for callers who hold device memory, so it must stay a launch.
    if laid_out.ports.formatted:
        return laid_out
    persistent = launch_bound_nodes(laid_out.nodes, context.target, context.options)
    return replace(laid_out, context=replace(context, persistent=persistent))


def arrange(laid_out: LaidOut) -> tuple[list[Dispatch], Arena]:
    """The kernels of every node in the order to run them, and the memory that they use."""
    graph, ports, context = laid_out.graph, laid_out.ports, laid_out.context
    variables = {context.storage.root(x.output) for x in graph.nodes if isinstance(x.op, Variable)}
    copied = [state for state in graph.states if not state.carried]
    dispatches = choose_dispatches(laid_out.nodes, copied, context, variables)
    boundary = _boundary(graph, ports)
    spans: list[range] = []
    if context.persistent:
        levels = by_levels(dispatches)
        dispatches, spans = [item for level in levels for item in level], level_spans(levels)
    elif context.options.optimize:
        dispatches = schedule(dispatches, boundary, context.storage)
    kernels = [kernel for item in dispatches for kernel in item.kernels]
    regions = spans_of(dispatches, context.storage)
    return dispatches, plan_arena(
        kernels, boundary, context.storage, context.options.optimize, spans, regions
    )


def build_plan(laid_out: LaidOut, interface: Plan, pool: Pool, goldens: Sequence[Golden] = ()) -> Plan:
    """`interface` has the ports as the graph had them before it was laid out."""
    laid_out = _with_tied_weights(laid_out)
    context = laid_out.context
    dispatches, arena = arrange(laid_out)
    plan = Assembler(laid_out.graph, laid_out.ports, dispatches, arena, context, pool).plan(interface.dims)
    inputs, outputs = (
        {
            name: replace(own[name], shape=x.shape, extents=x.extents, format=plain(len(x.shape)).name)
            if x.extents
            else own[name]
            for name, x in seen.items()
        }
        for own, seen in ((plan.inputs, interface.inputs), (plan.outputs, interface.outputs))
    )
    plan = replace(
        plan, inputs=inputs, outputs=outputs, ranges=interface.ranges, state_sizes=interface.state_sizes
    )
    if goldens:
        blocks = {name: arena.block_of[tensor] for name, tensor in laid_out.graph.probes.items()}
        first, *others = (
            replace(each, probes={name: replace(x, block=blocks[name]) for name, x in each.probes.items()})
            for each in goldens
        )
        plan = replace(plan, golden=first, more_goldens=tuple(others))
    if context.options.max_memory is not None:
        other_bytes = sum(pool.blobs[blob].nbytes for blob in plan.weight_blobs)
        other_bytes += sum(state.size for state in plan.states) + sum(entry.size for entry in plan.packed)
        check_memory_limit(arena, other_bytes, context.options.max_memory)
    return plan


def _with_tied_weights(laid_out: LaidOut) -> LaidOut:
    context = laid_out.context
    readers = tied_readers(laid_out.nodes, context)
    persistent = frozenset(readers.get(node, node) for node in context.persistent)
    nodes = [readers.get(node, node) for node in laid_out.nodes]
    return replace(laid_out, nodes=nodes, context=replace(context, persistent=persistent))


def _boundary(graph: Graph, ports: Ports) -> Boundary:
    inputs = list(graph.inputs.values())
    outputs = [tensor for tensor in (*graph.outputs.values(), graph.found_extents) if tensor]
    outputs += graph.probes.values()
    held = (own for x in graph.states for own in (x.carried.tensors if x.carried else [x.tensor]))
    states = {*held, graph.given_extents}
    return Boundary(
        dict.fromkeys(
            [*inputs, *(ports.formatted[tensor] for tensor in inputs if tensor in ports.formatted)]
        ),
        dict.fromkeys(
            [*outputs, *(ports.formatted[tensor] for tensor in outputs if tensor in ports.formatted)]
        ),
        lambda root: root.data is None and root not in states and not isinstance(root, FaultSlot),
    )
