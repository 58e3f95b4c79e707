"""A product with `BlockWeights` in all trials at once, since decoding the weights is most of its cost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir.blocks import BlockWeights
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Result, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import axes
from cldnnc.ir.rewrite import rewrite
from cldnnc.reference import evaluate_operand
from cldnnc.reference.blocks import block_product
from cldnnc.reference.expressions import Values, actual


def rounds_activations(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.MatMul) and node.op.may_round for node in graph.nodes)


def summed(node: Node, weights: BlockWeights, runs: Sequence[Values], rng: np.random.Generator) -> list[Node]:
    """For each run, a map that does what is left of the node.

    Where a kernel may round, all runs but the first get errors such as that makes.
    """
    op = node.op
    assert isinstance(op, ops.MatMul)
    *rows, columns = actual(node.output.sizes, runs[0])
    shape = (*rows, actual(op.left.sizes, runs[0])[-1])
    if 0 in (*shape, columns):
        return [node] * len(runs)
    with np.errstate(all="ignore"):
        lefts = np.stack([evaluate_operand(op.left, values, shape) for values in runs])
        if op.may_round:
            lefts[1:] += _rounding_errors(lefts[1:], weights.block, rng)
        sums = block_product(lefts, weights, columns)

    def finishing(values: Array) -> Node:
        total = Tensor(node.output.name, op.shape, DType.f32, values)[axes(op.shape)]
        value = rewrite(node.value, lambda expr: total if isinstance(expr, Result) else expr)
        return replace(node, op=ops.Map(op.shape), value=value)

    return list(map(finishing, sums))


def _rounding_errors(values: Array, block: int, rng: np.random.Generator) -> Array:
    """Up to half of a 127th of each block's peak. What is smaller than that is lost whole."""
    sizes, depth = np.abs(values), values.shape[-1]
    peaks = np.maximum.reduceat(sizes, np.arange(0, depth, block), -1)[..., np.arange(depth) // block]
    drawn = (rng.random(values.shape, np.float32) - np.float32(0.5)) * (peaks / 127)
    return np.asarray(np.where(sizes < peaks / 254, -values, drawn))
