"""Sizes that are known only at run time: where they arise, and what a run must check of them."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from cldnnc.common import limits
from cldnnc.common.spelling import suggestion
from cldnnc.frontends.bounds import Bounds
from cldnnc.frontends.symbolic import as_size
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.compare import structure
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor, cast, extent
from cldnnc.ir.rewrite import loads
from cldnnc.ir.sizes import Dim, Size, Sizes, Symbol

UNBOUNDED = (1 << 31) - 1
TOO_LONG = "gave a size over its maximum length"
LONGEST = 1 << 30
# In one size. Each is an argument of the kernels that use the size, so a longer sum is stored instead.
MOST_LENGTHS = 8


class LimitError(ShapeError):
    """The model may be sound, but asks too much of the compiler."""


class UnboundedError(LimitError):
    """`tensors` hold the lengths that have no bound."""

    def __init__(self, message: str, tensors: Sequence[Tensor]) -> None:
        super().__init__(message)
        self.tensors = tensors


class Sizing:
    """`store` makes a node for an i32 of shape [1], and `check` one that fails a run unless a flag is set."""

    def __init__(
        self,
        max_lengths: Mapping[str, int],
        store: Callable[[Expr], Tensor],
        check: Callable[[Expr, str], None],
        bounds: Bounds,
    ) -> None:
        self.layer = ""
        self.ranges: dict[str, Symbol] = {}
        self.lengths: dict[Symbol, str] = {}  # with the layer at which each arises
        self._limited_layers: set[str] = set()  # those that took a maximum length, or could have
        self._max_lengths, self._store, self._check, self._bounds = max_lengths, store, check, bounds
        self._given = Tensor("extents", (limits.MAX_RANGES,), DType.i32)
        self._of_inputs: set[Symbol] = set()  # lengths that follow from the inputs' shapes alone
        self._of_values: dict[Hashable, Size] = {}
        self._limited: dict[Size, Size] = {}
        self._unused: set[Symbol] = set()  # values from data that no axis has taken yet

    def range(self, name: str, low: int, high: int, typical: int) -> Size:
        """A size that the inputs' shapes give."""
        if low < high and name not in self.ranges:
            if len(self.ranges) == limits.MAX_RANGES:
                raise ShapeError(f"the model has more ranges than the limit of {limits.MAX_RANGES}")
            self.ranges[name] = Symbol(name, low, high, typical, self._given, len(self.ranges), is_given=True)
        return sz.of_symbol(self.ranges[name]) if low < high else low

    def size_of(self, element: Expr) -> Size:
        """The value of an integer from `Elements`. It may be negative, and may have no useful bound."""
        if (size := as_size(element)) is None:
            key = structure(element)
            if key not in self._of_values:
                self._of_values[key] = self.symbol(element, *self._bounds.of(element))
                self._unused.update(self._from_data(self._of_values[key]))
            size = self._of_values[key]
        return self._limited.get(size, size)

    def symbol(self, value: Expr, low: float, high: float) -> Size:
        """A new size, which a node computes from `value` and forces into the bounds."""
        least, most = (int(max(-UNBOUNDED, min(end, UNBOUNDED))) for end in (low, high))
        if least == most:
            return least
        stored = self._store(fn.clip(cast(value, DType.i64), least, most))
        size = self.held_in(stored, 0, least, most)
        dims = [load.tensor.dim for load in loads(value)]
        if all(dim is not None and not self._from_data(dim) for dim in dims):
            self._of_inputs.update(sz.symbols_of([size]))
        return size

    def held_in(self, tensor: Tensor, slot: int, low: int, high: int) -> Size:
        """A new size: an element of an i32 tensor, which is sure to lie within the bounds."""
        usual = max(low, min(high, math.isqrt(max(high, 0) * 64), 1024))
        symbol = Symbol(f"#{len(self.lengths)}", low, high, usual, tensor, slot)
        self.lengths[symbol] = self.layer
        return sz.of_symbol(symbol)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What a region finds out does not hold after it."""
        outer = dict(self._of_values), dict(self._limited), set(self._unused)
        try:
            yield
        finally:
            self._of_values, self._limited, self._unused = outer

    @property
    def limit_count(self) -> int:
        return len(self._limited)

    def forget_limits(self, kept: int) -> None:
        """The later ones, whose checks have been taken back."""
        self._limited = dict(list(self._limited.items())[:kept])

    def bound(self, natural: int | None) -> int:
        """The most for a size that arises at this layer: the user's maximum length, if that is less."""
        self._limited_layers.add(self.layer)
        chosen = self._max_lengths.get(self.layer, self._max_lengths.get("*"))
        ends = [end for end in (natural, chosen) if end is not None and end < LONGEST]
        if not ends:
            raise self._unbounded(())
        return min(ends)

    def require_within(self, size: Size | Expr, most: int) -> None:
        cause = f"{TOO_LONG} of {most:,}; raise --max-length"
        self._check(cast(size, DType.i64) <= most, cause)

    def length(self, value: Expr, most: Size) -> Size:
        """A count that arises from the data at this layer, and never passes `most`."""
        return self.limited(self.symbol(value, 0, sz.highest(most)))

    def limited(self, size: Size) -> Size:
        """`size` within the user's maximum length, if it depends on data. A run past that fails."""
        if not isinstance(size, Dim) or not (sources := self._from_data(size)):
            return size
        layers = [self.layer, *(self.lengths[symbol] for symbol in sources)]
        self._limited_layers.update(layers)
        most = next((self._max_lengths[name] for name in (*layers, "*") if name in self._max_lengths), None)
        if most is None and size.high >= LONGEST:
            raise self._unbounded(sources)
        if most is None or size.high <= most:
            return size
        self.require_within(size, most)
        bounded = self._limited[size] = sz.minimum(size, most)
        return bounded

    def as_axis(self, size: Size) -> Size:
        """A size that a tensor can have."""
        if not isinstance(size, Dim):
            return size
        size = self._limited.get(size, size)
        fresh = [symbol for symbol in self._from_data(size) if symbol in self._unused]
        self._unused.difference_update(fresh)
        self._limited_layers.update(self.lengths[symbol] for symbol in fresh)
        # A slice with ends from data is no new length, so only a maximum that names it holds for it.
        is_asked = any(size == sz.of_symbol(x) or self.lengths[x] in self._max_lengths for x in fresh)
        if is_asked or sz.highest(size) >= LONGEST:
            size = self.limited(size)
        if sz.lowest(size) < 0 <= sz.highest(size):
            self.require_at_most(0, size, "got a negative size")
            size = sz.maximum(size, 0)
        if isinstance(size, Dim) and sum(not x.is_given for x in size.symbols) > MOST_LENGTHS:
            self._limited[size] = self.symbol(extent(size), size.low, size.high)
            return self._limited[size]
        return size

    def advice(self, sizes: Sequence[Size]) -> str:
        """How to make a tensor of these sizes smaller, if its bounds come from data."""
        return self._advice(self._from_data(*sizes))

    def require_useful(self, sizes: Sequence[Size], dtype: DType) -> None:
        """Refuses a bound that only the worst case of the data would need, unless the user chose it."""
        needed = 0 if sz.is_fixed(sizes) else math.prod(sz.largest(sizes)) * dtype.size
        if needed > limits.MAX_UNASKED_BYTES and "*" not in self._max_lengths:
            sources = self._from_data(*sizes)
            if sources and not any(self.lengths[symbol] in self._max_lengths for symbol in sources):
                cause = f"a tensor of up to {list(sz.largest(sizes))} would take {needed / 2**30:.1f} GiB"
                raise UnboundedError(cause + self._advice(sources), [symbol.tensor for symbol in sources])

    def idle_names(self) -> Iterator[str]:
        """A fault for each maximum length that names no layer at which a size arises."""
        for name in self._max_lengths:
            if name != "*" and name not in self._limited_layers:
                hint = suggestion(name, sorted(self._limited_layers))
                yield f"--max-length names {name!r}, but no size depends on the data there{hint}"

    def require(self, condition: Expr, cause: str) -> None:
        """`cause` follows the layer's name in the message."""
        self._check(condition, cause)

    def require_at_most(self, small: Size, large: Size, cause: str) -> None:
        if sz.lowest(small - large) > 0:
            raise ShapeError(f"it {cause}")
        if not sz.at_most(small, large):
            self._check(extent(small - large) <= 0, cause)

    def require_room(self, small: Size, large: Size, cause: str) -> None:
        """As `require_at_most`, with a `cause` that is a whole sentence."""
        if sz.lowest(small - large) > 0:
            raise ShapeError(cause)
        self.require_at_most(small, large, f"found that {cause}")

    def require_filled(self, source: Sequence[Size], result: Sequence[Size], cause: str) -> None:
        """That a result whose elements all come from `source` is empty if that is."""
        open_axes = [x for x in source if sz.lowest(x) < 1 and not any(sz.at_most(y, x) for y in result)]
        if open_axes:
            has, needs = (reduce(sz.minimum, sizes, sz.ZERO + 1) for sizes in (open_axes, result))
            self.require_room(needs, has, cause)

    def unified(self, a: Size, b: Size, cause: str) -> Size:
        """One of two sizes that must be equal: the one with the lower bound."""
        if not sz.same(a, b):
            if sz.lowest(a - b) > 0 or sz.highest(a - b) < 0:
                raise ShapeError(cause)
            self._check(fn.equal(a - b, 0), f"got sizes that do not fit: {cause}")
        return min(a, b, key=lambda size: (sz.highest(size), isinstance(size, Dim)))

    def matched(self, a: Sizes, b: Sizes, cause: str) -> Sizes:
        """`unified` on each axis of two shapes that must be equal."""
        if len(a) != len(b):
            raise ShapeError(cause)
        return tuple(self.unified(*pair, cause) for pair in zip(a, b, strict=True))

    def require_spread(self, part: Sizes, whole: Sizes, cause: str) -> None:
        """That `part` broadcasts to `whole` without enlarging it."""
        if len(part) > len(whole):
            raise ShapeError(cause)
        for own, wanted in zip(part, whole[len(whole) - len(part) :], strict=True):
            if isinstance(own, Dim) and own.low <= 1 and not sz.same(own, wanted):
                fits = fn.equal(own - wanted, 0) | fn.equal(own, 1)
                self._check(fits, f"got sizes that do not fit: {cause}")
            elif own != 1:
                self.unified(own, wanted, cause)

    def broadcast(self, *shapes: Sizes) -> Sizes:
        """As numpy does it, also where a size turns out to be 1 only at run time."""
        rank = max(map(len, shapes), default=0)
        cause = f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast"
        result: list[Size] = [1] * rank
        for shape in shapes:
            for axis, size in enumerate(shape, rank - len(shape)):
                result[axis] = self._broadcast(result[axis], size, cause)
        return tuple(result)

    def _broadcast(self, a: Size, b: Size, cause: str) -> Size:
        if a == 1 or b == 1 or sz.same(a, b):
            return b if a == 1 else a
        may_spread = [size for size in (a, b) if sz.lowest(size) <= 1 <= sz.highest(size)]
        if not may_spread:
            return self.unified(a, b, cause)
        fits = fn.equal(a - b, 0)
        for size in may_spread:
            fits |= fn.equal(size, 1)
        self._check(fits, f"got sizes that do not fit: {cause}")
        if len(may_spread) == 1:
            return b if may_spread[0] is a else a
        if min(sz.lowest(a), sz.lowest(b)) > 0:
            return sz.maximum(a, b)
        return sz.minimum(sz.maximum(a, b), a * b)  # with a 0, the other is 0 or 1

    def _from_data(self, *sizes: Size) -> list[Symbol]:
        return [x for x in sz.symbols_of(sizes) if not x.is_given and x not in self._of_inputs]

    def _advice(self, sources: Sequence[Symbol]) -> str:
        if not sources:
            return ""
        largest = max(sources, key=lambda symbol: symbol.high)
        return f"; its size depends on the data, so pass {self._flag(self.lengths[largest])}"

    def _unbounded(self, sources: Sequence[Symbol]) -> UnboundedError:
        cause = f"its size depends on the data and has no bound; pass {self._flag(self.layer)}"
        return UnboundedError(cause, [symbol.tensor for symbol in sources])

    def _flag(self, layer: str) -> str:
        return f"--max-length {shlex.quote(f'{layer}=N') if layer.isprintable() else 'N'}"
