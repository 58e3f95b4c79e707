"""Work on many weights at once. numpy and zlib let go of the interpreter while they pass over one."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from threadpoolctl import threadpool_limits

from cldnnrt.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 4  # more would only wait for memory


_lock, _pinned = threading.Lock(), list[threadpool_limits]()


@contextmanager
def repeatable_sums() -> Iterator[None]:
    """Keeps BLAS to one thread, since the order of its sums, and so a bundle's bytes, depend on how many."""
    with _lock:
        _pinned.append(_pinned[0] if _pinned else threadpool_limits(1, "blas"))
    try:
        yield
    finally:
        with _lock:  # compiles in several threads share the one setting
            limits = _pinned.pop()
            if not _pinned:
                limits.restore_original_limits()


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(in_threads(threads, function, list(items)))
