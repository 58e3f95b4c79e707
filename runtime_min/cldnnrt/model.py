"""The calls that users make. An engine and its models refer to one another, so they share a module."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from numbers import Integral
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from . import devices, selftest, targets
from .container import Container, Source
from .device import Device
from .errors import Error
from .fallback import Fallback
from .format import DTYPES, Golden
from .inputs import check_on_device, describe_state, select, signature
from .instance import Instance
from .native.cores import usable_cores
from .native.team import MAX_THREADS
from .rerun import Rerun
from .run import Arrays, Run, aside, launch_trial
from .workspace import Turn, Workspace

Results = dict[str, Any]


def load(
    source: Source,
    device: devices.Request = None,
    *,
    digest: str | None = None,
    verify: bool | None = None,
    timeout: float | None = None,
    threads: int | None = None,
    seed: int = 0,
) -> Model:
    """Loads a bundle on an engine of its own, and returns a `Model`.

    Args:
        source: a path, the bundle's bytes, or a `cldnnc.Bundle`.
        device: part of a name, an index, "cpu", "gpu", or a `pyopencl.Context` of the caller's.
        digest: the SHA-256 that the file must have.
        verify: by default, a plan with goldens tests itself when it is first built. False tests nothing.
            True tests now every plan that has not passed before, and refuses one without goldens.
        timeout: the seconds that each run may take, without the building and testing of its plan.
        threads: the most threads of a native model. By default, the cores that the process may use.
        seed: for the model's random operators, from 0 to 2**64 - 1.
    """
    engine = Engine.__new__(Engine)  # whose device the bundle decides
    engine._set_up(device)
    model = engine.load(source, digest=digest, verify=verify, timeout=timeout, threads=threads, seed=seed)
    engine._device = model.device
    return model


class Engine(AbstractContextManager["Engine"]):
    """A device, named as for `load`, whose models share one arena and equal weights, and take turns."""

    _device: Device | None

    def __init__(self, device: devices.Request = None) -> None:
        self._set_up(device)
        self._device = self._search.best()

    @property
    def device(self) -> Device:
        """The device that it takes first."""
        assert self._device
        return self._device

    @property
    def device_bytes(self) -> int:
        """The device memory of all its models and their clones, without the driver's own or threads'."""
        return sum(arena.pool.bytes_held for arena in self._workspace.arenas.values())

    def load(
        self,
        source: Source,
        *,
        digest: str | None = None,
        verify: bool | None = None,
        timeout: float | None = None,
        threads: int | None = None,
        seed: int = 0,
    ) -> Model:
        """Loads a bundle on this engine. The arguments are those of `cldnnrt.load`."""
        if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS):
            raise Error(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
        threads, seed = threads and int(threads), _checked_seed(seed)
        container = Container(source, digest, threads or usable_cores())
        choices = partial(targets.choices, container.contents, self._search, self._device)
        with Turn(self._workspace, "loading the model"):
            if self._closed:
                raise Error("the engine is closed")
            return Model(self, Fallback(container, choices, self._workspace, verify, threads), timeout, seed)

    def close(self) -> None:
        """Closes every model of the engine, as the end of a `with` block does."""
        self._closed = True
        with self._workspace.lock:  # a load that is under way finishes first
            models = [model for reference in self._models.valuerefs() if (model := reference())]
        for model in models:
            model.close()
        with Turn(self._workspace, "closing the engine"):
            for arena in self._workspace.arenas.values():
                if not arena.is_lost:
                    arena.fit()  # drops the share of models that were never closed

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _set_up(self, request: devices.Request) -> None:
        self._search = devices.Search(request)
        self._device = None
        # How another process finds a device for the same request.
        self._request = self._search.given.name if self._search.given else request
        self._workspace = Workspace(self._search.context)
        self._models: WeakValueDictionary[object, Model] = WeakValueDictionary()
        self._closed = False


class Model(AbstractContextManager["Model"]):
    """A bundle loaded by `load` or `Engine.load`. It is safe to call from many threads, and can be pickled.

    Attributes:
        inputs, outputs: the first plan's, by name. Each has a `shape`, which is the largest, a `dtype`, a
            `format`, the `device_shape` that a device array must have, and `ranges`: for each axis None, or
            its `name`, `low`, `high` and `typical` size. A size that only a run tells has the name "".
        state: the same for the inputs that stay on the device, with the sizes that they can have there.
        signatures: the pair of inputs and outputs for every plan.
        metadata: text by key, from the source model.
        target, device: the name of the target in use, and the device that runs it.
        queue: the `pyopencl.CommandQueue` to make device arrays on; None if the model is native.
    """

    def __init__(self, engine: Engine, fallback: Fallback, timeout: float | None, seed: int) -> None:
        self.engine, self.timeout, self._workspace = engine, timeout, fallback.workspace
        self.metadata = dict(fallback.instance.container.contents.metadata)
        self._fallback: Fallback | None = fallback
        self._run: Run | None = None
        self._rerun: Rerun | None = None
        self._seconds_building = 0.0  # which no timeout counts
        self._describe_target()
        self._seed = seed
        with self._arena.using("loading the model"):
            fallback.instance.reseed(seed)
        engine._models[object()] = self

    @property
    def digest(self) -> str:
        """The SHA-256 of the bundle file."""
        return self._open().container.digest

    def run(self, inputs: Arrays, *, out: Arrays | None = None, timeout: float | None = None) -> Results:
        """Uploads, executes and downloads in one step, atomic across threads. Arrays go by name.

        Returns new numpy arrays, except that outputs named in `out` go to those device arrays. One of varying
        size goes to the start of its array, and is returned as a view. `timeout` replaces that of `load`.
        """
        with self._turn(timeout) as deadline:
            if self._rerun and not out and (results := self._rerun(inputs, deadline)) is not None:
                return results
            before, last = self._seconds_building, self._run
            run = self._start(inputs, out or {})
            results = run.complete(deadline and deadline + self._seconds_building - before, out or {})
            if last and (last.index, last.given) == (run.index, run.given) and Rerun.can_follow(run):
                self._rerun = Rerun(run)
            return results

    def upload(self, inputs: Arrays) -> None:
        """Copies the inputs to the device, and picks the plan that fits them."""
        with self._turn():
            self._start(inputs, {}).keep_inputs()

    def execute(self, *, timeout: float | None = None) -> None:
        """Runs the uploaded inputs and waits. It may be repeated, though `download` may then refuse."""
        with self._turn(timeout) as deadline:
            self._rerun = None
            self._uploaded().execute(deadline)

    def download(self, *, out: Arrays | None = None) -> Results:
        """The outputs of the last `execute`, as `run` returns them."""
        with self._turn():
            if not (run := self._uploaded()).executed:
                raise Error("call execute() before download()")
            check_on_device(out or {}, run.plan.outputs, run.plan, self._arena.context)
            run.instance.transfers.forget()
            return run.results(out or {})

    def warmup(self) -> None:
        """Builds, tests and runs every plan, since some drivers compile at a first launch. Keeps state."""
        with self._task("warming up"):
            while not all(map(self._make_ready, range(len(self.signatures)))):
                pass  # another target has taken over
            for index, plan in enumerate(self._open().plans):
                sizes, ports = [each.typical for each in plan.ranges], plan.inputs.items()
                zeros = {name: np.zeros(port.shape_at(sizes), DTYPES[port.data_type]) for name, port in ports}
                with aside(self._open(), index):
                    launch_trial(self._open(), index, zeros, Golden({}, {}, {}, tuple(sizes), 0), {}).finish()

    def prepare(self) -> None:
        """Warms up, and stores the built programs in the cache for later processes."""
        with self._task("filling the cache"):
            self.warmup()
            self._open().store_programs()

    def self_test(self) -> selftest.Report:
        """Runs the goldens of every plan from the initial state, and returns a `Report`. Keeps state."""
        with self._task("running the self-test"):
            return selftest.run(self._open())

    def reset(self) -> None:
        """Puts the state and mutable data back to their initial values, and restarts the random numbers."""
        with self._turn():
            self._open().reset()
            self._open().carried.reset()
            self._open().reseed(self._seed)

    def get_state(self) -> Results:
        """Copies of the inputs that stay on the device, by name, as the model would be given them."""
        with self._turn():
            return self._open().carried.get()

    def set_state(self, state: Arrays) -> None:
        """Replaces any of those. Arrays that change a size which they share must come in one call."""
        with self._turn():
            self._open().carried.set(state)

    def reseed(self, seed: int) -> None:
        """Starts the random numbers that `load` would give with this seed. Keeps other state."""
        seed = _checked_seed(seed)
        with self._turn():
            self._open().reseed(seed)
            self._seed = seed

    def clone(self) -> Model:
        """A model that shares these weights, with its own arena and queue, in the initial state."""
        with Turn(self._workspace, "cloning the model"):
            return Model(self.engine, self._targets().clone(), self.timeout, self._seed)

    def close(self) -> None:
        """Frees the device memory that only this model uses, as the end of a `with` block does."""
        with Turn(self._workspace, "closing the model"):
            if self._fallback and not self._arena.is_lost:
                fallback, self._fallback, self._run, self._rerun = self._fallback, None, None, None
                fallback.instance.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Travels as the bundle's path, or its bytes, and digest. The receiver opens its own device."""
        container, own = self._open().container, self._targets()
        source, device = container.path or container.data, self.engine._request
        options = {
            "digest": self.digest,
            "verify": own.verify,
            "timeout": self.timeout,
            "threads": own.threads,
            "seed": self._seed,
        }
        return _arrive, (partial(load, source, device, **options),)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<{'' if self._fallback else 'closed '}cldnnrt.Model for {self.target} on {self.device}>"

    def _turn(self, timeout: float | None = None) -> Turn:
        return Turn(
            self._workspace, "running the model", self.timeout if timeout is None else timeout, self._arena
        )

    def _task(self, doing: str) -> Turn:
        return Turn(self._workspace, doing, None, self._arena)

    def _targets(self) -> Fallback:
        if self._fallback is None:
            raise Error("the model is closed")
        return self._fallback

    def _open(self) -> Instance:
        return self._targets().instance

    def _describe_target(self) -> None:
        plans, self._arena = self._open().plans, self._open().arena
        self.device, self.queue = self._arena.pool.device, self._arena.queue
        self.target, self.signatures = plans[0].target, [signature(plan) for plan in plans]
        self.inputs, self.outputs = self.signatures[0]
        self.state = describe_state(plans[0])

    def _make_ready(self, index: int) -> bool:
        """Builds and tests a plan at its first use. False if another target has taken over instead."""
        if index in (fallback := self._targets()).ready:
            return True
        start = time.monotonic()
        if not (is_ready := fallback.make_ready(index)):
            self._run = self._rerun = None
            self._describe_target()
        self._seconds_building += time.monotonic() - start
        return is_ready

    def _start(self, inputs: Arrays, out: Arrays) -> Run:
        instance, self._rerun = self._open(), None
        index, arrays, dims = select(instance.plans, inputs, instance.carried.sizes, instance.size_classes)
        if not self._make_ready(index):
            return self._start(inputs, out)
        plan = instance.plans[index]
        on_device = {name: array for name, array in arrays.items() if not isinstance(array, np.ndarray)}
        check_on_device(on_device, plan.inputs, plan, self._arena.context)
        check_on_device(out, plan.outputs, plan, self._arena.context)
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


def _checked_seed(seed: object) -> int:
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 1 << 64):
        raise Error(f"the seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
    return int(seed)


def _arrive(load: Callable[[], Model]) -> Model:
    try:
        return load()
    except Exception as error:
        return _Unloadable(load, error)
