"""Arrays that are mapped from a file."""

import mmap
from contextlib import suppress

import numpy as np
from numpy.lib.array_utils import byte_bounds


def release(array: np.ndarray) -> None:
    """Takes the array's pages out of the process's memory, if a file has them. They come back when read."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not isinstance(owner, memoryview) or not owner.readonly or not isinstance(owner.obj, mmap.mmap):
        return
    origin = byte_bounds(np.frombuffer(owner.obj, np.uint8))[0]
    start, end = (address - origin for address in byte_bounds(array))
    start -= start % mmap.PAGESIZE
    with suppress(AttributeError, OSError, ValueError):  # not every system can
        owner.obj.madvise(mmap.MADV_DONTNEED, start, end - start)
