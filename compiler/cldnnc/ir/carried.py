"""Inputs that stay on the device between runs, and the sizes that the runtime keeps for them."""

from collections.abc import Collection
from dataclasses import dataclass

from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Load, Tensor
from cldnnc.ir.index import Index
from cldnnc.ir.ops import Concat
from cldnnc.ir.sizes import Size, Sizes, Symbol

_MOST_REPEATS = 16  # of one range in a sum


@dataclass(frozen=True, eq=False)
class Append(Concat):
    """Its first part lies in a state, and so does its output, at `place`. Only the second part is written."""

    place: tuple[Index, ...]

    @property
    def state(self) -> Tensor:
        old = self.parts[0].value
        assert isinstance(old, Load)
        return old.tensor


@dataclass(frozen=True)
class Sum:
    """A size that the runtime adds up from the ranges. It refuses a run in which that passes `high`."""

    name: str
    size: Size
    high: int


@dataclass(frozen=True)
class StateSize:
    """A size of the state that is not always the same. All but `now` and `next` hold for every plan."""

    name: str
    low: int
    high: int
    initial: int | None  # None for whatever the first run's inputs have
    now: Size  # a number or a range
    next: Size


@dataclass(frozen=True)
class Carried:
    """A run either appends to it, leaves it alone, or writes its whole update to the other of two sides."""

    name: str
    dtype: DType  # the model's
    axes: tuple[int | None, ...]  # the number of each one's `StateSize`
    memory: Tensor  # alike in all plans. Where it has two sides, they are its first axis.

    @property
    def sides(self) -> int:
        return 2 if self.memory.rank > len(self.axes) else 1


def as_terms(size: Size) -> tuple[list[Symbol], int] | None:
    """The ranges and the number of which a size is the sum, if the runtime can add it up."""
    if isinstance(size, int):
        return [], size
    symbols, plus = [], 0
    for term, count in size.terms:
        match term:
            case () if count > 0:
                plus = count
            case (Symbol(is_given=True) as symbol,) if 0 < count <= _MOST_REPEATS:
                symbols += [symbol] * count
            case _:
                return None
    return symbols, plus


def capacity(size: Size, held: Collection[Symbol]) -> int:
    """The most for a sum, of whose ranges some are `held` in the state, unless the user gives it a range.

    A cache is as long as one step from its longest makes it, however many positions come at a time.
    """
    symbols, plus = as_terms(size) or ([], 0)
    from_longest = sum(x.high if x in held else max(x.low, 1) for x in symbols)
    return plus + max(from_longest, sum(x.low if x in held else x.high for x in symbols))


def next_sizes(sizes: tuple[StateSize, ...]) -> Sizes:
    """Those that a run changes."""
    return tuple(each.next for each in sizes if each.next != each.now)
