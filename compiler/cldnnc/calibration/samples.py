"""Reads the user's samples, one item or file at a time. No message shows a value."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cldnnc.errors import CompileError
from cldnnc.ir.dtypes import Array, for_outside
from cldnnrt import InputError
from cldnnrt.arrays import read, read_one, split

Given = Iterable[Any] | Mapping[str, Any] | str | os.PathLike[str]
_SUFFIXES = (".npz", ".npy", ".safetensors")


def checked(given: object) -> Given:
    """What can be told before the model is read."""
    if isinstance(given, str | os.PathLike):
        _files(split(os.fspath(given))[1])
        return given
    if isinstance(given, bytes) or not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        raise CompileError(
            "calibration must be an iterable of samples such as {'name': array}, or the path of a file or "
            f"folder, not {type(given).__name__}"
        )
    return given  # type: ignore[return-value]


def is_one_item(given: Given) -> bool:
    if isinstance(given, list | tuple) and len(given) == 1:
        return is_one_item(given[0])
    if isinstance(given, str | os.PathLike):
        return len(_files(split(os.fspath(given))[1])) == 1
    return isinstance(given, Mapping) or _is_array(given)


def named_arrays(given: Given, names: Sequence[str]) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each with its label. `names` are the inputs that a sample without names has, in their order."""
    items = [given] if isinstance(given, str | os.PathLike | Mapping) or _is_array(given) else given
    joined: dict[str, Array] = {}  # from NAME=FILE.npy
    for number, item in enumerate(items, 1):
        if not isinstance(item, str | os.PathLike):
            yield f"number {number}", _named(item, names, f"number {number}")
            continue
        name, place = split(os.fspath(item))
        if name in joined:
            raise CompileError(f"--calibration: input {name!r} is given twice")
        for path in _files(place):
            label, arrays = repr(str(path)), _read(path)
            if name and (path != Path(place) or isinstance(arrays, Mapping)):
                raise CompileError(f"--calibration: {name + '='!r} needs a .npy file, not {place!r}")
            if name:
                joined |= _named(arrays, [name], label)
            else:
                yield from ((own, _named(x, names, own)) for own, x in _items(label, arrays, names))
    if joined:
        yield f"of {', '.join(map(repr, joined))}", joined


def _is_array(value: object) -> bool:
    """A data set may have a shape too."""
    return hasattr(value, "__array__")


def _items(label: str, arrays: Array | Mapping[str, Array], names: Sequence[str]) -> list[tuple[str, Any]]:
    """The arrays that `np.savez` has numbered are the inputs in their order, or samples of the only one."""
    is_numbered = isinstance(arrays, Mapping) and list(arrays) == [f"arr_{n}" for n in range(len(arrays))]
    if not is_numbered or not arrays or "arr_0" in names:
        return [(label, arrays)]
    if len(names) == 1:
        return [(f"{key!r} in {label}", arrays[key]) for key in arrays]
    return [(label, [arrays[key] for key in arrays])]


def _files(place: str) -> list[Path]:
    if not place:  # which would mean the current folder
        raise CompileError("--calibration: the path is empty")
    path = Path(place)
    try:
        if not path.is_dir():
            path.stat()
            return [path]
        found = [x for x in path.iterdir() if x.suffix.lower() in _SUFFIXES and not x.name.startswith(".")]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CompileError(f"--calibration: cannot read {str(path)!r}: {cause}") from None
    if not found:
        raise CompileError(f"--calibration: the folder {str(path)!r} has no .npz, .npy or .safetensors file")
    # Steps must come in their order: 9 before 10.
    return sorted(found, key=lambda x: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), x.name), x.name))


def _read(path: Path) -> Array | Mapping[str, Array]:
    try:
        if path.suffix.lower() == ".safetensors":
            return _safetensors(path)
        if path.suffix.lower() != ".npy":
            arrays = read([str(path)], [""])
            return arrays.get("", arrays)
        with suppress(OSError, ValueError, EOFError, TokenError):  # reading it then tells why
            if isinstance(mapped := np.load(path, "r", allow_pickle=False), np.ndarray):
                return mapped
        return read_one(str(path))
    except InputError as error:
        raise CompileError(f"--calibration: {error}") from None
    except (SafetensorError, OSError, TypeError, ValueError) as error:
        raise CompileError(f"--calibration: cannot read {str(path)!r}: {error}") from None


def _safetensors(path: Path) -> Mapping[str, Array]:
    try:
        return load_file(path)
    except AttributeError:  # as it looks the type up in numpy
        raise ValueError("it has a type that numpy lacks, such as an 8-bit float; save it as f32") from None


def _named(item: Any, names: Sequence[str], label: str) -> dict[str, Array]:
    if not isinstance(item, Mapping):
        parts = [item] if _is_array(item) else item
        if not isinstance(parts, tuple | list) or len(parts) != len(names):
            raise CompileError(
                f"the calibration sample {label} must name its arrays, as a dict or an .npz file does; "
                f"the model takes {list(names)}"
            )
        item = dict(zip(names, parts, strict=True))
    arrays = {}
    for name, value in item.items():
        try:
            if hasattr(value, "detach"):  # PyTorch's, whose bf16 numpy cannot take
                value = (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)
            arrays[name] = for_outside(np.asarray(value))
        except (ValueError, TypeError, RuntimeError) as error:
            raise CompileError(f"{name!r} in the calibration sample {label} is no array: {error}") from None
    return arrays
