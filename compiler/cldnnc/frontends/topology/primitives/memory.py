"""Inputs, constants and formats."""

import math
import zlib
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.fixed_inputs import fixed_value
from cldnnc.frontends.lowering import variables
from cldnnc.frontends.lowering.views import convert, copy, fitted
from cldnnc.frontends.shapes import checked_shape
from cldnnc.frontends.topology.fields import (
    AnyCase,
    DataType,
    FileName,
    Finite,
    Format,
    OneOrMore,
    PerAxis,
    Positive,
    Sizes,
    Values,
)
from cldnnc.frontends.topology.operands import stretched
from cldnnc.frontends.topology.primitive import Primitive, TopologyBuilder
from cldnnc.frontends.topology.weights import as_shape, as_type
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.layout import FORMATS


def _declare(builder: Builder, tensor: Tensor, name: str | None) -> Tensor:
    # clDNN pads shapes to four axes, so bfyx is also its name for the plain format of fewer.
    if name is not None and not (name == "bfyx" and tensor.rank < 4):
        builder.declare_format(tensor, FORMATS["b_fs_yx_fsv16" if name == "bfyx_f16" else name])
    return tensor


class InputLayout(Primitive):
    """A tensor supplied at run time. A name in `shape` is a dimension: a size or range given at compile time.

    Arrays are always passed in logical order; `format` says how the tensor lies in device memory.
    """

    type: Literal["input_layout"] = "input_layout"
    data_type: DataType = "f32"
    format: Format | None = None
    shape: Sizes

    def lower(self, builder: TopologyBuilder) -> Tensor:
        if builder.argument:
            return self._argument(builder, builder.argument)
        if any(isinstance(size, int) and size < 1 for size in self.shape):
            raise ShapeError(
                f'the shape {list(self.shape)} has a size below 1; give an open size a name, as "batch"'
            )
        if self.id in builder.spec.constants:
            value = fixed_value(builder.spec, self.id, self.shape, DType[self.data_type])
            for name, size in zip(self.shape, builder.positive_sizes(value.shape), strict=True):
                if isinstance(name, str):
                    builder.dimensions.setdefault(name, size)
            return _declare(builder, builder.fixed_input(self.id, value), self.format)
        shape = builder.positive_sizes(builder.spec.input_sizes(builder, self.id, self.shape))
        for name, size in zip(self.shape, shape, strict=True):
            if isinstance(name, str) and builder.dimensions.setdefault(name, size) != size:
                raise ShapeError(f"the dimension {name!r} is both {builder.dimensions[name]} and {size}")
        return _declare(builder, builder.input(self.id, shape, DType[self.data_type]), self.format)

    def _argument(self, builder: TopologyBuilder, argument: Tensor) -> Tensor:
        cause = f"it is {self.data_type}{list(self.shape)}, but the branch gets {argument}"
        if DType[self.data_type] is not argument.dtype:
            raise ShapeError(cause)
        own = fitted(builder, argument, builder.sizes(self.shape), cause)
        return _declare(builder, copy(builder, own), self.format)


class _Stored(Primitive):
    data_type: DataType | None = None
    shape: PerAxis[Positive] | None = None
    values: Values | None = None
    file: FileName | None = None
    key: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _state_type(cls, keys: Any) -> Any:
        """Lists are f32 even if all their numbers are whole. An array has a type of its own."""
        if isinstance(keys, Mapping) and keys.get("data_type") is None and keys.get("values") is not None:
            values = keys["values"]
            own = isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "biuf"
            name = DType.of(as_type(np.empty(0, values.dtype), None).dtype).name if own else "f32"
            return {**keys, "data_type": name}
        return keys

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.values is not None and self.file is not None:
            raise ValueError("it has both 'values' and 'file'")
        if self.key is not None and self.file is None:
            raise ValueError("it has a 'key' but no 'file'")
        return self

    def _array(self, builder: TopologyBuilder) -> Array:
        if self.values is None and self.file is None:
            raise ShapeError("it needs 'values' or 'file'")
        if self.shape is not None:
            checked_shape(self.shape, DType[self.data_type or "u8"])
        values = self.values if self.file is None else builder.weights.read(self.file, self.key)
        dtype = DType[self.data_type] if self.data_type else None
        array = as_type(as_shape(np.asarray(values), self.shape), dtype)
        builder.positive_sizes(array.shape)
        return array


