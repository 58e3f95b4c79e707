"""Work that may go to a pool of threads, and memory that other threads may still be using.

The runtime's pools last as long as the process: NVIDIA's driver keeps memory for each thread that built once.
"""

import ctypes
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any

_BYTES_PER_THREAD = 4 << 20


def in_threads(threads: Executor, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Python's pools refuse work once the main thread has returned, though a server's thread may go on."""
    try:
        return threads.map(function, items)
    except RuntimeError:
        return map(function, items)


def in_parts(function: Callable[[slice], Any], sizes: Sequence[int], threads: int) -> list[Any]:
    """The results for stretches of about equal bytes. Its threads end with it, so a fork loses none."""
    ends = list(accumulate(sizes, initial=0))
    if (count := min(threads, ends[-1] // _BYTES_PER_THREAD)) < 2:
        return [function(slice(0, len(sizes)))]
    edges = (*(bisect_left(ends, ends[-1] * part // count) for part in range(count)), len(sizes))
    first, *others = (slice(*pair) for pair in pairwise(edges))
    with ThreadPoolExecutor(count - 1) as pool:
        results = in_threads(pool, function, others)
        return [function(first), *results]


def keep_for_ever(value: object) -> None:
    """Not even the interpreter's exit frees it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def let_go(value: object) -> None:
    """Undoes `keep_for_ever`."""
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(value))
