"""Short inputs on which padding is likely to show."""

from collections.abc import Iterator, Mapping

import numpy as np

from cldnnc.goldens.seeded import draw_inputs, is_mask
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph
from cldnnrt.format import Plan

# Whether floats are drawn from 0..1 or are normal, and their factor.
_FLOATS = ((False, 1), (True, 1), (True, -1), (False, 4))
SAMPLES = len(_FLOATS)


def short_inputs(
    graph: Graph, interface: Plan, dim: str, length: int, number: int
) -> Iterator[dict[str, Array]]:
    """Variants of one sample, of which the first that the model accepts counts."""
    positive, factor = _FLOATS[number]
    inputs, counts = draw_inputs(graph, number, positive), []
    for name, tensor in graph.inputs.items():
        port, values = interface.inputs[name], inputs[name]
        if is_mask(name, tensor):
            # The pad value says which way round the mask is meant.
            kept = values.astype(bool) | (number % 2 == 0)
            inputs[name] = np.asarray(kept != bool(port.pad_value), values.dtype)
        elif tensor.dtype.is_float:
            inputs[name] = np.asarray(values * factor, values.dtype)
        elif tensor.dtype.size > 1 and tensor.rank <= 2 and dim not in port.padded_dims:
            counts.append(name)
    if not counts:
        yield inputs
        return
    # These may state the real length, or a position within it. Anything past it would speak of the padding.
    for most in (length, length - 1):
        least = most if number % 2 == 0 else min(most, 1)
        yield inputs | {name: np.asarray(inputs[name].clip(least, most)) for name in counts}
    yield inputs | {name: np.asarray(inputs[name].clip(None, length)) for name in counts}


def padded_inputs(inputs: Mapping[str, Array], graph: Graph, interface: Plan) -> dict[str, Array]:
    padded = {}
    for name, tensor in graph.inputs.items():
        padded[name] = np.full(tensor.shape, interface.inputs[name].pad_value).astype(tensor.dtype.numpy)
        padded[name][tuple(map(slice, inputs[name].shape))] = inputs[name]
    return padded
