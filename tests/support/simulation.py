"""Runs a compiled graph without a device: the reference computes each node, in a real, poisoned arena."""

import numpy as np

from cldnnc.backend.codegen.kernel import FaultSlot
from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import arrange, lay_out
from cldnnc.backend.targets import find_target
from cldnnc.goldens.sample_sizes import size_values
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Position
from cldnnc.ir.index import axes
from cldnnc.ir.verify import verify
from cldnnc.reference import evaluate_node
from cldnnc.reference.expressions import Grid, actual
from cldnnc.reference.interpreter import given_sizes


class Simulation:
    def __init__(self, graph, target, **options):
        chosen = Options(after_pass=lambda _, result: verify(result), **options)
        laid_out = lay_out(graph, find_target(target), chosen)
        self._source = graph
        self.graph, self.storage = laid_out.graph, laid_out.context.storage
        self.work, self.arena = arrange(laid_out)
        self._states = {state.tensor: state.initial.flatten() for state in self.graph.states}
        self._memory = np.empty(self.arena.size, np.uint8)

    def run(self, inputs):
        self._memory[:] = 0xFF
        self._sizes = size_values(self._source, given_sizes(self._source, inputs))
        for name, tensor in self.graph.inputs.items():
            self._write(tensor, inputs[name].reshape(actual(tensor.sizes, self._sizes)))
        for item in self.work:
            node = item.node
            values = {tensor: self._read(tensor) for tensor in self._needed(item)} | self._sizes
            values |= {t: np.zeros(t.shape, t.dtype.numpy) for t in node.inputs if t not in values}
            if not isinstance(node.op, ops.Check):
                self._write(node.output, evaluate_node(node, values))
            if node.output in self.graph.lengths:
                self._sizes[node.output] = self._read(node.output)
        return {
            name: self._read(self.graph.outputs[name]).reshape(actual(output.sizes, self._sizes))
            for name, output in self._source.outputs.items()
        }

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
        return Grid(point, {}, (), actual(tensor.sizes, self._sizes)).full(
            Position(DType.i64, self.storage.address(tensor, point))
        )

    def _read(self, tensor):
        return np.asarray(self._buffer(tensor)[self._addresses(tensor)])

    def _write(self, tensor, values):
        self._buffer(tensor)[self._addresses(tensor)] = values
