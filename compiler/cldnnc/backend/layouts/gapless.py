"""Lets a light layer write straight into an output whose inner axes vary, with no copy to close the gaps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cldnnc.backend.layouts.storage import Storage
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.compare import structure
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Load, Tensor
from cldnnc.ir.extents import looked_up, reshaped, times
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import Index, axes, with_axis

_MOST_BLOCKED_TAPS = 7


def close_gaps(graph: Graph, storage: Storage) -> dict[Tensor, list[Node]]:
    """Places the light layers that read only inputs. Returns what replaces a node, by its output."""
    replaced: dict[Tensor, list[Node]] = {}
    for output in graph.outputs.values():
        layer = _light_layer(output, graph)
        if layer is None:
            continue
        if isinstance(layer.op, ops.Concat):
            writers = list(_copies(layer, layer.op, output, storage))
        else:
            writers = [layer]
            _lay(layer.output, axes(layer.op.shape), layer.output.sizes, output, storage)
        storage.parts[output] = [node.output for node in writers]
        storage.gapless.add(output)
        replaced |= {output: [], layer.output: writers}
    return replaced


def _light_layer(output: Tensor, graph: Graph) -> Node | None:
    copy = graph.producers.get(output)
    if copy is None or not isinstance(copy.op, ops.Map) or not output.size:
        return None
    source = _reshaped_tensor(ops.Operand(output.shape, copy.value, output.sizes))
    if source is None or sz.is_fixed(source.sizes[1:]) or source.dtype is not output.dtype:
        return None
    layer = graph.producers.get(source)
    if layer is None or source in graph.pinned or len(graph.readers[source]) > 1:
        return None
    reads_inputs = not any(tensor in graph.producers for tensor in layer.inputs)
    return layer if reads_inputs and _is_light(layer) else None


def _is_light(layer: Node) -> bool:
    """A pooling, a concatenation, or a depthwise convolution too wide for the kernel of blocked features."""
    op = layer.op
    if isinstance(op, ops.Conv):
        return op.weights.shape[1] == 1 and op.weights.shape[-1] > _MOST_BLOCKED_TAPS
    is_pooling = isinstance(op, ops.Reduction) and len(op.extents) == layer.output.rank - 2
    return is_pooling or type(op) is ops.Concat


def _reshaped_tensor(operand: ops.Operand) -> Tensor | None:
    """The tensor whose elements the operand has, in their order."""
    value = operand.value
    if not isinstance(value, Load) or sz.product(value.tensor.sizes) != sz.product(operand.sizes):
        return None
    in_order = value.tensor[reshaped(axes(operand.shape), operand.sizes, value.tensor.sizes)]
    is_same = structure(value, in_lookups=True) == structure(in_order, in_lookups=True)
    return value.tensor if is_same else None


def _copies(node: Node, op: ops.Concat, output: Tensor, storage: Storage) -> Iterator[Node]:
    axis, start = op.axis, 0
    for part in (part for part in op.parts if 0 not in part.shape):
        sizes, whole, value, step = part.sizes, node.output.sizes, part.value, sz.product(())
        if source := _reshaped_tensor(part):  # the axes from `axis` on are one line on both sides
            step = sz.product(sizes[axis + 1 :])
            sizes, whole = ((*own[:axis], own[axis] * step) for own in (sizes, whole))
            value = source[reshaped(axes(sz.largest(sizes)), sizes, source.sizes)]
        shape = sz.largest(sizes) if source else part.shape
        tensor = replace(node.output, name=f"{output.name}#{start}", shape=shape, sizes=sizes)
        # As data, so that parts of one shape share a kernel.
        before = Tensor(f"{tensor.name}#start", (1,), DType.i64, np.array([start], np.int64))
        point, first = axes(shape), looked_up(before[0], 0, op.shape[axis] - part.shape[axis])
        _lay(tensor, with_axis(point, axis, point[axis] + times(first, step)), whole, output, storage)
        copy = replace(node, op=ops.Map(shape), value=value, output=tensor)
        yield copy.noting(tensor, "a part is copied into the concatenation, since no layer computes it")
        start += part.shape[axis]


def _lay(tensor: Tensor, point: tuple[Index, ...], sizes: sz.Sizes, output: Tensor, storage: Storage) -> None:
    """The tensor's element is at `point` of the output, if that is taken to have these sizes."""
    storage.aliases[tensor] = Load(tensor.dtype.widened, output, reshaped(point, sizes, output.sizes))
