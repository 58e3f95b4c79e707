"""Sequences inside a graph, as exporters write them for Python's lists. Positions must be constants."""

from cldnnc.common import limits
from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.registry import Call, TensorList, operator
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor


@operator("SequenceConstruct", "SequenceEmpty")
def construct(call: Call, *items: Tensor) -> TensorList:
    return TensorList(items)


@operator("SequenceAt")
def item_at(call: Call, sequence: TensorList, position: Tensor) -> Tensor:
    return sequence.items[int(call.number(position))]


@operator("SequenceLength")
def length(call: Call, sequence: TensorList) -> Tensor:
    return call.builder.constant(len(sequence.items), DType.i64)


@operator("SequenceInsert")
def insert(call: Call, sequence: TensorList, item: Tensor, position: Tensor | None = None) -> TensorList:
    at = call.number(position) if position else len(sequence.items)
    return TensorList((*sequence.items[:at], item, *sequence.items[at:]))


@operator("SequenceErase")
def erase(call: Call, sequence: TensorList, position: Tensor | None = None) -> TensorList:
    items = list(sequence.items)
    del items[call.number(position) if position else -1]
    return TensorList(tuple(items))


@operator("SplitToSequence")
def split(call: Call, x: Tensor, sizes: Tensor | None = None) -> TensorList:
    axis = views.checked_axis(call["axis"], x.rank)
    extent = x.shape[axis]
    if sizes and sizes.rank:
        _require_few(sizes.size)
        return TensorList(tuple(views.split_into(call.builder, x, axis, call.sizes(sizes))))
    size = call.number(sizes) if sizes else 1
    if size < 1:
        raise ShapeError(f"its parts cannot have the size {size}")
    if x.sizes[axis] != extent:
        raise UnsupportedError(
            f"a sequence must have a fixed length, but axis {axis} of {list(x.sizes)} varies"
        )
    starts = range(0, extent, size)
    _require_few(len(starts))
    builder = call.builder

    def part(start: int) -> Tensor:
        if not sizes and not call["keepdims"]:
            return views.entry(builder, x, axis, start)
        return views.narrow(builder, x, axis, range(start, min(start + size, extent)))

    return TensorList(tuple(map(part, starts)))


def _require_few(parts: int) -> None:
    if parts > limits.MAX_SEQUENCE_ITEMS:
        raise UnsupportedError(f"it has {parts:,} parts, past the limit of {limits.MAX_SEQUENCE_ITEMS:,}")


@operator("ConcatFromSequence")
def concat(call: Call, sequence: TensorList) -> Tensor:
    return (views.stack if call["new_axis"] else views.concat)(call.builder, sequence.items, call["axis"])
