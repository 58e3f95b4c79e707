"""The blobs and programs of a bundle. Equal ones are stored once, whichever plan brings them."""

from __future__ import annotations

import zlib

import numpy as np

from cldnnc.ir.dtypes import Array
from cldnnrt.format import Program


class Pool:
    def __init__(self) -> None:
        self.blobs: list[memoryview] = []
        self.programs: dict[Program, int] = {}
        self._by_checksum: dict[tuple[int, int], list[int]] = {}

    def blob(self, values: Array) -> int:
        """The number of the blob that holds `values` in row-major order."""
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        similar = self._by_checksum.setdefault((data.size, zlib.crc32(data.data)), [])
        for number in similar:
            if np.array_equal(data, self.blobs[number]):
                return number
        similar.append(len(self.blobs))
        self.blobs.append(data.data)
        return similar[-1]

    def program(self, program: Program) -> int:
        return self.programs.setdefault(program, len(self.programs))
