"""A loaded bundle: the calls that users make, each as one turn in the arena."""

import time
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from . import driver, selftest
from .arena import Arena
from .errors import Error
from .inputs import check_on_device, select, signature
from .instance import Instance
from .run import Arrays, Run, run_alone

if TYPE_CHECKING:
    from .engine import Engine

Results = dict[str, Any]
_BRIEF_RUN_SECONDS = 0.01  # far less than a kernel waits before it gives up


class Model(AbstractContextManager["Model"]):
    """Made by `cldnnrt.load` or `Engine.load`. Safe to call from many threads, and can be pickled."""

    def __init__(self, engine: "Engine", instance: Instance, timeout: float | None, verify: bool) -> None:
        self.engine, self.device = engine, engine.device
        self.queue = instance.arena.queue  # to make device arrays on
        self.target = instance.plans[0].target
        self.metadata = dict(instance.container.contents.metadata)
        self.signatures = [signature(plan) for plan in instance.plans]
        self.inputs, self.outputs = self.signatures[0]
        self.timeout, self._verify = timeout, verify
        self._arena = instance.arena
        self._instance: Instance | None = instance
        self._run: Run | None = None
        driver.owners.add(self)
        with engine._models_lock:
            engine._models.add(self)

    @property
    def digest(self) -> str:
        """The SHA-256 of the bundle file."""
        return self._open().container.digest

    def run(self, inputs: Arrays, *, out: Arrays | None = None, timeout: float | None = None) -> Results:
        """Returns new numpy arrays, except that outputs named in `out` go to those device arrays."""
        with self._turn(timeout) as deadline:
            run = self._start(inputs, out or {})
            run.launch(deadline, out)
            return run.results(out or {})

    def upload(self, inputs: Arrays) -> None:
        """Copies the inputs to the device, and picks the plan that fits them."""
        with self._turn():
            self._start(inputs, {})
            self._open().transfers.finish()

    def execute(self, *, timeout: float | None = None) -> None:
        """Runs the uploaded inputs and waits. When repeated, only the first result is defined."""
        with self._turn(timeout) as deadline:
            run, start = self._uploaded(), time.monotonic()
            run.launch(deadline)
            self.queue.finish()
            # Reading the status costs as much as a launch. A brief run leaves that to download().
            if time.monotonic() - start > _BRIEF_RUN_SECONDS:
                run.finish()

    def download(self, *, out: Arrays | None = None) -> Results:
        with self._turn():
            if not (run := self._uploaded()).executed:
                raise Error("call execute() before download()")
            check_on_device(out or {}, run.plan.outputs, run.plan, self.engine.context)
            run.instance.transfers.forget()
            return run.results(out or {})

    def warmup(self) -> None:
        """Builds every plan and runs it once, since some drivers compile at the first launch. Keeps state."""
        with self._arena.turn("warming up"):
            for index, (inputs, _) in enumerate(map(signature, self._open().plans)):
                zeros = {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in inputs.items()}
                run_alone(self._open(), index, zeros)

    def prepare(self) -> None:
        """Warms up, and stores the built programs in the cache for later processes."""
        with self._arena.turn("filling the cache"):
            self.warmup()
            self._open().programs.store_all()

    def self_test(self) -> selftest.Report:
        """Runs the goldens of every plan from the initial state. The report is true if all pass."""
        with self._arena.turn("running the self-test"):
            return selftest.run(self._open())

    def reset(self) -> None:
        """Puts the model's mutable data back to its initial values."""
        with self._turn():
            self._open().reset()

    def clone(self) -> "Model":
        """A model that shares these weights, with its own arena and queue, in the initial state."""
        with driver.using("cloning the model"), self._arena.lock:
            own = self._open()
            twin = Instance(own.container, own.plans, own.programs, Arena(self._arena.pool), own.initial)
            return Model(self.engine, twin, self.timeout, self._verify)

    def close(self) -> None:
        """Frees the device memory that only this model uses."""
        if not driver.forked():
            with driver.using("closing the model"), self._arena.lock:
                instance, self._instance, self._run = self._instance, None, None
                if instance:
                    instance.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Travels as the bundle's path, or its bytes, and digest. The receiver opens its own device."""
        container = self._open().container
        options = {"digest": self.digest, "verify": self._verify, "timeout": self.timeout}
        return partial(self.engine._reopen, container.path or container.data, **options), ()

    def __repr__(self) -> str:
        return f"<{'' if self._instance else 'closed '}cldnnrt.Model for {self.target} on {self.device}>"

    def _turn(self, timeout: float | None = None) -> AbstractContextManager[float | None]:
        return self._arena.turn("running the model", self.timeout if timeout is None else timeout)

    def _open(self) -> Instance:
        if self._instance is None:
            raise Error("the model is closed")
        return self._instance

    def _start(self, inputs: Arrays, out: Arrays) -> Run:
        instance = self._open()
        index, arrays, dims = select(instance.plans, inputs)
        plan = instance.plans[index]
        on_device = {name: array for name, array in arrays.items() if not isinstance(array, np.ndarray)}
        check_on_device(on_device, plan.inputs, plan, self.engine.context)
        check_on_device(out, plan.outputs, plan, self.engine.context)
        self._run = Run(instance, index, arrays, dims)
        return self._run

    def _uploaded(self) -> Run:
        holder = self._open().arena.holder
        if self._run is None or holder is not self._run.token:
            raise Error("call upload() first, and again if another model or a failed run has used the arena")
        return self._run
