"""Makes the random graph of a seed, with its inputs and compile options."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cldnnc.frontends.lowering import views
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError
from cldnnc.ir.graph import Graph
from tests.fuzz import element_steps, layer_steps
from tests.fuzz.draft import MAX_ELEMENTS, Draft

_STEPS = layer_steps.STEPS | element_steps.STEPS
_RUNS_OF_RANGES = 3
_SIDES = (1, 2, 3, 5, 7, 8, 9, 13, 14, 16, 17, 23, 28, 32, 35, 56)
_LENGTHS = (1, 5, 16, 33, 64, 77, 128, 197, 256)


@dataclass(frozen=True)
class Case:
    graph: Graph
    runs: list  # the inputs of each, all on one model
    options: dict
    exact: set  # the tensors that are the same in every precision


def generate(seed, with_ranges=False, most_elements=MAX_ELEMENTS, narrow=DType.f16):
    draft = Draft(seed, _RUNS_OF_RANGES if with_ranges else 1, most_elements, narrow)
    dtype = draft.one_of(*[DType.f32] * 7, DType.f16, DType.f16, draft.one_of(*element_steps.TYPES))
    shape = _opened(draft, _input_shape(draft)) if with_ranges else _input_shape(draft)
    for _ in range(draft.one_of(1, 1, 2)):
        draft.pool_of_tensors.append(draft.new_input(shape, dtype))
        if draft.chance(0.25):
            element_steps.declare_format(draft, draft.pool_of_tensors[-1])

    # Each graph has its own taste, so that some are all views and some all products.
    steps = _STEPS | element_steps.STEPS_OF_RANGES if with_ranges else _STEPS
    weights = np.array(list(steps.values())) * draft.rng.exponential(size=len(steps))
    wanted = len(draft.pool_of_tensors) + draft.between(2, 12)
    for attempt in range(200):
        step = list(steps)[draft.rng.choice(len(steps), p=weights / weights.sum())]
        with suppress(ShapeError), draft.layer(f"{step.__name__}{attempt}"):
            tensor = _tamed(draft, step(draft))
            if tensor not in draft.pool_of_tensors:
                draft.pool_of_tensors.append(tensor)
        if len(draft.pool_of_tensors) >= wanted:
            break

    graph = draft.done(*_outputs(draft))
    runs = [{name: values[tensor] for name, tensor in graph.inputs.items()} for values in draft.runs]
    runs *= 2 if graph.states and not with_ranges else 1
    precision = draft.one_of("native", "native", "native", "tf32", narrow.name, narrow.name)
    return Case(graph, runs, {"precision": precision, "optimize": draft.chance(0.9)}, draft.exact)


def _input_shape(draft):
    while True:
        batch, features = draft.one_of(1, 1, 1, 2, 3, 5, 8), draft.one_of(*layer_steps.FEATURES)
        side, length = draft.one_of(*_SIDES), draft.one_of(*_LENGTHS)
        shape = draft.one_of(
            *[(batch, features, side, side), (batch, features, side, draft.one_of(*_SIDES))] * 3,
            *[(batch, length, draft.one_of(features, 32, 64, 128, 192))] * 2,
            (length, draft.one_of(features, 384, 1000, 4099, 20_000)),
            (batch, features, *(draft.between(1, 9) for _ in range(draft.between(3, 4)))),
        )
        if math.prod(shape) <= draft.most_elements // 2:
            return shape


def _opened(draft, shape):
    """With ranges on some axes, and seldom on the one that layers take for their features."""
    features = len(shape) - 1 if len(shape) < 4 else 1
    sizes = [
        draft.new_range(max(size, 2)) if draft.chance(0.15 if axis == features else 0.65) else size
        for axis, size in enumerate(shape)
    ]
    return sizes if draft.sizing.ranges else [draft.new_range(shape[0] + 1), *shape[1:]]


def _tamed(draft, tensor):
    """Brings large values back near 1, where the next step is well conditioned."""
    if tensor not in draft.values:
        raise ShapeError("the step gave a constant")
    peak = max(float(np.abs(values[tensor].astype(np.float64)).max(initial=0)) for values in draft.runs)
    if tensor.dtype.is_float and peak > 40:
        return draft.elementwise(lambda value: value * (4 / peak), tensor)
    if peak > 1000:
        return draft.elementwise(lambda value: fn.apply("rem", value, 97), tensor)
    return tensor


def _outputs(draft):
    """Whatever nothing reads, and some that something does: inputs too, and one tensor under two names."""
    tensors = draft.pool_of_tensors
    whole = draft.done(*tensors)
    widened = set(whole.outputs.values()) - set(tensors)
    read = {source for node in whole.nodes if node.output not in widened for source in node.inputs}
    outputs = [tensor for tensor in tensors if tensor not in read or draft.chance(0.12)]
    if draft.chance(0.05):
        outputs.append(draft.one_of(*outputs))
    if draft.chance(0.15):
        outputs[-1] = views.copy(draft, outputs[-1])
        element_steps.declare_format(draft, outputs[-1])
    return outputs
