"""Runs a whole graph."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.reference.operations import evaluate_node

Observer = Callable[[Tensor, Array], None]
Evaluator = Callable[[Node, Mapping[Tensor, Array]], Array]


class Interpreter:
    """A graph with its state, which lasts from one run to the next."""

    def __init__(self, graph: Graph, evaluate: Evaluator = evaluate_node) -> None:
        self._graph, self._evaluate = graph, evaluate
        self._state = {state.tensor: state.initial for state in graph.states}

    def run(self, inputs: Mapping[str, Array], observe: Observer | None = None) -> dict[str, Array]:
        """The outputs for `inputs`. `observe` sees every tensor as it is computed."""
        graph = self._graph
        values = dict(self._state)
        for name, tensor in graph.inputs.items():
            values[tensor] = np.asarray(inputs[name], tensor.dtype.numpy).reshape(tensor.shape)
        reads_left = Counter(tensor for node in graph.nodes for tensor in node.inputs)
        for node in graph.nodes:
            values[node.output] = self._evaluate(node, values)
            if observe:
                observe(node.output, values[node.output])
            for tensor in node.inputs:
                reads_left[tensor] -= 1
                if not reads_left[tensor] and tensor not in graph.results:
                    values.pop(tensor, None)

        def result(tensor: Tensor) -> Array:
            return np.array(values[tensor] if tensor.data is None else tensor.data, order="C")

        self._state.update({state.tensor: result(state.update) for state in graph.states if state.update})
        outputs = {name: result(output.tensor) for name, output in graph.outputs.items()}
        for name, output in graph.outputs.items():
            if output.length is not None:
                outputs[name] = outputs[name].take(np.arange(int(result(output.length))), output.length_axis)
        return outputs


def run(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs of a graph's first run."""
    return Interpreter(graph).run(inputs)
