"""A model's memory on the device, and the steps of a run. Callers hold the arena's lock."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import driver
from . import inputs as host_inputs
from .container import Container
from .errors import DeviceError, Error, InputError
from .format import Place, Plan, Port
from .inputs import DTYPES
from .memory import Arena, largest, lay_out
from .programs import Programs
from .replay import Replay, enqueue
from .states import States, key_of
from .transfer import Transfers, padded
from .validate import byte_size


@dataclass(eq=False)
class Upload:
    """One set of inputs in the arena."""

    plan: int
    dims: dict[str, int]  # the real sizes of padded dimensions
    skipped: frozenset[int]  # conversions that device arrays make needless
    executed: bool = False


class Instance:
    """Allocates everything that any of `plans` needs, so that no run does. Kernels are built on first use."""

    def __init__(self, container: Container, plans: list[Plan], programs: Programs, arena: Arena) -> None:
        self.container, self.plans, self.programs, self.arena = container, plans, programs, arena
        self.upload: Upload | None = None
        self._replays: dict[int, Replay] = {}
        pool, blobs = arena.pool, container.contents.blobs
        places = (place for plan in plans for launch in plan.launches for place in launch.arguments)
        weights = sorted({place.index for place in places if place.space == "weight"})
        initial = {key_of(state): state.initial for plan in plans for state in plan.states}
        sizes = largest(lay_out(plan, pool.device.max_allocation).sizes for plan in plans)
        pool.require_room(
            arena.growth(sizes) + [size for _, size in initial],
            (container.blob_entries[index] for index in weights),
        )
        self._weights = {index: pool.weight(container, index, arena.queue) for index in weights}
        self._files_in_use = {weight.file for weight in self._weights.values() if weight.file}
        self.states = States(
            {key: None if at is None else bytes(blobs[at]) for key, at in initial.items()}, arena
        )
        pinned_bytes = 0 if pool.device.shares_host_memory else max(map(_transfer_bytes, plans))
        self.transfers = Transfers(arena.queue, pinned_bytes)
        arena.join(self, sizes)

    def close(self) -> None:
        self._replays.clear()
        self._weights.clear()
        del self.states, self.transfers, self.programs
        if self.arena.holder is self.upload:
            self.arena.holder = None
        self.arena.leave(self)

    def replay(self, index: int) -> Replay:
        if index not in self._replays:
            self._replays[index] = Replay(
                self.plans[index], self.programs, self.arena, self._weights, self.states
            )
        return self._replays[index]

    def current(self) -> Upload:
        if self.upload is None:
            raise Error("call upload() first")
        if self.arena.holder is not self.upload:
            raise Error("another model or a failed run has used the arena since upload(); upload again")
        return self.upload

    def send(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> Upload:
        """Checks the arrays, and only then queues their copies to the device."""
        index, arrays, dims = host_inputs.select(self.plans, inputs)
        plan = self.plans[index]
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                self.transfers.check_device_array(name, array, DTYPES[plan.inputs[name].data_type])
        if out:
            self.check_out(plan, out)
        return self.send_checked(index, arrays, dims)

    def send_checked(self, index: int, arrays: Mapping[str, Any], dims: dict[str, int]) -> Upload:
        replay, skipped = self.replay(index), set()
        self.arena.holder = None
        for name, port in replay.plan.inputs.items():
            array = arrays[name]
            if isinstance(array, np.ndarray):
                self.transfers.write(replay.block(port.block), array)
                continue
            self.transfers.copy(replay.block((port.formatted or port).block), array, to_array=False)
            if port.formatted is not None:
                skipped.add(port.formatted.launch)
        self.upload = self.arena.holder = upload = Upload(index, dims, frozenset(skipped))
        return upload

    def check_out(self, plan: Plan, out: Mapping[str, Any]) -> None:
        for name, array in out.items():
            if name not in plan.outputs:
                raise InputError(f"unknown output {name!r}. The model gives {list(plan.outputs)}")
            port = plan.outputs[name]
            if not host_inputs.on_device(array) or not host_inputs.fits_on_device(array, port, plan):
                shape = host_inputs.describe(port, plan).device_shape
                raise InputError(f"out[{name!r}] must be a pyopencl.array.Array of shape {shape}")
            self.transfers.check_device_array(name, array, DTYPES[port.data_type])

    def launch(self, upload: Upload, deadline: float | None, out: Mapping[str, Any] | None = None) -> None:
        replay, skipped = self.replay(upload.plan), upload.skipped
        if out:
            formats = (replay.plan.outputs[name].formatted for name in out)
            skipped |= {formatted.launch for formatted in formats if formatted is not None}
        self._check_files()
        enqueue(self.arena.queue, replay.calls(skipped))
        if deadline is not None:  # before any read is queued, since a queued read cannot be abandoned
            try:
                self.arena.wait(deadline)
            except DeviceError:
                driver.keep_for_ever(self._files_in_use)  # the run goes on reading their mappings
                raise
        upload.executed = skipped == upload.skipped  # else some outputs were never put in logical order

    def finish(self, upload: Upload) -> None:
        """Waits for the queue, and raises if a kernel has reported that it gave up."""
        replay = self.replay(upload.plan)
        if replay.plan.status is None:
            self.transfers.finish()
            return
        status = self.transfers.read(replay.address(Place("state", replay.plan.status)), (), DTYPES["u32"])
        self.transfers.finish()
        if status:
            self.arena.holder = None
            self.states.reset_scratch()
            self.states.reset([key_of(replay.plan.states[replay.plan.status])])
            raise DeviceError(f"a kernel gave up waiting for another (status {status}); the run is discarded")

    def receive(self, upload: Upload, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        replay, transfers = self.replay(upload.plan), self.transfers
        results, lengths = {}, {}
        for name, port in replay.plan.outputs.items():
            if out and name in out:
                transfers.copy(replay.block((port.formatted or port).block), out[name], to_array=True)
                results[name] = out[name]
            else:
                results[name] = transfers.read(replay.block(port.block), port.shape, DTYPES[port.data_type])
            if port.length is not None:
                lengths[name] = transfers.read(replay.block(port.length.block), (), DTYPES["i64"])
        self.finish(upload)
        self._check_files()
        if lengths or upload.dims:
            for name, port in replay.plan.outputs.items():
                results[name] = _trim(results[name], port, upload.dims, int(lengths.get(name, 0)))
        return results

    def run_plan(self, index: int, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Runs a plan from the initial state, and leaves the model's state as it was."""
        with self.states.set_aside():
            upload = self.send_checked(index, arrays, {})
            self.launch(upload, None)
            results = self.receive(upload)
        self.upload = self.arena.holder = None
        return results

    def _check_files(self) -> None:
        for file in self._files_in_use:
            file.check_unchanged()


def _transfer_bytes(plan: Plan) -> int:
    ports = (*plan.inputs.values(), *plan.outputs.values())
    return padded(4) + sum(padded(byte_size(port.shape, port.data_type)) + padded(8) for port in ports)


def _trim(array: Any, port: Port, dims: dict[str, int], length: int) -> Any:
    shape = list(port.shape)
    for axis, dim in enumerate(port.padded_dims):
        shape[axis] = min(shape[axis], dims.get(dim, shape[axis]))
    if port.length is not None:
        if not 0 <= length <= port.shape[port.length.axis]:
            raise DeviceError(f"the device computed a length of {length} for an output of shape {port.shape}")
        shape[port.length.axis] = length
    if tuple(shape) == port.shape:
        return array
    if isinstance(array, np.ndarray):
        return array[tuple(map(slice, shape))].copy()
    if port.formatted is not None:
        raise InputError(f"an output in the format {port.format} cannot be trimmed on the device")
    return array[tuple(map(slice, shape))]
