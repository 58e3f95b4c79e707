"""Loading bundles on a device, alone or with shared memory."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Self
from weakref import WeakSet

import pyopencl as cl

from . import cache, devices, driver, selftest, targets
from .container import Container, Source, read
from .devices import Device
from .errors import BundleError, DeviceError, Error
from .instance import Instance
from .memory import Arena, Pool
from .model import Model
from .programs import Programs

DeviceRequest = str | int | Device | cl.Context | None


def load(
    source: Source,
    device: DeviceRequest = None,
    *,
    digest: str | None = None,
    verify: bool = False,
    timeout: float | None = None,
) -> Model:
    """Loads a bundle on an engine of its own. See `Engine` and `Engine.load` for the options."""
    container = read(source, digest)
    chosen = device
    if not isinstance(device, Device | cl.Context):
        chosen, _ = targets.choose(container.contents, devices.matching(device))
    engine = Engine(chosen)
    engine._request = device
    return engine._load(container, verify, timeout)


class Engine:
    """A device whose models share one arena and equal weights, and take turns.

    `device` is part of a name, an index, "cpu", "gpu", or a `pyopencl.Context` of the caller's.
    """

    def __init__(self, device: DeviceRequest = None) -> None:
        driver.platforms()
        with driver.reporting("opening it"):
            if isinstance(device, cl.Context):
                self.device, self.context = devices.describe(device.devices[0]), device
            else:
                self.device = device if isinstance(device, Device) else devices.best(device)
                self.context = driver.shared_context(self.device.handle)
            self._arena = Arena(Pool(self.device, self.context))
        self._request = device
        self._models: WeakSet[Model] = WeakSet()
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
        return self._load(read(source, digest), verify, timeout)

    def close(self) -> None:
        """Closes every model of the engine."""
        self._closed = True
        if not driver.forked():
            with self._arena.pool.lock:
                models = list(self._models)
            for model in models:
                model.close()
            with self._arena.lock:
                self._arena.leave(self)  # also drops the share of models that were never closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adopt(self, model: Model) -> Model:
        with self._arena.pool.lock:
            self._models.add(model)
        return model

    def _reopener(self, source: Any, digest: str, verify: bool, timeout: float | None) -> Callable[[], Model]:
        request = self._request if isinstance(self._request, str | int | None) else self.device.name
        return partial(load, source, request, digest=digest, verify=verify, timeout=timeout)

    def _load(self, container: Container, verify: bool, timeout: float | None) -> Model:
        driver.refuse_after_fork()
        if self._closed:
            raise Error("the engine is closed")
        _, candidates = targets.choose(container.contents, [self.device])
        failures = []
        for plans in candidates:
            is_last = plans is candidates[-1]
            try:
                with self._arena.lock, driver.reporting("loading the model"):
                    instance = self._instantiate(container, plans, verify, must_build=not is_last)
                    return self._adopt(Model(self, instance, timeout, verify))
            except DeviceError as error:
                failures.append(f"target {plans[0].target!r} failed on {self.device}: {error}")
            if not is_last:
                warnings.warn(
                    f"{failures[-1]}\nTrying the bundle's next target.", RuntimeWarning, stacklevel=3
                )
        if any(program.substitutions for program in container.contents.programs):
            failures.append("nvidia-sm90 depends on how the driver handles PTX; try --target nvidia-sm80")
        raise DeviceError("\n".join(failures))

    def _instantiate(
        self, container: Container, plans: targets.Target, verify: bool, must_build: bool
    ) -> Instance:
        if self._arena.is_overdue():
            raise DeviceError("the device is still busy with a run whose timeout expired")
        if verify and not all(map(selftest.has_goldens, plans)):
            raise BundleError(f"{container.name} cannot be verified: it {selftest.NO_GOLDENS}")
        programs = Programs(container.contents.programs, self.device, self.context)
        builds_now = must_build or len(plans) == 1
        needed = [launch.program for launch in plans[0].launches if builds_now]
        with ThreadPoolExecutor(1) as builder:  # while the weights are copied
            built = driver.in_threads(builder, programs.get, [needed])
            instance = Instance(container, plans, programs, self._arena)
        with ExitStack() as on_failure:
            on_failure.callback(instance.close)
            next(built)
            container.check_unchanged()  # since its checksum was taken
            if builds_now:
                instance.replay(0)
            if verify:
                self._verify_once(instance)
            on_failure.pop_all()
        return instance

    def _verify_once(self, instance: Instance) -> None:
        record = cache.entry(self.device, "verified", instance.container.digest, instance.plans[0].target)
        if cache.fetch(record) is None:
            report = selftest.run(instance)
            if not report:
                raise DeviceError(f"the self-test gave a wrong answer:\n{report}")
            cache.store(record, b"passed")
