"""One pass over the samples with the float model. It keeps a few, and of the rest only their statistics."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from cldnnc.calibration.fitting import FittedSample
from cldnnc.calibration.layers import EligibleLayers, Layer
from cldnnc.calibration.statistics import Statistics
from cldnnc.common.log import log
from cldnnc.common.threads import side_by_side
from cldnnc.errors import CompileError
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph, Node
from cldnnc.reference import Interpreter, evaluate_node, evaluate_operand
from cldnnc.reference.expressions import Values

_AT_ONCE = 4
_HELD_EVERY, _MOST_HELD = 5, 16
_MOST_PROBES = 8
_KEPT_BYTES = 128 << 20  # of each kind of sample that is kept, beyond the first


@dataclass
class Survey:
    # By a family's number, or a branch's key.
    sources: dict[Hashable, Statistics] = field(default_factory=dict)
    # By name, with all values as one channel.
    inputs: dict[Hashable, Statistics] = field(default_factory=dict)
    count: int = 0  # of the samples behind those
    probes: list[FittedSample] = field(default_factory=list)  # some of them
    held_out: list[FittedSample] = field(default_factory=list)

    @property
    def is_monotonous(self) -> bool:
        """Whether all the samples that are kept are the same."""
        first, *others = (sample.arrays for sample in (*self.probes, *self.held_out))
        return all(np.array_equal(first[name], other[name]) for other in others for name in first)


def run(
    graph: Graph, sample: FittedSample, watch: Callable[[Node, Values, Array], None] | None = None
) -> dict[str, Array]:
    def evaluate(node: Node, values: Values) -> Array:
        if isinstance(node.op, ops.Custom):
            raise CompileError(
                f"--precision int8 cannot calibrate this model: its custom kernel {node.op.entry_point!r} "
                "runs only on a device"
            )
        result = evaluate_node(node, values)
        if isinstance(node.op, ops.Check) and result:
            raise CompileError(f"the calibration sample {sample.label} does not fit: {node.op.message}")
        if watch:
            watch(node, values, result)
        return result

    return Interpreter(graph, evaluate).run(sample.arrays)


def survey(
    plans: Sequence[EligibleLayers], families: Sequence[Sequence[Layer]], samples: Iterable[FittedSample]
) -> Survey:
    found = Survey()
    watched = {layer.node: (number, layer) for number, family in enumerate(families) for layer in family}

    branches = {x.branch: x.branch_key for family in families for x in family if x.branch}

    def measured(
        item: tuple[int, FittedSample],
    ) -> tuple[dict[Hashable, Statistics], dict[Hashable, Statistics]]:
        half, sample = item[0] % 2, item[1]
        sources: dict[Hashable, Statistics] = {}
        read: set[Hashable] = set()  # since siblings read the same values

        def watch(node: Node, values: Values, result: Array) -> None:
            if node.output in branches:
                _add(sources, {branches[node.output]: Statistics.of(result, 1, half)})
            if node in watched:
                number, layer = watched[node]
                if (key := (layer.load.tensor, layer.axis, layer.load.indices)) not in read:
                    read.add(key)
                    source = evaluate_operand(layer.operand, values)
                    _add(sources, {number: Statistics.of(source, 1 if layer.is_convolution else -1, half)})

        run(plans[sample.plan].graph, sample, watch)
        floats = {name: x for name, x in sample.arrays.items() if x.dtype.kind not in "biu"}
        if not all(each.is_finite for each in sources.values()):
            for name in (name for name, values in floats.items() if np.isinf(values).any()):
                raise CompileError(f"the calibration sample {sample.label} has an infinity in {name!r}")
        return sources, {name: Statistics.of(x.reshape(1, -1), 0, half) for name, x in floats.items()}

    used = enumerate(_used(samples, found.held_out))
    while batch := list(islice(used, _AT_ONCE)):
        log.debug("calibrating: %d samples done", found.count)
        for sources, inputs in side_by_side(measured, batch):
            _add(found.sources, sources)
            _add(found.inputs, inputs)
        found.count += len(batch)
        for _, sample in batch:
            if _has_room([*found.probes, sample], _MOST_PROBES):
                found.probes.append(sample)
    for sample in found.held_out:
        if any(np.isinf(values).any() for values in sample.arrays.values()):
            measured((0, sample))  # which refuses it if that reaches a product
    if not found.count:
        raise CompileError("--precision int8 got no calibration samples; a generator gives its own only once")
    is_float = found.inputs.keys() == found.probes[0].arrays.keys()
    if is_float and found.inputs and not any(each.peak for each in found.inputs.values()):
        raise CompileError("the calibration samples are all zeros, which show no ranges; give real inputs")
    return found


def _used(samples: Iterable[FittedSample], held: list[FittedSample]) -> Iterator[FittedSample]:
    """Those that are not held out. The others are evenly spread, however many there turn out to be."""
    stride = _HELD_EVERY
    for number, sample in enumerate(samples):
        if number % stride != 1:
            yield sample
            continue
        held.append(sample)
        if not _has_room(held, _MOST_HELD):
            yield from held[1::2]
            held[:], stride = held[::2], 2 * stride


def _has_room(samples: Sequence[FittedSample], most: int) -> bool:
    return len(samples) <= most and sum(sample.nbytes for sample in samples[1:]) <= _KEPT_BYTES


def _add(totals: dict[Hashable, Statistics], more: Mapping[Hashable, Statistics]) -> None:
    for key, own in more.items():
        totals[key] = totals[key] + own if key in totals else own
