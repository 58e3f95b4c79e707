"""Follows the arithmetic that a model does on shapes, element by element, to the sizes that it stands for."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import Array, DType, Shape
from cldnnc.ir.expr import Apply, Const, Expr, Load, Result, Tensor, apply, cast, constant, extent
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, with_axis
from cldnnc.ir.rewrite import at, binding, loads, replace_loads, rewrite, walk
from cldnnc.ir.sizes import Size
from cldnnc.reference.expressions import Grid

_Ratio = tuple[Size, int]
MOST_ELEMENTS = 64  # two for each axis of a tensor
_MOST_DEPTH = 32  # of nodes that are looked through for a value that depends on data

_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a: -a,
    "abs": lambda a: sz.maximum(a, -a),
    "min": sz.minimum,
    "max": sz.maximum,
    "cast": lambda a: a,
}


class Elements:
    """Single elements of small tensors, as expressions of sizes and of whatever cannot be looked through."""

    def __init__(self, nodes: Mapping[Tensor, Node], value_of: Callable[[Tensor], Array | None]) -> None:
        self._nodes, self._value_of = nodes, value_of
        self._known: dict[tuple[Tensor, Shape], Expr] = {}

    def of(self, tensor: Tensor) -> list[Expr]:
        return [self._element(tensor, point, 0) for point in np.ndindex(*tensor.shape)]

    def _element(self, tensor: Tensor, point: Shape, depth: int) -> Expr:
        if tensor.dim is not None:
            return extent(tensor.dim)
        if (tensor, point) not in self._known:
            found = self._find(tensor, point, depth)
            self._known[tensor, point] = tensor[point] if found is None else found
        return self._known[tensor, point]

    def _find(self, tensor: Tensor, point: Shape, depth: int) -> Expr | None:
        if (values := self._value_of(tensor)) is not None:
            return constant(values[point].item(), tensor.dtype)
        node = self._nodes.get(tensor)
        if node is None or tensor.size > MOST_ELEMENTS or depth > _MOST_DEPTH or tensor.dtype.is_narrow:
            return None
        place = list(map(Index, point))
        result = _result(node.op, place)
        if result is None and not isinstance(node.op, ops.Map):
            return None

        def rule(expr: Expr) -> Expr:
            if isinstance(expr, Load) and not any(index.terms for index in expr.indices):
                return self._element(expr.tensor, tuple(index.constant for index in expr.indices), depth + 1)
            if isinstance(expr, Result) and result is not None:
                return rewrite(result, rule)
            return _folded(expr) if isinstance(expr, Apply) else expr

        return rewrite(at(node.value, node.op.shape, place), rule)


def _result(op: ops.Op, place: list[Index]) -> Expr | None:
    if isinstance(op, ops.Concat):
        position = place[op.axis].constant
        for part in op.parts:
            if position < part.shape[op.axis]:
                return part.at(with_axis(place, op.axis, Index(position)))
            position -= part.shape[op.axis]
    if isinstance(op, ops.Reduction) and not op.counts and math.prod(op.extents) <= MOST_ELEMENTS:
        steps = (binding(op.extents, list(map(Index, step)), "r") for step in np.ndindex(*op.extents))
        terms = (rewrite(op.fold.body, bound=binding(op.shape, place) | step) for step in steps)
        return reduce(lambda a, b: apply(op.fold.kind, a, b), terms)
    return None


def as_size(expr: Expr) -> Size | None:
    """Of an element that `Elements` gave."""
    if not expr.dtype.is_integer:
        return None
    if isinstance(expr, Apply) and expr.function == "cast":
        size = as_size(expr.arguments[0])
        return size if size is not None and _fits(size, expr.dtype) else None
    return int(expr.value) if isinstance(expr, Const) else expr.tensor.dim if isinstance(expr, Load) else None


def simplified(root: Expr) -> Expr:
    """Arithmetic on what `Elements` gave, in the same form."""
    return rewrite(root, lambda expr: _folded(expr) if isinstance(expr, Apply) else expr)


def is_of_sizes(expr: Expr) -> bool:
    return all(load.tensor.dim is not None for load in loads(expr))


def _fits(size: Size, dtype: DType) -> bool:
    return dtype.lowest <= sz.lowest(size) and sz.highest(size) <= dtype.highest


def _folded(expr: Apply) -> Expr:
    first = expr.arguments[0]
    if all(isinstance(argument, Const) for argument in expr.arguments):
        return Const(expr.dtype, Grid((), {}).evaluate(expr).item())
    if expr.function == "where" and isinstance(first, Const):
        return expr.arguments[1 if first.value else 2]
    if expr.function == "where" and (chosen := _chosen(*expr.arguments)) is not None:
        return cast(chosen, expr.dtype)
    if expr.function in ("and", "or", "xor") and expr.dtype is DType.bool:
        for one, other in (expr.arguments, expr.arguments[::-1]):
            if isinstance(one, Const) and (not one.value or expr.function != "xor"):
                return other if bool(one.value) == (expr.function == "and") else one
    sizes = [size for argument in expr.arguments if (size := as_size(argument)) is not None]
    if len(sizes) < len(expr.arguments):
        size = _whole_number(expr) if expr.dtype.is_integer and first.dtype.is_float else None
    elif expr.dtype is DType.bool:
        decided = _compared(expr.function, sizes[0] - (sizes[1] if sizes[1:] else 0))
        return expr if decided is None else constant(decided, DType.bool)
    elif (
        expr.function in ("div", "rem") and sz.lowest(sizes[0]) >= 0 <= sz.lowest(sizes[1]) and sizes[1] != 0
    ):
        size = sizes[0] // sizes[1] if expr.function == "div" else sizes[0] % sizes[1]
    else:
        size = _ARITHMETIC[expr.function](*sizes) if expr.function in _ARITHMETIC else None
    is_exact = size is not None and expr.dtype.is_integer and _fits(size, expr.dtype)
    return cast(size, expr.dtype) if is_exact and size is not None else expr


def _chosen(test: Expr, *branches: Expr) -> Size | None:
    """A choice between the two sizes that it compares, as a spelled-out minimum or a modulo has."""
    if not isinstance(test, Apply) or test.function not in ("eq", "lt", "le"):
        return None
    compared, (then, otherwise) = tuple(map(as_size, test.arguments)), map(as_size, branches)
    if then is None or otherwise is None or {then, otherwise} != set(compared):
        return None
    if test.function == "eq":
        return otherwise
    return sz.minimum(then, otherwise) if then == compared[0] else sz.maximum(then, otherwise)


def _compared(function: str, difference: Size) -> bool | None:
    low, high = sz.lowest(difference), sz.highest(difference)
    always, never = {
        "lt": (high < 0, low >= 0),
        "le": (high <= 0, low > 0),
        "eq": (low == high == 0, low > 0 or high < 0),
    }.get(function, (low > 0 or high < 0, low == high == 0))  # "ne", and a cast
    return True if always else False if never else None


def _whole_number(expr: Expr) -> Size | None:
    """For a size that went through floats, the same without rounding, if that agrees for every value."""
    ratios: dict[Expr, _Ratio | None] = {}
    for part in walk([expr]):  # each once, however often it is shared
        ratios[part] = _ratio(part, ratios)
    if (guess := ratios[expr]) is None or guess[1] != 1 or (values := tabulated(expr)) is None:
        return None
    symbols = sz.every_value(_symbols(expr))
    assert symbols is not None
    return guess[0] if (values == sz.value_of(guess[0], symbols.__getitem__)).all() else None


def _ratio(expr: Expr, known: Mapping[Expr, _Ratio | None]) -> _Ratio | None:
    if (size := as_size(expr)) is not None:
        return size, 1
    if isinstance(expr, Const):
        return (
            Fraction(expr.value).limit_denominator(4096).as_integer_ratio()
            if math.isfinite(expr.value)
            else None
        )
    parts = [part for argument in getattr(expr, "arguments", ()) if (part := known[argument])]
    if not isinstance(expr, Apply) or len(parts) < len(expr.arguments):
        return None
    (a, under_a), (b, under_b) = parts[0], parts[-1]
    match expr.function:
        case "cast" | "floor":
            return (a, under_a) if expr.function == "cast" and expr.dtype.is_float else (a // under_a, 1)
        case "ceil":
            return sz.ceiling(a, under_a), 1
        case "mul":
            return a * b, under_a * under_b
        case "div" if isinstance(b, int) and b > 0:
            return a * under_b, under_a * b
        case "add" | "sub" | "min" | "max":
            return _ARITHMETIC[expr.function](a * under_b, b * under_a), under_a * under_b
    return None


def _symbols(expr: Expr) -> tuple[sz.Symbol, ...]:
    return sz.symbols_of(load.tensor.dim for load in loads(expr) if load.tensor.dim is not None)


def tabulated(expr: Expr) -> Array | None:
    """The values of an expression of sizes alone, with an axis for each symbol, unless they are too many."""
    if not is_of_sizes(expr) or (symbols := sz.every_value(_symbols(expr))) is None:
        return None
    point = axes(tuple(values.size for values in symbols.values()))

    def table(load: Load) -> Expr:
        assert load.tensor.dim is not None
        values = np.asarray(sz.value_of(load.tensor.dim, symbols.__getitem__), load.dtype.numpy)
        indices = (index if size > 1 else 0 for index, size in zip(point, values.shape, strict=True))
        return Tensor("", values.shape, load.dtype, values)[tuple(indices)]

    return Grid(point, {}).full(replace_loads(expr, table))
