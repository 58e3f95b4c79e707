"""Runs several variants of one node side by side, in a bundle of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

import cldnnrt
from cldnnc import reference
from cldnnc.backend.codegen.kernel import FaultSlot
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.dispatches import Dispatch
from cldnnc.backend.layouts.ports import Ports
from cldnnc.backend.memory.arena import Boundary, plan_arena
from cldnnc.backend.native.images import with_images
from cldnnc.backend.plan.assemble import Assembler
from cldnnc.backend.plan.pool import Pool
from cldnnc.bundle import debug, writer
from cldnnc.goldens.tolerances import coarseness
from cldnnc.goldens.trials import coarsest_of
from cldnnc.ir.dtypes import Array, DType, for_outside
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import axes
from cldnnc.ir.rewrite import loads
from cldnnc.ir.sizes import symbols_of
from cldnnc.reference.expressions import actual, positions
from cldnnc.tuning.affinity import own_core
from cldnnrt.compare import mismatch
from cldnnrt.format import Contents, Port
from cldnnrt.native.processor import processor

_TIMING_SECONDS = 0.15
_FEWEST_REPEATS, _MOST_REPEATS = 3, 25


@dataclass(frozen=True)
class Outcome:
    seconds: float  # on the device, over all its launches; infinite if it did not run
    launches: int
    fault: str | None = None


class Trial:
    """One node with seeded data, in the layouts that it has in its network, at its typical sizes."""

    def __init__(self, node: Node, context: KernelContext) -> None:
        self._node, self._context = node, context
        self._sources = [tensor for tensor in node.inputs if tensor.data is None and tensor.dim is None]
        # After a pause a GPU's first launch takes microseconds longer, so the first candidate runs twice.
        self._lead = int(context.target.kind == "gpu")
        self._sizes: dict[Tensor, Array] = {}  # which lie in the arena here, like any input
        # Where a tensor lies in a state depends on sizes too.
        places = [
            context.storage.aliases[x] for x in (*self._sources, node.output) if x in context.storage.aliases
        ]
        sizes = [load.tensor.dim for load in loads(*places) if load.tensor.dim is not None]
        for symbol in (
            *node.symbols,
            *symbols_of([*sizes, *(size for x in self._sources for size in x.sizes)]),
        ):
            values = self._sizes.setdefault(symbol.tensor, np.zeros(symbol.tensor.shape, np.int32))
            values[symbol.slot] = symbol.typical
        self._roots = list(
            dict.fromkeys(map(context.storage.root, (*self._sources, *self._sizes, node.output)))
        )

    def bundle(self, candidates: Sequence[Candidate]) -> bytes:
        """A plan with a group for each candidate. Its inputs are whole buffers, the output's included."""
        context, pool = self._context, Pool()
        led = [*candidates[: self._lead], *candidates]
        work = [Dispatch(self._node, tuple(candidate.build()), (), 0) for candidate in led]
        kernels = [kernel for item in work for kernel in item.kernels]
        boundary = Boundary(self._roots, (), lambda t: t.data is None and not isinstance(t, FaultSlot))
        arena = plan_arena(kernels, boundary, context.storage, reuse=False)
        # A persistent kernel runs one tile on each unit at a time, and so favours other variants.
        plan = Assembler(Graph({}, {}, ()), Ports({}, {}), work, arena, context, pool).plan({}, apart=True)
        inputs = {
            str(number): Port((self._length(root),), _carrier(root).name, "plain", arena.block_of[root])
            for number, root in enumerate(self._roots)
        }
        plans = (replace(plan, inputs=inputs),)
        contents = Contents(plans, tuple(pool.programs), tuple(pool.blobs))
        own = replace(context.target, instruction_sets=context.target.instruction_sets_for(processor())[:1])
        return writer.to_bytes(with_images(contents, [own]))

    def run(self, model: cldnnrt.Model) -> list[Outcome]:
        """The outcome of each candidate in a loaded `bundle`."""
        plan = debug.current_plan(model)
        inputs = {
            str(number): self._buffers[root].view(_carrier(root).numpy)
            for number, root in enumerate(self._roots)
        }
        output = self._context.storage.root(self._node.output)
        groups, faults = plan.groups[self._lead :], []
        for group in groups:
            debug.run_until(model, inputs, group.end_launch, first_launch=group.first_launch)
            block = debug.read_block(model, plan.inputs[str(self._roots.index(output))].block)
            faults.append(self._fault(np.frombuffer(block, output.dtype.numpy)))
        model.upload(inputs)
        once = sum(debug.launch_times(model, 1))
        repeats = min(max(int(_TIMING_SECONDS / max(once, 1e-9)), _FEWEST_REPEATS), _MOST_REPEATS)
        with own_core():
            times = debug.launch_times(model, repeats)
        spans = [times[group.first_launch : group.end_launch] for group in groups]
        return [Outcome(sum(span), len(span), fault) for span, fault in zip(spans, faults, strict=True)]

    def _length(self, root: Tensor) -> int:
        return self._context.storage.nbytes(root) // root.dtype.size

    def _positions(self, tensor: Tensor, is_whole: bool = False) -> Array:
        address = self._context.storage.address(tensor, axes(tensor.shape))
        return positions(
            address, tensor.shape, None if is_whole else actual(tensor.sizes, self._sizes), self._sizes
        )

    @cached_property
    def _buffers(self) -> dict[Tensor, Array]:
        rng, context = np.random.default_rng(0), self._context
        read = {context.storage.root(tensor): context.densities.get(tensor, 1.0) for tensor in self._sources}

        def fill(root: Tensor) -> Array:
            length, dtype = self._length(root), root.dtype
            if root in self._sizes:
                return np.resize(self._sizes[root], length)
            if root not in read:  # so that an element that is never written shows
                return np.full(length, np.nan if dtype.is_float else dtype.highest, dtype.numpy)
            values = rng.random(length, np.float32) * 2 - 1 if dtype.is_float else rng.integers(0, 4, length)
            if read[root] < 1:  # some kernels skip zeros
                values *= rng.random(length, np.float32) < read[root]
            return values.astype(dtype.numpy)

        return {root: fill(root) for root in self._roots}

    @cached_property
    def _expected(self) -> tuple[Array, Array]:
        """Where the output's elements lie, and their values by the reference."""
        root = self._context.storage.root
        # Typical lengths need not fit each other, so the node may read past a source's.
        is_whole = not all(symbol.is_given for symbol in self._node.symbols)
        values = {x: self._buffers[root(x)][self._positions(x, is_whole)] for x in self._sources}
        return self._positions(self._node.output), reference.evaluate_node(self._node, values | self._sizes)

    def _fault(self, buffer: Array) -> str | None:
        places, expected = self._expected
        output = self._node.output
        if not output.dtype.is_float:
            return mismatch(buffer[places], expected, 0, 1)  # a float may have rounded the other way
        types = {coarsest_of(self._context.options.precision), output.dtype}
        tolerance = 1e-2 * coarseness(types) if any(dtype.is_narrow for dtype in types) else 1e-4
        buffer, expected = for_outside(buffer), for_outside(expected)
        peak = float(np.abs(expected).max(initial=0, where=np.isfinite(expected)))
        return mismatch(buffer[places], expected, tolerance, tolerance * peak)


def _carrier(root: Tensor) -> DType:
    """The runtime knows no bf16, and is given its bits."""
    return DType.u16 if root.dtype is DType.bf16 else root.dtype
