"""The statements of one accessor: an expression, evaluated for one element or for a vector of them.

The variable named `lane` runs over a vector. What does not depend on it stays scalar, loads that it walks
one by one become vector loads, those near a vector become shuffles, and any other is gathered lane by lane.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from cldnnc.backend.codegen import idioms
from cldnnc.backend.codegen.environment import spelling
from cldnnc.backend.codegen.shuffles import LANE, Piece, shuffled
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Apply, Const, Expr, Load, Position, Result, Tensor
from cldnnc.ir.index import Atom, Clamped, Index, Lookup, Quotient, Var, bounds, variable
from cldnnc.ir.rewrite import index_variables, walk
from cldnnc.ir.sizes import Size, minimum

INT_MAX = (1 << 31) - 1
_FEWEST_SHUFFLED_LANES = 4
_GPU_FRACTION_BITS = 29

# From an element, and whether it is written, to the name of its buffer and its position there.
Locate = Callable[[Tensor, Sequence[Index], bool], tuple[str, Index]]


@dataclass(frozen=True)
class Value:
    text: str
    dtype: DType
    width: int = 1
    is_literal: bool = False

    def __str__(self) -> str:
        return self.text


def lanes(width: int) -> Index:
    return variable(LANE, width)


@cache
def type_name(dtype: DType, width: int = 1) -> str:
    return str(spelling().type(dtype, width))


def literal(constant: Expr) -> str:
    assert isinstance(constant, Const)
    dtype = constant.dtype
    number = dtype.numpy.type(constant.value) if dtype.is_float else int(constant.value)
    return str(spelling().literal(dtype, str(number)))


def _is_lane(atom: Atom) -> bool:
    return isinstance(atom, Var) and atom.name == LANE


def first_lane(address: Index, width: int) -> Index | None:
    """The address of lane 0, if the other lanes follow it one by one."""
    rest = address - lanes(width)
    return None if any(map(_is_lane, index_variables(rest))) else rest


def is_multiple(address: Index, unit: int) -> bool:
    return all(number % unit == 0 for number in (address.constant, *address.terms.values()))


def _is_long(index: Index) -> bool:
    return abs(index.constant) + sum(abs(n) * bounds(atom)[1] for atom, n in index.terms.items()) > INT_MAX


class AccessorBody:
    def __init__(
        self,
        locate: Locate,
        name_of: Callable[[Size], str],
        width: int,
        results: Sequence[Value],
        is_gpu: bool,
        divides_exactly: bool,
        has_ptx: bool = False,
        last_of: Callable[[Tensor], str | None] = lambda _: None,
    ) -> None:
        """`name_of` gives the variable that holds a size, and `last_of` any position at which loads stop."""
        self._name_of, self._last_of = name_of, last_of
        self.statements: list[str] = []
        self.long_variables: set[str] = set()
        self._locate = locate
        self._width = width
        self._results = results
        self._is_gpu, self._has_ptx = is_gpu, has_ptx
        self._c = spelling()
        self._values: dict[Expr, Value] = {}
        self._aligned: dict[Load, str] = {}  # the pointers of vector loads
        self._names: dict[tuple[str, str], str] = {}
        self._atoms: dict[tuple[Atom, int], str] = {}
        self._divides_exactly = divides_exactly  # else only where a quotient is rounded here

    def vector(self, root: Expr) -> Value:
        """The expression's value, at the full width even where every lane is the same."""
        self._compute([root])
        return self._spread(self._values[root], self._width)

    def store(self, tensor: Tensor, indices: Sequence[Index], value: Value, is_bounded: bool) -> None:
        """With `is_bounded`, the lanes that lie past an extent are left out."""
        buffer, address = self._locate(tensor, indices, True)
        self._compute(_lookups(address))
        start, last = self._vector_start(address), self._width - 1

        def exists(lane: int) -> str:
            point = [x.substitute(lambda leaf: Index(lane) if _is_lane(leaf) else None) for x in indices]
            self._compute([test := fn.present(point, tensor.sizes)])
            found = self._values[test]
            return str(self._c.component(found, lane) if found.width > 1 else found)

        def single(lane: int) -> str:
            pointer, element = self._pointer(buffer, address, lane), self._c.component(value, lane)
            text = self._c.store(tensor.dtype, 1, pointer, False, element)
            return str(self._c.only_if(exists(lane), text) if is_bounded else text)

        if start is None:
            for lane in range(self._width):
                self.statements.append(single(lane))
            return
        aligned = self._is_aligned(start, tensor.dtype)
        text = self._c.store(tensor.dtype, self._width, self._pointer(buffer, start), aligned, value)
        if is_bounded:  # neighbours in memory lie in order, so the last is the first to pass an extent
            text = self._c.usually(exists(last), text, " ".join(map(single, range(last))))
        self.statements.append(text)

    def pointer(self, load: Load) -> str:
        buffer, address = self._locate(load.tensor, load.indices, False)
        self._compute(_lookups(address))
        return self._pointer(buffer, address)

    def _compute(self, roots: Sequence[Expr]) -> None:
        terms = list(walk(roots))
        self._divides_exactly |= any(map(_rounds, terms))
        for expr in terms:
            if expr not in self._values:
                self._values[expr] = self._evaluate(expr)

    def _evaluate(self, expr: Expr) -> Value:
        if isinstance(expr, Const):
            return Value(literal(expr), expr.dtype, is_literal=True)
        if isinstance(expr, Result):
            return self._results[expr.slot]
        if isinstance(expr, Position):
            count = self._width if self._varies(expr.index) else 1
            parts = [self._bind(self._index(expr.index, lane), expr.dtype, 1) for lane in range(count)]
            return self._join(parts)
        if isinstance(expr, Load):
            return self._load(expr)
        assert isinstance(expr, Apply)
        arguments = [self._values[argument] for argument in expr.arguments]
        width = max(argument.width for argument in arguments)
        return self._bind(self._spell(expr, arguments, width), expr.dtype, width)

    def _spell(self, expr: Apply, arguments: list[Value], width: int) -> str:
        if (
            self._is_gpu
            and not self._divides_exactly
            and (text := self._spell_quickly(expr, arguments, width))
        ):
            return text
        if expr.function == "where":
            choices = (self._spread(argument, width) for argument in arguments[1:])
            return str(self._c.where(expr.dtype, arguments[0], *choices))
        packs_bytes = self._has_ptx and width >= 4
        if (packs_bytes or (not self._is_gpu and width >= 8)) and (quantizer := _quantizer(expr)):
            return str(self._c.quantize(expr.dtype, width, self._values[quantizer[0]], quantizer[1]))
        if packs_bytes and (widened := idioms.widened_bytes(expr)):
            return str(self._c.steps_of(self._values[widened[0]], widened[1]))
        if expr.function == "cast":
            return str(self._c.cast(arguments[0].dtype, expr.dtype, width, arguments[0], self._is_gpu))
        function, last = expr.function, expr.arguments[-1]
        if width == 1 and (reciprocal := _reciprocal(expr, self._is_gpu)):
            fraction, bits = self._name_of(reciprocal[0]), reciprocal[1]
            return str(self._c.times_fraction(expr.dtype, arguments[0], fraction, bits, self._is_gpu))
        if self._is_gpu and (radicand := idioms.under_reciprocal_root(expr)) is not None:
            return str(self._c.apply("rsqrt", expr.dtype, width, self._values[radicand]))
        if not self._is_gpu and (exponent := idioms.logistic_exponent(expr)) is not None:
            return str(self._c.apply("over_one_plus_exp", expr.dtype, width, self._values[exponent]))
        if not self._is_gpu and (divided := idioms.erf_of_quotient(expr)):
            value, factor = self._values[divided[0]], literal(divided[1])
            return str(self._c.apply("erf", expr.dtype, width, f"{value} * {factor}"))
        if function == "div" and expr.dtype.is_float and self._divides_exactly and not _is_inexact(last):
            function = "exact_div"
        operands = [self._spread(argument, width) for argument in arguments]
        is_number = isinstance(last, Const) and last.value == last.value
        facts = {"b_is_number": is_number, "for_driver": self._is_gpu}
        return str(self._c.apply(function, arguments[0].dtype, width, *operands, **facts))

    def _spell_quickly(self, expr: Apply, arguments: list[Value], width: int) -> str | None:
        """By a function of `prelude/quick.cl.j2`, if there is one."""
        name = type_name(expr.dtype, width)
        if expr.function in ("min", "max") and expr.dtype is DType.f32:
            return (
                f"quick_{expr.function}_{name}({', '.join(self._spread(x, width).text for x in arguments)})"
            )
        if (exponent := idioms.logistic_exponent(expr)) is not None:
            return f"quick_over_one_plus_exp_{name}({self._values[exponent]})"
        if (argument := idioms.under_one_plus("tanh", expr)) is not None:
            return f"2.0f * quick_over_one_plus_exp_{name}(-2.0f * {self._values[argument]})"
        load = idioms.halves_or_zero(expr)
        if load is not None and arguments[0].width == 1 and load in self._aligned:
            return f"load_masked_half{width}({self._aligned[load]}, {arguments[0]})"
        return None

    def _load(self, load: Load) -> Value:
        if load.tensor.dim is not None:
            return Value(self._name_of(load.tensor.dim), load.dtype)
        buffer, address = self._locate(load.tensor, load.indices, False)
        self._compute(_lookups(address))  # which has more where the tensor lies in a state
        last = self._last_of(load.tensor)

        def element(position: Index, lane: int) -> str:
            place = self._c.not_past(self._index(position, lane), last)
            return str(self._c.load(load.tensor.dtype, 1, f"{buffer} + {place}", False))

        def read(position: Index, width: int, lane: int = 0) -> Value:
            aligned = width > 1 and self._is_aligned(position, load.tensor.dtype)
            text = self._c.load(load.tensor.dtype, width, self._pointer(buffer, position, lane), aligned)
            if last and width == 1:
                text = element(position, lane)
            elif last:
                apart = self._c.vector(load.dtype, width, [element(position + n, 0) for n in range(width)])
                text = self._c.if_within(self._index(position + (width - 1), 0), last, text, apart)
            return self._bind(text, load.dtype, width)

        if not self._varies(address):
            return read(address, 1)
        start = self._vector_start(address)
        if start is not None:
            if self._is_aligned(start, load.tensor.dtype) and self._width <= 8:
                self._aligned[load] = self._pointer(buffer, start)
            return read(start, self._width)
        if picks := self._picks(load):
            pieces = {piece: self._piece(load, piece) for piece in dict.fromkeys(piece for piece, _ in picks)}
            elements = [Value(self._c.component(pieces[piece], at), load.dtype) for piece, at in picks]
            return self._join(elements)
        return self._join([read(address, 1, lane) for lane in range(self._width)])

    def _picks(self, load: Load) -> list[tuple[Piece, int]] | None:
        picks = shuffled(load, self._width) if self._width >= _FEWEST_SHUFFLED_LANES else None
        for piece in dict.fromkeys(piece for piece, _ in picks or ()):
            if self._vector_start(self._locate(load.tensor, piece.indices, False)[1]) is None:
                return None
        return picks

    def _piece(self, load: Load, piece: Piece) -> Value:
        value = whole = self._load(Load(load.dtype, load.tensor, piece.indices))
        for outside, end in ((piece.number * -1 - 1, 0), (piece.number - piece.count, self._width - 1)):
            if outside.high >= 0:
                edge = self._spread(Value(self._c.component(whole, end), load.dtype), self._width)
                test = Value(f"({self._index(outside, 0)} >= 0)", DType.bool)
                value = self._bind(self._c.where(load.dtype, test, edge, value), load.dtype, self._width)
        return value

    def _vector_start(self, address: Index) -> Index | None:
        start = first_lane(address, self._width)
        return None if start is None or self._varies(start) else start

    def _is_aligned(self, start: Index, dtype: DType) -> bool:
        return self._is_gpu and self._width > 1 and is_multiple(start, min(self._width, 16 // dtype.size))

    def _varies(self, index: Index) -> bool:
        return any(
            self._values[leaf.value].width > 1 if isinstance(leaf, Lookup) else _is_lane(leaf)
            for leaf in index.leaves()
        )

    def _pointer(self, buffer: str, address: Index, lane: int = 0) -> str:
        return f"{buffer} + ({self._index(address, lane)})"

    def _index(self, index: Index, lane: int) -> str:
        if _is_long(index):
            return index.format(lambda atom: self._c.widen(self._atom(atom, lane)))
        return index.format(lambda atom: self._atom(atom, lane))

    def _atom(self, atom: Atom, lane: int) -> str:
        text = self._atoms.get((atom, lane))
        return text or self._atoms.setdefault((atom, lane), self._spell_atom(atom, lane))

    def _spell_atom(self, atom: Atom, lane: int) -> str:
        if isinstance(atom, Var):
            if atom.extent > INT_MAX:
                self.long_variables.add(atom.name)
            return str(lane) if _is_lane(atom) else atom.name
        if isinstance(atom, Lookup):
            value = self._values[atom.value]
            wide = value.dtype.size == 8 or value.dtype is DType.u32 or atom.extent > INT_MAX
            element = self._c.component(value, lane) if value.width > 1 else value
            text = self._c.confine(element, atom.extent, wide)
        elif isinstance(atom, Clamped):
            text = self._c.confine(self._index(atom.of, lane), atom.extent, _is_long(atom.of))
        else:
            operator = "/" if isinstance(atom, Quotient) else "%"
            text = self._c.divide(self._index(atom.of, lane), operator, atom.by, _is_long(atom.of))
        return self._bind(text, DType.i64 if bounds(atom)[1] > INT_MAX else DType.i32, 1).text

    def _spread(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        return Value(f"({self._c.spread(value, width, self._is_gpu)})", value.dtype, width)

    def _join(self, parts: list[Value]) -> Value:
        dtype, width = parts[0].dtype, len(parts)
        return parts[0] if width == 1 else self._bind(self._c.vector(dtype, width, parts), dtype, width)

    def _bind(self, text: str, dtype: DType, width: int) -> Value:
        """A name for `text`; the same one for the same text."""
        key = (type_name(dtype, width), text)
        if key not in self._names:
            self._names[key] = f"v{len(self._names)}"
            self.statements.append(self._c.declare(key[0], self._names[key], text))
        return Value(self._names[key], dtype, width)


def _lookups(address: Index) -> list[Expr]:
    return [leaf.value for leaf in address.leaves() if isinstance(leaf, Lookup)]


def _reciprocal(expr: Apply, is_gpu: bool) -> tuple[Size, int] | None:
    """For an index over a size: a fraction that a tile finds once and then multiplies by, and its bits."""
    first, last = expr.arguments[0], expr.arguments[-1]
    if expr.function != "div" or not isinstance(first, Position) or not isinstance(last, Load):
        return None
    if (size := last.tensor.dim) is None or min(first.index.low, size.low) < 0:
        return None
    needed = (first.index.high * size.high).bit_length()
    bits = _GPU_FRACTION_BITS if is_gpu else min(needed, 60 - first.index.high.bit_length())
    return (((1 << bits) // size + 1) * minimum(size, 1), bits) if needed <= bits else None


def _quantizer(expr: Apply) -> tuple[Expr, int] | None:
    """For floats that are rounded to bytes: those floats, and the zero point."""
    if expr.function != "cast" or expr.dtype not in (DType.i8, DType.u8):
        return None
    match expr.arguments[0]:
        case Apply(dtype=DType.f32, function="rint", arguments=(steps,)):
            return steps, 0
        case Apply(function="add", arguments=(Apply(function="rint", arguments=(steps,)), Const(value=zero))):
            return (steps, int(zero)) if steps.dtype is DType.f32 and zero in range(-128, 256) else None
    return None


def _is_inexact(divisor: Expr) -> bool:
    """Whether it comes from a root or a power, whose own error no exact division would undo."""
    terms = (divisor, *divisor.arguments) if isinstance(divisor, Apply) else ()
    return any(isinstance(term, Apply) and term.function in ("sqrt", "exp", "pow") for term in terms)


def _rounds(expr: Expr) -> bool:
    if not isinstance(expr, Apply) or not expr.arguments[0].dtype.is_float:
        return False
    return expr.function in ("rint", "floor", "ceil") or (expr.function == "cast" and expr.dtype.is_integer)
