"""The shapes of a run's results, and their place in a caller's device arrays."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from .errors import DeviceError, InputError
from .format import Plan, Port

SMALL_BYTES = 64 << 10  # reading this much in vain is quicker than waiting for the device twice


def is_found(port: Port, plan: Plan) -> bool:
    """Whether only the run tells its shape."""
    return any(slot is not None and slot >= len(plan.ranges) for slot in port.extents)


def actual_shape(port: Port, extents: Sequence[int]) -> tuple[int, ...]:
    if not port.extents:
        return port.shape
    shape = port.shape_at(extents)
    if not all(0 <= own <= most for own, most in zip(shape, port.shape, strict=True)):
        raise DeviceError(f"the device computed the shape {shape} for an output of at most {port.shape}")
    return shape


def start_of(name: str, array: Any, shape: tuple[int, ...]) -> Any:
    """A view of the first elements of a device array."""
    if array.size < prod(shape):
        raise InputError(f"the device array for {name!r}, of shape {array.shape}, has no room for {shape}")
    return array if array.shape == shape else array.reshape(array.size)[: prod(shape)].reshape(shape)


def may_lack_room(plan: Plan, given: Sequence[int], out: Mapping[str, Any]) -> bool:
    """Raises where that is sure before the run."""
    varying = {name: plan.outputs[name] for name in out if plan.outputs[name].extents}
    for name, port in varying.items():
        if not is_found(port, plan):
            start_of(name, out[name], port.shape_at(given))
    return any(out[name].size < prod(port.shape_at(given)) for name, port in varying.items())


def trimmed(array: Any, port: Port, dims: Mapping[str, int], length: int) -> Any:
    """A result of format 1, without its padding."""
    shape = list(port.shape)
    for axis, dim in enumerate(port.padded_dims):
        shape[axis] = min(shape[axis], dims.get(dim, shape[axis]))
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
