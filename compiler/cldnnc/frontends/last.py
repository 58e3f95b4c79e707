"""`--last`: an output's last position along one axis, and only the work that leads to it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import Const, Expr, Load, Position, Tensor, position
from cldnnc.ir.extents import offset
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import Index, Var, axes, of_atom, with_axis
from cldnnc.ir.rewrite import at, index_variables, loads, replace_loads, rewrite
from cldnnc.ir.sizes import Size, Sizes

_SEQUENCE = re.compile("seq|token|time|frame|step|len", re.IGNORECASE)
_BATCH = re.compile("batch|^[bn]$", re.IGNORECASE)


@dataclass(frozen=True)
class _Rows:
    """The only positions that are read along an axis: `place`, for each value of its `variable`, if any."""

    axis: int
    place: Index
    variable: Var | None
    count: Size

    def place_at(self, row: Index) -> Index:
        moved = rewrite(position(self.place), bound={self.variable: row} if self.variable else None)
        assert isinstance(moved, Position | Const)
        return moved.index if isinstance(moved, Position) else Index(int(moved.value))

    def shaped(self, sizes: Sizes) -> Sizes:
        return with_axis(sizes, self.axis, self.count)


def sequence_axis(outputs: Sequence[Tensor], declared: Sequence[object] | None) -> int:
    """Of one output in each plan: by the names of its dimensions, or else by which of its sizes vary."""
    rank = outputs[0].rank
    names = [[x.name for x in sz.symbols_of(own.sizes[axis] for own in outputs)] for axis in range(rank)]
    for own, name in zip(names, declared or (), strict=False):
        own += [name] if isinstance(name, str) else []
    free = [axis for axis in range(rank) if not any(map(_BATCH.search, names[axis]))]
    named = [axis for axis in free if any(map(_SEQUENCE.search, names[axis]))]
    varying = [axis for axis in free if {x.sizes[axis] for x in outputs} != {outputs[0].shape[axis]}]
    # The first axis is a batch, unless the second is one.
    is_batch_first = rank > 2 and outputs[0].sizes[1] != 1 and 1 in free
    varying = [axis for axis in varying if axis or not is_batch_first]
    usual = rank - 2 if rank > 2 else rank - 1 if outputs[0].shape[0] == 1 or 0 not in free else 0
    return next(iter([axis for axis in named if axis in varying] or named or varying), usual)


def with_last_positions(graph: Graph, axis_of: Mapping[str, int]) -> Graph:
    picks = {name: _pick(graph.outputs[name], axis) for name, axis in axis_of.items()}
    outputs = graph.outputs | {name: node.output for name, node in picks.items()}
    graph = replace(graph, outputs=outputs).with_nodes([*graph.nodes, *picks.values()])
    nodes = dict(graph.producers)  # by the tensor that each made at first
    narrowed = {node.output for node in picks.values()}
    for whole in reversed(graph.producers):
        readers = [reader.output for reader in graph.readers[whole]]
        if whole in graph.pinned or not narrowed.issuperset(readers):
            continue
        for rows in _rows_read(whole, [nodes[reader] for reader in readers]):
            if part := _for_rows(nodes[whole], rows):
                nodes |= {x: _reading(nodes[x], whole, part.output, rows) for x in readers} | {whole: part}
                narrowed.add(whole)
                break
    return graph.with_nodes(nodes.values())


def _pick(whole: Tensor, axis: int) -> Node:
    sizes = with_axis(whole.sizes, axis, sz.minimum(whole.sizes[axis], 1))
    output = Tensor(whole.name, sz.largest(sizes), whole.dtype, sizes=sizes)
    value = whole[with_axis(axes(output.shape), axis, offset(whole.sizes[axis] - 1))]
    return Node(ops.Map(output.shape), value, output, (whole.name,))


def _scoped_loads(node: Node, tensor: Tensor) -> Iterator[tuple[Load, Sizes]]:
    """Each with the sizes of the axes that its indices are over."""
    op, scopes = node.op, [(node.value, node.output.sizes)]
    if isinstance(op, ops.MatMul):
        scopes += [(x.value, x.sizes) for x in (op.left, op.right)]
    else:
        scopes += [(expr, node.output.sizes) for expr in op.expressions()]
    return ((load, sizes) for expr, sizes in scopes for load in loads(expr) if load.tensor is tensor)


def _rows_read(whole: Tensor, readers: Sequence[Node]) -> list[_Rows]:
    """Along each axis of which all readers take the same few positions, the greatest saving first."""
    reads = [each for node in readers for each in _scoped_loads(node, whole)]
    found = []
    for axis in range(whole.rank):
        options = [_rows_of(load, sizes, axis) for load, sizes in reads]
        # Indices that are looked up compare by identity.
        if options and options[0] and len(set(map(repr, options))) == 1:
            found.append(options[0])
    return sorted(found, key=lambda rows: sz.highest(rows.count) / whole.shape[rows.axis])


def _rows_of(load: Load, sizes: Sizes, axis: int) -> _Rows | None:
    """A variable is that of a batch, in a tensor whose rows are all its items' positions."""
    place, whole = load.indices[axis], load.tensor
    known = sz.symbols_of(whole.sizes)
    for lookup in loads(position(place)):
        if lookup.tensor.dim is None or not all(x.is_given or x in known for x in lookup.tensor.dim.symbols):
            return None
    variable, *others = index_variables(place) or [None]
    if variable is None:
        return _Rows(axis, place, None, 1) if whole.shape[axis] > 1 else None
    own = [index.atom for index in axes(sz.largest(sizes))]
    elsewhere = index_variables(*with_axis(load.indices, axis, Index()))
    if others or variable not in own or variable in elsewhere or variable.extent >= whole.shape[axis]:
        return None
    return _Rows(axis, place, variable, sizes[own.index(variable)])


def _for_rows(node: Node, rows: _Rows) -> Node | None:
    """None for what mixes positions. That is also attention, before which every layer stays alike."""
    op, whole = node.op, node.output

    def moved(value: Expr, sizes: Sizes, shape: tuple[int, ...]) -> Expr:
        point = axes(sz.largest(rows.shaped(sizes)))
        return at(value, shape, with_axis(point, rows.axis, rows.place_at(point[rows.axis])))

    def part(operand: ops.Operand) -> ops.Operand:
        sizes = rows.shaped(operand.sizes)
        return ops.Operand(sz.largest(sizes), moved(operand.value, operand.sizes, operand.shape), sizes)

    if isinstance(op, ops.MatMul):
        if rows.axis == whole.rank - 1 or any(x.tensor.data is None for x in loads(op.right.value)):
            return None
        op = replace(op, left=part(op.left), right=part(op.right) if rows.axis < whole.rank - 2 else op.right)
    elif isinstance(op, ops.Map | ops.Reduction):
        op = op.map(lambda expr: moved(expr, whole.sizes, whole.shape))
    else:
        return None
    sizes = rows.shaped(whole.sizes)
    output = Tensor(whole.name, sz.largest(sizes), whole.dtype, sizes=sizes)
    value = moved(node.value, whole.sizes, whole.shape)
    return replace(node, op=replace(op, shape=output.shape), value=value, output=output)


def _reading(node: Node, whole: Tensor, part: Tensor, rows: _Rows) -> Node:
    row = of_atom(rows.variable) if rows.variable else Index()

    def from_part(load: Load) -> Expr | None:
        return part[with_axis(load.indices, rows.axis, row)] if load.tensor is whole else None

    return node.map(lambda expr: replace_loads(expr, from_part))
