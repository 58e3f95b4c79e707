"""Fits samples to the graphs that take them: cuts stacks apart, and passes a model's state on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from cldnnc import reference
from cldnnc.backend.plan.ports import interface
from cldnnc.common.arithmetic import ceil_div
from cldnnc.errors import CompileError
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph
from cldnnc.ir.sizes import lowest, of_symbol
from cldnnc.reference.expressions import actual
from cldnnc.reference.interpreter import given_sizes
from cldnnrt import InputError
from cldnnrt.inputs import host_array, select

Arrays = Mapping[str, Array]
_Cut = tuple[int, Callable[[int], Arrays]]  # how many samples, and each by its number
_BATCH_BYTES = 1 << 20  # a larger batch is cut up, since its activations are many times that
_FEWEST_PARTS = 10


@dataclass(frozen=True)
class FittedSample:
    label: str
    plan: int
    arrays: dict[str, Array]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


class Fitter:
    def __init__(
        self, graphs: Sequence[Graph], known: Iterable[str], links: Mapping[str, str], has_batch: bool
    ) -> None:
        """A sample may hold any `known` input. `links` has the output that feeds each state."""
        self._graphs, self._ports = graphs, [interface(graph, {}) for graph in graphs]
        self._unread, self._has_batch = set(known) - graphs[0].inputs.keys(), has_batch
        self._links = {name: output for name, output in links.items() if name in graphs[0].inputs}
        self._state: Arrays = {}
        # Where no output has an input's first axis, that may count features, which must not be repeated.
        pairs = product(graphs[0].inputs.values(), graphs[0].outputs.values())
        self._has_rows = any(x.sizes[:1] == y.sizes[:1] and max(x.rank, y.rank) > 1 for x, y in pairs)
        self.names = [name for name in graphs[0].inputs if name not in links]

    def fitted(self, label: str, arrays: Arrays, is_alone: bool) -> Iterator[FittedSample]:
        """One sample, or those that are stacked along the first axis."""
        arrays = {name: array for name, array in arrays.items() if name not in self._unread}
        whole: _Cut = 1, lambda _: arrays
        is_large = is_alone or sum(array.nbytes for array in arrays.values()) > _BATCH_BYTES
        cuts, failure = self._cuts(arrays), None
        tries = [*cuts, whole] if is_large and self._has_batch else [whole, *cuts]
        if self._has_batch:  # a row may lack that axis
            tries += self._cuts({name: array[None] for name, array in arrays.items()})
        for cut in tries:
            count, part = cut
            for number in range(count):
                own = f"{label} (part {number + 1})" if count > 1 else label
                try:
                    yield self._step(own, part(number))
                except InputError as error:
                    if number:
                        raise CompileError(f"the calibration sample {own} does not fit: {error}") from None
                    failure = error if cut is whole else failure
                    break
            else:
                return
        failure = self._type_fault(part(0) for _, part in cuts or [whole]) or failure
        raise CompileError(f"the calibration sample {label} does not fit: {failure}")

    def _type_fault(self, parts: Iterable[Arrays]) -> InputError | None:
        """The shape is then not the cause, though a stack's own never fits."""
        inputs = self._graphs[0].inputs
        try:
            for name, array in (item for part in parts for item in part.items() if item[0] in inputs):
                host_array(name, array, inputs[name].dtype.outside.numpy)
        except InputError as error:
            return error
        return None

    def _cuts(self, arrays: Arrays) -> list[_Cut]:
        lengths = {len(array) if array.ndim else 0 for array in arrays.values()}
        if len(lengths) != 1 or not (length := lengths.pop()):
            return []

        def batch(size: int, number: int) -> Arrays:
            """The last is filled up from the first rows."""
            rows = np.arange(number * size, (number + 1) * size) % length
            return {name: array[rows] for name, array in arrays.items()}

        row_bytes = max(sum(array.nbytes for array in arrays.values()) // length, 1)
        most = max(min(length // _FEWEST_PARTS, _BATCH_BYTES // row_bytes), 1)
        firsts = [
            x.sizes[:1] + x.shape[:1] for graph in self._graphs for x in graph.inputs.values() if x.rank
        ]
        sizes = {
            max(min(most, high), lowest(size), 1)
            for size, high in firsts
            if isinstance(high, int) and high
            if self._has_rows or lowest(size) < high or length == 1 or length % high == 0
        }
        ordered = sorted(sizes, key=lambda size: (size > most, abs(size - most)))
        batches = [(ceil_div(length, size), partial(batch, size)) for size in ordered]
        return [(length, lambda number: {name: array[number] for name, array in arrays.items()}), *batches]

    def _step(self, label: str, arrays: Arrays) -> FittedSample:
        """It goes on from the state of the sample before where that fits, and else from a new one."""
        if self._links.keys() <= arrays.keys():
            return self._whole(label, arrays)
        starts = [self._state] * bool(self._state) + [self._zeros(graph, arrays) for graph in self._graphs]
        for state in starts:
            try:
                inputs = self._whole(label, {**state, **arrays})
            except InputError:
                if state is starts[-1]:
                    raise
                continue
            break
        known = inputs.arrays | reference.run(self._graphs[inputs.plan], inputs.arrays)
        self._state = {name: known.get(output, known[name]) for name, output in self._links.items()}
        return inputs

    def _zeros(self, graph: Graph, arrays: Arrays) -> Arrays:
        pairs = (
            zip(x.sizes, arrays[name].shape, strict=False)
            for name, x in graph.inputs.items()
            if name in arrays
        )
        given = {size: length for own in pairs for size, length in own}
        sizes = np.array([given.get(of_symbol(symbol), symbol.low) for symbol in graph.ranges], np.int32)
        values = {graph.ranges[0].tensor: sizes} if graph.ranges else {}
        tensors = {name: graph.inputs[name] for name in self._links}
        return {name: np.zeros(actual(x.sizes, values), x.dtype.outside.numpy) for name, x in tensors.items()}

    def _whole(self, label: str, arrays: Arrays) -> FittedSample:
        """With copies, since a generator may fill the same array again."""
        plan, fitted, _ = select(self._ports, arrays)
        graph = self._graphs[plan]
        sizes = {graph.ranges[0].tensor: given_sizes(graph, fitted)} if graph.ranges else {}
        for name, tensor in graph.inputs.items():
            if fitted[name].shape != (shape := actual(tensor.sizes, sizes)):
                raise InputError(f"{name!r} has shape {fitted[name].shape}, but the others need {shape}")
            if tensor.dtype.is_float and np.isnan(fitted[name]).any():
                raise CompileError(f"the calibration sample {label} has NaN in {name!r}")
        return FittedSample(
            label, plan, {name: np.array(fitted[name], x.dtype.numpy) for name, x in graph.inputs.items()}
        )
