"""The way into OpenCL: its errors as DeviceError, and a guard against using it after a fork."""

import atexit
import ctypes
import linecache
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

import pyopencl as cl

from .errors import DeviceError

_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_opened_by: int | None = None
owners: WeakSet[object] = WeakSet()  # what holds OpenCL objects


def keep_for_ever(value: object) -> None:
    """Not even the interpreter's exit frees it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _abandon_owners() -> None:
    """A forked child that freed them, even on exit, would end its parent's context on NVIDIA's driver."""
    for owner in owners:
        keep_for_ever(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_owners)


def forked() -> bool:
    """Whether OpenCL was opened by a parent process. Drivers hang when a child goes on using it."""
    return _opened_by not in (None, os.getpid())


def refuse_after_fork() -> None:
    if forked():
        raise DeviceError(
            "OpenCL was in use before this process was forked, and does not survive a fork; "
            "start workers with multiprocessing's 'spawn' method, or fork before loading any model"
        )


def in_threads(
    threads: Executor, function: Callable[[_Item], _Result], items: Sequence[_Item]
) -> Iterator[_Result]:
    """Python's pools refuse work once the main thread has returned, though a server's thread may go on."""
    try:
        return threads.map(function, items)
    except RuntimeError:
        return map(function, items)


def user_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111


def platforms() -> list[cl.Platform]:
    global _opened_by
    refuse_after_fork()
    if _opened_by is None:
        _give_pocl_a_cache()
        # With this optimisation, PoCL 7 computes wrong values in kernels that have barriers.
        os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")
        # Making a kernel would open pyopencl's database of pickles, and fail if it is damaged or read-only.
        cl._PYOPENCL_NO_CACHE = True
        _opened_by = os.getpid()
    try:
        return list(cl.get_platforms())
    except cl.Error:  # the loader reports "no driver" as an error
        return []


def _give_pocl_a_cache() -> None:
    """PoCL shows no device at all when it cannot write to its cache, as under a read-only home."""
    if "POCL_CACHE_DIR" in os.environ:
        return
    folder = user_cache_folder() / "pocl"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        os.environ["POCL_CACHE_DIR"] = scratch = tempfile.mkdtemp(prefix="cldnn-pocl-")
        atexit.register(_remove_scratch, scratch)


def _remove_scratch(folder: str) -> None:
    if not forked():
        shutil.rmtree(folder, ignore_errors=True)


@cache
def shared_context(device: cl.Device) -> cl.Context:
    """One context per device, so that device arrays pass between models."""
    context = cl.Context([device])
    keep_for_ever(context)  # as in _abandon_owners
    return context


def new_kernel(program: cl._cl._Program, name: str) -> cl.Kernel:
    """pyopencl generates Python for each kernel, and would leave its text in `linecache` for ever."""
    known = set(linecache.cache)
    kernel = cl.Kernel(program, name)
    for added in set(linecache.cache) - known:
        linecache.cache.pop(added, None)
    return kernel


def device_error(error: cl.Error, doing: str) -> DeviceError:
    cause = "ran out of memory" if error.code in _OUT_OF_MEMORY else "failed or was lost"
    return DeviceError(f"the device {cause} while {doing}: {error}")


@contextmanager
def reporting(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise device_error(error, doing) from None
