"""ONNX's element types and stored tensors. External data is mapped from its file, never copied."""

import copy
import math
import mmap
import os
import posixpath
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cldnnc.common import limits
from cldnnc.common.file_kinds import FileKind, kind_of
from cldnnc.common.mapped import release
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.shapes import checked_shape
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.sizes import largest

ONNX_TYPES = {dtype: helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType}
_DTYPES: dict[int, DType] = {code: dtype for dtype, code in ONNX_TYPES.items()}
FOUR_BIT: dict[int, DType] = {TensorProto.INT4: DType.i8, TensorProto.UINT4: DType.u8}


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise UnsupportedError(f"the type {type_name(code)} is not supported")
    return _DTYPES[code]


def carrier_of(code: int) -> DType:
    """As `dtype_of`, where the 4-bit types are welcome too."""
    return FOUR_BIT.get(code) or dtype_of(code)


def _nibbles(packed: Array, dtype: DType, shape: Sequence[int]) -> Array:
    """Two to a byte, the low one first. The shift back extends a sign."""
    values = np.stack([packed << 4, packed], -1).view(dtype.numpy)
    values >>= 4
    release(packed)
    return values.reshape(-1)[: math.prod(shape)].reshape(shape)


def _byte_count(entries: Mapping[str, str], key: str, default: int) -> int:
    written = entries.get(key, str(default))
    if not written.strip().isdecimal():
        raise ValueError(f"the {key} of its external data must be a number of bytes, not {written!r:.40}")
    return int(written)


def _relative_path(location: str) -> PurePosixPath:
    """Judged by its spelling alone, so that a model means the same wherever it lies."""
    if not location:
        raise ValueError("its external data has no location")
    if PureWindowsPath(location).anchor:  # also true of a POSIX root
        raise ValueError(f"the external data file {location!r} must be named relative to the model's folder")
    path = PurePosixPath(posixpath.normpath(location.replace("\\", "/")))
    if ".." in path.parts:
        raise ValueError(f"the external data file {location!r} lies outside the model's folder")
    return path


class ExternalFiles:
    """The data outside a model: the files beside it, each mapped once, and weights taken out of it."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._mapped: dict[str, mmap.mmap | bytes] = {}
        self._sparse_bytes = 0

    def count_sparse(self, size: int) -> None:
        """Call before making `size` bytes from a sparse tensor, since a tiny file can ask for terabytes."""
        self._sparse_bytes += size
        if self._sparse_bytes > limits.MAX_SPARSE_BYTES:
            limit = limits.MAX_SPARSE_BYTES >> 30
            raise ValueError(f"made dense, the sparse tensors together exceed the limit of {limit} GiB")

    def take_weights(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Empties `model` and returns a light copy, since protobuf frees only a whole message."""
        for number, tensor in enumerate(model.graph.initializer):
            data, dtype = tensor.raw_data, _DTYPES.get(tensor.data_type)
            inline = tensor.data_location != TensorProto.EXTERNAL
            few_axes = len(tensor.dims) <= limits.MAX_RANK  # a product of very many takes minutes
            if inline and few_axes and dtype and len(data) == math.prod(tensor.dims) * dtype.size:
                location = f"\0{number}"  # the name of no file
                self._mapped[location], tensor.data_location = data, TensorProto.EXTERNAL
                tensor.ClearField("raw_data")
                tensor.ClearField("external_data")
                tensor.external_data.add(key="location", value=location)
        return copy.deepcopy(model)

    def array(self, tensor: TensorProto, dtype: DType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, count = entries.get("location", ""), math.prod(tensor.dims)
        size = (count + 1) // 2 if tensor.data_type in FOUR_BIT else count * dtype.size
        offset, length = _byte_count(entries, "offset", 0), _byte_count(entries, "length", size)
        if length != size:
            raise ValueError(
                f"its length in the external data file {location!r} is {length:,} bytes, "
                f"but {dtype.name}{list(tensor.dims)} takes {size:,}"
            )
        if location not in self._mapped:
            self._mapped[location] = self._map(location)
        data = self._mapped[location]
        if offset + size > len(data):
            raise ValueError(f"the external data file {location!r} is truncated at {len(data):,} bytes")
        if tensor.data_type in FOUR_BIT:
            return _nibbles(np.frombuffer(data, np.uint8, size, offset), dtype, tensor.dims)
        return np.frombuffer(data, dtype.numpy, count, offset).reshape(tensor.dims)

    def _map(self, location: str) -> mmap.mmap | bytes:
        if self._model_path is None:
            raise ValueError(f"its external data {location!r} is not loaded: pass the model's path instead")
        folder = self._model_path.parent
        path = folder / _relative_path(location)
        # Download caches keep the model and its data as links into one other folder.
        roots = (folder.resolve(), self._model_path.resolve().parent)
        if not any(Path(os.path.realpath(path)).is_relative_to(root) for root in roots):
            raise ValueError(f"the external data file {location!r} lies outside the model's folder")
        if not path.is_file():
            raise ValueError(
                f"the external data file {location!r} is missing: it belongs in {folder.absolute()}"
            )
        if kind_of(path) is FileKind.LFS_POINTER:
            raise ValueError(f"the external data file {location!r} is {FileKind.LFS_POINTER.value}")
        try:
            with path.open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
        except OSError as error:
            raise ValueError(f"cannot read the external data file {location!r}: {error.strerror}") from None


class Stored:
    """A tensor in the model, read when it is first needed."""

    def __init__(self, proto: TensorProto | onnx.SparseTensorProto, files: ExternalFiles) -> None:
        self._proto = proto
        self._files = files
        self.is_four_bit = (proto if isinstance(proto, TensorProto) else proto.values).data_type in FOUR_BIT

    @cached_property
    def array(self) -> Array:
        if isinstance(self._proto, TensorProto):
            return self._dense(self._proto)
        values, places = self._dense(self._proto.values), self._dense(self._proto.indices)
        shape = largest(checked_shape(self._proto.dims, DType.of(values.dtype)))
        self._files.count_sparse(math.prod(shape) * values.itemsize)
        dense = np.zeros(shape, values.dtype)
        try:
            dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
        except (IndexError, TypeError, ValueError):
            raise ValueError(f"its sparse indices do not fit its shape {list(dense.shape)}") from None
        return dense

    def _dense(self, tensor: TensorProto) -> Array:
        dtype = carrier_of(tensor.data_type)
        shape = checked_shape(tensor.dims, dtype)
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._files.array(tensor, dtype)
        try:
            return numpy_helper.to_array(tensor).astype(dtype.numpy, copy=False)
        except ValueError:
            raise ValueError(f"its data does not fill its shape {list(shape)}") from None
