"""Carries a length that is known only at run time through the operators that usually follow it.

NonZero and NonMaxSuppression give a bounded buffer and a count. An operator that treats the entries along
that axis one by one can run on the whole buffer, and its result is trimmed to the same count.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.operators.elementwise import POINTWISE
from cldnnc.frontends.onnx.registry import Call, Value
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType, Shape
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Output

Values = Sequence[Value | None]


def lower_trimmed(call: Call, inputs: Values, lower: Callable[[Values], Values]) -> Values:
    first = inputs[0]
    if isinstance(first, Output) and call.operator == "Shape":
        return [_shape(call, first)]
    if isinstance(first, Output) and call.operator == "Expand" and _is_shape_of(call, inputs[1], first):
        return [first]  # PyTorch broadcasts an index to its own shape
    trimmed = {position: value for position, value in enumerate(inputs) if isinstance(value, Output)}
    whole = [value.tensor if isinstance(value, Output) else value for value in inputs]
    lengths = {value.length for value in trimmed.values()}
    axes = {position: value.length_axis for position, value in trimmed.items()}
    tensors = {position: value for position, value in enumerate(whole) if isinstance(value, Tensor)}
    axis = _axis_after(call, tensors, axes) if len(lengths) == 1 else None
    if axis is None:
        raise UnsupportedError(
            "it reads a tensor whose size is known only at run time; make that tensor an output with --output"
        )
    length = lengths.pop()
    for value in trimmed.values():
        call.builder.declare_length(value)
    return [Output(value, length, axis) if isinstance(value, Tensor) else value for value in lower(whole)]


def _shape(call: Call, value: Output) -> Tensor:
    assert value.length is not None
    length, sizes = value.length[()], call.builder.constant(value.tensor.shape, DType.i64)
    whole = call.builder.compute(
        sizes.shape, DType.i64, lambda at: fn.where(fn.equal(at[0], value.length_axis), length, sizes[at])
    )
    return views.narrow(call.builder, whole, 0, range(sizes.size)[call["start"] : call["end"]])


def _is_shape_of(call: Call, shape: Value | None, value: Output) -> bool:
    origin = call.origin(shape, "Shape") if isinstance(shape, Tensor) else None
    if not origin or origin[0]["start"] or origin[0]["end"] is not None:
        return False
    (other,) = origin[1]
    return (
        isinstance(other, Output)
        and (other.length, other.length_axis) == (value.length, value.length_axis)
        and other.tensor.shape == value.tensor.shape
    )


def _axis_after(call: Call, tensors: Mapping[int, Tensor], axes: Mapping[int, int]) -> int | None:
    """Where the trimmed axis of the inputs lies in the result, or None if the operator mixes its entries."""
    if call.operator in POINTWISE or call.operator in ("Identity", "Cast"):
        return _broadcast_axis(tensors, axes)
    if call.operator == "Concat":
        aligned = len(axes) == len(tensors) and len(set(axes.values())) == 1
        return axes[0] if aligned and axes[0] != call["axis"] % tensors[0].rank else None
    if list(axes) == [1] and call.operator == "Gather":
        return int(call["axis"]) % tensors[0].rank + axes[1]
    if list(axes) == [1] and call.operator == "GatherND":
        return axes[1] if call.get("batch_dims", 0) <= axes[1] < tensors[1].rank - 1 else None
    return _moved_axis(call, tensors, axes[0]) if list(axes) == [0] else None


def _broadcast_axis(tensors: Mapping[int, Tensor], axes: Mapping[int, int]) -> int | None:
    from_end = {axis - tensors[position].rank for position, axis in axes.items()}
    offset = min(from_end)
    others = [tensor for position, tensor in tensors.items() if position not in axes]
    if len(from_end) > 1 or any(tensor.rank >= -offset and tensor.shape[offset] != 1 for tensor in others):
        return None
    return max(tensor.rank for tensor in tensors.values()) + offset


def _moved_axis(call: Call, tensors: Mapping[int, Tensor], axis: int) -> int | None:
    rank = tensors[0].rank
    match call.operator:
        case "Transpose":
            return list(call.get("perm", reversed(range(rank)))).index(axis)
        case "Gather" if call["axis"] % rank != axis:
            return axis if axis < call["axis"] % rank else axis + tensors[1].rank - 1
        case "Split" if call["axis"] % rank != axis:
            return axis
        case "Reshape":
            return _inferred_axis(call.numbers(tensors[1]), tensors[0].shape, axis)
        case "Slice":
            sliced = call.setting("axes", tensors.get(3)) or range(
                len(call.setting("starts", tensors.get(1)) or ())
            )
            return None if axis in [at % rank for at in sliced] else axis
        case name if name in ("Squeeze", "ArgMax", "ArgMin") or name.startswith("Reduce"):
            named = [call["axis"]] if name.startswith("Arg") else call.setting("axes", tensors.get(1))
            dropped = {at % rank for at in named or [axis]}
            if axis in dropped:
                return None
            return axis if call["keepdims"] else axis - sum(at < axis for at in dropped)
        case "Unsqueeze":
            added = call.setting("axes", tensors.get(1)) or []
            new = {at % (rank + len(added)) for at in added}
            return [at for at in range(rank + len(added)) if at not in new][axis]
    return None


def _inferred_axis(sizes: list[int], shape: Shape, axis: int) -> int | None:
    """The position of -1 among `sizes`, if it stands for just that axis of `shape`."""
    if -1 not in sizes:
        return None
    at = sizes.index(-1)
    around = math.prod(sizes[:at]), math.prod(sizes[at + 1 :])
    return at if around == (math.prod(shape[:axis]), math.prod(shape[axis + 1 :])) else None
