"""The way into OpenCL: its errors as DeviceError, and a guard against using it after a fork."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from weakref import WeakSet

import pyopencl as cl

from ..cache import user_cache_folder
from ..errors import DeviceError
from ..threads import keep_for_ever
from . import pocl

_CODES = cl.status_code
_OUT_OF_MEMORY = (_CODES.MEM_OBJECT_ALLOCATION_FAILURE, _CODES.OUT_OF_HOST_MEMORY, _CODES.INVALID_BUFFER_SIZE)
_opened_by: int | None = None
owners: WeakSet[object] = WeakSet()  # what holds OpenCL objects


if hasattr(os, "register_at_fork"):
    # A child that freed them, even on exit, would end its parent's context on NVIDIA's driver.
    os.register_at_fork(after_in_child=lambda: keep_for_ever(list(owners)))


def forked() -> bool:
    """Whether OpenCL was opened by a parent process. Drivers hang when a child goes on using it."""
    return _opened_by not in (None, os.getpid())


def refuse_after_fork() -> None:
    if forked():
        raise DeviceError(
            "OpenCL was in use before this process was forked, and does not survive a fork; "
            "start workers with multiprocessing's 'spawn' method, or fork before loading any model"
        )


def device_error(error: cl.Error, doing: str) -> DeviceError:
    cause = "ran out of memory" if error.code in _OUT_OF_MEMORY else "failed or was lost"
    return DeviceError(f"the device {cause} while {doing}: {error}")


@contextmanager
def using(doing: str) -> Iterator[None]:
    refuse_after_fork()
    try:
        yield
    except cl.Error as error:
        raise device_error(error, doing) from None


def platforms() -> list[cl.Platform]:
    global _opened_by
    if _opened_by is None:
        pocl.find_cache(user_cache_folder())
        # With this optimisation, PoCL 7 computes wrong values in kernels that have barriers.
        os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")
        # Making a kernel would open pyopencl's database of pickles, and fail if it is damaged or read-only.
        cl._PYOPENCL_NO_CACHE = True
        _opened_by = os.getpid()
    refuse_after_fork()
    with suppress(cl.Error):  # the loader reports "no driver" as an error
        return list(cl.get_platforms())
    return []


@cache
def shared_context(device: cl.Device) -> cl.Context:
    """One context per device, so that device arrays pass between models. It outlives a fork like `owners`."""
    context = cl.Context([device])
    keep_for_ever(context)
    return context
