"""Builds a graph one operation at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from cldnnc.common import limits
from cldnnc.frontends.sketch import Tally, ValueSkippedError
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, DType, Shape
from cldnnc.ir.expr import Expr, Result, Scalar, ShapeError, Subscript, Tensor, cast, position, where
from cldnnc.ir.graph import Graph, Node, Output, State
from cldnnc.ir.index import Index, axes
from cldnnc.ir.layout import Layout
from cldnnc.reference import evaluate_node
from cldnnc.reference.cost import Allowance

Point = tuple[Index, ...]
Bounds = float | Sequence[int]


def check_rank(rank: int) -> None:
    if rank > limits.MAX_RANK:
        raise ShapeError(f"a tensor has {rank} axes; the limit is {limits.MAX_RANK}")


def misfit(noun: str, part: Tensor, whole: Tensor, whole_noun: str = "an input") -> ShapeError:
    """`noun` names `part`, as "a bias" or "weights" does."""
    verb = "does" if noun.startswith(("a ", "the ")) else "do"
    return ShapeError(
        f"{noun} of shape {list(part.shape)} {verb} not fit {whole_noun} of shape {list(whole.shape)}"
    )


def broadcast_shape(*shapes: Shape) -> Shape:
    check_rank(max(map(len, shapes), default=0))
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ShapeError(f"the shapes {listed} do not broadcast") from None


def broadcast_load(tensor: Tensor, point: Sequence[Index]) -> Expr:
    """The element that numpy's broadcasting puts at `point`."""
    tail = point[len(point) - tensor.rank :]
    return tensor[tuple(index if extent > 1 else 0 for index, extent in zip(tail, tensor.shape, strict=True))]


def checked_shape(shape: Sequence[int], dtype: DType) -> Shape:
    check_rank(len(shape))
    sizes = tuple(int(size) for size in shape)
    if any(size < 0 for size in sizes):
        raise ShapeError(f"the shape {list(sizes)} has a negative size")
    if math.prod(max(size, 1) for size in sizes) * dtype.size > limits.MAX_TENSOR_BYTES:
        raise ShapeError(
            f"a tensor of shape {list(sizes)} exceeds the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB"
        )
    return sizes


def _axes_even_if_empty(shape: Shape, prefix: str = "i") -> Point:
    return axes(tuple(max(size, 1) for size in shape), prefix)


