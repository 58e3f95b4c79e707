"""The order in which a run meets the nodes of a graph with regions, and what becomes of its variables."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cldnnc.common import limits
from cldnnc.errors import CompileError
from cldnnc.ir.control import Assign, Enter, Exit, Marker
from cldnnc.ir.dtypes import Array, Shape
from cldnnc.ir.expr import Tensor, position
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import Index
from cldnnc.ir.rewrite import at, loads
from cldnnc.reference.expressions import Grid

Store = dict[Tensor, Array]


def steps(graph: Graph, stores: Sequence[Store], most_repeats: int | None = None) -> Iterator[Node]:
    """Each node for the caller to compute into `stores`, from which tensors go once they have been read.

    The first store steers, and has what the others lack. The caller may leave a node out of it, and then
    all that depends on the node. No loop goes back more than `most_repeats` times,
    and without that number a loop ends once a check has failed.
    """
    nodes, exact = graph.nodes, stores[0]
    last_reads = {tensor: place for place, node in enumerate(nodes) for tensor in node.inputs}
    places = {node.output: place for place, node in enumerate(nodes)}
    # Of an `Exit`, the region is the one that it ends.
    exits = {graph.regions[x.output]: place for place, x in enumerate(nodes) if isinstance(x.op, Exit)}
    repeats, checks, failed = Counter[int](), set(graph.checks), set[Tensor]()
    pending: list[list[Node]] = []  # the assignments of each open region
    exact.update(dict.fromkeys(checks, np.asarray(False)))

    def is_raised(op: Marker) -> bool:
        return bool(op.variable in exact and exact[op.variable].flat[0] > 0)

    place = 0
    while place < len(nodes):
        node = nodes[place]
        yield node
        op, output = node.op, node.output
        for tensor in node.inputs:
            if last_reads[tensor] == place and tensor not in graph.pinned:
                for store in stores:
                    store.pop(tensor, None)
        if output in checks and (exact.get(output) or output in failed):
            failed.add(output)
            exact[output] = np.asarray(True)
        elif isinstance(op, Assign) and output in exact:
            pending[-1].append(node)
        elif isinstance(op, Enter) and is_raised(op):
            pending.append([])
        elif isinstance(op, Enter):
            place = exits[output]
        elif isinstance(op, Exit):
            _commit(pending.pop(), stores)
            may_repeat = not failed if most_repeats is None else repeats[place] < most_repeats
            if op.repeats and is_raised(op) and may_repeat:
                repeats[place] += 1
                certain = int(exact[op.variable].flat[0]) if most_repeats is None else 1
                if repeats[place] + certain > limits.MAX_EVALUATED_ITERATIONS:
                    raise CompileError(
                        f"the loop {node.layers[0]!r} does not end within "
                        f"{limits.MAX_EVALUATED_ITERATIONS:,} iterations on these inputs, "
                        "which is the most that the compiler evaluates; give others"
                    )
                pending.append([])
                place = places[graph.regions[output] or output]
        place += 1


def changed_by(node: Node, graph: Graph) -> list[Tensor]:
    """The variable of an assignment, or all those on which a marker's flag has a bearing."""
    if not isinstance(node.op, Marker):
        return [node.op.variable] if isinstance(node.op, Assign) else []
    inside = {node.output if isinstance(node.op, Enter) else graph.regions[node.output]}
    found = []
    for other in graph.nodes:
        if graph.regions[other.output] in inside and isinstance(other.op, Enter):
            inside.add(other.output)
        elif graph.regions[other.output] in inside and isinstance(other.op, Assign):
            found.append(other.op.variable)
    return found


def _commit(assignments: Sequence[Node], stores: Sequence[Store]) -> None:
    exact = stores[0]
    own = [(node.op, node.output) for node in assignments if isinstance(node.op, Assign)]
    corners = [_corner(op, exact) for op, _ in own]
    for store in reversed(stores):
        for (op, update), corner in zip(own, corners, strict=True):
            if op.is_whole and update in store:
                store[op.variable] = store[update]
            elif op.is_whole:
                store.pop(op.variable, None)
            else:
                before = store[op.variable] if op.variable in store else np.array(exact[op.variable])
                store[op.variable] = _with_box(before, corner, store.get(update, exact[update]))


def _corner(op: Assign, values: Store) -> Shape:
    first = loads(at(op.target, op.shape, [Index()] * len(op.shape)))[-1]
    return () if op.is_whole else tuple(int(Grid((), values).evaluate(position(x))) for x in first.indices)


def _with_box(whole: Array, corner: Shape, part: Array) -> Array:
    """In place once the array is the variable's own, or a stack would take quadratic time."""
    part = part.reshape((1,) * (whole.ndim - part.ndim) + part.shape)
    box = tuple(slice(start, start + size) for start, size in zip(corner, part.shape, strict=True))
    widths = [(0, max(cells.stop - size, 0)) for cells, size in zip(box, whole.shape, strict=True)]
    if np.any(widths) or not whole.flags.owndata:
        whole = np.array(np.pad(whole, widths))
    whole[box] = part
    return whole
