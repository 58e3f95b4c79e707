"""Checks the caller's arrays, converts them, and finds the plan that fits their shapes."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .format import Plan, Port
from .validate import NUMPY_TYPES

DTYPES = {name: np.dtype(code) for name, code in NUMPY_TYPES.items()}


@dataclass(frozen=True)
class Tensor:
    """An input or output as a caller sees it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    format: str
    device_shape: tuple[int, ...]  # of a device array: flat where `format` is not the logical order


def describe(port: Port, plan: Plan) -> Tensor:
    dtype = DTYPES[port.data_type]
    flat = port.formatted and (plan.blocks[port.formatted.block].size // dtype.itemsize,)
    return Tensor(port.shape, dtype, port.format, flat or port.shape)


def on_device(value: object) -> bool:
    module = sys.modules.get("pyopencl.array")  # slow to import, and whoever holds such an array has done so
    return module is not None and isinstance(value, module.Array)


def fits_on_device(array: Any, port: Port, plan: Plan) -> bool:
    if port.formatted is None:
        return bool(array.shape == port.shape)
    return bool(array.size == describe(port, plan).device_shape[0])


def select(plans: Sequence[Plan], inputs: Mapping[str, Any]) -> tuple[int, dict[str, Any], dict[str, int]]:
    """The index of the plan to run, the arrays as it takes them, and the real sizes of padded dimensions."""
    names = plans[0].inputs
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs are a dict with the keys {list(names)}, not {type(inputs).__name__}")
    if inputs.keys() != names.keys():
        faults = [f"unknown input {name!r}" for name in inputs if name not in names]
        faults += [f"missing input {name!r}" for name in names if name not in inputs]
        raise InputError(f"{'; '.join(faults)}. The model takes {list(names)}")
    arrays = {name: _as_array(name, inputs[name]) for name in names}
    fitting = [(index, dims) for index, plan in enumerate(plans) if (dims := _fit(plan, arrays)) is not None]
    if not fitting:
        raise InputError(_describe_misfit(plans, arrays))
    index, dims = fitting[0] if len(fitting) == 1 else min(fitting, key=lambda fit: _elements(plans[fit[0]]))
    for name, port in plans[index].inputs.items():
        if isinstance(arrays[name], np.ndarray):
            arrays[name] = _pad(_convert(name, arrays[name], DTYPES[port.data_type]), port)
    return index, arrays, dims


def _elements(plan: Plan) -> int:
    return sum(prod(port.shape) for port in plan.inputs.values())


def _as_array(name: str, value: Any) -> Any:
    if type(value) is np.ndarray or on_device(value):
        return value
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from None


def _fit(plan: Plan, arrays: dict[str, Any]) -> dict[str, int] | None:
    dims: dict[str, int] = {}
    for name, port in plan.inputs.items():
        array = arrays[name]
        shape = array.shape
        if not isinstance(array, np.ndarray):
            if not fits_on_device(array, port, plan):
                return None
            shape = port.shape
        if len(shape) != len(port.shape) or (not port.padded_dims and shape != port.shape):
            return None
        for given, size, dim in zip(shape, port.shape, port.padded_dims, strict=False):
            if given > size or given != (dims.setdefault(dim, given) if dim else size):
                return None
    return dims


def _describe_misfit(plans: Sequence[Plan], arrays: dict[str, Any]) -> str:
    given = ", ".join(f"{name!r} has shape {array.shape}" for name, array in arrays.items())
    lines = [f"input {given}, but the model is compiled for:"]
    for plan in plans:
        lines.append("  " + ", ".join(f"{name!r} {port.shape}" for name, port in plan.inputs.items()))
    if padded := sorted({dim for port in plans[0].inputs.values() for dim in port.padded_dims if dim}):
        lines.append(
            f"Host arrays may be shorter along {', '.join(map(repr, padded))}, all by the same amount."
        )
    for name, array in arrays.items():
        compiled = [plan.inputs[name].shape for plan in plans]
        shape, port = array.shape, plans[0].inputs[name]
        if on_device(array) and port.formatted is not None:
            sizes = [describe(plan.inputs[name], plan).device_shape[0] for plan in plans]
            lines.append(
                f"A device array for {name!r} is in the format {port.format}, with {sizes} elements."
            )
        elif shape not in compiled:
            lines += [f"{name!r} {hint}." for fixed, hint in _remedies(shape) if fixed in compiled][:1]
    return "\n".join(lines)


def _remedies(shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], str]]:
    """Common slips, each with the shape that mending it would give."""
    yield (1, *shape), "lacks the batch axis; pass array[None]"
    if len(shape) >= 3:
        first, *middle, last = shape
        yield (first, last, *middle), "looks channels-last; pass np.moveaxis(array, -1, 1)"
        yield (first, *shape[2:], shape[1]), "looks channels-first; pass np.moveaxis(array, 1, -1)"
        yield (
            (1, last, first, *middle),
            "looks like one channels-last image; pass np.moveaxis(array, -1, 0)[None]",
        )


def _convert(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    if array.size == 0:
        return np.empty(array.shape, dtype)
    kind = array.dtype.kind
    if kind not in "iu" and not kind == dtype.kind == "f":
        raise InputError(f"input {name!r} has type {array.dtype}, but the model takes {dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
        if kind == "f":
            lost = np.isinf(converted) & np.isfinite(array)
        else:
            lost = (converted != array) | (converted.astype(array.dtype) != array)
    if lost.any():
        raise InputError(f"input {name!r} holds {array[lost][0]}, which does not fit the model's {dtype}")
    return converted


def _pad(array: NDArray[Any], port: Port) -> NDArray[Any]:
    if array.shape == port.shape:
        return array
    padded = np.full(port.shape, port.pad_value).astype(array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
