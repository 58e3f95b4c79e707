"""Sequences inside a graph, as exporters write them for Python's lists."""

from dataclasses import replace

from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx import lists
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.operators.selection import chosen
from cldnnc.frontends.onnx.registry import Call, TensorList, operator, single
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor


@operator("SequenceConstruct", "SequenceEmpty")
def construct(call: Call, *items: Tensor) -> TensorList:
    return TensorList(items)


@operator("SequenceAt")
def item_at(call: Call, sequence: TensorList, position: Tensor) -> Tensor:
    builder, count, rows = call.builder, lists.length(sequence), lists.even_rows(sequence)
    if (at := call.known_number(position)) is not None and isinstance(count, int):
        at, stored = range(count)[at], count - len(sequence.items)
        return views.entry(builder, rows, 0, at) if rows and at < stored else sequence.items[at - stored]
    whole, index = lists.stacked(builder, sequence), views.reshape(builder, single(position), ())
    return views.indexed(builder, views.take(builder, whole, index, 0), index, count)


@operator("SequenceLength")
def length(call: Call, sequence: TensorList) -> Tensor:
    return call.builder.tensor_of([lists.length(sequence)], ())


@operator("SequenceInsert")
def insert(call: Call, sequence: TensorList, item: Tensor, position: Tensor | None = None) -> TensorList:
    if not position:
        return replace(sequence, items=(*sequence.items, item))
    items, at = lists.listed(call.builder, sequence), call.number(position)
    return TensorList((*items[:at], item, *items[at:]))


@operator("SequenceErase")
def erase(call: Call, sequence: TensorList, position: Tensor | None = None) -> TensorList:
    items = list(lists.listed(call.builder, sequence))
    del items[call.number(position) if position else -1]
    return TensorList(tuple(items))


@operator("SplitToSequence")
def split(call: Call, x: Tensor, sizes: Tensor | None = None) -> TensorList:
    builder, axis = call.builder, views.checked_axis(call["axis"], x.rank)
    extent = x.shape[axis]
    if sizes and sizes.rank and not sizes.is_fixed and _are_ones(call, sizes):
        builder.sizing.unified(sizes.sizes[0], x.sizes[axis], f"its parts do not make up {list(x.sizes)}")
        return _single_entries(call, x, axis, keep_axis=True)
    if sizes and sizes.rank:
        lists.require_few(sizes.size)
        return TensorList(tuple(views.split_into(builder, x, axis, call.sizes(sizes))))
    size = call.number(sizes) if sizes else 1
    if size < 1:
        raise ShapeError(f"its parts cannot have the size {size}")
    # By ONNX a size overrides `keepdims`, but PyTorch gives both for `unbind`, and ONNX Runtime obeys.
    if size == 1:
        return _single_entries(call, x, axis, bool(call["keepdims"]))
    if x.sizes[axis] != extent:
        raise UnsupportedError(f"axis {axis} of {list(x.sizes)} varies, so it can only be split into ones")
    starts = range(0, extent, size)
    lists.require_few(len(starts))
    return TensorList(
        tuple(views.narrow(builder, x, axis, range(at, min(at + size, extent))) for at in starts)
    )


def _are_ones(call: Call, sizes: Tensor) -> bool:
    origin = call.origin(sizes, "ConstantOfShape")
    return bool(origin and origin[0]["value"] and origin[0]["value"].array.item() == 1)


def _single_entries(call: Call, x: Tensor, axis: int, keep_axis: bool) -> TensorList:
    rows = views.permute(call.builder, x, [axis, *range(axis), *range(axis + 1, x.rank)])
    return TensorList((), views.with_new_axes(call.builder, rows, [axis + 1]) if keep_axis else rows)


@operator("ConcatFromSequence")
def concat(call: Call, sequence: TensorList) -> Tensor:
    builder, parts, is_new = call.builder, list(sequence.items), bool(call["new_axis"])
    if lists.length(sequence) == 0 and not sequence.rows:
        raise ShapeError("its sequence is empty")
    if is_new:
        parts = [views.with_new_axes(builder, part, [call["axis"]]) for part in parts]
    if rows := sequence.rows:
        axis = views.checked_axis(call["axis"], rows.rank - (not is_new))
        if sequence.uneven and (is_new or axis != sequence.uneven[0]):
            raise lists.unevenness(sequence.uneven[0])
        whole = views.permute(builder, rows, [*range(1, axis + 1), 0, *range(axis + 1, rows.rank)])
        if not is_new:
            count, size, *rest = whole.sizes[axis:]
            whole = views.reshape(builder, whole, (*whole.sizes[:axis], count * size, *rest))
        parts.insert(0, _unpadded(call, whole, rows, *sequence.uneven) if sequence.uneven else whole)
    return views.concat(builder, parts, call["axis"])


def _unpadded(call: Call, whole: Tensor, rows: Tensor, axis: int, sizes: Tensor) -> Tensor:
    flags = call.builder.compute(
        (rows.sizes[0], rows.shape[axis + 1]), DType.bool, lambda at: sizes[at[0]] > at[1]
    )
    return views.take(call.builder, whole, chosen(call, flags, whole.sizes[axis]), axis)
