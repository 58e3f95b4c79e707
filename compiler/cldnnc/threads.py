"""Work on many weights at once. numpy and zlib let go of the interpreter while they pass over one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cldnnrt.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 4  # more would only wait for memory


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(in_threads(threads, function, list(items)))
