"""Runs the reference several times side by side: once as it is, and then with coarse random rounding.

No fixed tolerance suits both a well-behaved output and a softmax of large logits. The trials round more
coarsely than a device does, and how far they spread shows how the graph amplifies rounding.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import COMPARISONS, Apply, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.rewrite import walk
from cldnnc.reference import evaluate_node

# Significant bits that the trials keep. Long f32 sums lose some of the 24.
_SINGLE_BITS, _HALF_BITS = 19, 10
_WINOGRAD_ERROR = 0.6  # in units of the last bit that is kept
_FEWEST_TRIALS, _MOST_TRIALS = 2, 8
_FEWEST_READINGS = 5  # of one output's elements over all trials, since a few may be close by chance
_TRIAL_ELEMENTS = 1 << 25  # that all trials together may compute, beyond the fewest
_NOISE_PERIOD = 65_521
_EXACT_FUNCTIONS = COMPARISONS | {"min", "max", "neg", "abs", "where", "cast", "floor", "ceil", "rint"}


class Trials:
    """`exact` and each of `noisy` hold the tensors that are still to be read, and the graph's results."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Array], precision: str) -> None:
        self._graph, self._bits = graph, _SINGLE_BITS if precision == "native" else _HALF_BITS
        self.rng = np.random.default_rng(0)
        self.exact = {state.tensor: state.initial for state in graph.states}
        for name, tensor in graph.inputs.items():
            self.exact[tensor] = np.asarray(inputs[name], tensor.dtype.numpy).reshape(tensor.shape)
        self.noisy: list[dict[Tensor, Array]] = [{} for _ in range(_trial_count(graph))]
        self.varying = set(self.exact)
        self.inexact: set[Tensor] = set()  # those in which a sound device may differ from `exact`
        self.abandoned: set[Tensor] = set()  # the trials leave out what follows from these
        # Drawing a number for each element would take longer than the reference itself.
        self._fractions = self.rng.integers(0, 1 << 14, _NOISE_PERIOD, np.uint32)
        self._errors = self.rng.standard_normal(_NOISE_PERIOD, np.float32)
        self._errors *= np.abs(self._errors)

    def steps(self) -> Iterator[Node]:
        """Each node once it is computed, while its inputs are still there."""
        graph = self._graph
        reads_left = Counter(tensor for node in graph.nodes for tensor in node.inputs)
        for node in graph.nodes:
            self._compute(node)
            yield node
            for tensor in node.inputs:
                reads_left[tensor] -= 1
                if not reads_left[tensor] and tensor not in graph.results:
                    for values in (self.exact, *self.noisy):
                        values.pop(tensor, None)

    def value(self, tensor: Tensor) -> Array:
        return self.exact[tensor] if tensor.data is None else tensor.data

    def spread(self, tensor: Tensor) -> Array:
        """How far each element is from `exact` in the worst trial. Infinite where only one is finite."""
        exact = self.value(tensor)
        found = np.zeros(exact.shape, np.float32 if exact.dtype == np.float32 else np.float64)
        with np.errstate(all="ignore"):
            for values in (trial[tensor] for trial in self.noisy if tensor in trial):
                distance = np.abs(values.astype(found.dtype) - exact)
                if np.isnan(distance).any():
                    is_same = (values == exact) | ((values != values) & (exact != exact))
                    distance = np.where(is_same, 0, np.nan_to_num(distance, nan=np.inf, posinf=np.inf))
                found = np.maximum(found, distance)
        return np.asarray(found)

    def _compute(self, node: Node) -> None:
        output = node.output
        self.exact[output] = evaluate_node(node, self.exact)
        if self.varying.isdisjoint(node.inputs):  # the compiler folds it with this same reference
            return
        self.varying.add(output)
        rounds = _rounds(node)
        if not rounds and self.inexact.isdisjoint(node.inputs):
            return
        self.inexact.add(output)
        if not self.abandoned.isdisjoint(node.inputs):
            self.abandoned.add(output)
            return
        for trial in self.noisy:
            for tensor in node.inputs:
                if tensor in self.varying and tensor not in trial:
                    trial[tensor] = self._coarsened(self.exact[tensor], self._bits)
            sources = {t: trial.get(t, self.exact[t]) for t in node.inputs if t.data is None}
            trial[output] = self._rounded(node, sources) if rounds else evaluate_node(node, sources)

    @np.errstate(all="ignore")
    def _rounded(self, node: Node, values: Mapping[Tensor, Array]) -> Array:
        output, bits = node.output, self._bits
        if output.dtype is DType.f16:
            node, bits = replace(node, output=Tensor(output.name, output.shape, DType.f32)), _HALF_BITS
        result = evaluate_node(node, values)
        if has_window(node.op) and result.dtype == np.float32:
            # Winograd's transforms err by a share of a feature's size, not an element's, and unevenly.
            others = (0, *range(2, result.ndim))
            sizes = np.nan_to_num(np.sqrt(np.square(result).mean(others, keepdims=True)), posinf=0)
            result = result + self._drawn(self._errors, result.shape) * (_WINOGRAD_ERROR * 2.0**-bits * sizes)
        return self._coarsened(result, bits).astype(output.dtype.numpy, copy=False)

    def _coarsened(self, values: Array, bits: int) -> Array:
        """Rounds up or down at random. Values with few digits, such as whole numbers, stay exact."""
        if values.dtype != np.float32 or not values.size:
            return values
        dropped = 1 << (24 - bits)
        pattern = self._drawn(self._fractions, values.shape)
        pattern &= np.uint32(dropped - 1)
        pattern += values.view(np.uint32)
        pattern &= np.uint32(2**32 - dropped)
        rounded = pattern.view(np.float32)
        if not np.isfinite(rounded).all():  # masks at the largest float stay finite
            np.copyto(rounded, values, where=~np.isfinite(rounded))
        return rounded

    def _drawn(self, noise: Array, shape: tuple[int, ...]) -> Array:
        start, size = int(self.rng.integers(noise.size)), math.prod(shape)
        if start + size <= noise.size:
            return noise[start : start + size].reshape(shape).copy()
        return np.resize(np.roll(noise, -start), shape)


def has_window(op: ops.Op) -> bool:
    return isinstance(op, ops.Conv) and math.prod(op.weights.shape[2:]) > 1


def _trial_count(graph: Graph) -> int:
    affordable = _TRIAL_ELEMENTS // (1 + sum(node.output.size + node.weight * 1000 for node in graph.nodes))
    sizes = [output.tensor.size for output in graph.outputs.values()]
    needed = [math.ceil(_FEWEST_READINGS / size) for size in sizes if size]
    return min(max(affordable, _FEWEST_TRIALS, *needed), _MOST_TRIALS)


def _rounds(node: Node) -> bool:
    """Whether two sound devices may get different results from the same inputs."""
    op = node.op
    expressions = list(op.expressions())
    if isinstance(op, ops.Conv | ops.MatMul | ops.Attention):
        return expressions[0].dtype.is_float or node.value.dtype.is_float
    folds = [getattr(op, "fold", None), *getattr(op, "folds", ())]
    if any(fold and fold.kind in ("add", "mul") and fold.body.dtype.is_float for fold in folds):
        return True
    if isinstance(op, ops.Scatter) and op.combine in ("add", "mul") and op.update.dtype.is_float:
        return True
    terms = walk([*expressions, node.value])
    return any(
        isinstance(term, Apply) and term.dtype.is_float and term.function not in _EXACT_FUNCTIONS
        for term in terms
    )
