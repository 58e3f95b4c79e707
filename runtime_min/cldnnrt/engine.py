"""Loading bundles on a device, alone or with shared memory."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from weakref import WeakSet

import pyopencl as cl

from . import devices, driver, selftest, targets
from .arena import Arena
from .container import Container, Source
from .errors import DeviceError, Error
from .instance import Instance
from .memory import Pool
from .model import Model
from .programs import Programs
from .targets import Target
from .threads import in_threads

_BACKGROUND = ThreadPoolExecutor()


def load(
    source: Source,
    device: devices.Request = None,
    *,
    digest: str | None = None,
    verify: bool = False,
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
        self, source: Source, *, digest: str | None = None, verify: bool = False, timeout: float | None = None
    ) -> Model:
        """Loads a bundle from a path or bytes.

        `digest` is the SHA-256 that the file must have. `verify` self-tests once per bundle, device and
        driver. `timeout` is the seconds that each run may take.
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

    def _load(self, container: Container, verify: bool, timeout: float | None) -> Model:
        _, candidates = targets.choose(container.contents, [self.device])
        failures = []
        with self._arena.turn("loading the model"):
            if self._closed:
                raise Error("the engine is closed")
            for plans in candidates:
                is_last = plans is candidates[-1]
                # A target must prove that it builds while another could still take its place.
                built_now = plans[:1] if len(plans) == 1 or not is_last else []
                try:
                    instance = self._instantiate(container, plans, built_now, verify)
                    return Model(self, instance, timeout, verify)
                except DeviceError as error:
                    failures.append(f"target {plans[0].target!r} failed on {self.device}: {error}")
                if not is_last:
                    warnings.warn(f"{failures[-1]}\nTrying the next target.", RuntimeWarning, stacklevel=3)
        if any(program.substitutions for program in container.contents.programs):
            failures.append("nvidia-sm90 depends on how the driver handles PTX; try --target nvidia-sm80")
        raise DeviceError("\n".join(failures))

    def _instantiate(self, container: Container, plans: Target, built_now: Target, verify: bool) -> Instance:
        programs = Programs(container.contents.programs, self.device, self.context)
        with driver.using("loading the model"), ExitStack() as on_failure:
            building = in_threads(_BACKGROUND, programs.built, built_now)  # while the weights are copied
            instance = Instance(container, plans, programs, self._arena, {})
            on_failure.callback(instance.close)
            container.check_unchanged()  # since its checksum was taken
            for index, _ in enumerate(building):  # raises what a failed build did
                instance.calls(index)
            if verify:
                selftest.verify_once(instance)
            on_failure.pop_all()
        return instance
