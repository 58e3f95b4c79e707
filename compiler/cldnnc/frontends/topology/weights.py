"""Constants: reading them from files, and bringing them to their declared type and shape."""

import math
import zlib
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from safetensors import SafetensorError, safe_open

from cldnnc.common import limits
from cldnnc.common.file_kinds import FileKind, kind_of
from cldnnc.common.spelling import suggestion
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import ShapeError

Safetensors = tuple[Any, Collection[str]]  # an open file and its keys

_DAMAGE = (ValueError, TypeError, EOFError, MemoryError, TokenError, SafetensorError, BadZipFile, zlib.error)
# The type that a constant takes when none is declared, by numpy's name for its own.
_NATURAL_TYPES = {
    "float16": DType.f16, "int8": DType.i8, "uint8": DType.u8, "bool": DType.i8, "int16": DType.i32,
    "uint16": DType.i32, "int32": DType.i32, "uint32": DType.i64, "int64": DType.i64, "uint64": DType.i64,
}  # fmt: skip


class WeightFiles:
    """The files below a topology's folder. Each tensor is read once, however many plans use it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._arrays: dict[tuple[str, str | None], Array] = {}
        self._open_safetensors = lru_cache(8)(_open_safetensors)  # opening parses the whole header
        self._located = cache(self._locate)

    def read(self, name: str, key: str | None) -> Array:
        if (name, key) not in self._arrays:
            try:
                self._arrays[name, key] = _read(self._located(name), key, self._open_safetensors)
            except ShapeError as error:
                raise ShapeError(f"the weights file {name!r} {error}") from None
            except (OSError, RuntimeError, *_DAMAGE) as error:
                raise ShapeError(f"the weights file {name!r} cannot be read: {error}") from None
        return self._arrays[name, key]

    def _locate(self, name: str) -> Path:
        given = named_file(self._folder, name)
        if not given.resolve().is_relative_to(self._folder):
            raise ShapeError(f"lies outside the topology's folder, {self._folder}; move or copy it there")
        if not given.is_file():
            alike = (path for path in given.parent.glob("*") if path.suffix.lower() == given.suffix.lower())
            neighbours = sorted(path.name for path in alike)
            raise ShapeError(f"does not exist in {self._folder}{suggestion(given.name, neighbours)}")
        if kind_of(given) is FileKind.LFS_POINTER:
            raise ShapeError(f"is {FileKind.LFS_POINTER.value}")
        return given


def named_file(folder: Path, name: str) -> Path:
    return folder / name.replace("\\", "/")


def _open_safetensors(path: Path) -> Safetensors:
    tensors: Any = safe_open(path, "numpy")
    return tensors, dict.fromkeys(tensors.keys())


def _read(path: Path, key: str | None, open_safetensors: Callable[[Path], Safetensors]) -> Array:
    match path.suffix.lower():
        case ".npy":
            if key is not None:
                raise ShapeError("holds one array, and so takes no 'key'")
            with path.open("rb") as file:
                return np.lib.format.read_array(file)
        case ".npz":
            with ZipFile(path) as archive:
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                member = members[_known_key(key, members)]
                if member.file_size > limits.MAX_TENSOR_BYTES:
                    raise ShapeError(f"holds a tensor past the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB")
                with archive.open(member) as stream:
                    return np.lib.format.read_array(stream)
        case ".safetensors":
            tensors, keys = open_safetensors(path)
            return np.asarray(tensors.get_tensor(_known_key(key, keys)))
    raise ShapeError("is not a .safetensors, .npz or .npy file")


def _known_key(key: str | None, keys: Collection[str]) -> str:
    if key is None:
        raise ShapeError(f"needs a 'key' that names one of its tensors{suggestion('', keys)}")
    if key not in keys:
        raise ShapeError(f"has no tensor {key!r}{suggestion(key, keys)}")
    return key


def as_type(values: Array, dtype: DType | None) -> Array:
    """Floats are rounded. A value that the type cannot hold is refused."""
    if values.dtype.kind not in "biuf" and values.dtype != DType.bf16.numpy:
        raise ShapeError(f"values of type {values.dtype.name} are not supported")
    dtype = dtype or _NATURAL_TYPES.get(values.dtype.name, DType.f32)
    with np.errstate(all="ignore"):
        converted = np.asarray(values, dtype.numpy, order="C")
    if values.dtype != converted.dtype:
        lost = np.isfinite(values) != np.isfinite(converted) if dtype.is_float else converted != values
        if lost.any():
            raise ShapeError(f"the value {values[lost][0]} does not fit the type {dtype.name}")
    return converted


def as_shape(values: Array, shape: Sequence[int] | None) -> Array:
    """Flat values fill any shape. Others only gain or lose axes of size 1, so a transposition shows."""
    if shape is None:
        return values
    if values.size != math.prod(shape):
        raise ShapeError(
            f"the shape {list(shape)} needs {math.prod(shape)} values, but there are {values.size}"
        )
    if values.ndim > 1 and values.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ShapeError(f"the shape is declared as {list(shape)}, but the values have {list(values.shape)}")
    return values.reshape(shape)
