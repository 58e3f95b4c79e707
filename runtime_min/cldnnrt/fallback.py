"""A bundle's targets in order, of which each gives way to the next when it fails."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import copy

from . import driver, targets
from .arena import Arena
from .container import Container
from .errors import DeviceError
from .instance import Instance, States
from .programs import Programs
from .selftest import Pending
from .targets import Target
from .threads import in_threads

_BACKGROUND = ThreadPoolExecutor()


class Fallback:
    """Holds the `instance` of the first target that has not failed. Callers hold the arena's turn."""

    def __init__(self, container: Container, arena: Arena, verify: bool | None) -> None:
        self.verify = verify
        self._container, self._arena = container, arena
        _, self._untried = targets.choose(container.contents, [arena.pool.device])
        self._take_next(None, None)

    def clone(self) -> "Fallback":
        """The same target, in an arena of its own."""
        twin, own = copy(self), self.instance
        twin._arena, twin.ready = Arena(self._arena.pool), set()
        twin.instance = Instance(own.container, own.plans, own.programs, twin._arena, own.initial)
        return twin

    def make_ready(self, index: int) -> bool:
        """Builds and tests a plan. Returns False if it failed and another target has taken over."""
        failed = self.instance
        try:
            _prove(self.instance, index, self._pending)
        except DeviceError as error:
            self._take_next(self._failure(failed.plans, error), failed.read_states())
            failed.close()
            return False
        self.ready.add(index)
        return True

    def _take_next(self, failure: str | None, states: States | None) -> None:
        failures = [failure] if failure else []
        for position, plans in enumerate(self._untried):
            if failures:
                warnings.warn(f"{failures[-1]}\nTrying the next target.", RuntimeWarning, stacklevel=5)
            # A target that plainly fails should give way at the load, and not in the middle of the work.
            now = len(plans) if self.verify else int(len(plans) == 1 or plans is not self._untried[-1])
            try:
                self.instance, self._pending = self._instantiate(plans, now, states)
            except DeviceError as error:
                failures.append(self._failure(plans, error))
            else:
                self.ready, self._untried = set(range(now)), self._untried[position + 1 :]
                return
        if any(program.substitutions for program in self._container.contents.programs):
            failures.append("nvidia-sm90 depends on how the driver handles PTX; try --target nvidia-sm80")
        raise DeviceError("\n".join(failures))

    def _instantiate(self, plans: Target, now: int, states: States | None) -> tuple[Instance, Pending]:
        """With the first `now` plans built and tested."""
        container, pool = self._container, self._arena.pool
        container.check_unchanged()
        pending = Pending(container, plans, pool.device, self.verify)
        programs = Programs(container.contents.programs, pool.device, pool.context)
        with driver.using("loading the model"), ExitStack() as on_failure:
            building = in_threads(_BACKGROUND, programs.built, plans[:now])  # while the weights are copied
            instance = Instance(container, plans, programs, self._arena, {})
            on_failure.callback(instance.close)
            container.check_unchanged()  # since its checksum was taken
            for index, _ in enumerate(building):  # raises what a failed build did
                _prove(instance, index, pending)
            if states is not None:
                if states.keys() != instance.read_states().keys():
                    raise DeviceError("it cannot take over the model's state, which it stores in another way")
                instance.write_states(states)
            on_failure.pop_all()
        return instance, pending

    def _failure(self, plans: Target, error: DeviceError) -> str:
        return f"target {plans[0].target!r} failed on {self._arena.pool.device}: {error}"


def _prove(instance: Instance, index: int, pending: Pending) -> None:
    with driver.using("building and testing the model"):
        instance.calls(index)
        pending.require_pass(instance, index)
