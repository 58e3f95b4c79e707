"""The two forms of a sequence: a tensor for each item, or one for all, whose number may then vary."""

from collections.abc import Iterator

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.variables import known_symbols
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.registry import TensorList, Value
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import ShapeError, Tensor
from cldnnc.ir.index import with_axis
from cldnnc.ir.sizes import Size

_ONLY_APPENDED = "a loop whose count varies can only append to a sequence that it carries, one item each time"


def length(sequence: TensorList) -> Size:
    if sequence.earlier:
        raise UnsupportedError(_ONLY_APPENDED)
    return (sequence.rows.sizes[0] if sequence.rows else 0) + len(sequence.items)


def unevenness(axis: int) -> UnsupportedError:
    return UnsupportedError(
        f"a loop appended items that differ on axis {axis}; they can only be joined along it"
    )


def even_rows(sequence: TensorList) -> Tensor | None:
    if sequence.uneven:
        raise unevenness(sequence.uneven[0])
    return sequence.rows


def listed(builder: Builder, sequence: TensorList) -> tuple[Tensor, ...]:
    if not isinstance(count := length(sequence), int):
        raise UnsupportedError(f"it needs a sequence of a fixed length, but this one has {count} items")
    if not (rows := even_rows(sequence)):
        return sequence.items
    require_few(count)
    return *(views.entry(builder, rows, 0, at) for at in range(rows.shape[0])), *sequence.items


def stacked(builder: Builder, *sequences: TensorList) -> Tensor:
    """All their items, along a new first axis."""
    parts: list[Tensor] = []
    for sequence in sequences:
        if sequence.earlier:
            raise UnsupportedError(_ONLY_APPENDED)
        parts += filter(None, [even_rows(sequence)])
        parts += (views.with_new_axes(builder, item, [0]) for item in sequence.items)
    if not parts:
        raise ShapeError("its sequence is empty")
    for part in parts:
        if part.rank != parts[0].rank or not all(map(sz.same, part.sizes[1:], parts[0].sizes[1:])):
            raise UnsupportedError(
                "the items of a sequence must have one shape, unless their positions are constants"
            )
    return views.concat(builder, parts, 0) if parts[1:] else parts[0]


class Appender:
    """Stands for a sequence in a loop's body, and turns what is appended to it into the loop's rows."""

    def __init__(self, builder: Builder, first: TensorList, may_be_uneven: bool) -> None:
        self._builder, self._first, self._may_be_uneven = builder, first, may_be_uneven
        self._outer = known_symbols(builder)
        self._axis: int | None = None
        self.carried = TensorList((), earlier=self)

    def rows(self, new: Value) -> list[Tensor]:
        if not isinstance(new, TensorList) or new.earlier is not self or len(new.items) != 1:
            raise UnsupportedError(_ONLY_APPENDED)
        builder, (item,) = self._builder, new.items
        varying = [at for at, size in enumerate(item.sizes) if not self._outer >= set(sz.symbols_of([size]))]
        self._axis = varying[0] if varying else None
        if self._axis is None:
            return [item]
        if varying[1:] or not self._may_be_uneven or length(self._first) != 0:
            raise UnsupportedError("the items that it appends to a sequence may differ too much in shape")
        size, sizes = item.sizes[self._axis], with_axis(item.sizes, self._axis, item.shape[self._axis])
        padded = builder.compute(
            sizes,
            item.dtype,
            lambda at: fn.where(fn.present(at, item.sizes), item[at], fn.cast(0, item.dtype)),
        )
        return [padded, builder.tensor_of([size], ())]

    def last(self, stacks: Iterator[Tensor]) -> TensorList:
        added = TensorList((), next(stacks), None if self._axis is None else (self._axis, next(stacks)))
        return added if added.uneven else TensorList((), stacked(self._builder, self._first, added))


def require_few(parts: int) -> None:
    if parts > limits.MAX_SEQUENCE_ITEMS:
        raise UnsupportedError(f"it has {parts:,} parts, past the limit of {limits.MAX_SEQUENCE_ITEMS:,}")
