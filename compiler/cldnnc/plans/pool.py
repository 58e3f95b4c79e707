"""The blobs and programs of a bundle. Equal ones are stored once, whichever plan brings them."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import numpy as np

from cldnnc.ir.dtypes import Array
from cldnnrt.format import Place, Program

_SLAB_ALIGNMENT = 128
_WEIGHTS_PER_SLAB = 24  # on average
_MAX_SLAB_BYTES = 64 << 20


class Pool:
    def __init__(self) -> None:
        self.blobs: list[memoryview] = []
        self.programs: dict[Program, int] = {}
        self._by_checksum: dict[tuple[int, int], list[Place]] = {}

    def blob(self, values: Array) -> int:
        """The number of the blob that holds just `values`, in row-major order."""
        data = _bytes_of(values)
        known = self._known(data)
        alone = [place for place in known if self.blobs[place.index].nbytes == data.size]
        return (self._find(data, alone) or self._add_blob(data, known)).index

    def weights(self, values: Array) -> Place:
        data = _bytes_of(values)
        known = self._known(data)
        return self._find(data, known) or self._add_blob(data, known)

    def add_slabs(self, arrays: Iterable[Array]) -> None:
        """Stores weights several to a blob, since each buffer adds a microsecond to a launch that takes it.

        A slab ends where a checksum says so. Models that share a run of layers thus share most of its slabs.
        """
        slab: list[Array] = []
        size = 0
        for data in map(_bytes_of, arrays):
            if size + data.size > _MAX_SLAB_BYTES:
                self._add_slab(slab)
                slab, size = [], 0
            is_new = not self._find(data, self._known(data)) and not any(
                np.array_equal(data, old) for old in slab
            )
            if is_new and data.size <= _MAX_SLAB_BYTES // 2:
                slab.append(data)
                size += data.size
                size = size if zlib.crc32(data.data) % _WEIGHTS_PER_SLAB else _MAX_SLAB_BYTES
        self._add_slab(slab)

    def program(self, program: Program) -> int:
        return self.programs.setdefault(program, len(self.programs))

    def _add_blob(self, data: Array, known: list[Place]) -> Place:
        known.append(Place("weight", len(self.blobs)))
        self.blobs.append(data.data)
        return known[-1]

    def _add_slab(self, members: list[Array]) -> None:
        parts, offset = [], 0
        for data in members:
            parts += [np.zeros(-offset % _SLAB_ALIGNMENT, np.uint8), data]
            offset += -offset % _SLAB_ALIGNMENT
            self._known(data).append(Place("weight", len(self.blobs), offset))
            offset += data.size
        if parts:
            self.blobs.append(np.concatenate(parts).data)

    def _known(self, data: Array) -> list[Place]:
        return self._by_checksum.setdefault((data.size, zlib.crc32(data.data)), [])

    def _find(self, data: Array, places: list[Place]) -> Place | None:
        stored = ((place, self.blobs[place.index][place.offset :][: data.size]) for place in places)
        return next((place for place, known in stored if np.array_equal(data, known)), None)


def _bytes_of(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
