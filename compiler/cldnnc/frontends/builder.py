"""Builds a graph one operation at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cldnnc.common import limits
from cldnnc.frontends import bounds
from cldnnc.frontends.checks import Bounds, Checks, bounds_check, flag_check, span_of
from cldnnc.frontends.folding import Folding
from cldnnc.frontends.regions import Region, Regions
from cldnnc.frontends.shapes import broadcast_load, broadcast_shape, check_rank, checked_shape
from cldnnc.frontends.sizing import LimitError, Sizing
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.control import Control, Enter, Exit
from cldnnc.ir.dtypes import Array, DType, Shape
from cldnnc.ir.expr import Expr, Result, Scalar, ShapeError, Subscript, Tensor, cast, position, where
from cldnnc.ir.graph import Graph, Node, State
from cldnnc.ir.index import Index, axes, flatten
from cldnnc.ir.layout import Layout
from cldnnc.ir.sizes import Dim, Size, Sizes

Point = tuple[Index, ...]


class TooManyOperationsError(LimitError):
    """Whatever is lowered next would be refused for the same cause."""


def _axes_even_if_empty(shape: Shape, prefix: str = "i") -> Point:
    return axes(tuple(max(size, 1) for size in shape), prefix)


class Builder:
    """Methods return the new tensor. One with no elements is a constant, and needs no node."""

    def __init__(self, max_lengths: Mapping[str, int] | None = None) -> None:
        """`max_lengths` are by the layer's name, or "*"."""
        self.regions = Regions()
        self._inputs: dict[str, Tensor] = {}
        self._fixed_inputs: dict[str, Array] = {}
        self._nodes: dict[Tensor, Node] = {}
        self._states: dict[Tensor, State] = {}
        self._ports: dict[Tensor, Tensor] = {}  # each with the tensor that the model sees
        self._formats: dict[Tensor, Layout] = {}
        self._labelled: set[Tensor] = set()
        self.checks = Checks(self.regions)
        self._folding = Folding(self._nodes, self.checks)
        self._bounds: dict[Tensor, float] = {}
        ends = bounds.Bounds(self._nodes, self._bounds, self._folding.elements)
        self.sizing = Sizing(max_lengths or {}, self._store_length, self._require, ends)
        self._generator = Tensor("#random", (2,), DType.u64)
        self._streams: list[str] = []  # the layer that took each
        self.iterations: list[Expr] = []  # the counters of the loops around the nodes that are being made
        self._count = 0

    @property
    def _layer(self) -> str:
        return self.sizing.layer

    @property
    def operation_count(self) -> int:
        return len(self._nodes)

    @contextmanager
    def layer(self, name: str) -> Iterator[None]:
        """Nodes made inside belong to the user's layer `name`."""
        outer, self.sizing.layer = self._layer, name
        try:
            yield
        finally:
            self.sizing.layer = outer

    @contextmanager
    def region(self, flag: Tensor, iteration: Expr | None = None) -> Iterator[Region]:
        """Nodes made inside run only if the variable `flag` says so. A loop gives its `iteration`."""
        repeats, outer = iteration is not None, self.iterations
        self.iterations = outer if iteration is None else [*outer, iteration]
        first, nothing, regions = flag[(0,) * flag.rank], fn.constant(False, DType.bool), self.regions
        region = Region(
            self.control(Enter((), first, repeats), DType.bool, nothing), self._tensor((), DType.bool)
        )
        regions.open.append(region)
        regions.last_marker = region.enter
        try:
            with self.sizing.scope():
                yield region
        finally:
            self.iterations, regions.last_marker = outer, regions.open.pop().exit
            self._nodes[region.exit] = Node(Exit((), first, repeats), nothing, region.exit, (self._layer,))

    def control(
        self, op: Control, dtype: DType, value: Expr, sizes: Sizes = (), before: Tensor | None = None
    ) -> Tensor:
        """Adds a node, here or just `before` a marker."""
        output = self._tensor(sizes, dtype)
        self._nodes[output] = Node(op, value, output, (self._layer,))
        if before:
            self.regions.anchors[output] = before
        return output

    def mark(self) -> tuple[int, int, int]:
        """This moment, for `take_back`."""
        return self.checks.mark(), len(self._streams), self.sizing.limit_count

    def take_back(self, mark: tuple[int, int, int]) -> None:
        """Forgets a lowering that is given up, so that the next attempt takes the same random streams."""
        self.checks.take_back(mark[0])
        del self._streams[mark[1] :]
        self.sizing.forget_limits(mark[2])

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
        if values.size:
            source = f" in {values.name!r}" if values in self._labelled else ""
            message = f"layer {self._layer!r} got {noun} outside {span_of(low, high)}{source}"
            self.checks.attach(result, self._check(bounds_check(values, low, high, message, self.constant)))
        return result

    def _require(self, condition: Expr, cause: str) -> None:
        """Adds a check that every run makes, if it comes to this region."""
        if not self.checks.has(condition):
            node = self._check(flag_check(condition, f"layer {self._layer!r} {cause}"))
            self._nodes[node.output] = node
            self.checks.require(condition, node)

    def _check(self, op: ops.Check) -> Node:
        return Node(op, Result(DType.bool), self._tensor((), DType.bool), (self._layer,))

    def _store_length(self, value: Expr) -> Tensor:
        output = self._tensor((1,), DType.i32)
        self._nodes[output] = Node(ops.Map((1,)), cast(value, DType.i32), output, (self._layer,))
        return output

    def sizes_in(self, tensor: Tensor) -> list[Size]:
        """The values of a small tensor of integers. See `Sizing.size_of`."""
        if self.is_constant(tensor):
            return list(self.value_of(tensor).reshape(-1).tolist())
        return list(map(self.sizing.size_of, self.elements(tensor)))

    def tensor_of(self, sizes: Sequence[Size], shape: Shape | None = None) -> Tensor:
        """As i64, along one axis unless `shape` says otherwise."""
        own = (len(sizes),) if shape is None else shape
        if sz.is_fixed(sizes):
            return self.constant(np.reshape(sz.largest(sizes), own), DType.i64)
        values = [cast(size, DType.i64) for size in sizes]
        return self.compute(own, DType.i64, lambda point: fn.selected(values, flatten(point, own)))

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

    def input(self, name: str, shape: Sequence[Size], dtype: DType) -> Tensor:
        """As the model sees it. The caller passes it in the type `dtype.outside`."""
        port = self._inputs[name] = self._tensor(shape, dtype.outside)
        self.label(port, name)
        self._ports[port] = tensor = self._rounded(port, dtype, dtype)
        return tensor

    def _output(self, tensor: Tensor) -> Tensor:
        if tensor.dtype.outside is tensor.dtype:
            return tensor
        self._ports[port := self._rounded(tensor, tensor.dtype, tensor.dtype.outside)] = tensor
        self.label(port, tensor.name)
        return port

    def _rounded(self, source: Tensor, digits_of: DType, dtype: DType) -> Tensor:
        """With an explicit cast, which rounds also where it is fused."""
        if source.dtype is dtype:
            return source
        with self.layer(source.name):
            return self.compute(source.sizes, dtype, lambda point: cast(source[point], digits_of))

    def fixed_input(self, name: str, value: Array) -> Tensor:
        self._fixed_inputs[name] = value
        self.label(tensor := self.constant(value), name)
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

    def generator(self) -> tuple[Tensor, tuple[str, int]]:
        """The state that random numbers come from, and a name for a stream that no other call gets."""
        self._streams.append(self._layer)
        return self._generator, (self._layer, self._streams.count(self._layer))

    def _generator_states(self) -> list[State]:
        if not self._streams:
            return []
        state, (at,) = self._generator, axes((2,))
        node = Node(
            ops.Map((2,)), state[at] + cast(at, DType.u64), self._tensor((2,), DType.u64), ("#random",)
        )
        self._nodes[node.output] = node
        return [State(state, np.zeros(2, np.uint64), node.output, is_generator=True)]

    def emit(self, op: ops.Op, dtype: DType, value: Expr | None = None, sizes: Sizes = ()) -> Tensor:
        """Add a node that stores `value`, or else the operation's result, as `dtype`.

        `sizes` are the actual ones of `op.shape`.
        """
        output = self._tensor(sizes or op.shape, dtype)
        assert output.shape == op.shape
        if output.size == 0:
            output.data = np.zeros(output.shape, dtype.numpy)
            return output
        if len(self._nodes) >= limits.MAX_NODES:
            raise TooManyOperationsError(
                f"the model needs more than the limit of {limits.MAX_NODES:,} operations"
            )
        stored = Result(dtype.widened) if value is None else cast(value, dtype.widened)
        node = self._nodes[output] = Node(op, stored, output, (self._layer,))
        self._folding.note(node)
        return output

    def checked_sizes(self, shape: Sequence[Size], dtype: DType = DType.u8) -> Sizes:
        """Such as a tensor can have."""
        check_rank(len(shape))
        sizes = tuple(map(self.sizing.as_axis, shape))
        self.sizing.require_useful(sizes, dtype)
        return checked_shape(sizes, dtype, self.sizing.advice(sizes))

    def broadcast(self, *shapes: Sizes) -> Sizes:
        if all(map(sz.is_fixed, shapes)):
            return broadcast_shape(*map(sz.largest, shapes))
        return self.sizing.broadcast(*shapes)

    def compute(self, shape: Sequence[Size], dtype: DType, element: Callable[[Point], Scalar]) -> Tensor:
        """The tensor whose element at each point is `element(point)`, converted to `dtype`."""
        sizes = self.checked_sizes(shape, dtype)
        largest = sz.largest(sizes)
        value = None if 0 in largest else cast(element(axes(largest)), dtype.widened)
        return self.emit(ops.Map(largest), dtype, value, sizes)

    def gather(
        self, source: Tensor, shape: Sequence[Size], place: Callable[[Point], Iterable[Subscript]]
    ) -> Tensor:
        """The tensor whose element at each point is that of `source` at `place(point)`."""
        return self.compute(shape, source.dtype, lambda point: source[tuple(place(point))])

    def elementwise(
        self, function: Callable[..., Expr], *tensors: Tensor, dtype: DType | None = None
    ) -> Tensor:
        """`function` of the broadcast elements. The type is the expression's, but narrow stays narrow."""
        sizes = self.checked_sizes(self.broadcast(*(tensor.sizes for tensor in tensors)))
        point = _axes_even_if_empty(shape := sz.largest(sizes))
        value = function(*(broadcast_load(tensor, point, sizes) for tensor in tensors))
        if dtype is None:
            first = next((tensor.dtype for tensor in tensors if tensor.dtype.is_float), value.dtype)
            dtype = first if first.widened is value.dtype else value.dtype
        return self.emit(ops.Map(shape), dtype, value, sizes)

    def fold(
        self,
        kind: ops.FoldKind,
        shape: Sequence[Size],
        extents: Sequence[Size],
        term: Callable[[Point, Point], Expr | Index],
    ) -> Tensor:
        """Combine `term(point, step)` over each step in `extents`, in the term's type: never a narrow one."""
        sizes, counts = self.checked_sizes(shape), tuple(x if isinstance(x, Dim) else int(x) for x in extents)
        largest, steps = sz.largest(sizes), sz.largest(counts)
        step = _axes_even_if_empty(steps, "r")
        body = term(_axes_even_if_empty(largest), step)
        fold = ops.Fold(kind, position(body) if isinstance(body, Index) else body)
        if math.prod(steps) <= 1:
            value = fold.identity if 0 in steps else where(fn.present(step, counts), fold.body, fold.identity)
            return self.emit(ops.Map(largest), fold.body.dtype, value, sizes)
        op = ops.Reduction(largest, steps, fold, counts=() if counts == steps else counts)
        return self.emit(op, fold.body.dtype, sizes=sizes)

    def is_constant(self, tensor: Tensor) -> bool:
        return self._folding.is_constant(tensor)

    def value_of(self, tensor: Tensor) -> Array:
        return self._folding.value_of(tensor)

    def known_value(self, tensor: Tensor) -> Array | None:
        return self._folding.known_value(tensor)

    def elements(self, tensor: Tensor) -> list[Expr]:
        return self._folding.elements(tensor)

    def finish(self, outputs: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> Graph:
        results = {name: self._output(tensor) for name, tensor in outputs.items()}
        declared = {port: self._formats[x] for port, x in self._ports.items() if x in self._formats}
        states = (*self._states.values(), *self._generator_states())
        graph = Graph(
            self._inputs, results, (), states, self._formats | declared, dict(metadata or {}),
            ranges=tuple(self.sizing.ranges.values()),
            checks=tuple(self.checks.required.values()),
            bounds=self._bounds,
            fixed_inputs=self._fixed_inputs,
        )  # fmt: skip
        symbols = sz.symbols_of(size for tensor in graph.results for size in tensor.sizes)
        wanted = [*graph.results, *(symbol.tensor for symbol in symbols)]
        nodes = self.regions.needed_nodes(self._nodes.values(), self.checks.of_results, wanted)
        needed = {node.output for node in nodes}
        return replace(
            graph,
            nodes=tuple(nodes),
            checks=tuple(node.output for node in nodes if isinstance(node.op, ops.Check)),
            lengths=tuple(symbol.tensor for symbol in self.sizing.lengths if symbol.tensor in needed),
        )

    def _tensor(self, shape: Sequence[Size], dtype: DType, data: Array | None = None) -> Tensor:
        self._count += 1
        self.sizing.require_useful(shape, dtype)
        sizes = checked_shape(shape, dtype, self.sizing.advice(shape))
        return Tensor(f"{self._layer}#{self._count}", sz.largest(sizes), dtype, data, sizes=sizes)
