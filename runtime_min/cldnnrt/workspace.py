"""The arenas of an engine or a clone, one on each device in use, and the turns that threads take."""

import os
import threading
import time
from typing import Any
from weakref import WeakValueDictionary

from .arena import Arena
from .device import Device
from .errors import DeviceError
from .native.arena import NativeArena, NativePool


class Workspace:
    def __init__(self, context: Any = None, original: "Workspace | None" = None) -> None:
        self.lock = threading.RLock()
        self.is_wanted = False  # by a fork
        self.arenas: dict[Device, Arena] = {}
        self._context, self._original = context, original
        _every[object()] = self

    def arena(self, device: Device) -> Arena:
        if device not in self.arenas:
            if self._original:
                arena = self._original.arena(device).clone()
            elif device.is_native:
                arena = NativeArena(NativePool(device))
            else:
                from .opencl.arena import DriverArena

                arena = DriverArena.on(device, self._context)
            self.arenas = {device: arena} | self.arenas  # another thread may be going through the old one
        return self.arenas[device]

    def clone(self) -> "Workspace":
        """With empty arenas, in the same pools."""
        return Workspace(original=self._original or self)


class Turn:
    """Exclusive use of a workspace. Gives the moment, on the monotonic clock, at which `seconds` end.

    As a generator, it would add a microsecond to every run.
    """

    __slots__ = ("_arena", "_doing", "_lock", "_seconds", "_workspace")

    def __init__(
        self, workspace: Workspace, doing: str, seconds: float | None = None, arena: Arena | None = None
    ) -> None:
        """`arena` must be ready for a run."""
        self._workspace, self._doing, self._seconds, self._arena = workspace, doing, seconds, arena

    def __enter__(self) -> float | None:
        seconds, arena, self._lock = self._seconds, self._arena, self._workspace.lock
        deadline = None if seconds is None else time.monotonic() + seconds
        if self._workspace.is_wanted:
            time.sleep(0.001)  # or a busy thread has the lock again before the one that waits has woken
        if not self._lock.acquire(True, -1 if seconds is None else min(max(0, seconds), 1e6)):
            raise DeviceError("the timeout expired while another thread was using the device")
        if arena and (arena.overdue or arena.running or arena.is_lost):
            try:
                arena.require_ready()
            except BaseException as error:
                self.__exit__(None, error, None)
                raise
        return deadline

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error:
                for arena in self._workspace.arenas.values():
                    if failure := arena.failure(error, self._doing):
                        arena.holder = None
                        raise failure from None
        finally:
            self._lock.release()


_every: WeakValueDictionary[object, Workspace] = WeakValueDictionary()
_held = threading.local()


def _before_fork() -> None:
    """Waits for the runs that change a native model's state, so that the child gets it whole."""
    spaces = [space for reference in _every.valuerefs() if (space := reference())]
    _held.locks = []
    for space in sorted(spaces, key=id):
        if any(arena.has_lasting_states for arena in space.arenas.values()):
            try:
                space.is_wanted = True
                space.lock.acquire()
                _held.locks.append(space.lock)
            finally:
                space.is_wanted = False


def _after_fork() -> None:
    while _held.locks:
        _held.locks.pop().release()


def _in_child() -> None:
    _after_fork()
    for space in _every.values():
        is_free = space.lock.acquire(blocking=False)
        if is_free:
            space.lock.release()
        else:  # its holder stayed in the parent
            space.lock = threading.RLock()
        for arena in space.arenas.values():
            arena.after_fork(was_in_use=not is_free)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
