"""The core operations in numpy."""

import numpy as np

from cldnnc.errors import CompileError
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Expr, Load
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes
from cldnnc.reference.expressions import Grid, Values

_FOLDS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_WINDOW_ELEMENTS = 1 << 22


def evaluate_node(node: Node, values: Values) -> Array:
    """The node's output, which may be a view of an input. `values` need not hold constants."""
    with np.errstate(all="ignore"):
        grid = Grid(axes(node.op.shape), values, _results(node.op, values))
        stored = _stored(grid, node.value).astype(node.output.dtype.numpy, copy=False)
        # Shapes and loop counters are single numbers, for which broadcasting would be half of the work.
        return stored.reshape(grid.shape) if node.output.size == 1 else np.broadcast_to(stored, grid.shape)


def evaluate_operand(operand: ops.Operand, values: Values) -> Array:
    return Grid(axes(operand.shape), values).full(operand.value)


def _stored(grid: Grid, value: Expr) -> Array:
    # A view of f16 weights stays a view, without a trip through f32.
    if isinstance(value, Load) and all(index.is_affine for index in value.indices):
        return grid.load(value)
    return grid.evaluate(value)


def _accumulator(fold: ops.Fold) -> type | np.dtype[np.generic]:
    return np.float64 if fold.body.dtype.is_float and fold.kind in ("add", "mul") else fold.body.dtype.numpy


def _results(op: ops.Op, values: Values) -> list[Array]:
    match op:
        case ops.Reduction() | ops.Summary():
            grid = Grid(axes(op.shape) + axes(op.extents, "r"), values)
            along = tuple(range(len(op.shape), len(grid.shape)))
            return [result.reshape(op.shape) for result in _folded(op.all_folds, grid, along)]
        case ops.Row():
            return _folded(op.folds, Grid(axes(op.shape), values), op.along)
        case ops.Conv():
            return [_convolution(op, values)]
        case ops.MatMul():
            return [_matrices(op.left, values) @ _matrices(op.right, values)]
        case ops.Attention():
            return [_attention(op, values)]
        case ops.Concat():
            return [np.concatenate([evaluate_operand(part, values) for part in op.parts], op.axis)]
        case ops.Cumulative():
            elements = Grid(axes(op.shape), values).full(op.fold.body)
            return [_FOLDS[op.fold.kind].accumulate(elements, op.axis, _accumulator(op.fold))]
        case ops.Sort():
            return [_order(evaluate_operand(op.keys, values), op.descending)[..., : op.shape[-1]]]
        case ops.Scatter():
            return [_scatter(op, values)]
        case ops.Suppress():
            return [_suppress(op, values)]
        case ops.Check():
            return [np.asarray(Grid(axes(op.extents, "r"), values).evaluate(op.failed).any())]
        case ops.Custom():
            raise CompileError(f"the custom kernel {op.entry_point!r} can only be evaluated on a device")
    return []


def _folded(folds: tuple[ops.Fold, ...], grid: Grid, along: tuple[int, ...]) -> list[Array]:
    for fold in folds:
        folded = _FOLDS[fold.kind].reduce(grid.full(fold.body), along, _accumulator(fold), keepdims=True)
        grid.results.append(np.asarray(folded).astype(fold.body.dtype.numpy))
    return grid.results


def _convolution(op: ops.Conv, values: Values) -> Array:
    source, weights = evaluate_operand(op.source, values), evaluate_operand(op.weights, values)
    batch, features, *sizes = op.shape
    window = weights.shape[2:]
    spans = [(size - 1) * stride + 1 for size, stride in zip(sizes, op.strides, strict=True)]
    reach = [span + (taps - 1) * step for span, taps, step in zip(spans, window, op.dilations, strict=True)]
    ends = zip(op.pads, reach, source.shape[2:], strict=True)
    pads = [(pad, max(0, far - pad - size)) for pad, far, size in ends]
    padded = np.pad(source, [(0, 0), (0, 0), *pads]) if np.any(pads) else source
    steps = padded.strides[2:]
    windows = np.lib.stride_tricks.as_strided(
        padded,
        (*source.shape[:2], *window, *sizes),
        (*padded.strides[:2], *np.multiply(steps, op.dilations), *np.multiply(steps, op.strides)),
        writeable=False,
    )
    matrices = np.ascontiguousarray(weights).reshape(op.groups, features // op.groups, -1)
    # Some rows of outputs at a time, since the windows repeat each element for every tap.
    rows = max(1, _WINDOW_ELEMENTS * sizes[0] // max(windows.size, 1))
    parts = []
    for first in range(0, sizes[0], rows):
        part = windows[(slice(None),) * (2 + len(window)) + (slice(first, first + rows),)]
        columns = np.ascontiguousarray(part).reshape(batch, op.groups, matrices.shape[-1], -1)
        parts.append(matrices @ columns)
    return np.reshape(parts[0] if len(parts) == 1 else np.concatenate(parts, -1), op.shape)


def _matrices(operand: ops.Operand, values: Values) -> Array:
    """The operand in a form that BLAS takes, without copies along the axes over which it is broadcast."""
    full = evaluate_operand(operand, values)
    own = full[tuple(slice(None if stride else 1) for stride in full.strides[:-2])]
    return own if own.swapaxes(-1, -2).flags.c_contiguous else np.ascontiguousarray(own)


def _attention(op: ops.Attention, values: Values) -> Array:
    products = _matrices(op.query, values) @ _matrices(op.key, values)
    scores = Grid(axes(op.score.shape), values, [products]).full(op.score.value)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    shares = weights / weights.sum(-1, keepdims=True)
    return np.asarray((np.nan_to_num(shares) if op.zeroes_nan else shares) @ _matrices(op.value, values))


def _order(keys: Array, descending: bool) -> Array:
    if descending:
        return np.asarray(keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1])
    return np.argsort(keys, kind="stable")


def _scatter(op: ops.Scatter, values: Values) -> Array:
    result = evaluate_operand(op.base, values).copy()
    grid = Grid(axes(op.extents, "r"), values)
    indices = np.stack([grid.full(index).astype(np.int64).reshape(-1) for index in op.indices])
    valid = ((indices >= 0) & (indices < np.array(op.shape)[:, None])).all(0)
    places, updates = tuple(indices[:, valid]), grid.full(op.update).reshape(-1)[valid]
    if op.combine is None:
        result[places] = updates
    else:
        _FOLDS[op.combine].at(result, places, updates)
    return result


def _suppress(op: ops.Suppress, values: Values) -> Array:
    grid = Grid(axes(op.shape), values)
    candidates, thresholds = grid.full(op.candidate), grid.full(op.threshold)
    kept = np.zeros(op.shape, bool)
    for row in np.ndindex(*op.shape[:-1]):
        threshold, chosen = thresholds[row][0], 0
        dropped_by = np.full(op.shape[-1], -np.inf, np.float32)
        for element in np.flatnonzero(candidates[row]):
            if chosen < op.limit and not dropped_by[element] > threshold:
                kept[row][element], chosen = True, chosen + 1
                line = axes(op.shape[-1:])
                overlaps = Grid(line, values).full(op.overlap.at([*map(Index, (*row, int(element))), *line]))
                dropped_by = np.fmax(dropped_by, overlaps)
                if threshold > 0.5:
                    threshold = threshold * np.float32(op.eta)
    return kept