class Builder:
    """Methods return the new tensor. One with no elements is a constant, and needs no node."""

    def __init__(self, tally: Tally | None = None) -> None:
        self.tally = tally or Tally()
        self.reads: list[Tensor] = []  # the constants whose values have steered the lowering
        self._inputs: dict[str, Tensor] = {}
        self._nodes: dict[Tensor, Node] = {}
        self._states: dict[Tensor, State] = {}
        self._formats: dict[Tensor, Layout] = {}
        self._labelled: set[Tensor] = set()
        self._computable: set[Tensor] = set()
        self._stand_ins: set[Tensor] = set()
        self._values: dict[Tensor, Array] = {}
        self._allowance = Allowance()
        self._checks: dict[Tensor, list[Node]] = {}  # by the tensor that depends on them
        self._conditions: list[Tensor] = []
        self._conditional: set[str] = set()
        self._lengths: dict[Tensor, Output] = {}
        self._bounds: dict[Tensor, float] = {}
        self._layer = ""
        self._count = 0

    @contextmanager
    def layer(self, name: str) -> Iterator[None]:
        """Nodes made inside belong to the user's layer `name`."""
        outer, self._layer = self._layer, name
        try:
            yield
        finally:
            self._layer = outer

    @contextmanager
    def only_if(self, condition: Tensor) -> Iterator[None]:
        """Nodes made inside run in any case, but their faults count only if the scalar `condition` holds."""
        self._conditions.append(condition)
        try:
            yield
        finally:
            self._conditions.pop()

    @property
    def is_conditional(self) -> bool:
        return bool(self._conditions)

    def declare_length(self, trimmed: Output) -> None:
        """Elements past the length are stale, and no check looks at them."""
        self._lengths[trimmed.tensor] = trimmed

    def declare_bound(self, tensor: Tensor, bound: float) -> None:
        """Promises that no finite element is larger in magnitude, whatever the inputs."""
        self._bounds[tensor] = bound

    def checked(
        self, result: Tensor, values: Tensor, low: Bounds, high: Bounds, noun: str = "an index"
    ) -> Tensor:
        """`result`, which now fails any run that needs it unless all of `values` lie in `low..high`.

        A sequence has a bound for each position along the last axis. Floats count as truncated if the bounds
        are integers.
        """
        if not values.size:
            return result
        point = axes(values.shape, "r")
        value, active = values[point], [condition[()] for condition in self._conditions]
        if (trimmed := self._lengths.get(values)) and trimmed.length:
            active.append(position(point[trimmed.length_axis]) < trimmed.length[()])
        if not isinstance(low, float):
            value = where(fn.is_nan(value), np.min(low).item() - 1, cast(value, DType.i64))
        least, most = (
            self.constant(bound, value.dtype)[point[-1]]
            if np.ndim(bound)
            else cast(np.asarray(bound).item(), value.dtype)
            for bound in (low, high)
        )
        source = f" in {values.name!r}" if values in self._labelled else ""
        message = f"layer {self._layer!r} got {noun} outside {low}..{high}{source}"
        op = ops.Check((), values.shape, value, least, most, fn.all_of(active), message)
        node = Node(op, Result(DType.bool), self._tensor((), DType.bool), (self._layer,))
        self._checks.setdefault(result, []).append(node)
        return result

    def label(self, tensor: Tensor, name: str) -> None:
        """Give a tensor the user's name for it. Its first name stays."""
        if tensor not in self._labelled:
            self._labelled.add(tensor)
            tensor.name = name

    def declare_format(self, tensor: Tensor, layout: Layout) -> None:
        if layout.rank != tensor.rank:
            raise ShapeError(
                f"the format {layout.name} has {layout.rank} axes, but the shape is {list(tensor.shape)}"
            )
        self._formats[tensor] = layout

    def input(self, name: str, shape: Sequence[int], dtype: DType) -> Tensor:
        tensor = self._inputs[name] = self._tensor(shape, dtype)
        self.label(tensor, name)
        return tensor

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Tensor:
        """A constant that shares the array's memory."""
        data = np.asarray(values, dtype.numpy if dtype else None)
        return self._tensor(data.shape, DType.of(data.dtype), data)

    def state(self, name: str, initial: Array) -> Tensor:
        tensor = self._tensor(initial.shape, DType.of(initial.dtype))
        self.label(tensor, name)
        self._states[tensor] = State(tensor, initial)
        return tensor

    def update_state(self, state: Tensor, value: Tensor) -> None:
        """From the next run on, `state` holds this run's `value`."""
        assert (value.shape, value.dtype) == (state.shape, state.dtype)
        self._states[state] = replace(self._states[state], update=value)

    def emit(self, op: ops.Op, dtype: DType, value: Expr | None = None) -> Tensor:
        """Add a node that stores `value`, or else the operation's result, as `dtype`."""
        output = self._tensor(op.shape, dtype)
        if output.size == 0:
            return self.constant(np.zeros(output.shape, dtype.numpy))
        self.tally.add_operations(1)
        stored = Result(dtype.widened) if value is None else cast(value, dtype.widened)
        node = self._nodes[output] = Node(op, stored, output, (self._layer,))
        if self._conditions:
            self._conditional.add(self._layer)
        if all(map(self.is_constant, node.inputs)) and not isinstance(op, ops.Custom):
            self._computable.add(output)
        return output

    def compute(self, shape: Sequence[int], dtype: DType, element: Callable[[Point], Scalar]) -> Tensor:
        """The tensor whose element at each point is `element(point)`, converted to `dtype`."""
        sizes = checked_shape(shape, dtype)
        if 0 in sizes:
            return self.emit(ops.Map(sizes), dtype)
        return self.emit(ops.Map(sizes), dtype, cast(element(axes(sizes)), dtype.widened))

    def gather(
        self, source: Tensor, shape: Sequence[int], place: Callable[[Point], Iterable[Subscript]]
    ) -> Tensor:
        """The tensor whose element at each point is that of `source` at `place(point)`."""
        return self.compute(shape, source.dtype, lambda point: source[tuple(place(point))])

    def elementwise(
        self, function: Callable[..., Expr], *tensors: Tensor, dtype: DType | None = None
    ) -> Tensor:
        """`function` of the broadcast elements. The type is the expression's, but f16 inputs give f16."""
        shape = checked_shape(broadcast_shape(*(tensor.shape for tensor in tensors)), DType.u8)
        point = _axes_even_if_empty(shape)
        value = function(*(broadcast_load(tensor, point) for tensor in tensors))
        if dtype is None:
            floats = [tensor.dtype for tensor in tensors if tensor.dtype.is_float]
            dtype = DType.f16 if value.dtype is DType.f32 and floats[:1] == [DType.f16] else value.dtype
        return self.emit(ops.Map(shape), dtype, value)

    def fold(
        self,
        kind: ops.FoldKind,
        shape: Sequence[int],
        extents: Sequence[int],
        term: Callable[[Point, Point], Expr | Index],
    ) -> Tensor:
        """Combine `term(point, step)` over each step in `extents`, in the term's type and never in f16."""
        sizes, steps = checked_shape(shape, DType.u8), tuple(int(extent) for extent in extents)
        body = term(_axes_even_if_empty(sizes), _axes_even_if_empty(steps, "r"))
        fold = ops.Fold(kind, position(body) if isinstance(body, Index) else body)
        if math.prod(steps) <= 1:
            return self.emit(ops.Map(sizes), fold.body.dtype, fold.identity if 0 in steps else fold.body)
        return self.emit(ops.Reduction(sizes, steps, fold), fold.body.dtype)

    def stand_in(self, source: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """For a sketch: a tensor like `source` but for its shape, in place of one that was skipped."""
        self.tally.operations -= 1 if source.size else 0  # the whole model will not have it
        first = (0,) * source.rank
        tensor = self.compute(source.shape if shape is None else shape, source.dtype, lambda _: source[first])
        self._stand_ins.add(tensor)
        return tensor

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def nodes_from(self, first: int) -> list[Node]:
        """The nodes made since `node_count` was `first`."""
        return list(islice(reversed(self._nodes.values()), len(self._nodes) - first))[::-1]

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether the tensor's value follows from constants alone."""
        return tensor.data is not None or tensor in self._computable

    def value_of(self, tensor: Tensor) -> Array:
        """The value of a tensor that must be known at compile time."""
        if not self.is_constant(tensor):
            raise ShapeError(f"{tensor.name!r} must be known at compile time, but it depends on an input")
        if (value := self.known_value(tensor)) is None:
            raise ShapeError(f"{tensor.name!r}, of shape {list(tensor.shape)}, is too large to evaluate")
        return value

    def known_value(self, tensor: Tensor, steers: bool = True) -> Array | None:
        """For shortcuts that a lowering can do without: None if it depends on an input or costs too much.

        Without `steers`, the caller promises that the value changes no shape, constant or count.
        """
        if not self.is_constant(tensor):
            return None
        if steers:
            self.reads.append(tensor)
        pending = [tensor]
        while pending:
            current = pending[-1]
            if current.data is not None or current in self._values:
                pending.pop()
                continue
            if current in self._stand_ins:
                raise ValueSkippedError
            node = self._nodes[current]
            missing = [source for source in node.inputs if source.data is None and source not in self._values]
            if not missing:
                if not self._allowance.take(node):
                    return None
                self._require_passing(current)
                self._values[current] = evaluate_node(node, self._values)
            pending += missing
        return tensor.data if tensor.data is not None else self._values[tensor]

    def finish(
        self, outputs: Mapping[str, Tensor | Output], metadata: Mapping[str, str] | None = None
    ) -> Graph:
        results = {name: item if isinstance(item, Output) else Output(item) for name, item in outputs.items()}
        states = tuple(self._states.values())
        graph = Graph(self._inputs, results, (), states, self._formats, dict(metadata or {}))
        graph = graph.with_nodes(self._nodes.values())
        checks = [check for tensor in graph.producers for check in self._checks.get(tensor, ())]
        graph = replace(graph, bounds=self._bounds, conditional=frozenset(self._conditional))
        if not checks:
            return graph
        places = {node: at for at, node in enumerate(self._nodes.values())}
        places |= {
            check: max(places.get(self._nodes.get(t, check), -1) for t in check.inputs) for check in checks
        }
        graph = replace(graph, checks=tuple(check.output for check in checks))
        return graph.with_nodes(sorted(places, key=places.__getitem__))

    def _require_passing(self, result: Tensor) -> None:
        """The compiler is about to use `result` itself, so no run may ever check it."""
        for check in self._checks.get(result, ()):
            is_known = all(tensor.data is not None or tensor in self._values for tensor in check.inputs)
            if isinstance(check.op, ops.Check) and is_known and evaluate_node(check, self._values):
                raise ShapeError(check.op.message)

    def _tensor(self, shape: Sequence[int], dtype: DType, data: Array | None = None) -> Tensor:
        self._count += 1
        return Tensor(f"{self._layer}#{self._count}", checked_shape(shape, dtype), dtype, data)
