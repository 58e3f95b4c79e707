"""Builds a bundle's programs, through the cache of binaries."""

import re
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyopencl as cl
from pyopencl._cl import _Program

from . import cache, driver
from .devices import Device
from .errors import DeviceError, Error
from .format import Program

Built = _Program  # the bare class: pyopencl's wrapper adds build options and a cache of its own
_POCL = "Portable Computing Language"


class Programs:
    """The programs of one bundle on one device, each built once."""

    def __init__(self, sources: tuple[Program, ...], device: Device, context: cl.Context) -> None:
        self._sources, self._device, self._context = sources, device, context
        self._built: dict[int, Built] = {}
        self._lock = threading.Lock()

    def get(self, indices: Iterable[int]) -> dict[int, Built]:
        with self._lock:
            missing = sorted(set(indices) - self._built.keys())
            sources = [self._sources[index] for index in missing]
            if len(missing) > 1 and self._device.compute_capability is not None:
                with ThreadPoolExecutor() as threads:
                    built = list(driver.in_threads(threads, self._build, sources))
            else:
                built = [self._build(source) for source in sources]
            self._built.update(zip(missing, built, strict=True))
            return dict(self._built)

    def store_all(self) -> None:
        """Caches every program built so far, with whatever the driver compiled at its launches."""
        with self._lock:
            for index, built in self._built.items():
                path = self._entry(self._sources[index])
                if cache.fetch(path) is None and not cache.store(path, _binary(built)):
                    raise Error(f"cannot write to the cache {str(path.parent)!r}; set CLDNN_CACHE_DIR")

    def _entry(self, program: Program) -> Path:
        return cache.entry(self._device, program.source, program.options, program.substitutions)

    def _build(self, program: Program) -> Built:
        path = self._entry(program)
        if binary := cache.fetch(path):
            with suppress(cl.Error, DeviceError):  # a stale binary is built again from source
                return self._from_binary(binary, program.options)
        built = self._finish(Built(self._context, program.source), program.options, program.source)
        if program.substitutions:
            built = self._from_binary(_substitute(_binary(built), program), program.options)
        # Asking PoCL for a binary compiles every kernel a second time, and it keeps a cache of its own.
        if self._device.platform != _POCL:
            cache.store(path, _binary(built))
        return built

    def _from_binary(self, binary: bytes, options: str) -> Built:
        return self._finish(Built(self._context, [self._device.handle], [binary]), options)

    def _finish(self, built: Built, options: str, source: str = "") -> Built:
        try:
            built._build(options=options.encode(), devices=[self._device.handle])
        except cl.Error as error:
            log = built.get_build_info(self._device.handle, cl.program_build_info.LOG)
            # A user's kernel names its origin, which the log leaves out for bad options and missing symbols.
            origin = "".join(f" of {name}" for name in re.findall(r'\A#line 1 "(.*)"', source))
            raise DeviceError(
                f"the kernels{origin} do not build: {error}. The driver's log:\n{log}"
            ) from None
        return built


def _binary(built: Built) -> bytes:
    binaries: list[bytes] = built.get_info(cl.program_info.BINARIES)  # type: ignore[assignment]
    return max(binaries, key=len)  # empty for the context's other devices


def _substitute(binary: bytes, program: Program) -> bytes:
    for old, new in program.substitutions:
        if not old or old.encode() not in binary:
            raise DeviceError(f"the driver's binary lacks the text {old!r} that this target must replace")
        binary = binary.replace(old.encode(), new.encode())
    return binary
