"""Assembles one plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from cldnnc.codegen.code import Argument, Kernel
from cldnnc.codegen.programs import gather_programs
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnc.ir.layout import plain
from cldnnc.kernels.site import Site
from cldnnc.kernels.work import Work
from cldnnc.layouts.ports import Ports
from cldnnc.memory.arena import Arena
from cldnnc.persistent.levels import FEWEST_KERNELS
from cldnnc.persistent.program import KERNEL_NAME, persistent_kernel
from cldnnc.persistent.segments import MAX_ARENA_BYTES, cut_segments
from cldnnc.plans.notes import missed_fusions
from cldnnc.plans.pool import Pool
from cldnnrt import format as bundle


class Assembler:
    def __init__(
        self, graph: Graph, ports: Ports, work: Sequence[Work], arena: Arena, site: Site, pool: Pool
    ) -> None:
        self._graph, self._ports, self._work, self._arena = graph, ports, work, arena
        self._site, self._pool = site, pool
        self._first_launches = list(accumulate((len(item.kernels) for item in work), initial=0))
        self._places: dict[Tensor, bundle.Place] = {}
        self._states: list[bundle.State] = []
        self._status = Tensor("#status", (), DType.u32)
        for state in graph.states:
            self._add_state(state.tensor, pool.blob(state.initial) if state.initial.any() else None)

    def plan(self, dims: Mapping[str, int]) -> bundle.Plan:
        graph, target = self._graph, self._site.target
        kernels = [kernel for item in self._work for kernel in item.kernels]
        programs = gather_programs(
            ((k, item.node.layers) for item in self._work for k in item.kernels), target
        )
        if target.guarantees_progress and self._site.options.persistent and self._site.options.optimize:
            roots = (
                root for item in sorted(self._work, key=lambda item: item.position) for root in item.roots()
            )
            self._pool.add_slabs(root.data for root in dict.fromkeys(roots) if root.data is not None)
        can_join = self._site.persistent and self._arena.size <= MAX_ARENA_BYTES
        launches = tuple(self._launch(kernel, programs) for kernel in kernels)
        joined = tuple(self._joined(launches)) if can_join else launches
        is_joined, whole = len(joined) < len(launches), bundle.Block("#arena", 0, self._arena.size, 0, 0)
        uses_f64 = any(
            "cl_khr_fp64" in program.source for program in {found[0] for found in programs.values()}
        )
        needs = bundle.Needs(
            work_group_size=max((kernel.group_size for kernel in kernels), default=1),
            # NVIDIA reports the limit on `__local` arguments; the capability stands for that on arrays.
            local_memory=0 if target.ptx else max((kernel.local_bytes for kernel in kernels), default=0),
            extensions=("cl_khr_fp64",) if uses_f64 else (),
            compute_capability=target.compute_capability,
            prefers=target.kind,
        )
        outputs = {
            name: self._port(output.tensor, output.length, output.length_axis)
            for name, output in graph.outputs.items()
        }
        return bundle.Plan(
            target=target.name,
            precision=self._site.options.precision,
            dims=dict(dims),
            needs=needs,
            inputs={name: self._port(tensor) for name, tensor in graph.inputs.items()},
            outputs=outputs,
            arena_bytes=self._arena.size,
            arena_lower_bound=self._arena.lower_bound,
            blocks=(*self._arena.blocks, whole) if is_joined else self._arena.blocks,
            launches=joined,
            groups=tuple(map(self._group, self._work, self._first_launches)),
            states=tuple(self._states),
            status=self._places[self._status].index if self._status in self._places else None,
            stepwise=launches if is_joined else (),
        )

    def _joined(self, launches: Sequence[bundle.Launch]) -> Iterator[bundle.Launch]:
        """The same work, with each run of brief kernels as one persistent kernel."""
        target, first = self._site.target, 0
        for members in cut_segments(self._work, self._site, self._place_in_whole):
            first += len(members)
            if len(members) < FEWEST_KERNELS:
                yield from launches[first - len(members) : first]
                continue
            kernel = persistent_kernel(members, self._arena, target, self._place_in_whole)
            counters = Tensor(f"#counters{first}", (kernel.counters,), DType.u32)
            status = self._places.get(self._status) or self._add_state(self._status)
            yield bundle.Launch(
                self._pool.program(kernel.program),
                KERNEL_NAME,
                (kernel.groups * target.group_size,),
                (target.group_size,),
                (self._add_state(counters), status, *kernel.buffers),
                "persistent",
                {"kernels": len(members)},
            )

    def _add_state(self, tensor: Tensor, initial: int | None = None) -> bundle.Place:
        self._places[tensor] = bundle.Place("state", len(self._states))
        self._states.append(bundle.State(tensor.name, tensor.nbytes, initial))
        return self._places[tensor]

    def _place(self, root: Tensor) -> bundle.Place:
        if root not in self._places:
            if root.data is not None:
                self._places[root] = self._pool.weights(root.data)
            else:
                self._places[root] = bundle.Place("arena", self._arena.block_of[root])
        return self._places[root]

    def _pointed_at(self, argument: Argument) -> bundle.Place:
        place = self._place(argument.tensor)
        return replace(place, offset=place.offset + argument.offset)

    def _place_in_whole(self, root: Tensor) -> bundle.Place:
        """The same place, but through the block that spans the arena, which follows the others."""
        place = self._place(root)
        if place.space != "arena":
            return place
        return bundle.Place("arena", len(self._arena.blocks), self._arena.blocks[place.index].offset)

    def _launch(self, kernel: Kernel, programs: Mapping[str, tuple[bundle.Program, str]]) -> bundle.Launch:
        if foreign := kernel.foreign:
            program, name = bundle.Program(kernel.source + "\n", foreign.options), foreign.name
            global_size, local_size = foreign.global_size, foreign.local_size
        else:
            program, name = programs[kernel.source]
            global_size, local_size = (kernel.tiles * kernel.group_size,), (kernel.group_size,)
        return bundle.Launch(
            self._pool.program(program),
            name,
            global_size,
            local_size,
            tuple(map(self._pointed_at, kernel.arguments)),
            kernel.template,
            kernel.parameters,
        )

    def _port(self, tensor: Tensor, length: Tensor | None = None, length_axis: int = 0) -> bundle.Port:
        block_of = self._arena.block_of
        layout, formatted = plain(tensor.rank), None
        if in_format := self._ports.formatted.get(tensor):
            written = tensor if tensor in self._graph.producers else in_format
            position = next(at for at, item in enumerate(self._work) if item.node.output is written)
            layout = self._ports.layouts[in_format]
            formatted = bundle.Formatted(block_of[in_format], self._first_launches[position])
        trimmed = bundle.Length(length_axis, block_of[length]) if length else None
        return bundle.Port(tensor.shape, tensor.dtype.name, layout.name, block_of[tensor], formatted, trimmed)

    def _group(self, work: Work, first_launch: int) -> bundle.Group:
        node, storage = work.node, self._site.storage
        return bundle.Group(
            node.layers,
            type(node.op).__name__.lower(),
            first_launch,
            first_launch + len(work.kernels),
            self._result(node.output),
            work.flops,
            sum(
                min(tensor.nbytes, storage.nbytes(storage.root(tensor)))
                for tensor in (*node.inputs, node.output)
            ),
            missed_fusions(node, self._graph, self._ports, self._site.options.optimize),
        )

    def _result(self, tensor: Tensor) -> bundle.Result | None:
        storage = self._site.storage
        root, origin = storage.root(tensor), storage.origin(tensor)
        if origin is None and root.size == tensor.size:
            tensor, origin = root, (0,) * root.rank  # the view that it was written through
        if origin is None or root not in self._arena.block_of:
            return None
        block, layout = self._arena.block_of[root], storage.layout(root)
        return bundle.Result(
            tensor.name, tensor.shape, tensor.dtype.name, layout.name, block, root.shape, origin
        )
