"""Runs a compiled graph without a device: the reference computes each node, in a real, poisoned arena."""

import numpy as np

from cldnnc.backend.codegen.kernel import FaultSlot
from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import arrange, lay_out
from cldnnc.backend.targets import find_target
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Position
from cldnnc.ir.index import axes
from cldnnc.ir.verify import verify
from cldnnc.reference import evaluate_node
from cldnnc.reference.expressions import Grid


class Simulation:
    def __init__(self, graph, target, **options):
        chosen = Options(after_pass=lambda _, result: verify(result), **options)
        laid_out = lay_out(graph, find_target(target), chosen)
        self.graph, self.storage = laid_out.graph, laid_out.context.storage
        self.work, self.arena = arrange(laid_out)
        self._states = {state.tensor: state.initial.flatten() for state in self.graph.states}
        self._memory = np.empty(self.arena.size, np.uint8)

    def run(self, inputs):
        self._memory[:] = 0xFF
        for name, tensor in self.graph.inputs.items():
            self._write(tensor, inputs[name])
        for item in self.work:
            node = item.node
            values = {tensor: self._read(tensor) for tensor in self._needed(item)}
            values |= {t: np.zeros(t.shape, t.dtype.numpy) for t in node.inputs if t not in values}
            if not isinstance(node.op, ops.Check):
                self._write(node.output, evaluate_node(node, values))
        return {name: self._read(output.tensor) for name, output in self.graph.outputs.items()}

    def _needed(self, item):
        """A kernel drops the loads that its own indices make constant."""
        roots = {root for root in item.roots() if not isinstance(root, FaultSlot)}
        return [t for t in item.node.inputs if t.data is None and self.storage.root(t) in roots]

    def _buffer(self, tensor):
        root = self.storage.root(tensor)
        if root in self._states:
            return self._states[root]
        block = self.arena.blocks[self.arena.block_of[root]]
        return self._memory[block.offset : block.offset + block.size].view(root.dtype.numpy)

    def _addresses(self, tensor):
        point = axes(tensor.shape)
        return Grid(point, {}).full(Position(DType.i64, self.storage.address(tensor, point)))

    def _read(self, tensor):
        return np.asarray(self._buffer(tensor)[self._addresses(tensor)])

    def _write(self, tensor, values):
        self._buffer(tensor)[self._addresses(tensor)] = values
