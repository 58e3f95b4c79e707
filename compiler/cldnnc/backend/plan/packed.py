"""Weights that a plan makes at load from the model's own, which all targets then share."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.codegen.programs import gather_programs
from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.maps import map_kernel
from cldnnc.backend.plan.launches import launch_of
from cldnnc.backend.plan.origins import Origins
from cldnnc.backend.plan.pool import SLAB_ALIGNMENT, SLAB_BYTES, PackedBuffer, Pool
from cldnnc.common.arithmetic import round_up
from cldnnc.common.threads import side_by_side
from cldnnc.ir.expr import Tensor
from cldnnrt.format import BlobEntry, Launch, Place

_FEWEST_BYTES = 4 << 10  # a smaller weight takes less room than the kernel that would make it


class PackedWeights:
    def __init__(self, roots: Iterable[Tensor], context: KernelContext, pool: Pool, in_slabs: bool) -> None:
        self._context, self._pool = context, pool
        every = dict.fromkeys(roots)
        chosen = [root for root in every if self._is_made_at_load(root)]
        stored = (root for root in every if chosen and root not in context.packings)
        self._origins = Origins(context.packings, stored)
        keys = dict(zip(chosen, side_by_side(self._key, chosen), strict=True))
        self._add({key: root for root, key in keys.items() if key not in pool.packed}, in_slabs)
        buffers: dict[PackedBuffer, int] = {}
        self.places: dict[Tensor, Place] = {}
        for root, key in keys.items():
            buffer, offset = pool.packed[key]
            self.places[root] = Place("packed", buffers.setdefault(buffer, len(buffers)), offset)
        self.entries = tuple(buffer.entry for buffer in buffers)
        self.launches = tuple(_into(x, index) for buffer, index in buffers.items() for x in buffer.launches)

    def _is_made_at_load(self, root: Tensor) -> bool:
        return root in self._context.packings and root.nbytes > _FEWEST_BYTES

    def _key(self, root: Tensor) -> str:
        """With the target, whose own kernel makes it."""
        digest = hashlib.sha256(np.ascontiguousarray(root.data).reshape(-1).view(np.uint8).data)
        return f"{self._context.target.name} {digest.hexdigest()}"

    def _add(self, roots: dict[str, Tensor], in_slabs: bool) -> None:
        context, pool = self._context, self._pool
        kernels = {key: self._kernel(root) for key, root in roots.items()}
        programs = gather_programs(((kernel, ["pack"]) for kernel in kernels.values()), context.target)
        tensors = (argument.tensor for kernel in kernels.values() for argument in kernel.arguments)
        sources = {tensor: tensor.data for tensor in tensors if tensor.data is not None}
        stored = dict(zip(sources, pool.weights(sources.values(), slab_limit=0), strict=True))

        def place_of(offset: int, root: Tensor) -> Place:
            return stored.get(root) or Place("packed", 0, offset)

        for offsets, size in _slabs(roots, SLAB_BYTES if in_slabs else 0):
            launches = []
            for key, offset in offsets.items():
                launch = launch_of(kernels[key], programs, pool, partial(place_of, offset))
                launches.append(
                    replace(launch, cycles=roots[key].size if context.target.kind == "cpu" else 0)
                )
            entry = BlobEntry(size, hashlib.sha256(repr(offsets).encode()).hexdigest())
            buffer = PackedBuffer(entry, tuple(launches))
            pool.packed.update({key: (buffer, offset) for key, offset in offsets.items()})

    def _kernel(self, root: Tensor) -> Kernel:
        node = self._origins.traced(self._context.packings[root].as_map(root.name))
        node.output.may_overflow = False  # it gives the same infinities as packing now would store
        return map_kernel(node, self._context)


def _slabs(roots: dict[str, Tensor], limit: int) -> Iterator[tuple[dict[str, int], int]]:
    """Each buffer's members with their offsets, and its size."""
    offsets, end = dict[str, int](), 0
    for key, root in roots.items():
        if offsets and end + root.nbytes > limit:
            yield offsets, end
            offsets, end = {}, 0
        offsets[key] = round_up(end, SLAB_ALIGNMENT)
        end = offsets[key] + root.nbytes
    if offsets:
        yield offsets, end


def _into(launch: Launch, index: int) -> Launch:
    arguments = (replace(at, index=index) if at.space == "packed" else at for at in launch.arguments)
    return replace(launch, arguments=tuple(arguments))
