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
    """Loads a bundle on an engine of its own, and returns a `Model`.

    Args:
        source: a path, or the bundle's bytes.
        device: part of a name, an index, "cpu", "gpu", or a `pyopencl.Context` of the caller's.
        digest: the SHA-256 that the file must have.
        verify: by default, a plan with goldens tests itself when it is first built. False tests nothing.
            True tests now every plan that has not passed before, and refuses one without goldens.
        timeout: the seconds that each run may take, without the building and testing of its plan.
    """
    container = Container(source, digest)
    best, _ = targets.choose(container.contents, devices.matching(device))
    engine = Engine(device if isinstance(device, cl.Context) else best)
    engine._reopen = _loader(device, best)
    return engine._load(container, verify, timeout)


def _loader(request: devices.Request, found: devices.Device) -> partial[Model]:
    """How another process finds a device for the same request."""
    return partial(load, device=request if isinstance(request, str | int | None) else found.name)


class Engine(AbstractContextManager["Engine"]):
    """A device, named as for `load`, whose models share one arena and equal weights, and take turns."""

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
        """The device memory of all its models and their clones, without the driver's own."""
        return self._arena.pool.bytes_held

    def load(
        self,
        source: Source,
        *,
        digest: str | None = None,
        verify: bool | None = None,
        timeout: float | None = None,
    ) -> Model:
        """Loads a bundle on this engine. The arguments are those of `cldnnrt.load`."""
        return self._load(Container(source, digest), verify, timeout)

    def close(self) -> None:
        """Closes every model of the engine, as the end of a `with` block does."""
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
