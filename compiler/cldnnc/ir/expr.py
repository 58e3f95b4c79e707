"""Tensors, and typed scalar expressions over their elements.

Expressions compare by identity and may share subexpressions. Python's arithmetic, ordering and bitwise
operators build them; `ir.functions` has the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from cldnnc.ir.dtypes import Array, DType, Shape
from cldnnc.ir.index import Index, Lookup, as_index, of_atom
from cldnnc.ir.sizes import Dim, Size, Sizes, typical

ROUNDING_TO = {DType.f16: "round_half", DType.bf16: "round_bfloat"}
FLOAT_FUNCTIONS = frozenset({
    "exp", "expm1", "log", "log1p", "log2", "sqrt", "erf", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "floor", "ceil", "rint", "pow", *ROUNDING_TO.values(),
})  # fmt: skip
ARITHMETIC = frozenset({"add", "sub", "mul", "div", "rem", "min", "max", "neg", "abs"})
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
BITWISE = frozenset({"and", "or", "xor", "not", "shl", "shr"})


class ShapeError(ValueError):
    """Operands or parameters do not fit. Front ends add the place to the message."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Tensor:
    """A value of the graph, in logical shape. Only its name, which is for people, ever changes."""

    name: str
    shape: Shape  # the largest, for which its memory is laid out
    dtype: DType
    data: Array | None = field(default=None, repr=False)  # set on constants
    may_overflow: bool = False  # f16 by the compiler's choice, so that each store has to be checked
    # Its actual shape. What lies past that is stale, and may be NaN.
    sizes: Sizes = field(default=(), kw_only=True)
    # Set on a scalar that stands for a size. No node writes it: each kernel works it out for itself.
    dim: Dim | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.sizes = self.sizes or self.shape

    @property
    def is_fixed(self) -> bool:
        return self.sizes == self.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def typical_bytes(self) -> int:
        return math.prod(map(typical, self.sizes)) * self.dtype.size

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.sizes)}"

    def __getitem__(self, key: Subscript | tuple[Subscript, ...]) -> Expr:
        """One element. Every index is forced into range, so a load never leaves its tensor."""
        subscripts = key if isinstance(key, tuple) else (key,)
        if len(subscripts) != self.rank:
            raise ShapeError(f"a tensor of shape {list(self.shape)} cannot take {len(subscripts)} indices")
        if self.size == 0:
            return constant(0, self.dtype)
        indices = tuple(subscript(item, extent) for item, extent in zip(subscripts, self.shape, strict=True))
        return Load(self.dtype.widened, self, indices)


def _operator(function: str, swapped: bool = False) -> Callable[[Expr, Scalar], Expr]:
    return lambda self, other: apply(function, other, self) if swapped else apply(function, self, other)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Expr:
    dtype: DType  # never a narrow one

    __array_ufunc__ = None  # so that `numpy_scalar * expression` reaches __rmul__

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    # Integers truncate toward zero, and give 0 for a divisor of 0.
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value at compile time; use functions.where")


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Const(Expr):
    value: float

    def __repr__(self) -> str:
        return f"{self.value:.6g}" if self.dtype.is_float else str(self.value)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Position(Expr):
    """The value of an index."""

    index: Index

    def __repr__(self) -> str:
        return f"({self.index!r})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Load(Expr):
    tensor: Tensor
    indices: tuple[Index, ...]

    def __repr__(self) -> str:
        return f"%{self.tensor.name}{list(self.indices)}"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Result(Expr):
    """What the node's operation computed: a convolution's sum, or the value of fold number `slot`."""

    slot: int = 0

    def __repr__(self) -> str:
        return f"${self.slot}"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Apply(Expr):
    function: str
    arguments: tuple[Expr, ...]

    def __repr__(self) -> str:
        name = self.dtype.name if self.function == "cast" else self.function
        return f"{name}({', '.join(map(repr, self.arguments))})"


Scalar = Expr | Index | Dim | float
Subscript = Expr | Index | Dim | int


@lru_cache(maxsize=1 << 12)
def extent(size: Size) -> Expr:
    """The actual value of a size."""
    low, high = (size.low, size.high) if isinstance(size, Dim) else (size, size)
    dtype = DType.i32 if max(-low, high) < 1 << 30 else DType.i64
    return Tensor(repr(size), (), dtype, dim=size)[()] if isinstance(size, Dim) else Const(dtype, size)