class Data(_Stored):
    """A constant, from `values` (flat in row-major order, nested, or in Python an array) or from `file`.

    `file` is `.npy`, or `.safetensors` or `.npz` with a `key`; it lies in or below the topology's folder.
    `shape` and `data_type` default to those of the source, and to `f32` for lists, f64 and bf16. A value
    that the type cannot hold is an error.
    """

    type: Literal["data"] = "data"

    def lower(self, builder: TopologyBuilder) -> Tensor:
        return builder.constant(self._array(builder))


class MutableData(_Stored):
    """State that lasts between runs. Whatever reads it sees its value at the start of the run; at the end
    it takes the value of `producer`, which may itself depend on the state.

    It starts as `values` or `file` (see `data`), or else as `fill` says: `none` is `zero`, and `xavier` is
    uniform within `sqrt(3 / n)` of 0, where n counts the elements after the first axis, seeded by the id.
    """

    type: Literal["mutable_data"] = "mutable_data"
    fill: AnyCase[Literal["none", "zero", "one", "xavier"]] = "none"
    closes_loops = True

    def lower(self, builder: TopologyBuilder, producer: Tensor | None = None) -> Tensor:
        given = self.values is not None or self.file is not None
        if given and self.fill != "none":
            raise ShapeError(f"it has both values and the fill {self.fill!r}")
        initial = self._array(builder) if given else self._filled(builder)
        return builder.state(builder.prefix + self.id, initial)

    def _filled(self, builder: TopologyBuilder) -> Array:
        if self.shape is None:
            raise ShapeError("it needs 'shape', 'values' or 'file'")
        dtype = DType[self.data_type or "f32"]
        if self.fill == "xavier" and not dtype.is_float:
            raise ShapeError(f"the fill xavier needs f32, f16 or bf16, not {dtype.name}")
        builder.count_generated(math.prod(sz.largest(checked_shape(self.shape, dtype))) * dtype.size)
        if self.fill != "xavier":
            return np.full(self.shape, self.fill == "one", dtype.numpy)
        uniform = np.random.default_rng(zlib.crc32(self.id.encode())).random(self.shape, np.float32)
        uniform *= 2  # in place, since it may be large
        uniform -= 1
        uniform *= math.sqrt(3 / math.prod(self.shape[1:]))
        return np.asarray(uniform, dtype.numpy)

    def close_loop(self, builder: TopologyBuilder, result: Tensor, producer: Tensor) -> None:
        cause = f"it is {result}, but its producer gives {producer}"
        if producer.dtype is not result.dtype:
            raise ShapeError(cause)
        producer = fitted(builder, producer, result.sizes, cause)
        if regions := builder.regions.open:  # it keeps its value unless the branch is taken
            kept = variables.declare(builder, result.sizes, result.dtype, result.__getitem__, regions[0])
            variables.assign(builder, regions[-1], kept, producer)
            producer = kept
        builder.update_state(result, producer)


class Reorder(Primitive):
    """Changes the memory format (by default to the plain one) and the element type, never the logical
    shape. Floats become integers by truncating toward zero, and saturate; integers wrap.

    A mean, which is the second input or a list `mean` with a value per feature, is first subtracted,
    multiplied or divided by, alike for every batch.
    """

    type: Literal["reorder"] = "reorder"
    format: Format | None = None
    data_type: DataType | None = None
    mean_mode: AnyCase[Literal["subtract", "mul", "div"]] = "subtract"
    mean: OneOrMore[Finite] | None = None

    def lower(self, builder: Builder, x: Tensor, mean: Tensor | None = None) -> Tensor:
        dtype = DType[self.data_type] if self.data_type else x.dtype
        if self.mean is not None:
            if mean is not None:
                raise ShapeError("it has a mean both as an input and as a list")
            mean = builder.constant(self.mean, DType.f32)
        if mean is None:
            result = copy(builder, x) if dtype is x.dtype else convert(builder, x, dtype)
            return _declare(builder, result, self.format)

        def adjusted(value: Expr, by: Expr) -> Expr:
            wide = value if value.dtype.is_float or by.dtype.is_float else fn.cast(value, DType.i64)
            return fn.apply("sub" if self.mean_mode == "subtract" else self.mean_mode, wide, by)

        result = builder.elementwise(adjusted, x, stretched(builder, mean, x, "mean"), dtype=dtype)
        return _declare(builder, result, self.format)
