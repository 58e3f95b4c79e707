"""What differs between operating systems: memory and its protection, threads, and the machine's size."""

import ctypes
import mmap
import os
import sys
import weakref
from ctypes import byref, c_size_t, c_ulong, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DeviceError

Bytes = NDArray[np.uint8]
_HUGE_PAGE_BYTES = 2 << 20
_MADV_COLLAPSE = 25  # from Linux 6.1
_STACK_BYTES = 256 << 10  # kernels run in their scratch, and not on it


def address_of(memory: NDArray[Any]) -> int:
    return int(memory.__array_interface__["data"][0])


def allocate(size: int) -> Bytes:
    """Zeros from the start of a page, of which a forked process gets its own copy."""
    spare = _HUGE_PAGE_BYTES if size >= _HUGE_PAGE_BYTES else 0
    try:
        memory = _pages(max(size, 1) + spare)
    except (OSError, OverflowError):
        raise DeviceError(f"out of memory: the system refuses {size:,} bytes") from None
    memory = memory[-address_of(memory) % (spare or 1) :][:size]
    use_huge_pages(memory, True)
    return memory


def use_huge_pages(memory: Bytes, is_wanted: bool) -> None:
    if memory.size >= _HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        _system.madvise(*_range(memory), mmap.MADV_HUGEPAGE if is_wanted else mmap.MADV_NOHUGEPAGE)


def occupy(memory: Bytes) -> None:
    """Makes the system provide all its pages now."""
    use_huge_pages(memory, True)
    if sys.platform == "linux":  # where one small page is in use, the others around it would be small too
        memory[::_HUGE_PAGE_BYTES] |= 0
        _system.madvise(*_range(memory), _MADV_COLLAPSE)
    memory[:: mmap.PAGESIZE] |= 0


def discard(memory: Bytes) -> None:
    """Gives back the whole pages of a part of an allocation. They stay mapped."""
    pages = memory[-address_of(memory) % mmap.PAGESIZE :]
    if pages.size >= mmap.PAGESIZE:
        _discard(pages[: pages.size - pages.size % mmap.PAGESIZE])


def allocate_stack(size: int) -> Bytes:
    """With a page below it that stops an overflow."""
    try:
        memory = _pages(mmap.PAGESIZE + size)
        _protect(memory[: mmap.PAGESIZE], _NO_ACCESS)
    except OSError:
        raise DeviceError(f"out of memory: the system refuses a thread's {size:,} bytes") from None
    return memory[mmap.PAGESIZE :]


def load_code(code: bytes | memoryview) -> Bytes:
    """The memory is first only writable, and then only executable."""
    try:
        memory = _pages(max(len(code), 1))
        memory[: len(code)] = np.frombuffer(code, np.uint8)
        _protect(memory, _EXECUTE)
    except OSError as error:
        raise DeviceError(f"the system does not let this process load machine code: {error}") from None
    _forget_instructions(memory)
    return memory


def _range(memory: Bytes) -> tuple[c_void_p, c_size_t]:
    return c_void_p(address_of(memory)), c_size_t(memory.size)


if sys.platform == "win32":
    _system = ctypes.WinDLL("kernel32", use_last_error=True)
    _system.CreateThread.restype = _system.VirtualAlloc.restype = c_void_p
    _NO_ACCESS, _READ_WRITE, _EXECUTE = 0x01, 0x04, 0x20
    _COMMIT, _RELEASE, _RESET, _ONLY_RESERVE_STACK = 0x3000, 0x8000, 0x80000, 0x10000
    _THIS_PROCESS = c_void_p(-1)
    yield_core = _system.SwitchToThread

    def _pages(size: int) -> Bytes:
        if not (address := _system.VirtualAlloc(None, c_size_t(size), _COMMIT, _READ_WRITE)):
            raise ctypes.WinError(ctypes.get_last_error())
        owner = (ctypes.c_uint8 * size).from_address(address)
        weakref.finalize(owner, _system.VirtualFree, c_void_p(address), None, _RELEASE).atexit = False
        return np.frombuffer(owner, np.uint8)

    def _discard(pages: Bytes) -> None:
        _system.VirtualAlloc(*_range(pages), _RESET, _READ_WRITE)

    def _protect(memory: Bytes, access: int) -> None:
        if not _system.VirtualProtect(*_range(memory), access, byref(c_ulong())):
            raise ctypes.WinError(ctypes.get_last_error())

    def _forget_instructions(memory: Bytes) -> None:
        _system.FlushInstructionCache(_THIS_PROCESS, *_range(memory))

    def start_thread(function: int, argument: int) -> c_void_p | None:
        size, routine = c_size_t(_STACK_BYTES), c_void_p(function)
        handle = _system.CreateThread(None, size, routine, c_void_p(argument), _ONLY_RESERVE_STACK, None)
        return c_void_p(handle) if handle else None

    def join_thread(thread: c_void_p) -> None:
        _system.WaitForSingleObject(thread, -1)
        _system.CloseHandle(thread)

    def allowed_cores() -> int:
        own, total = c_size_t(), os.cpu_count() or 1
        _system.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(c_size_t()))
        return own.value.bit_count() or total

    def memory_bytes() -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its size
        _system.GlobalMemoryStatusEx(status)
        return int(status[1])

else:
    _system = ctypes.CDLL(None, use_errno=True)
    _NO_ACCESS, _EXECUTE = 0, mmap.PROT_READ | mmap.PROT_EXEC
    yield_core = _system.sched_yield

    def _pages(size: int) -> Bytes:
        return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)

    def _discard(pages: Bytes) -> None:
        _system.madvise(*_range(pages), mmap.MADV_DONTNEED)

    def _protect(memory: Bytes, access: int) -> None:
        if _system.mprotect(*_range(memory), access):
            raise OSError(os.strerror(ctypes.get_errno()))

    def _forget_instructions(memory: Bytes) -> None:
        """Linux does this itself, when it first makes a page executable."""
        if sys.platform == "darwin":
            _system.sys_icache_invalidate(*_range(memory))

    def start_thread(function: int, argument: int) -> c_void_p | None:
        """Not one of Python's, which gevent would turn into a greenlet that blocks all others."""
        thread, attributes = c_void_p(), (ctypes.c_uint64 * 16)()
        _system.pthread_attr_init(attributes)
        _system.pthread_attr_setstacksize(attributes, c_size_t(_STACK_BYTES))
        given = c_void_p(function), c_void_p(argument)
        # The thread-local variables of a process's libraries may not fit a small stack.
        failed = all(_system.pthread_create(byref(thread), each, *given) for each in (attributes, None))
        _system.pthread_attr_destroy(attributes)
        return None if failed else thread

    def join_thread(thread: c_void_p) -> None:
        _system.pthread_join(thread, None)

    def allowed_cores() -> int:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def memory_bytes() -> int:
        return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
