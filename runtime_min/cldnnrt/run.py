"""One set of inputs on its way through a plan. Callers hold the arena's turn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from . import driver
from .errors import DeviceError, InputError
from .format import DTYPES, Port
from .instance import Instance

Arrays = Mapping[str, Any]


class Run:
    """Queues the copies of checked `arrays`. `dims` are the real sizes of padded dimensions."""

    def __init__(self, instance: Instance, index: int, arrays: Arrays, dims: dict[str, int]) -> None:
        self.instance, self.index, self.dims = instance, index, dims
        self.plan = instance.plans[index]
        self.skipped: set[int] = set()  # conversions that device arrays make needless
        self.executed = False
        instance.calls(index)
        instance.arena.holder = None
        instance.transfers.forget()
        if instance.has_stopped_early:
            instance.reset("#")
            instance.has_stopped_early = False
        for name, port in self.plan.inputs.items():
            if isinstance(arrays[name], np.ndarray):
                instance.transfers.write(instance.address(index, port.block), arrays[name])
            else:
                self._copy(port, arrays[name], to_array=False)
                self.skipped |= _conversion(port)
        instance.arena.holder = self.token = object()

    def launch(self, deadline: float | None = None, out: Arrays | None = None) -> None:
        arena = self.instance.arena
        calls, skipped = self.instance.calls(self.index), self.skipped
        for name in out or ():
            skipped = skipped | _conversion(self.plan.outputs[name])
        if skipped:
            calls = [call for number, call in enumerate(calls) if number not in skipped]
        self._check_files()
        try:
            for call in calls:
                cl.enqueue_nd_range_kernel(arena.queue, *call)
            if deadline is not None:  # before any read is queued, since a queued read cannot be abandoned
                arena.wait(deadline)
        except BaseException:
            self._discard()
            driver.keep_for_ever(self.instance.files_in_use)  # the run goes on reading their mappings
            raise
        self.executed = skipped == self.skipped  # else some outputs were never put in logical order

    def finish(self) -> None:
        """Waits for the queue, and raises if a kernel has reported that it gave up."""
        status = 0 if self.plan.status is None else self.read(self.plan.status, (), "u32", "state")
        self.instance.transfers.finish()
        if status:
            self._discard()
            raise DeviceError(f"a kernel gave up waiting for another (status {status}); the run is discarded")

    def results(self, out: Arrays) -> dict[str, Any]:
        results, lengths = {}, {}
        for name, port in self.plan.outputs.items():
            if name in out:
                self._copy(port, out[name], to_array=True)
                results[name] = out[name]
            else:
                results[name] = self.read(port.block, port.shape, port.data_type)
            if port.length:
                lengths[name] = self.read(port.length.block, (), "i64")
        self.finish()
        self._check_files()
        if lengths or self.dims:
            for name, port in self.plan.outputs.items():
                results[name] = self._trim(results[name], port, int(lengths.get(name, 0)))
        return results

    def read(self, index: int, shape: tuple[int, ...], data_type: str, space: str = "arena") -> Any:
        address = self.instance.address(self.index, index, space)
        return self.instance.transfers.read(address, shape, DTYPES[data_type])

    def _discard(self) -> None:
        self.instance.arena.holder = None
        self.instance.has_stopped_early = True

    def _copy(self, port: Port, array: Any, to_array: bool) -> None:
        address = self.instance.address(self.index, (port.formatted or port).block)
        self.instance.transfers.copy(address, array, to_array=to_array)

    def _trim(self, array: Any, port: Port, length: int) -> Any:
        shape = list(port.shape)
        for axis, dim in enumerate(port.padded_dims):
            shape[axis] = min(shape[axis], self.dims.get(dim, shape[axis]))
        if port.length:
            if not 0 <= length <= port.shape[port.length.axis]:
                raise DeviceError(f"the device computed a length of {length} for the shape {port.shape}")
            shape[port.length.axis] = length
        if tuple(shape) == port.shape:
            return array
        if isinstance(array, np.ndarray):
            return array[tuple(map(slice, shape))].copy()
        if port.formatted:
            raise InputError(f"an output in the format {port.format} cannot be trimmed on the device")
        return array[tuple(map(slice, shape))]

    def _check_files(self) -> None:
        for file in self.instance.files_in_use:
            file.check_unchanged()


def run_alone(instance: Instance, index: int, arrays: Arrays) -> dict[str, Any]:
    """Runs a plan from the initial state, and leaves the model's state as it was."""
    saved = instance.read_states()
    instance.reset()
    try:
        run = Run(instance, index, arrays, {})
        run.launch()
        return run.results({})
    finally:
        instance.write_states(saved)


def _conversion(port: Port) -> set[int]:
    return {port.formatted.launch} if port.formatted else set()
