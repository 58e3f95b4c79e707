"""A loaded bundle: the calls that users make, each under the arena's lock."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyopencl as cl

from . import driver, selftest
from .devices import Device
from .errors import DeviceError, Error
from .inputs import DTYPES, Tensor, describe
from .instance import Instance
from .memory import Arena

if TYPE_CHECKING:
    from .engine import Engine

_BRIEF_RUN_SECONDS = 0.01  # far less than a kernel waits before it gives up


class Model:
    """Made by `cldnnrt.load` or `Engine.load`. Safe to call from many threads, and can be pickled."""

    def __init__(self, engine: "Engine", instance: Instance, timeout: float | None, verify: bool) -> None:
        driver.owners.add(self)
        self.engine = engine
        self.timeout = timeout
        self.target = instance.plans[0].target
        self.metadata = dict(instance.container.contents.metadata)
        self._plans = instance.plans
        self._verify = verify
        self._arena = instance.arena
        self._instance: Instance | None = instance

    @property
    def device(self) -> Device:
        return self.engine.device

    @property
    def queue(self) -> cl.CommandQueue:
        """The queue to make device arrays on."""
        return self._arena.queue

    @property
    def digest(self) -> str:
        """The SHA-256 of the bundle file."""
        return self._open().container.digest

    @property
    def signatures(self) -> list[tuple[dict[str, Tensor], dict[str, Tensor]]]:
        """The inputs and outputs of each compiled set of shapes."""
        return [
            (
                {name: describe(port, plan) for name, port in plan.inputs.items()},
                {name: describe(port, plan) for name, port in plan.outputs.items()},
            )
            for plan in self._plans
        ]

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The inputs of the first signature."""
        return self.signatures[0][0]

    @property
    def outputs(self) -> dict[str, Tensor]:
        """The outputs of the first signature."""
        return self.signatures[0][1]

    def run(
        self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> dict[str, Any]:
        """Returns new numpy arrays, except that outputs named in `out` go to those device arrays."""
        deadline = self._deadline(timeout)
        with self._turn(deadline) as instance:
            upload = instance.send(inputs, out)
            instance.launch(upload, deadline, out)
            return instance.receive(upload, out)

    def upload(self, inputs: Mapping[str, Any]) -> None:
        """Copies the inputs to the device, and picks the plan that fits them."""
        with self._turn(self._deadline()) as instance:
            instance.send(inputs)
            instance.transfers.finish()

    def execute(self, *, timeout: float | None = None) -> None:
        """Runs the uploaded inputs and waits. When repeated, only the first result is defined."""
        deadline = self._deadline(timeout)
        with self._turn(deadline) as instance:
            upload = instance.current()
            start = time.monotonic()
            instance.launch(upload, deadline)
            instance.transfers.finish()
            # Reading the status costs as much as a launch. A brief run leaves that to download().
            if time.monotonic() - start > _BRIEF_RUN_SECONDS:
                instance.finish(upload)

    def download(self, *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        with self._turn(self._deadline()) as instance:
            upload = instance.current()
            if not upload.executed:
                raise Error("call execute() before download()")
            instance.check_out(instance.plans[upload.plan], out or {})
            return instance.receive(upload, out)

    def warmup(self) -> None:
        """Builds every plan and runs it once, since some drivers compile at the first launch. Keeps state."""
        with self._turn(None) as instance:
            for index, plan in enumerate(instance.plans):
                zeros = {
                    name: np.zeros(port.shape, DTYPES[port.data_type]) for name, port in plan.inputs.items()
                }
                instance.run_plan(index, zeros)

    def prepare(self) -> None:
        """Warms up, and stores the built programs in the cache for later processes."""
        self.warmup()
        with self._turn(None) as instance:
            instance.programs.store_all()

    def self_test(self) -> selftest.Report:
        """Runs the goldens of every plan from the initial state. The report is true if all pass."""
        with self._turn(None) as instance:
            return selftest.run(instance)

    def reset(self) -> None:
        """Puts the model's mutable data back to its initial values."""
        with self._turn(self._deadline()) as instance:
            instance.states.reset()

    def clone(self) -> "Model":
        """A model that shares these weights, with its own arena and queue, in the initial state."""
        driver.refuse_after_fork()
        with self._arena.lock, driver.reporting("cloning the model"):
            original = self._open()
            if any(state.initial is not None for plan in self._plans for state in plan.states):
                original.container.check_unchanged()
            twin = Instance(original.container, self._plans, original.programs, Arena(self._arena.pool))
            return self.engine._adopt(Model(self.engine, twin, self.timeout, self._verify))

    def close(self) -> None:
        """Frees the device memory that only this model uses."""
        if driver.forked():
            return
        with self._arena.lock, driver.reporting("closing the model"):
            instance, self._instance = self._instance, None
            if instance is not None:
                instance.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Travels as the bundle's path, or its bytes, and digest. The receiver opens its own device."""
        container = self._open().container
        source = container.data.obj if container.path is None else str(container.path)
        return self.engine._reopener(source, container.digest, self._verify, self.timeout), ()

    def __repr__(self) -> str:
        return (
            f"<cldnnrt.Model for {self.target} on {self.device.name}{'' if self._instance else ', closed'}>"
        )

    def _open(self) -> Instance:
        if self._instance is None:
            raise Error("the model is closed")
        return self._instance

    def _deadline(self, timeout: float | None = None) -> float | None:
        seconds = self.timeout if timeout is None else timeout
        return None if seconds is None else time.monotonic() + seconds

    @contextmanager
    def _turn(self, deadline: float | None) -> Iterator[Instance]:
        driver.refuse_after_fork()  # before the lock, which a thread of the parent may have held
        arena = self._arena
        patience = -1 if deadline is None else min(max(deadline - time.monotonic(), 0), 1e6)
        if not arena.lock.acquire(timeout=patience):
            raise DeviceError("the timeout expired while another thread was using the device")
        try:
            instance = self._open()
            if arena.is_overdue():
                raise DeviceError("the device is still busy with a run whose timeout expired")
            instance.transfers.forget()  # whatever an interrupted call left
            yield instance
        except cl.Error as error:
            arena.holder = None
            raise driver.device_error(error, "running the model") from None
        finally:
            arena.lock.release()
