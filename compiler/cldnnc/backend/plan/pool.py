"""The blobs and programs of a bundle. Equal ones are stored once, whichever plan brings them."""

import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from cldnnc.common.arithmetic import round_up
from cldnnc.common.threads import side_by_side
from cldnnc.ir.dtypes import Array
from cldnnrt.format import BlobEntry, Launch, Place, Program

SLAB_ALIGNMENT = 128
_WEIGHTS_PER_SLAB = 24  # on average
SLAB_BYTES = 64 << 20
_SLABS_OF_A_LARGE_MODEL = 4  # whose slabs are longer. A device allocates a quarter of its memory at once.
_MOST_COPIED_BYTES = 3 << 30  # a slab is a copy, so a larger model's large weights stay out of them


class _Bytes:
    """An array's bytes in row-major order, as a key that is checksummed once."""

    def __init__(self, values: Array) -> None:
        self.data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self.checksum = zlib.crc32(self.data.data)

    def __hash__(self) -> int:
        return self.checksum

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bytes) and np.array_equal(self.data, other.data)


@dataclass(frozen=True, eq=False)
class PackedBuffer:
    """Weights that are made at load, with the launches that make them."""

    entry: BlobEntry
    launches: tuple[Launch, ...]


class Pool:
    def __init__(self) -> None:
        self.blobs: list[memoryview] = []
        self.programs: dict[Program, int] = {}
        self.packed: dict[str, tuple[PackedBuffer, int]] = {}  # each weight's buffer and offset
        self._alone: dict[_Bytes, Place] = {}
        self._in_slabs: dict[_Bytes, Place] = {}

    def blob(self, values: Array) -> int:
        """The number of the blob that holds just `values`."""
        return self._blob(_Bytes(values)).index

    def weights(self, arrays: Iterable[Array], slab_limit: float) -> list[Place]:
        """Those of up to `slab_limit` bytes may go into slabs."""
        keys = side_by_side(_Bytes, arrays)
        total, room = sum(key.data.size for key in keys), SLAB_BYTES
        if total <= _MOST_COPIED_BYTES:
            room = max(room, total // _SLABS_OF_A_LARGE_MODEL)
        largest = min(slab_limit, room // (2 if total <= _MOST_COPIED_BYTES else 4))
        self._add_slabs((key for key in keys if 0 < largest >= key.data.size), room)
        return [self._in_slabs.get(key) or self._blob(key) for key in keys]

    def program(self, program: Program) -> int:
        return self.programs.setdefault(program, len(self.programs))

    def _blob(self, key: _Bytes) -> Place:
        place = self._alone.setdefault(key, Place("weight", len(self.blobs)))
        if place.index == len(self.blobs):
            self.blobs.append(key.data.data)
        return place

    def _add_slabs(self, keys: Iterable[_Bytes], room: int) -> None:
        """Stores weights several to a blob, since each buffer adds a microsecond to a launch that takes it.

        A short slab ends where a checksum says so, so models that share a run of layers share most of them.
        """
        slab: dict[_Bytes, None] = {}
        size = 0
        for key in keys:
            if size + key.data.size > room:
                self._add_slab(slab)
                slab, size = {}, 0
            if key not in slab and key not in self._in_slabs and key not in self._alone:
                slab[key] = None
                is_last = room == SLAB_BYTES and not key.checksum % _WEIGHTS_PER_SLAB
                size = room if is_last else size + key.data.size
        self._add_slab(slab)

    def _add_slab(self, members: Collection[_Bytes]) -> None:
        parts, end = [], 0
        for key in members:
            parts += [np.zeros(-end % SLAB_ALIGNMENT, np.uint8), key.data]
            start = round_up(end, SLAB_ALIGNMENT)
            self._in_slabs[key], end = Place("weight", len(self.blobs), start), start + key.data.size
        if members:
            slab = np.concatenate(parts)
            for key in members:  # so that the keys hold no second copy
                key.data = slab[self._in_slabs[key].offset :][: key.data.size]
            self.blobs.append(slab.data)
