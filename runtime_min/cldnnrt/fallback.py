"""A bundle's targets in order, of which each gives way to the next when it fails."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import copy

from .arena import Arena
from .carried import Snapshot
from .container import Container
from .device import Device
from .errors import DeviceError
from .instance import Instance, States
from .native.instance import NativeInstance
from .selftest import Pending
from .targets import Choice, Target
from .workspace import Workspace

_Saved = tuple[States, Snapshot | None]


class Fallback:
    """Holds the `instance` of the first target that has not failed. Callers hold the workspace's turn."""

    def __init__(
        self,
        container: Container,
        choices: Callable[[], Iterator[Choice]],
        workspace: Workspace,
        verify: bool | None,
        threads: int | None,
    ) -> None:
        self.workspace, self.verify, self.threads = workspace, verify, threads
        self._container, self._choices = container, choices
        self._tried: frozenset[tuple[Device, str]] = frozenset()
        self._take_next(None, None)

    def clone(self) -> "Fallback":
        """The same target, in a workspace of its own."""
        twin, own = copy(self), self.instance
        twin.workspace, twin.ready = self.workspace.clone(), set()
        twin.instance = own.clone(twin.workspace.arena(own.arena.pool.device))
        with twin.instance.arena.using("cloning the model"):
            twin.instance.carried.reset()
        return twin

    def make_ready(self, index: int) -> bool:
        """Builds and tests a plan. Returns False if it failed and another target has taken over."""
        failed = self.instance
        try:
            _prove(failed, index, self._pending)
        except DeviceError as error:
            states = failed.read_states(), failed.carried.save()
            self._take_next(_failure(failed.arena.pool.device, failed.plans, error), states)
            failed.close()
            return False
        self.ready.add(index)
        return True

    def _take_next(self, failure: str | None, states: _Saved | None) -> None:
        contents, tried = self._container.contents, self._tried
        failures, targets = [failure] if failure else [], {plan.target for plan in contents.plans}
        for device, plans in self._choices():
            if (device, plans[0].target) in tried:
                continue
            tried |= {(device, plans[0].target)}
            try:
                arena = self.workspace.arena(device)
            except DeviceError as error:
                if not any(plan.images for plan in contents.plans):
                    raise
                failures.append(_failure(device, plans, error))  # the processor may stand in
                continue
            arena.require_ready()
            if failures:
                warnings.warn(f"{failures[-1]}\nTrying the next target.", RuntimeWarning, stacklevel=5)
            # A target that plainly fails should give way at the load, and not in the middle of the work.
            now = len(plans) if self.verify else int(len(plans) == 1 or len(tried) < len(targets))
            try:
                self.instance, self._pending = self._instantiate(arena, plans, now, states)
            except DeviceError as error:
                failures.append(_failure(device, plans, error))
            else:
                self.ready, self._tried = set(range(now)), tried
                return
        if any(program.substitutions for program in contents.programs):
            failures.append("nvidia-sm90 depends on how the driver handles PTX; try --target nvidia-sm80")
        raise DeviceError("\n".join(failures))

    def _instantiate(
        self, arena: Arena, plans: Target, now: int, states: _Saved | None
    ) -> tuple[Instance, Pending]:
        """With the first `now` plans built and tested."""
        container, device = self._container, arena.pool.device
        container.check_unchanged()
        pending = Pending(container, plans, device, self.verify)
        with arena.using("loading the model"), ExitStack() as on_failure:
            instance: Instance
            if device.is_native:
                instance = NativeInstance.of(container, plans, arena, self.threads)
            else:
                from .opencl.instance import DriverInstance

                instance = DriverInstance.of(container, plans, arena, now)
            on_failure.callback(instance.close)
            container.check_unchanged()  # since its checksum was taken
            for index in range(now):
                _prove(instance, index, pending)
            instance.carried.restore(states[1] if states else None)
            if states is not None:
                if states[0].keys() != instance.read_states().keys():
                    raise DeviceError("it cannot take over the model's state, which it stores in another way")
                instance.write_states(states[0])
            on_failure.pop_all()
        return instance, pending


def _failure(device: Device, plans: Target, error: DeviceError) -> str:
    return f"target {plans[0].target!r} failed on {device}: {error}"


def _prove(instance: Instance, index: int, pending: Pending) -> None:
    with instance.arena.using("building and testing the model"):
        instance.build(index)
        pending.require_pass(instance, index)
