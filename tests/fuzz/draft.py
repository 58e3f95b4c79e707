"""A network under construction that knows each tensor's value, and which values no rounding can change."""

import math

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import COMPARISONS, Apply, Const, ShapeError
from cldnnc.ir.rewrite import walk
from cldnnc.reference import evaluate_node
from tests.support.layers import Net

MAX_ELEMENTS = 200_000
MAX_TERMS = 4_000_000
MAX_PRODUCTS = 150_000_000
MAX_VALUE = 10_000  # well within f16
_NEVER_ROUND = COMPARISONS | {
    "min",
    "max",
    "neg",
    "abs",
    "where",
    "floor",
    "ceil",
    "rint",
    "cast",
    "round_half",
}


class Draft(Net):
    """A step that does not fit, or grows too large, raises ShapeError and leaves only unused nodes behind.

    Steps with a discontinuity take only `exact` tensors, which are the same in every precision.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.values = {}
        self.exact = set()
        self.pool_of_tensors = []

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def some_axes(self, rank):
        return sorted(map(int, self.rng.choice(rank, self.between(1, min(rank, 3)), replace=False)))

    def pick(self, fits=lambda tensor: True):
        """Mostly the latest tensor that fits, so that graphs are deep as well as wide."""
        fitting = [tensor for tensor in self.pool_of_tensors if tensor.rank and fits(tensor)]
        if not fitting:
            raise ShapeError("no tensor fits")
        return fitting[-1] if self.chance(0.6) else self.one_of(*fitting)

    def exact_values(self, shape, dtype):
        if dtype.is_float:
            return np.asarray(np.rint(self.rng.standard_normal(shape) * 64) / 64, dtype.numpy)
        high = 2 if dtype is DType.bool else 20
        return np.asarray(self.rng.integers(-20 if dtype.is_signed else 0, high, shape), dtype.numpy)

    def new_input(self, shape, dtype):
        tensor = self.input(f"x{len(self._inputs)}", shape, dtype)
        return self._known(tensor, self.exact_values(tensor.shape, dtype))

    def new_constant(self, shape, dtype):
        tensor = self.constant(self.exact_values(tuple(shape), dtype))
        return self._known(tensor, tensor.data)

    def new_state(self, like):
        initial = self.exact_values(like.shape, like.dtype)
        state = self.state(f"state{len(self._states)}", initial)
        self.values[state] = initial
        return state

    def emit(self, op, dtype, value=None):
        size = math.prod(op.shape)
        depth = op.left.shape[-1] if isinstance(op, ops.MatMul) else 1
        depth = math.prod(op.weights.shape[1:]) if isinstance(op, ops.Conv) else depth
        terms = size * math.prod(op.extents) if isinstance(op, ops.Reduction) else size
        if not 0 < size <= MAX_ELEMENTS or terms > MAX_TERMS or size * depth > MAX_PRODUCTS:
            raise ShapeError("too large or empty")
        tensor = super().emit(op, dtype, value)
        node = self._nodes[tensor]
        values = self.values[tensor] = evaluate_node(node, self.values)
        if dtype.is_float and not np.abs(values).max() <= MAX_VALUE:
            raise ShapeError("its values are too large")
        if not dtype.is_float or (self._never_rounds(node) and (values.astype(np.float16) == values).all()):
            self.exact.add(tensor)
        return tensor

    def _known(self, tensor, values):
        self.values[tensor] = values
        self.exact.add(tensor)
        return tensor

    def _never_rounds(self, node):
        fold = getattr(node.op, "fold", None)
        if isinstance(node.op, ops.Conv | ops.MatMul) or getattr(node.op, "combine", None):
            return False
        return (
            self.exact.issuperset(node.inputs)
            and not (fold and fold.kind in ("add", "mul"))
            and all(
                expr.function in _NEVER_ROUND
                if isinstance(expr, Apply)
                else np.float16(expr.value) == expr.value
                for expr in walk([*node.op.expressions(), node.value])
                if expr.dtype.is_float and isinstance(expr, Apply | Const)
            )
        )
