"""Loading bundles on a device, alone or with shared memory."""

import threading
from contextlib import AbstractContextManager
from functools import partial
from weakref import WeakSet

import pyopencl as cl

from . import devices, driver, targets
from .arena import Arena
from .container import Container, Source
from .errors import Error
from .fallback import Fallback
from .memory import Pool
from .model import Model


def load(
    source: Source,
    device: devices.Request = None,
    *,
    digest: str | None = None,
    verify: bool | None = None,
    timeout: float | None = None,
) -> Model:
    """Loads a bundle on an engine of its own. See `Engine` and `Engine.load` for the options."""
    container = Container(source, digest)
    best, _ = targets.choose(container.contents, devices.matching(device))
    engine = Engine(device if isinstance(device, cl.Context) else best)
    engine._reopen = _loader(device, best)
    return engine._load(container, verify, timeout)


def _loader(request: devices.Request, found: devices.Device) -> partial[Model]:
    """How another process finds a device for the same request."""
    return partial(load, device=request if isinstance(request, str | int | None) else found.name)


class Engine(AbstractContextManager["Engine"]):
    """A device whose models share one arena and equal weights, and take turns.

    `device` is part of a name, an index, "cpu", "gpu", or a `pyopencl.Context` of the caller's.
    """

    def __init__(self, device: devices.Request = None) -> None:
        with driver.using("opening it"):
            self.device = devices.best(device)
            handle = self.device.handle
            self.context = device if isinstance(device, cl.Context) else driver.shared_context(handle)
            self._arena = Arena(Pool(self.device, self.context))
        self._reopen = _loader(device, self.device)
        self._models: WeakSet[Model] = WeakSet()
        self._models_lock = threading.Lock()
        self._closed = False
        driver.owners.add(self)

    @property
    def device_bytes(self) -> int:
        """All device memory that the engine's models and their clones hold."""
        return self._arena.pool.bytes_held

    def load(
        self,
        source: Source,
        *,
        digest: str | None = None,
        verify: bool | None = None,
        timeout: float | None = None,
    ) -> Model:
        """Loads a bundle from a path or bytes.

        `digest` is the SHA-256 that the file must have. `timeout` is the seconds that each run may take.
        A plan with goldens tests itself when it is built, once for each device and driver. `verify=False`
        skips that, and `verify=True` tests every plan now and refuses one without goldens.
        """
        return self._load(Container(source, digest), verify, timeout)

    def close(self) -> None:
        """Closes every model of the engine."""
        self._closed = True
        if not driver.forked():
            with self._arena.lock, self._models_lock:  # a load that is under way finishes first
                models = list(self._models)
            for model in models:
                model.close()
            with driver.using("closing the engine"), self._arena.lock:
                self._arena.fit()  # drops the share of models that were never closed

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, container: Container, verify: bool | None, timeout: float | None) -> Model:
        with self._arena.turn("loading the model"):
            if self._closed:
                raise Error("the engine is closed")
            return Model(self, Fallback(container, self._arena, verify), timeout)
