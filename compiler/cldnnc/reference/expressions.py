"""Evaluates an expression at every point of a grid at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from cldnnc.ir.dtypes import Array, Shape
from cldnnc.ir.expr import ROUNDING_TO, Apply, Const, Expr, Load, Position, Result, Tensor, convert, position
from cldnnc.ir.index import Atom, Clamped, Index, Lookup, Quotient, Var, axes, flatten, with_axis
from cldnnc.ir.rewrite import walk
from cldnnc.ir.sizes import Dim, Size, value_of

Values = Mapping[Tensor, Array]


def actual(sizes: Sequence[Size], values: Values) -> Shape:
    """Each size's value in this run. A constant is computed outside any run, and for the largest."""

    def of(size: Size) -> int:
        if not isinstance(size, Dim):
            return size
        if not all(symbol.tensor in values for symbol in size.symbols):
            return size.high
        return int(value_of(size, lambda symbol: int(values[symbol.tensor][symbol.slot])))

    return tuple(map(of, sizes))


def _divide(left: Array, right: Array) -> Array:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


_exact_erf = np.vectorize(math.erf, otypes=[np.float64])
_ERF_STEPS, _ERF_LIMIT = 1024, 4


@cache
def _erf_table() -> tuple[Array, Array]:
    """Values and slopes."""
    points = np.arange(-_ERF_LIMIT * _ERF_STEPS, _ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
    slopes = np.exp(-(points**2)) * 2 / math.sqrt(math.pi)
    return _exact_erf(points).astype(np.float32), slopes.astype(np.float32)


def _erf(values: Array) -> Array:
    """numpy has none, and Python's is slow. Taylor's series from a table is within an ulp or two of f32."""
    if values.dtype != np.float32:
        return np.asarray(_exact_erf(values))
    (heights, slopes), bounded = _erf_table(), np.clip(values, -_ERF_LIMIT, _ERF_LIMIT)
    steps = np.rint(bounded * _ERF_STEPS)
    nearest, rows = steps / _ERF_STEPS, steps.astype(np.intp) + _ERF_LIMIT * _ERF_STEPS
    rest = bounded - nearest
    rise = slopes.take(rows, mode="clip") * rest * (1 - rest * (nearest + rest / 3))
    return np.asarray(heights.take(rows, mode="clip") + rise)


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SAME_NAME = ("exp", "expm1", "log", "log1p", "log2", "sqrt", "abs", "where", "floor", "ceil", "rint")
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_NAME + _TRIGONOMETRIC},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _TRIGONOMETRIC},
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "rem": np.fmod,
    "min": np.minimum, "max": np.maximum, "neg": np.negative, "pow": np.power,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift,
    "erf": _erf,
    **{name: partial(convert, dtype=dtype) for dtype, name in ROUNDING_TO.items()},
}  # fmt: skip


class Grid:
    """The points of some axes. Arrays have one dimension per axis, of length 1 where they are constant."""

    def __init__(
        self, axes: Sequence[Index], values: Values, results: Sequence[Array] = (), shape: Shape | None = None
    ) -> None:
        """`shape` is the axes' actual lengths. Arrays in `values` have their tensors' actual shapes."""
        self.shape = tuple(axis.high + 1 for axis in axes) if shape is None else shape
        self._dimensions = {axis.atom: dimension for dimension, axis in enumerate(axes)}
        self._values = values
        self._known: dict[Expr, Array] = {}
        self.results = list(results)

    def full(self, root: Expr) -> Array:
        return np.broadcast_to(self.evaluate(root), self.shape)

    def evaluate(self, root: Expr) -> Array:
        if 0 in self.shape:
            return np.zeros(self.shape, root.dtype.numpy)
        with np.errstate(all="ignore"):
            for expr in walk([root]):
                self._known[expr] = np.asarray(self._compute(expr)).astype(expr.dtype.numpy, copy=False)
        result = self._known[root]
        self._known.clear()
        return result

    def _compute(self, expr: Expr) -> Array:
        if isinstance(expr, Const):
            return np.asarray(expr.value, expr.dtype.numpy)
        if isinstance(expr, Position):
            return self._index(expr.index)
        if isinstance(expr, Load):
            return self.load(expr)
        if isinstance(expr, Result):
            return self.results[expr.slot]
        assert isinstance(expr, Apply)
        arguments = [self._known[argument] for argument in expr.arguments]
        if expr.function == "cast":
            return convert(arguments[0], expr.dtype)
        return FUNCTIONS[expr.function](*arguments)

    def load(self, load: Load) -> Array:
        """The loaded elements in their stored type, as a view of the tensor where strides allow."""
        tensor = load.tensor
        if tensor.dim is not None:
            return np.asarray(actual((tensor.dim,), self._values)[0], tensor.dtype.numpy)
        data = tensor.data if tensor.data is not None else self._values[tensor]
        if 0 in self.shape or not data.size:
            return np.zeros([min(size, 1) for size in self.shape], data.dtype)
        if data.shape != tensor.shape:
            if all(map(self._stays_within, load.indices, data.shape)):
                return self._strided(data, load.indices)
            ends = zip(load.indices, data.shape, strict=True)
            return np.asarray(data[tuple(np.minimum(self._index(at), size - 1) for at, size in ends)])
        if all(index.is_affine for index in load.indices):
            if data.size == 1:
                return data.reshape([1] * len(self.shape))
            return self._strided(data, load.indices)
        position = flatten(load.indices, data.shape)
        if position.is_affine:
            return self._strided(data.reshape(-1), [position])
        return np.asarray(data[tuple(self._index(index) for index in load.indices)])

    def _stays_within(self, index: Index, size: int) -> bool:
        steps = (max(n, 0) * (self.shape[self._dimensions[atom]] - 1) for atom, n in index.terms.items())
        return index.is_affine and index.constant + sum(steps) < size

    def _strided(self, data: Array, indices: Sequence[Index]) -> Array:
        shape, strides = [1] * len(self.shape), [0] * len(self.shape)
        for index, stride in zip(indices, data.strides, strict=True):
            for atom, factor in index.terms.items():
                dimension = self._dimensions[atom]
                shape[dimension] = self.shape[dimension]
                strides[dimension] += factor * stride
        origin = data[*(slice(index.constant, None) for index in indices), np.newaxis]
        return np.lib.stride_tricks.as_strided(origin, shape, strides, writeable=False)

    def _index(self, index: Index) -> Array:
        total = np.asarray(index.constant, np.int64)
        for atom, factor in index.terms.items():
            total = total + self._atom(atom) * factor
        return total

    def _atom(self, atom: Atom) -> Array:
        if isinstance(atom, Var):
            dimension = self._dimensions[atom]
            return np.arange(self.shape[dimension]).reshape(with_axis([1] * len(self.shape), dimension, -1))
        if isinstance(atom, Lookup):
            return np.asarray(np.clip(self._known[atom.value].astype(np.int64), 0, atom.extent - 1))
        inner = self._index(atom.of)
        if isinstance(atom, Clamped):
            return np.asarray(np.clip(inner, 0, atom.extent - 1))
        return inner // atom.by if isinstance(atom, Quotient) else inner % atom.by


def positions(address: Index, shape: Shape, part: Shape | None = None, sizes: Values | None = None) -> Array:
    """The value of `address`, an index over the axes of `shape`, at every point of that or its `part`."""
    return Grid(axes(shape), sizes or {}, (), part).full(position(address))
