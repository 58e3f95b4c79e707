"""Lets producers write straight into the concatenation or view that they feed, which then needs no launch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from cldnnc.backend.layouts.carried import state_storage
from cldnnc.backend.layouts.gapless import close_gaps
from cldnnc.backend.layouts.ports import OWN_BUFFER, Ports
from cldnnc.backend.layouts.storage import Storage
from cldnnc.ir import ops
from cldnnc.ir.carried import Append
from cldnnc.ir.expr import Load, Tensor
from cldnnc.ir.extents import offset
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import Index, axes, flatten, is_compact, with_axis
from cldnnc.ir.inverse import inverse
from cldnnc.ir.sizes import Size


def place_tensors(
    graph: Graph, ports: Ports, in_place: bool, closes_gaps: bool
) -> tuple[list[Node], Storage]:
    """The nodes that still have work to do, and the alias of each tensor that has no buffer of its own."""
    storage = replace(state_storage(graph), inputs=frozenset(graph.inputs.values()))
    replaced = close_gaps(graph, storage) if in_place and closes_gaps else {}
    nodes: list[Node] = []
    region: Tensor | None = None  # of the node at hand

    def why_fixed(tensor: Tensor, whole: Tensor) -> str | None:
        """Why `tensor` cannot lie inside `whole`."""
        producer = graph.producers.get(tensor)
        if producer is None or tensor in ports.layouts:
            return "is an input, an output, a constant or state, and so has a buffer of its own"
        if graph.regions[tensor] is not region:
            return "comes from outside the loop or branch"
        if tensor.dtype is not whole.dtype:
            return f"is {tensor.dtype.name}, and the whole is {whole.dtype.name}"
        is_placed = not in_place or isinstance(producer.op, ops.Custom) or tensor in storage.aliases
        return "already has another place" if is_placed else None

    def write_through_or_keep(node: Node) -> None:
        can_pass = node.is_view and not why_fixed(node.inputs[0], node.output)
        point = _inverse_of_view(node, graph) if can_pass else None
        if point is None or not is_compact(storage.in_root(node.output, point)):
            is_copy = node.is_view and node.output in graph.results and not node.notes
            nodes.append(node.noting(node.output, OWN_BUFFER) if is_copy else node)
        else:
            _alias(node.inputs[0], node.output, point, storage)
            storage.parts[node.output] = [node.inputs[0]]

    # From the outputs back, so that the whole has its place before its parts get theirs.
    for node in reversed(graph.nodes):
        whole, region = node.output, graph.regions[node.output]
        if whole in replaced:
            nodes += reversed(replaced[whole])
        elif isinstance(node.op, ops.Concat):
            if not why_fixed(whole, whole) and _adopt_neighbours(node.op, whole, storage):
                storage.parts[whole] = list(node.inputs)
                continue
            for part, start in _written_parts(node.op):
                tensor = part.tensor
                copy = None
                cause = why_fixed(tensor, whole) if tensor else "is a view or a constant"
                if tensor is None or cause:
                    note = f"{repr(tensor.name) if tensor else 'a part'} is copied into the concatenation"
                    name = f"{whole.name}#{start}"
                    sizes = with_axis(whole.sizes, node.op.axis, part.sizes[node.op.axis])
                    tensor = Tensor(name, part.shape, whole.dtype, None, whole.may_overflow, sizes=sizes)
                    copy = replace(node, op=ops.Map(part.shape), value=part.value, output=tensor)
                    copy = copy.noting(tensor, f"{note}, since it {cause}")
                _alias(tensor, whole, _shifted(axes(part.shape), node.op.axis, start), storage)
                storage.parts.setdefault(whole, []).append(tensor)
                if copy:
                    write_through_or_keep(copy)
        else:
            write_through_or_keep(node)
    return nodes[::-1], storage


def _starts(concat: ops.Concat) -> list[int]:
    return list(accumulate((part.shape[concat.axis] for part in concat.parts), initial=0))


def _written_parts(concat: ops.Concat) -> Iterable[tuple[ops.Operand, Size]]:
    """Each with its start."""
    if isinstance(concat, Append):
        old, new = concat.parts
        return [(new, old.sizes[concat.axis])]
    return zip(concat.parts, _starts(concat), strict=False)


def _shifted(point: Sequence[Index], axis: int, start: Size) -> tuple[Index, ...]:
    return tuple(index + offset(start) if at == axis else index for at, index in enumerate(point))


def _alias(tensor: Tensor, whole: Tensor, point: Sequence[Index], storage: Storage) -> None:
    storage.aliases[tensor] = Load(tensor.dtype.widened, storage.root(whole), storage.in_root(whole, point))


def _inverse_of_view(view: Node, graph: Graph) -> tuple[Index, ...] | None:
    (load,) = view.loads
    shape = view.op.shape
    keeps_order = flatten(load.indices, load.tensor.shape) == flatten(axes(shape), shape)
    return inverse(load, shape) if keeps_order or len(graph.readers[load.tensor]) == 1 else None


def _adopt_neighbours(concat: ops.Concat, whole: Tensor, storage: Storage) -> bool:
    """Makes `whole` a window on a longer concatenation in which its parts already lie side by side."""
    windows = set()
    for part, start in zip(concat.parts, _starts(concat), strict=False):
        tensor = part.tensor
        origin = storage.origin(tensor) if tensor in storage.aliases and tensor else None
        if tensor is None or origin is None or tensor.dtype is not whole.dtype:
            return False
        windows.add((storage.root(tensor), _shifted(list(map(Index, origin)), concat.axis, -start)))
    if len(windows) > 1:
        return False
    ((root, corner),) = windows
    point = [index + start for index, start in zip(axes(whole.shape), corner, strict=True)]
    _alias(whole, root, point, storage)
    return True
