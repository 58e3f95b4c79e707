"""Work that may go to a pool of threads.

The runtime's pools last as long as the process: NVIDIA's driver keeps memory for each thread that built once.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any


def in_threads(threads: Executor, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Python's pools refuse work once the main thread has returned, though a server's thread may go on."""
    try:
        return threads.map(function, items)
    except RuntimeError:
        return map(function, items)
