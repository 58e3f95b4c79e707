"""Runs a whole graph."""

from collections.abc import Callable, Mapping

import numpy as np

from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.sizes import of_symbol
from cldnnc.reference.control import steps
from cldnnc.reference.expressions import actual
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
        if graph.ranges:
            values[graph.ranges[0].tensor] = given_sizes(graph, inputs)
        for name, tensor in graph.inputs.items():
            values[tensor] = np.asarray(inputs[name], tensor.dtype.numpy).reshape(
                actual(tensor.sizes, values)
            )
        for node in steps(graph, [values]):
            values[node.output] = self._evaluate(node, values)
            if observe:
                observe(node.output, values[node.output])

        def result(tensor: Tensor) -> Array:
            whole = values[tensor] if tensor.data is None else tensor.data
            return np.array(whole[tuple(map(slice, actual(tensor.sizes, values)))], order="C")

        self._state.update({state.tensor: result(state.update) for state in graph.states if state.update})
        return {name: result(output) for name, output in graph.outputs.items()}


def given_sizes(graph: Graph, inputs: Mapping[str, Array]) -> Array:
    """The value of each of the graph's ranges."""
    axes = (
        zip(x.sizes, np.shape(inputs[name]), strict=True)
        for name, x in graph.inputs.items()
        if not x.is_fixed
    )
    found = {size: given for pairs in axes for size, given in pairs}
    return np.array([found[of_symbol(symbol)] for symbol in graph.ranges], np.int32)


def run(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs of a graph's first run."""
    return Interpreter(graph).run(inputs)
