"""How much each term of a product counts, by the size of its activations on seeded inputs.

A trained network has a few channels that are far larger than the rest, whatever it is given. An error in
their weights costs that much more.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cldnnc.common import limits
from cldnnc.goldens.sample_sizes import Choice, likely_values, sample_sizes, size_values
from cldnnc.goldens.seeded import draw_inputs, is_mask
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph, Node
from cldnnc.passes.quantization.uses import Use
from cldnnc.reference import evaluate_node, evaluate_operand
from cldnnc.reference.control import steps
from cldnnc.reference.cost import elements, held_elements
from cldnnc.reference.expressions import actual

_ENOUGH_ROWS, _MOST_RUNS, _MOST_REPEATS = 16, 4, 15
_PRIOR_ROWS = 4  # of the median size, so that a term that happens to be idle still counts
_PASSES_OVER_WEIGHTS, _MORE_ELEMENTS = 12, 1 << 31  # that all runs together may cost
_LOWEST, _HIGHEST = -4, 24


def importance(graph: Graph, uses: Sequence[Use]) -> dict[str, Array]:
    """By the matrix's key: for each term, the i8 power of two that is its mean square over the median's."""
    products = {use.node: use for use in uses if isinstance(use.node.op, ops.MatMul)}
    squares: dict[str, Array] = {}
    rows, weights = Counter[str](), sum(use.matrix.values.size for use in products.values())
    for use, values in _activations(graph, products, weights, rows) if products else ():
        with np.errstate(all="ignore"):
            sums = np.square(values, dtype=np.float64).sum(0)
        if np.isfinite(sums).all() and sums.any():
            squares[use.matrix.key] = squares.get(use.matrix.key, 0) + sums
            rows[use.matrix.key] += len(values)

    def powers(sums: Array, count: int) -> Array:
        shares = (sums / np.median(sums[sums > 0]) * count + _PRIOR_ROWS) / (count + _PRIOR_ROWS)
        return np.asarray(np.rint(np.log2(shares)).clip(_LOWEST, _HIGHEST), np.int8)

    return {key: powers(sums, rows[key]) for key, sums in squares.items()}


def _activations(
    graph: Graph, products: Mapping[Node, Use], weights: int, rows: Mapping[str, int]
) -> Iterator[tuple[Use, Array]]:
    """As `[row, term]`, until `rows` are enough or the runs cost too much."""
    left, sizes = _PASSES_OVER_WEIGHTS * weights + _MORE_ELEMENTS, _sizes(graph, weights)
    if sizes is None:
        return
    given = size_values(graph, sizes)
    if sum(np.prod(actual(x.sizes, given)) for x in graph.inputs.values()) > limits.MAX_SAMPLE_PORT_ELEMENTS:
        return
    for seed in range(_MOST_RUNS):
        values = {state.tensor: state.initial for state in graph.states} | given
        for name, drawn in draw_inputs(graph, seed, sizes=sizes).items():
            tensor = graph.inputs[name]
            values[tensor] = (
                np.ones_like(drawn) if tensor.dtype.is_integer and is_mask(name, tensor) else drawn
            )
        for node in steps(graph, [values], _MOST_REPEATS):
            op, left = node.op, left - elements(node, values)
            is_large = held_elements(node, values) > limits.MAX_SAMPLE_TENSOR_ELEMENTS and not node.is_view
            if left < 0 or is_large or isinstance(op, ops.Custom):
                return
            if isinstance(op, ops.MatMul) and (use := products.get(node)):
                found = evaluate_operand(op.right if use.is_on_the_left else op.left, values)
                found = found.swapaxes(-1, -2) if use.is_on_the_left else found
                yield use, found.reshape(-1, found.shape[-1])
            values[node.output] = evaluate_node(node, values)
        if np.median([0, *rows.values(), _ENOUGH_ROWS]) >= _ENOUGH_ROWS:
            return


def _sizes(graph: Graph, weights: int) -> Choice | None:
    """With empty caches if it can be, since random ones are nothing like a model's own."""
    empty = {symbol: 0 for symbol in graph.ranges if symbol.low == 0}
    choices = (sample_sizes(graph, held, more_elements=weights + (1 << 24)) for held in (empty, {}))
    products = [node for node in graph.nodes if isinstance(node.op, ops.MatMul)]

    def has_work(sizes: Choice) -> bool:
        values = likely_values(graph, sizes)
        return all(0 not in actual(node.output.sizes, values) for node in products)

    return next((found[0] for found in choices if found and has_work(found[0])), None)
