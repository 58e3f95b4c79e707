"""The blobs and programs of a bundle. Equal ones are stored once, whichever plan brings them."""

import zlib
from collections.abc import Collection, Iterable

import numpy as np

from cldnnc.common.arithmetic import round_up
from cldnnc.common.threads import side_by_side
from cldnnc.ir.dtypes import Array
from cldnnrt.format import Place, Program

_SLAB_ALIGNMENT = 128
_WEIGHTS_PER_SLAB = 24  # on average
_MAX_SLAB_BYTES = 64 << 20


class _Bytes:
    """An array's bytes in row-major order, as a key that is checksummed once."""

    def __init__(self, values: Array) -> None:
        self.data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self.checksum = zlib.crc32(self.data.data)

    def __hash__(self) -> int:
        return self.checksum

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bytes) and np.array_equal(self.data, other.data)


class Pool:
    def __init__(self) -> None:
        self.blobs: list[memoryview] = []
        self.programs: dict[Program, int] = {}
        self._alone: dict[_Bytes, Place] = {}
        self._in_slabs: dict[_Bytes, Place] = {}

    def blob(self, values: Array) -> int:
        """The number of the blob that holds just `values`."""
        return self._blob(_Bytes(values)).index

    def weights(self, arrays: Iterable[Array], in_slabs: bool) -> list[Place]:
        keys = side_by_side(_Bytes, arrays)
        if in_slabs:
            self._add_slabs(keys)
        return [self._in_slabs.get(key) or self._blob(key) for key in keys]

    def program(self, program: Program) -> int:
        return self.programs.setdefault(program, len(self.programs))

    def _blob(self, key: _Bytes) -> Place:
        place = self._alone.setdefault(key, Place("weight", len(self.blobs)))
        if place.index == len(self.blobs):
            self.blobs.append(key.data.data)
        return place

    def _add_slabs(self, keys: Iterable[_Bytes]) -> None:
        """Stores weights several to a blob, since each buffer adds a microsecond to a launch that takes it.

        A slab ends where a checksum says so. Models that share a run of layers thus share most of its slabs.
        """
        slab: dict[_Bytes, None] = {}
        size = 0
        for key in keys:
            if size + key.data.size > _MAX_SLAB_BYTES:
                self._add_slab(slab)
                slab, size = {}, 0
            is_new = key not in slab and key not in self._in_slabs and key not in self._alone
            if is_new and key.data.size <= _MAX_SLAB_BYTES // 2:
                slab[key] = None
                size = size + key.data.size if key.checksum % _WEIGHTS_PER_SLAB else _MAX_SLAB_BYTES
        self._add_slab(slab)

    def _add_slab(self, members: Collection[_Bytes]) -> None:
        parts, end = [], 0
        for key in members:
            parts += [np.zeros(-end % _SLAB_ALIGNMENT, np.uint8), key.data]
            start = round_up(end, _SLAB_ALIGNMENT)
            self._in_slabs[key], end = Place("weight", len(self.blobs), start), start + key.data.size
        if members:
            slab = np.concatenate(parts)
            for key in members:  # so that the keys hold no second copy
                key.data = slab[self._in_slabs[key].offset :][: key.data.size]
            self.blobs.append(slab.data)
