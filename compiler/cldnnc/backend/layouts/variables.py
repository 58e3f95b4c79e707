"""Turns variables and their assignments into maps, which update in place where that is safe."""

from collections.abc import Sequence
from dataclasses import replace

from cldnnc.backend.layouts.ports import Ports
from cldnnc.backend.layouts.storage import Storage
from cldnnc.ir import ops
from cldnnc.ir.control import Assign, Enter, Exit, Variable
from cldnnc.ir.expr import Load, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import axes

_COPIED = "a variable changes only once its loop or branch has read the old value"


def lower_variables(
    graph: Graph, nodes: Sequence[Node], ports: Ports, storage: Storage, in_place: bool
) -> list[Node]:
    """Of the control nodes only the markers are left. Writers of a variable follow its readers."""
    bodies: list[list[Node]] = [[]]
    for node in nodes:
        if isinstance(node.op, Exit):
            body = _Body(bodies.pop(), graph, ports, storage, in_place)
            bodies[-1] += [*body.lowered(), node]
        else:
            bodies[-1].append(node)
            bodies += [[]] if isinstance(node.op, Enter) else []
    kept = (x for x in bodies[0] if not isinstance(x.op, Variable) or x.op.is_set)
    return [_as_map(node) if isinstance(node.op, Variable) else node for node in kept]


def _as_map(node: Node) -> Node:
    return replace(node, op=ops.Map(node.op.shape))


class _Body:
    """The nodes of one region. Those of the regions within it have been lowered."""

    def __init__(
        self, nodes: list[Node], graph: Graph, ports: Ports, storage: Storage, in_place: bool
    ) -> None:
        self._graph, self._ports, self._storage, self._in_place = graph, ports, storage, in_place
        self._nodes = [node for node in nodes if not isinstance(node.op, Assign)]
        self._assignments = [(node, node.op) for node in nodes if isinstance(node.op, Assign)]

    def lowered(self) -> list[Node]:
        for node, op in self._assignments:
            if not op.is_whole:
                self._lay_in(node.output, op.element)
                self._nodes.append(_as_map(node))
        # Sizes and counters last, since the others' kernels read them.
        whole = sorted(
            (item for item in self._assignments if item[1].is_whole),
            key=lambda item: item[1].variable in self._graph.lengths,
        )
        updates = [self._update(node) for node, _ in whole]
        for (node, op), update in zip(whole, updates, strict=True):
            if self._can_lie_in(update, op.variable):
                self._lay_in(update, op.element)
            else:
                copy = replace(node.output)
                self._lay_in(copy, op.element)
                value = update[axes(op.shape)]
                self._nodes.append(replace(_as_map(node), value=value, output=copy).noting(copy, _COPIED))
        return self._nodes

    def _update(self, assignment: Node) -> Tensor:
        """A tensor of this region that holds the new value."""
        value, regions = assignment.value, self._graph.regions
        if isinstance(value, Load) and ops.Operand(assignment.op.shape, value).tensor:
            is_alike = (value.tensor.sizes, value.tensor.dtype) == (
                assignment.output.sizes,
                assignment.output.dtype,
            )
            if is_alike and regions.get(value.tensor) is regions[assignment.output]:
                return value.tensor
        self._nodes.append(_as_map(assignment))
        return assignment.output

    def _can_lie_in(self, update: Tensor, variable: Tensor) -> bool:
        storage = self._storage
        if not self._in_place or update in storage.aliases or update in self._ports.layouts:
            return False
        first = next(at for at, node in enumerate(self._nodes) if storage.root(node.output) is update)
        writer, *later = self._nodes[first:]
        if any(isinstance(x.op, ops.Custom) and update in (x.output, *x.inputs) for x in (writer, *later)):
            return False
        if any(variable in node.inputs or _is_sized_by(node, variable) for node in later):
            return False
        own = axes(writer.op.shape)
        is_pointwise = isinstance(writer.op, ops.Map) and writer.output is update
        reads = (load for load in writer.loads if load.tensor is variable)
        return all(is_pointwise and x.indices == own for x in reads) and not _is_sized_by(writer, variable)

    def _lay_in(self, tensor: Tensor, element: Load) -> None:
        """Gives it, and all that lies in it, a place in the variable."""
        storage, aliases = self._storage, self._storage.aliases
        inside = [part for part in aliases if storage.root(part) is tensor]
        root = storage.root(element.tensor)
        aliases[tensor] = Load(element.dtype, root, storage.in_root(element.tensor, element.indices))
        for part in inside:
            aliases[part] = Load(element.dtype, root, storage.in_root(tensor, aliases[part].indices))


def _is_sized_by(node: Node, variable: Tensor) -> bool:
    return any(symbol.tensor is variable for symbol in node.symbols)
