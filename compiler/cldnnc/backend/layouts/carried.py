"""Lays the tensors of a state in its memory, so that kernels read and write them where they last."""

from collections.abc import Sequence

from cldnnc.backend.layouts.storage import Storage
from cldnnc.ir import sizes as sz
from cldnnc.ir.carried import Append
from cldnnc.ir.expr import Load, Tensor
from cldnnc.ir.extents import offset
from cldnnc.ir.graph import Graph
from cldnnc.ir.index import Index, axes


def state_storage(graph: Graph) -> Storage:
    storage, memories = Storage(), {}
    side = sz.of_symbol(graph.side) if graph.side else 0

    def lay(tensor: Tensor, memory: Tensor, point: Sequence[Index]) -> None:
        if tensor.size:
            storage.aliases[tensor] = Load(tensor.dtype.widened, memory, tuple(point))

    for state in graph.states:
        if not state.carried:
            continue
        memories[state.tensor] = memory = state.carried.memory
        if state.update:
            lay(state.tensor, memory, (offset(side), *axes(state.tensor.shape)))
            lay(state.update, memory, (offset(1 - side), *axes(state.update.shape)))
        else:
            lay(state.tensor, memory, axes(state.tensor.shape))
    for node in graph.nodes:
        if isinstance(node.op, Append):
            lay(node.output, memories[node.op.state], node.op.place)
    return storage
