"""Assembles one plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from cldnnc.backend.codegen.footprint import Footprint
from cldnnc.backend.codegen.programs import gather_programs
from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.dispatches import Dispatch
from cldnnc.backend.kernels.flops import flops_of
from cldnnc.backend.layouts.ports import Ports
from cldnnc.backend.memory.arena import Arena
from cldnnc.backend.plan.cycles import launch_cycles
from cldnnc.backend.plan.directions import runs_backwards
from cldnnc.backend.plan.faults import faults_of
from cldnnc.backend.plan.joining import join_launches
from cldnnc.backend.plan.launches import launch_of
from cldnnc.backend.plan.packed import PackedWeights
from cldnnc.backend.plan.places import Places
from cldnnc.backend.plan.pool import Pool
from cldnnc.backend.plan.regions import fixed_passes, spans_of
from cldnnc.ir import ops
from cldnnc.ir.carried import Patch
from cldnnc.ir.control import Marker, Variable
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.layout import plain
from cldnnc.ir.sizes import product, symbols_of, typical
from cldnnrt import format as bundle

_MOST_NOTES = 4
_STREAMING = ("map", "fold", "cpu_copy", "cpu_window")  # take little longer than a copy of their input would
_SHARED_SLAB_MEMBER_BYTES = 64 << 10  # other targets must load the whole slab of a weight that they read


class Assembler:
    def __init__(
        self,
        graph: Graph,
        ports: Ports,
        dispatches: Sequence[Dispatch],
        arena: Arena,
        context: KernelContext,
        pool: Pool,
    ) -> None:
        self._with_markers = dispatches
        dispatches = [item for item in dispatches if not isinstance(item.node.op, Marker)]
        self._graph, self._ports, self._dispatches, self._arena = graph, ports, dispatches, arena
        self._spans = spans_of(self._with_markers, context.storage)
        self._context, self._pool = context, pool
        self._first_launches = list(accumulate((len(item.kernels) for item in dispatches), initial=0))
        self._faults = faults_of(dispatches)
        self._places = Places(arena, pool, list(self._faults))
        self._given = self._places.kernel_state(graph.given_extents).index if graph.given_extents else None
        self._carried = self._places.carried_states([x.carried for x in graph.states if x.carried])
        for state in (each for each in graph.states if not each.carried):
            self._places.model_state(state, pool.blob(state.initial) if state.initial.any() else None)

    def plan(self, dims: Mapping[str, int], apart: bool = False) -> bundle.Plan:
        graph, target, options = self._graph, self._context.target, self._context.options
        named = [(kernel, item.node.own_layers) for item in self._dispatches for kernel in item.kernels]
        for kernel, layers in named:
            Footprint.of(kernel).require_fit(target, layers)
        kernels, programs = [kernel for kernel, _ in named], gather_programs(named, target)
        in_model_order = sorted(self._dispatches, key=lambda item: item.position)
        roots = [root for item in in_model_order for root in item.roots()]
        in_slabs = target.guarantees_progress and options.persistent and options.optimize
        packed = PackedWeights(roots, self._context, self._pool, in_slabs)
        slab_limit = _SHARED_SLAB_MEMBER_BYTES if options.packs_at_load else math.inf
        self._places.add_weights(roots, packed.places, slab_limit if in_slabs else 0)
        launch = partial(launch_of, programs=programs, pool=self._pool, place_of=self._places.of)
        directions = zip(kernels, runs_backwards(kernels, target), strict=True)
        uses_f64 = any("cl_khr_fp64" in each.source for each in {x.program for x in programs.values()})
        needs = bundle.Needs(
            work_group_size=max((kernel.group_size for kernel in kernels), default=1),
            # NVIDIA reports the limit on `__local` arguments; the capability stands for that on arrays.
            local_memory=0 if target.ptx else max((kernel.local_bytes for kernel in kernels), default=0),
            extensions=("cl_khr_fp64",) if uses_f64 else (),
            compute_capability=target.compute_capability,
            prefers="any" if target.fits_any_device else target.kind,
            vector_width=target.vector_width if target.kind == "cpu" else 0,
        )
        outputs = {name: self._port(output) for name, output in graph.outputs.items()}
        plan = bundle.Plan(
            target=target.name,
            precision=options.precision,
            dims=dict(dims),
            needs=needs,
            inputs={name: self._port(tensor) for name, tensor in graph.inputs.items()},
            outputs=outputs,
            arena_bytes=self._arena.size,
            arena_lower_bound=self._arena.lower_bound,
            blocks=self._arena.blocks,
            launches=tuple(launch(kernel, backwards=backwards) for kernel, backwards in directions),
            groups=tuple(map(self._group, self._dispatches, self._first_launches)),
            status=self._places.status().index if self._faults else None,
            faults=tuple(self._faults.values()),
            states=tuple(self._places.states),
            given_extents=self._given,
            carried=self._carried,
            found_extents=self._arena.block_of[graph.found_extents] if graph.found_extents else None,
            packed=packed.entries,
            packing=packed.launches,
            regions=tuple(
                bundle.Region(
                    x.layer,
                    x.first,
                    x.end,
                    x.first,
                    x.end,
                    self._places.of(x.flag),
                    "loop" if x.repeats else "branch",
                )
                for x in self._spans
            ),
        )
        if target.kind == "cpu":
            return self._for_threads(plan)
        counts = [fixed_passes(x.flag, graph) if x.repeats else 0 for x in self._spans]
        return join_launches(plan, counts, self._with_markers, self._context, self._places, apart)

    def _for_threads(self, plan: bundle.Plan) -> bundle.Plan:
        """Adds what the native runtimes go by."""
        cycles = (
            count
            for item, group in zip(self._dispatches, plan.groups, strict=True)
            for count in launch_cycles(item, group.bytes_moved, self._context)
        )
        states = {state.tensor for state in self._graph.states}
        updates = zip(self._dispatches, self._first_launches, strict=False)
        uses = [(kernel, x) for each in self._dispatches for kernel in each.kernels for x in kernel.arguments]
        copied = {
            item.tensor
            for kernel, item in uses
            if item.tensor not in kernel.bounded or kernel.template not in _STREAMING
        }
        gapless = self._context.storage.gapless
        overrun = {
            item.tensor
            for kernel, item in uses
            if not (item.written and (item.tensor in gapless or kernel.template == "cpu_lines"))
        }
        inputs = self._graph.inputs
        exact = {
            name
            for name, output in self._graph.outputs.items()
            if output not in overrun and all(symbol.is_given for symbol in symbols_of(output.sizes))
        }
        return replace(
            plan,
            inputs={name: replace(x, in_place=inputs[name] not in copied) for name, x in plan.inputs.items()},
            outputs={name: replace(x, in_place=name in exact) for name, x in plan.outputs.items()},
            launches=tuple(replace(each, cycles=n) for each, n in zip(plan.launches, cycles, strict=True)),
            commit=next((first for item, first in updates if item.node.output in states), None),
        )

    def _port(self, tensor: Tensor) -> bundle.Port:
        block_of = self._arena.block_of
        layout, formatted = plain(tensor.rank), None
        if in_format := self._ports.formatted.get(tensor):
            written = tensor if tensor in self._graph.producers else in_format
            position = next(at for at, item in enumerate(self._dispatches) if item.node.output is written)
            layout = self._ports.layouts[in_format]
            formatted = bundle.Formatted(block_of[in_format], self._first_launches[position])
        return bundle.Port(tensor.shape, tensor.dtype.name, layout.name, block_of[tensor], formatted)

    def _group(self, dispatch: Dispatch, first_launch: int) -> bundle.Group:
        node, made = dispatch.node, self._graph.producers.get(dispatch.node.output)
        is_final = not any(x.first <= first_launch < x.end for x in self._spans)
        is_final &= not (made and isinstance(made.op, Variable))
        return bundle.Group(
            node.own_layers,
            node.op.name.lower(),
            first_launch,
            first_launch + len(dispatch.kernels),
            self._result(node.output) if is_final else None,
            dispatch.flops,
            sum(self._bytes_touched(node, tensor) for tensor in (*node.inputs, node.output)),
            self._notes(node) if isinstance(node.op, ops.Map) else (),
            self._typical_work(node),
        )

    def _typical_work(self, node: Node) -> tuple[int, int] | None:
        if not node.symbols:
            return None
        if not all(symbol.is_given for symbol in node.symbols):
            return 0, 0
        touched = (
            self._bytes_touched(node, tensor) * typical(product(tensor.sizes)) // max(tensor.size, 1)
            for tensor in (*node.inputs, node.output)
        )
        return flops_of(node, typical), sum(touched)

    def _notes(self, node: Node) -> tuple[str, ...]:
        if not self._context.options.optimize:
            return ("optimisation is off",)
        # A later pass may have fused away a tensor that an earlier one had to leave.
        names = (tensor.name for tensor in (*node.inputs, node.output))
        return tuple(dict.fromkeys(filter(None, map(node.notes.get, names))))[:_MOST_NOTES]

    def _bytes_touched(self, node: Node, tensor: Tensor) -> int:
        storage = self._context.storage
        whole = min(tensor.nbytes, storage.nbytes(storage.root(tensor)))
        if isinstance(node.op, Patch):
            return min(whole, math.prod(node.op.extents) * tensor.dtype.size)
        if tensor is node.output or not isinstance(node.op, ops.Map | ops.Row):
            return whole
        # A gather or a crop reads only what its output needs.
        reads = sum(load.tensor is tensor for load in node.loads)
        return min(whole, reads * node.output.size * tensor.dtype.size)

    def _result(self, tensor: Tensor) -> bundle.Result | None:
        storage = self._context.storage
        root, origin = storage.root(tensor), storage.origin(tensor)
        if origin is None and root.size == tensor.size:
            tensor, origin = root, (0,) * root.rank  # the view that it was written through
        if origin is None or root not in self._arena.block_of:
            return None
        block, layout = self._arena.block_of[root], storage.layout(root)
        digits = tuple((digit.step, digit.block or 0, digit.multiple, *digit.axes) for digit in layout.digits)
        return bundle.Result(
            tensor.name, tensor.shape, tensor.dtype.name, layout.name, block, root.shape, origin, digits
        )
