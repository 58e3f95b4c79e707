"""Checks the caller's arrays, converts them, and finds the plan that fits their shapes."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .format import DTYPES, Plan, Port, Range
from .state_sizes import Held, add_state_sizes, initial_sizes


@dataclass(frozen=True)
class Tensor:
    """An input or output as a caller sees it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    format: str
    device_shape: tuple[int, ...]  # of a device array: flat where `format` is not the logical order
    ranges: tuple[Range | None, ...]  # for each axis; `shape` has the largest sizes


def signature(plan: Plan) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    inputs = {name: describe(port, plan) for name, port in plan.inputs.items()}
    return inputs, {name: describe(port, plan) for name, port in plan.outputs.items()}


def describe_state(plan: Plan) -> dict[str, Tensor]:
    found = {}
    for name, tensor in plan.carried.items():
        sizes = (None if at is None else plan.state_sizes[at] for at in tensor.sizes)
        ranges = tuple(Range(x.name, x.low, x.high, x.initial or x.low) if x else None for x in sizes)
        shape = tensor.shape_at([each.high for each in plan.state_sizes])
        found[name] = Tensor(shape, DTYPES[tensor.data_type], "", shape, ranges)
    return found


def describe(port: Port, plan: Plan) -> Tensor:
    dtype = DTYPES[port.data_type]
    flat = port.formatted and (plan.blocks[port.formatted.block].size // dtype.itemsize,)
    return Tensor(port.shape, dtype, port.format, flat or port.shape, axis_ranges(port, plan))


def axis_ranges(port: Port, plan: Plan) -> tuple[Range | None, ...]:
    """None where the size is fixed. One that only the run tells has no name."""
    slots = zip(port.extents or [None] * len(port.shape), port.shape, strict=True)
    return tuple(
        None if at is None else plan.ranges[at] if at < len(plan.ranges) else Range("", 0, most, most)
        for at, most in slots
    )


def select(
    plans: Sequence[Plan],
    inputs: Mapping[str, Any],
    held: Held | None = None,
    classes: Sequence[Sequence[int]] = (),
) -> tuple[int, dict[str, Any], dict[str, int]]:
    """The index of the plan to run, the arrays as it takes them, and the sizes of dimensions that vary.

    `held` are the sizes of the state, by default the initial ones, and `classes` the plans' `size_classes`.
    """
    names = plans[0].inputs
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs are a dict with the keys {list(names)}, not {type(inputs).__name__}")
    if inputs.keys() != names.keys():
        faults = [f"unknown input {name!r}" for name in inputs if name not in names]
        faults += [f"missing input {name!r}" for name in names if name not in inputs]
        raise InputError(f"{'; '.join(faults)}. The model takes {list(names)}")
    arrays = {name: _as_array(name, inputs[name]) for name in names}
    refusal = None
    for alike in classes or size_classes(plans):
        fitting = {index: dims for index in alike if (dims := _fit(plans[index], arrays)) is not None}
        ranked = (
            sorted(fitting, key=lambda at: _distance(plans[at], fitting[at])) if len(alike) > 1 else fitting
        )
        for index in ranked:
            held = initial_sizes(plans[index]) if held is None else held
            if refusal := held and add_state_sizes(plans[index], held, fitting[index]):
                continue
            for name, port in plans[index].inputs.items():
                if isinstance(arrays[name], np.ndarray):
                    arrays[name] = _pad(_convert(name, arrays[name], DTYPES[port.data_type]), port)
            return index, arrays, fitting[index]
    raise InputError(refusal or _describe_misfit(plans, arrays))


def size_classes(plans: Sequence[Plan]) -> list[list[int]]:
    """The plans by the elements of their largest inputs. The smallest that fits wins."""
    sizes = [sum(prod(port.shape) for port in plan.inputs.values()) for plan in plans]
    return [
        list(alike)
        for _, alike in groupby(sorted(range(len(plans)), key=sizes.__getitem__), sizes.__getitem__)
    ]


def _distance(plan: Plan, dims: Mapping[str, int]) -> tuple[bool, int]:
    """Of a range's tiers, the least that is tuned for no less wins, or the largest."""
    own = [x for x in plan.ranges if x.name in dims and x.terms is None]  # and not the state's
    spare = prod(x.typical for x in own) - prod(dims[x.name] for x in own)
    return spare < 0, abs(spare)


def check_on_device(arrays: Mapping[str, Any], ports: dict[str, Port], plan: Plan, context: object) -> None:
    for name, array in arrays.items():
        if context is None:
            raise InputError(f"{name!r} is given as a device array, but a native model works on numpy arrays")
        if name not in ports:
            raise InputError(f"unknown output {name!r}. The model gives {list(ports)}")
        wanted = describe(ports[name], plan)
        fits = _on_device(array) and _fits_on_device(array, ports[name], plan)
        if not (fits and array.dtype == wanted.dtype and array.flags.c_contiguous):
            kind = f"of shape {'up to ' * any(wanted.ranges)}{wanted.device_shape} and of type {wanted.dtype}"
            raise InputError(f"{name!r} must be a C-contiguous pyopencl.array.Array {kind}")
        if array.context != context:
            raise InputError(f"the device array for {name!r} is in another context; make it on model.queue")


def _on_device(value: object) -> bool:
    """The module is slow to import, and whoever holds such an array has done so."""
    return isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def _fits_on_device(array: Any, port: Port, plan: Plan) -> bool:
    if port.extents:  # an input's sizes are checked with the plan's choice, and an output only needs room
        return True
    return describe(port, plan).device_shape == ((array.size,) if port.formatted else array.shape)


def host_array(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    array = _as_array(name, value)
    return _convert(name, array if isinstance(array, np.ndarray) else array.get(), dtype)


def _as_array(name: str, value: Any) -> Any:
    try:
        return value if type(value) is np.ndarray or _on_device(value) else np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from None


def _fit(plan: Plan, arrays: dict[str, Any]) -> dict[str, int] | None:
    dims: dict[str, int] = {}
    for name, port in plan.inputs.items():
        array, on_host = arrays[name], isinstance(arrays[name], np.ndarray)
        if port.extents:
            if not _fit_ranges(plan, port, array.shape, dims):
                return None
            continue
        shape = port.shape if not on_host and _fits_on_device(array, port, plan) else array.shape
        if len(shape) != len(port.shape) or (shape != port.shape and not (port.padded_dims and on_host)):
            return None
        for given, size, dim in zip(shape, port.shape, port.padded_dims, strict=False):
            if given > size or given != (dims.setdefault(dim, given) if dim else size):
                return None
    return dims


def _fit_ranges(plan: Plan, port: Port, shape: tuple[int, ...], dims: dict[str, int]) -> bool:
    if len(shape) != len(port.shape):
        return False
    for given, size, slot in zip(shape, port.shape, port.extents, strict=True):
        own = None if slot is None else plan.ranges[slot]
        if given != (dims.setdefault(own.name, given) if own else size):
            return False
        if own and own.terms is None and not own.low <= given <= own.high:  # a sum is checked with the state
            return False
    return True


def describe_shape(port: Port, plan: Plan) -> str:
    if not port.extents:
        return str(port.shape)
    axes = zip(axis_ranges(port, plan), port.shape, strict=True)
    return f"({', '.join(f'{x.name!r} in {x.low}..{x.high}' if x else str(size) for x, size in axes)})"


def _range_faults(plan: Plan, arrays: dict[str, Any]) -> Iterator[str]:
    first: dict[str, tuple[str, int]] = {}
    for name, port in plan.inputs.items():
        shape = arrays[name].shape if len(arrays[name].shape) == len(port.shape) else ()
        for axis, (size, own) in enumerate(zip(shape, axis_ranges(port, plan), strict=False)):
            if own and not own.low <= size <= own.high:
                yield f"Axis {axis} of {name!r} has size {size}, outside the range {own.low}..{own.high}."
            elif own and (other := first.setdefault(own.name, (name, size)))[1] != size:
                yield f"{own.name!r} is {other[1]} in {other[0]!r}, but {size} in {name!r}."


def _describe_misfit(plans: Sequence[Plan], arrays: dict[str, Any]) -> str:
    given = ", ".join(f"{name!r} has shape {array.shape}" for name, array in arrays.items())
    lines = [f"input {given}, but the model is compiled for:"]
    for plan in plans:
        lines.append(
            "  " + ", ".join(f"{name!r} {describe_shape(port, plan)}" for name, port in plan.inputs.items())
        )
    if padded := sorted({repr(dim) for port in plans[0].inputs.values() for dim in port.padded_dims if dim}):
        lines.append(f"Host arrays may be shorter along {', '.join(padded)}, all by the same amount.")
    count = len(lines)
    for name, array in arrays.items():
        if _on_device(array) and (port := plans[0].inputs[name]).formatted:
            sizes = [describe(plan.inputs[name], plan).device_shape[0] for plan in plans]
            lines.append(f"On the device, {name!r} is in the format {port.format}, with {sizes} elements.")
        elif not _takes(plans, name, array.shape):
            hints = (hint for mended, hint in _slips(array.shape) if _takes(plans, name, mended))
            lines += [f"{name!r} {hint}." for hint in hints][:1]
    if len(lines) == count:
        lines += list(_range_faults(plans[0], arrays))[:1]
    return "\n".join(dict.fromkeys(lines))  # the tiers of a range read alike


def _takes(plans: Sequence[Plan], name: str, shape: tuple[int, ...]) -> bool:
    ports = ((plan, plan.inputs[name]) for plan in plans)
    return any(_fit_ranges(plan, x, shape, {}) if x.extents else shape == x.shape for plan, x in ports)


def _slips(shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], str]]:
    """Common mistakes, each after the shape that mending it would give."""
    yield (1, *shape), "lacks the batch axis; pass array[None]"
    if len(shape) >= 3:
        first, *middle, last = shape
        yield (first, last, *middle), "looks channels-last; pass np.moveaxis(array, -1, 1)"
        yield (first, *shape[2:], shape[1]), "looks channels-first; pass np.moveaxis(array, 1, -1)"
        yield (1, last, first, *middle), "looks channels-last; pass np.moveaxis(array, -1, 0)[None]"


def _convert(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if array.dtype.name == "bfloat16":  # of ml_dtypes, which numpy does not count as a float
        array = array.astype(np.float32)
    kind = array.dtype.kind
    if kind not in "iu" and not kind == dtype.kind == "f":
        raise InputError(f"input {name!r} has type {array.dtype}, but the model takes {dtype}")
    converted, lost = cast_with_losses(array, dtype, may_round=kind == "f")
    if lost.size:
        raise InputError(f"input {name!r} holds {lost[0]}, which does not fit the model's {dtype}")
    return converted


def cast_with_losses(
    array: NDArray[Any], dtype: np.dtype[Any], may_round: bool
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Also gives the values that the type cannot hold."""
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
        if may_round:
            lost = np.isinf(converted) & np.isfinite(array)
        else:
            lost = (converted != array) | (converted.astype(array.dtype) != array)
    return converted, array[lost]


def _pad(array: NDArray[Any], port: Port) -> NDArray[Any]:
    if array.shape == port.shape or port.extents:
        return array
    padded = np.full(port.shape, port.pad_value).astype(array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
