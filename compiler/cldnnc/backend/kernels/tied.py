"""Lets an embedding read the weights of the product that it is tied to, in the form that this packs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.selection import choose_kernels
from cldnnc.backend.layouts.packing import Packing
from cldnnc.ir import ops
from cldnnc.ir.expr import Apply, Const, Expr, Load, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, unflatten
from cldnnc.ir.rewrite import children, replace_loads

Place = Callable[[Sequence[Index]], Load]  # where an element of a matrix lies

_FEWEST_BYTES = 1 << 16


def tied_readers(nodes: Sequence[Node], context: KernelContext) -> dict[Node, Node]:
    """A node to stand for each that looks rows up in a table that a product has too."""
    products = [(node, matrix) for node in nodes for matrix in _matrices(node.op)]
    tables = dict.fromkeys(load.tensor for node in nodes for load in node.loads if _is_lookup(load))
    places = {table: place for table in tables if (place := _in_product(table, products, context))}

    def moved(load: Load) -> Expr | None:
        return places[load.tensor](load.indices) if load.tensor in places and _is_lookup(load) else None

    readers = (node for node in nodes if any(moved(load) is not None for load in node.loads))
    return {node: node.map(lambda expr: replace_loads(expr, moved)) for node in readers}


def _matrices(op: ops.Op) -> list[Tensor]:
    rights = (op.right,) if isinstance(op, ops.MatMul) else op.rights if isinstance(op, ops.Gemv) else ()
    return [x.value.tensor for x in rights if isinstance(x.value, Load) and not children(x.value)]


def _is_lookup(load: Load) -> bool:
    table = load.tensor
    is_large = table.data is not None and table.rank == 2 and table.nbytes >= _FEWEST_BYTES
    return is_large and bool(children(load))


def _in_product(
    table: Tensor, products: Sequence[tuple[Node, Tensor]], context: KernelContext
) -> Place | None:
    for node, matrix in products:
        if not (step := _order(table, matrix)):
            continue
        # The packed tensors are kept as long as they are read, so the product will get these again.
        options = replace(context.options, packs_at_load=True)
        noting = replace(context, options=options, packings=WeakKeyDictionary())
        for root in (item.tensor for kernel in choose_kernels(node, noting) for item in kernel.arguments):
            if root.dtype is table.dtype and (place := _place_in(root, matrix, noting)):
                return lambda point: place(point[::step])
    return None


def _order(table: Tensor, matrix: Tensor) -> int:
    """1 if they have the same values, -1 if one is the other's transpose, else 0."""
    if table.data is None or matrix.data is None or table.dtype is not matrix.dtype:
        return 0
    for step, values in ((1, matrix.data), (-1, matrix.data.T)):
        is_alike = values.shape == table.shape and np.array_equal(values[0], table.data[0])
        if is_alike and np.array_equal(values, table.data):
            return step
    return 0


def _place_in(root: Tensor, matrix: Tensor, context: KernelContext) -> Place | None:
    if root is matrix:
        return lambda point: Load(root.dtype.widened, root, tuple(point))
    packing = context.packings.get(root)
    if not packing or (load := _copied(packing)) is None or load.tensor.dtype is not root.dtype:
        return None
    inner, shape = _place_in(load.tensor, matrix, context), packing.source.shape
    # For each axis of what it copies, its own axis that runs along that.
    along = [
        next(
            (at for at, own in enumerate(axes(shape)) if own.clamp(extent) == index and shape[at] >= extent),
            None,
        )
        for index, extent in zip(load.indices, load.tensor.shape, strict=True)
    ]
    if not inner or None in along:
        return None

    def place(point: Sequence[Index]) -> Load:
        given = dict(zip(along, inner(point).indices, strict=True))
        address = packing.layout.address(shape, [given.get(at, Index()) for at in range(len(shape))])
        return Load(root.dtype.widened, root, unflatten(address, root.shape))

    return place


def _copied(packing: Packing) -> Load | None:
    """What it holds, if that is a tensor's elements, with or without zeros as padding."""
    value = packing.source.value
    while isinstance(value, Apply) and value.function == "where" and isinstance(value.arguments[2], Const):
        value = value.arguments[1]
    return value if isinstance(value, Load) and packing.transform is None else None
