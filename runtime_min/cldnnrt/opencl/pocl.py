"""What PoCL needs of the machine: a cache with room, and a linker for each kernel at its first launch.

Without them it aborts the process, or from version 7 on fails the launch and names no cause.
"""

import atexit
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from glob import escape
from pathlib import Path

from ..errors import DeviceError
from ..format import Launch

PLATFORM = "Portable Computing Language"
_BUILD_BYTES = 2 << 20  # every build writes the preprocessed source, even one that is in the cache
_KERNEL_BYTES = 64 << 10
_TICK_SECONDS = 0.02  # by which the time of a file may lag the clock
_FULL = (errno.ENOSPC, errno.EDQUOT)
_cache = _workplace = Path()  # where its kernels are kept, and the folder that it is told of


def find_cache(user_cache: Path) -> None:
    """Call before PoCL starts. It shows no device if its cache is read-only, and builds nothing if full."""
    global _cache, _workplace
    _cache = _workplace = Path(os.environ.get("POCL_CACHE_DIR") or user_cache / "pocl" / "kcache").absolute()
    if not (error := _lack_of_room(_cache, 2 * _BUILD_BYTES)):
        return
    for parent in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/dev/shm")):
        if Path(parent).is_dir() and not _lack_of_room(Path(parent), 2 * _BUILD_BYTES):
            os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="cldnn-pocl-", dir=parent)
            _workplace, owner = Path(os.environ["POCL_CACHE_DIR"]), os.getpid()
            atexit.register(_remove_workplace, owner)
            if error.errno in _FULL:  # what it has compiled stays in use
                for folder in _cache.glob("??"):
                    (_workplace / folder.name).symlink_to(folder)
            else:
                _cache = _workplace
            return


def obstacle(version: str, kernels: int = 1) -> str | None:
    """Why PoCL could not compile that many kernels."""
    return _no_room(_cache, kernels * _KERNEL_BYTES + 4 * _KERNEL_BYTES) or _no_linker(version)


def require_room_to_build(source: str) -> None:
    if cause := _no_room(_workplace, _BUILD_BYTES + 2 * len(source)):
        raise DeviceError(f"the kernels cannot be built: {cause}")


def require_compiler(version: str, kernels: int) -> None:
    # From version 7 on, a launch can safely find out whether there is a linker somewhere else.
    cause = obstacle(version, kernels)
    if cause and (re.search(r"PoCL [1-6]\.|pocl [1-6]\.", version) or cause != _no_linker(version)):
        raise DeviceError(f"the kernels cannot be compiled: {cause}")


def count_uncompiled(launches: Iterable[Launch], built_at: float) -> int:
    """Of one program's launches. PoCL marks a program's folder in the cache each time that it builds it."""
    folders = []
    for mark in _workplace.glob("??/*/last_accessed"):
        with suppress(OSError):
            if mark.stat().st_mtime >= built_at - _TICK_SECONDS:
                folders.append(mark.parent)
    wanted = {_library_pattern(launch) for launch in launches}
    return min((sum(not any(folder.glob(each)) for each in wanted) for folder in folders), default=0)


def _library_pattern(launch: Launch) -> str:
    sizes = "-".join(map(str, (*launch.local_size, 1, 1)[:3])) + "-" if launch.local_size else "[1-9]"
    return f"{escape(launch.kernel)}/{sizes}*/*.so"


def _remove_workplace(owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(_workplace, ignore_errors=True)


def _no_linker(version: str) -> str | None:
    beside_clang = "/usr/bin" if "debian" in version else "/usr/local/bin"
    if shutil.which("ld") or shutil.which("ld", path=beside_clang):
        return None
    return "PoCL needs the linker `ld`, which is not on the PATH; install binutils"


def _no_room(folder: Path, size: int) -> str | None:
    if not (error := _lack_of_room(folder, size)):
        return None
    return (
        f"PoCL cannot write to its cache {str(folder)!r}: {error.strerror}; make room, or set POCL_CACHE_DIR"
    )


def _lack_of_room(folder: Path, size: int) -> OSError | None:
    """Only an attempt sees quotas and limits too."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        return None if error.errno in (errno.EOPNOTSUPP, errno.EINVAL) else error
    return None
