"""The calls that users make. An engine and its models refer to one another, so they share a module."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
import pyopencl as cl

from . import devices, driver, selftest, targets
from .arena import Arena, Turn
from .container import Container, Source
from .errors import Error
from .fallback import Fallback
from .inputs import check_on_device, select, signature
from .instance import Instance
from .memory import Pool
from .run import Arrays, Run, aside

Results = dict[str, Any]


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
        with Turn(self._arena, "loading the model"):
            if self._closed:
                raise Error("the engine is closed")
            return Model(self, Fallback(container, self._arena, verify), timeout)


class Model(AbstractContextManager["Model"]):
    """A bundle loaded by `load` or `Engine.load`. It is safe to call from many threads, and can be pickled.

    Attributes:
        inputs, outputs: the first plan's, by name. Each has a `shape`, a `dtype`, a `format`, and the
            `device_shape` that a device array must have.
        signatures: the pair of inputs and outputs for every plan.
        metadata: text by key, from the source model.
        target, device: the name of the target in use, and the device that runs it.
        queue: the `pyopencl.CommandQueue` to make device arrays on.
    """

    def __init__(self, engine: Engine, fallback: Fallback, timeout: float | None) -> None:
        self.engine, self.device, self.timeout = engine, engine.device, timeout
        self._arena = fallback.instance.arena
        self.queue = self._arena.queue  # to make device arrays on
        self.metadata = dict(fallback.instance.container.contents.metadata)
        self._fallback: Fallback | None = fallback
        self._run: Run | None = None
        self._seconds_building = 0.0  # which no timeout counts
        self._describe_target()
        driver.owners.add(self)
        with engine._models_lock:
            engine._models.add(self)

    @property
    def digest(self) -> str:
        """The SHA-256 of the bundle file."""
        return self._open().container.digest

    def run(self, inputs: Arrays, *, out: Arrays | None = None, timeout: float | None = None) -> Results:
        """Uploads, executes and downloads in one step, atomic across threads. Arrays go by name.

        Returns new numpy arrays, except that outputs named in `out` go to those device arrays. `timeout`
        replaces that of `load`.
        """
        with self._turn(timeout) as deadline:
            before = self._seconds_building
            run = self._start(inputs, out or {})
            run.launch(deadline and deadline + self._seconds_building - before, out)
            return run.results(out or {})

    def upload(self, inputs: Arrays) -> None:
        """Copies the inputs to the device, and picks the plan that fits them."""
        with self._turn():
            self._start(inputs, {}).keep_inputs()

    def execute(self, *, timeout: float | None = None) -> None:
        """Runs the uploaded inputs and waits. It may be repeated, though `download` may then refuse."""
        with self._turn(timeout) as deadline:
            self._uploaded().execute(deadline)

    def download(self, *, out: Arrays | None = None) -> Results:
        """The outputs of the last `execute`, as `run` returns them."""
        with self._turn():
            if not (run := self._uploaded()).executed:
                raise Error("call execute() before download()")
            check_on_device(out or {}, run.plan.outputs, run.plan, self.engine.context)
            run.instance.transfers.forget()
            return run.results(out or {})

    def warmup(self) -> None:
        """Builds, tests and runs every plan, since some drivers compile at a first launch. Keeps state."""
        with Turn(self._arena, "warming up"):
            while not all(map(self._make_ready, range(len(self.signatures)))):
                pass  # another target has taken over
            for index, (inputs, _) in enumerate(self.signatures):
                zeros = {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in inputs.items()}
                with aside(self._open(), index, zeros) as run:
                    run.finish()

    def prepare(self) -> None:
        """Warms up, and stores the built programs in the cache for later processes."""
        with Turn(self._arena, "filling the cache"):
            self.warmup()
            self._open().programs.store_all()

    def self_test(self) -> selftest.Report:
        """Runs the goldens of every plan from the initial state, and returns a `Report`. Keeps state."""
        with Turn(self._arena, "running the self-test"):
            return selftest.run(self._open())

    def reset(self) -> None:
        """Puts the model's mutable data back to its initial values."""
        with self._turn():
            self._open().reset()

    def clone(self) -> Model:
        """A model that shares these weights, with its own arena and queue, in the initial state."""
        with driver.using("cloning the model"), self._arena.lock:
            return Model(self.engine, self._targets().clone(), self.timeout)

    def close(self) -> None:
        """Frees the device memory that only this model uses, as the end of a `with` block does."""
        if not driver.forked():
            with driver.using("closing the model"), self._arena.lock:
                fallback, self._fallback, self._run = self._fallback, None, None
                if fallback:
                    fallback.instance.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Travels as the bundle's path, or its bytes, and digest. The receiver opens its own device."""
        container = self._open().container
        options = {"digest": self.digest, "verify": self._targets().verify, "timeout": self.timeout}
        return _arrive, (partial(self.engine._reopen, container.path or container.data, **options),)

    def __repr__(self) -> str:
        return f"<{'' if self._fallback else 'closed '}cldnnrt.Model for {self.target} on {self.device}>"

    def _turn(self, timeout: float | None = None) -> Turn:
        return Turn(self._arena, "running the model", self.timeout if timeout is None else timeout)

    def _targets(self) -> Fallback:
        if self._fallback is None:
            raise Error("the model is closed")
        return self._fallback

    def _open(self) -> Instance:
        return self._targets().instance

    def _describe_target(self) -> None:
        plans = self._open().plans
        self.target, self.signatures = plans[0].target, [signature(plan) for plan in plans]
        self.inputs, self.outputs = self.signatures[0]

    def _make_ready(self, index: int) -> bool:
        """Builds and tests a plan at its first use. False if another target has taken over instead."""
        if index in (fallback := self._targets()).ready:
            return True
        start = time.monotonic()
        if not (is_ready := fallback.make_ready(index)):
            self._run = None
            self._describe_target()
        self._seconds_building += time.monotonic() - start
        return is_ready

    def _start(self, inputs: Arrays, out: Arrays) -> Run:
        instance = self._open()
        index, arrays, dims = select(instance.plans, inputs)
        if not self._make_ready(index):
            return self._start(inputs, out)
        plan = instance.plans[index]
        on_device = {name: array for name, array in arrays.items() if not isinstance(array, np.ndarray)}
        check_on_device(on_device, plan.inputs, plan, self.engine.context)
        check_on_device(out, plan.outputs, plan, self.engine.context)
        self._run = Run(instance, index, arrays, dims)
        return self._run

    def _uploaded(self) -> Run:
        if self._run is None or self._arena.holder is not self._run.token:
            self._open()  # or it says that the model is closed
            raise Error("call upload() first, and again if another model or a failed run has used the arena")
        return self._run


class _Unloadable(Model):
    """Raises at every use. An error in unpickling would end a pool's worker, and leave its caller waiting."""

    def __init__(self, load: Callable[[], Model], error: Exception) -> None:
        self._load, self._error = load, error

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise self._error.with_traceback(None)

    def close(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._load,)

    def __repr__(self) -> str:
        return f"<cldnnrt.Model that could not be loaded: {self._error}>"


def _arrive(load: Callable[[], Model]) -> Model:
    try:
        return load()
    except Exception as error:
        return _Unloadable(load, error)
