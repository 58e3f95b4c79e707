"""A network under construction that knows each tensor's value, and which values no rounding can change."""

import math

import numpy as np

from cldnnc.frontends.lowering import views
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import COMPARISONS, ROUNDING_TO, Apply, Const, ShapeError, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.rewrite import walk
from cldnnc.reference import evaluate_node
from cldnnc.reference.expressions import actual
from tests.support.layers import Net

MAX_ELEMENTS = 200_000
_TERMS_PER_ELEMENT, _PRODUCTS_PER_ELEMENT = 20, 750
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
    *ROUNDING_TO.values(),
}


class Draft(Net):
    """A step that does not fit, or grows too large, raises ShapeError and leaves only unused nodes behind.

    Steps with a discontinuity take only `exact` tensors, which are the same in every precision. A draft with
    ranges knows the values of several `runs`, and a step must fit them all.
    """

    def __init__(self, seed, runs=1, most_elements=MAX_ELEMENTS, narrow=DType.f16):
        super().__init__(seed)
        self.most_elements, self.narrow = most_elements, narrow
        self.runs = [{} for _ in range(runs)]
        self.values = self.runs[0]
        self.exact = set()
        self.pool_of_tensors = []

    def one_of(self, *options):
        """f16 stands for the draft's narrow type."""
        chosen = options[self.rng.integers(len(options))]
        return self.narrow if chosen is DType.f16 else chosen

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
            values = np.asarray(np.rint(self.rng.standard_normal(shape) * 64) / 64, self.narrow.numpy)
            return values.astype(dtype.numpy)
        high = 2 if dtype is DType.bool else 20
        return np.asarray(self.rng.integers(-20 if dtype.is_signed else 0, high, shape), dtype.numpy)

    def extents(self, low, high):
        """One for each run: a large one first, whose results the later ones must not read."""
        later = (self.one_of(low, max(low, 1), *[self.between(low, high)] * 3) for _ in self.runs[1:])
        return [self.one_of(high, self.between((low + high + 1) // 2, high)), *later]

    def new_range(self, high):
        low = min(high, self.one_of(0, 1, 1, 1, self.between(1, high)))
        size = self.sizing.range(f"n{len(self.sizing.ranges)}", low, high, self.between(low, high))
        if isinstance(size, sz.Dim):
            (symbol,) = size.symbols
            for values, extent in zip(self.runs, self.extents(low, high), strict=True):
                values[symbol.tensor] = np.int32([*values.get(symbol.tensor, ()), extent])
        return size

    def new_length(self, most):
        """A size that follows from an input's data."""
        given = self.input(f"x{len(self._inputs)}", (1,), DType.i32)
        self._known(given, [np.int32([extent]) for extent in self.extents(0, sz.highest(most))])
        return sz.minimum(self.sizing.length(given[0], most), most)

    def new_input(self, shape, dtype):
        ranges = list(map(sz.of_symbol, self.sizing.ranges.values()))
        own = [size if size in ranges else sz.highest(size) for size in shape]
        tensor = self.input(f"x{len(self._inputs)}", own, dtype.outside)
        self._known(tensor, [self.exact_values(actual(own, values), tensor.dtype) for values in self.runs])
        return self._cut(views.convert(self, tensor, dtype), shape)

    def new_constant(self, shape, dtype):
        tensor = self.constant(self.exact_values(sz.largest(shape), dtype))
        return self._cut(self._known(tensor, [tensor.data] * len(self.runs)), shape)

    def new_state(self, like):
        initial = self.exact_values(like.shape, like.dtype)
        state = self.state(f"state{len(self._states)}", initial)
        for values in self.runs:
            values[state] = initial
        return state

    def emit(self, op, dtype, value=None, sizes=()):
        size = math.prod(op.shape)
        depth = op.left.shape[-1] if isinstance(op, ops.MatMul) else 1
        depth = math.prod(op.weights.shape[1:]) if isinstance(op, ops.Conv) else depth
        terms = size * math.prod(op.extents) if isinstance(op, ops.Reduction) else size
        work = max(size, terms / _TERMS_PER_ELEMENT, size * depth / _PRODUCTS_PER_ELEMENT)
        if not size or work > self.most_elements:
            raise ShapeError("too large or empty")
        tensor = super().emit(op, dtype, value, sizes)
        if not (node := self._nodes.get(tensor)):
            raise ShapeError("its values follow from sizes")
        values = np.concatenate([own.reshape(-1) for own in self._evaluated(node)])
        if dtype.is_float and not np.abs(values).max(initial=0) <= MAX_VALUE:
            raise ShapeError("its values are too large")
        if not dtype.is_float or (self._never_rounds(node) and self._holds(values)):
            self.exact.add(tensor)
        return tensor

    def _require(self, condition, cause):
        check = Node(ops.Map(()), condition, Tensor("", (), DType.bool), ())
        if not all(evaluate_node(check, values) for values in self.runs):
            raise ShapeError(cause)
        super()._require(condition, cause)

    def _store_length(self, value):
        tensor = super()._store_length(value)
        return self._known(tensor, self._evaluated(self._nodes[tensor]))

    def _evaluated(self, node):
        for values in self.runs:
            values[node.output] = evaluate_node(node, values)
        return [values[node.output] for values in self.runs]

    def _cut(self, tensor, sizes):
        return tensor if tensor.sizes == tuple(sizes) else self.gather(tensor, sizes, lambda point: point)

    def _known(self, tensor, arrays):
        for values, array in zip(self.runs, arrays, strict=True):
            values[tensor] = array
        self.exact.add(tensor)
        return tensor

    def _holds(self, values):
        return (values.astype(self.narrow.numpy) == values).all()

    def _never_rounds(self, node):
        fold = getattr(node.op, "fold", None)
        if isinstance(node.op, ops.Conv | ops.MatMul) or getattr(node.op, "combine", None):
            return False
        return (
            self.exact.issuperset(tensor for tensor in node.inputs if tensor.dim is None)
            and not (fold and fold.kind in ("add", "mul"))
            and all(
                expr.function in _NEVER_ROUND
                if isinstance(expr, Apply)
                else self._holds(np.float64(expr.value))
                for expr in walk([*node.op.expressions(), node.value])
                if expr.dtype.is_float and isinstance(expr, Apply | Const)
            )
        )