def subscript(item: Subscript, length: int) -> Index:
    """`item` as an index forced into `range(length)`."""
    if isinstance(item, Dim):
        item = extent(item)
    if isinstance(item, Position):
        item = item.index
    if not isinstance(item, Expr):
        return as_index(item).clamp(length)
    if not item.dtype.is_integer:
        raise ShapeError(f"indices must be integers, not {item.dtype.name}")
    if isinstance(item, Const):
        return Index(int(item.value)).clamp(length)
    return of_atom(Lookup(item, length))


def constant(value: float, dtype: DType) -> Const:
    with np.errstate(over="ignore"):
        return Const(dtype.widened, np.asarray(value).astype(dtype.numpy).item())


def position(index: Index) -> Expr:
    dtype = DType.i32 if max(-index.low, index.high) < 1 << 30 else DType.i64
    return Position(dtype, index) if index.terms else Const(dtype, index.constant)


def convert(values: Array, dtype: DType) -> Array:
    """The meaning of a cast: floats truncate toward zero and saturate, NaN gives 0, integers wrap."""
    with np.errstate(all="ignore"):
        if values.dtype.kind != "f" or not dtype.is_integer:
            return values.astype(dtype.numpy, copy=False)
        if dtype.size == 1:  # as every quantiser does, so it has a quicker way
            bounded = np.clip(values, dtype.lowest, dtype.highest)
            return np.where(np.isnan(bounded), 0, bounded).astype(dtype.numpy)
        wide = np.nan_to_num(values.astype(np.float64))
        too_high = wide >= float(dtype.highest)
        inside = np.where(too_high, 0, np.maximum(wide, dtype.lowest)).astype(dtype.numpy)
        return np.where(too_high, dtype.numpy.type(dtype.highest), inside)


def cast(value: Scalar, dtype: DType) -> Expr:
    """Convert as `convert` does. A cast to a narrow type rounds, and its result is an f32 as a load's is."""
    if isinstance(value, Index):
        value = position(value)
    if isinstance(value, Dim):
        value = extent(value)
    if not isinstance(value, Expr):
        return constant(value, dtype)
    if isinstance(value, Const):
        return constant(convert(np.asarray(value.value, value.dtype.numpy), dtype).item(), dtype)
    if dtype.is_narrow:
        return Apply(DType.f32, ROUNDING_TO[dtype], (cast(value, DType.f32),))
    return value if value.dtype is dtype else Apply(dtype, "cast", (value,))


def _common_type(values: tuple[Scalar, ...]) -> DType:
    """The widest float if there is one, else the widest integer. Python numbers take the others' type."""
    types = [value.dtype for value in values if isinstance(value, Expr)]
    types += [position(value).dtype for value in values if isinstance(value, Index)]
    types += [extent(value).dtype for value in values if isinstance(value, Dim)]
    if any(isinstance(value, float | np.floating) for value in values):
        types.append(DType.f32)
    if not types:
        return DType.bool if all(isinstance(value, bool) for value in values) else DType.i32
    return max(types, key=lambda dtype: (dtype.is_float, dtype.size, dtype.is_signed, dtype.is_integer))


def apply(function: str, *values: Scalar) -> Expr:
    """`function` of `values`, which are first brought to one type."""
    dtype = _common_type(values)
    if function in FLOAT_FUNCTIONS and not dtype.is_float:
        raise ShapeError(f"{function} needs floating-point values, not {dtype.name}")
    if function in BITWISE and dtype.is_float:
        raise ShapeError(f"bitwise {function} needs integers or booleans, not {dtype.name}")
    if function in ARITHMETIC - {"min", "max"} and dtype is DType.bool:
        raise ShapeError(f"{function} needs numbers, not booleans")
    arguments = tuple(cast(value, dtype) for value in values)
    return Apply(DType.bool if function in COMPARISONS else dtype, function, arguments)


def where(condition: Expr, then: Scalar, otherwise: Scalar) -> Expr:
    """Both branches are evaluated; the one not taken does not reach the result, even as NaN."""
    dtype = _common_type((then, otherwise))
    if isinstance(condition, Const):
        return cast(then if condition.value else otherwise, dtype)
    return Apply(dtype, "where", (cast(condition, DType.bool), cast(then, dtype), cast(otherwise, dtype)))
