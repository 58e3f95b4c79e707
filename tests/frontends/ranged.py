"""Runs models whose axes are ranges, with poison past every extent."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np

import cldnnc
import cldnnrt
from cldnnc import CompileError
from cldnnc.bundle.debug import run_poisoned
from cldnnc.common import limits
from cldnnc.frontends.source import Range
from cldnnc.ir import ops
from cldnnc.ir.verify import verify
from cldnnc.reference import Interpreter, evaluate_node


def widest(source, spec, may_open=lambda name, axis: True):
    """The shapes with a range around each size where the source allows one, and why it refuses others."""
    shapes = spec.shapes

    def opened(chosen):
        return {
            name: tuple(
                Range(min(size, 1), size + 2 + axis % 2, size) if (name, axis) in chosen else size
                for axis, size in enumerate(shape)
            )
            for name, shape in shapes.items()
        }

    def refusal(chosen):
        try:
            source.lower(replace(spec, shapes=opened(chosen)))
        except CompileError as error:
            return str(error)

    axes = [(name, axis) for name, shape in shapes.items() for axis in range(len(shape))]
    axes = [axis for axis in axes if may_open(*axis)][: limits.MAX_RANGES]
    if not refusal(axes):
        return opened(axes), {}
    causes = {axis: refusal([axis]) for axis in axes}
    kept = [axis for axis in axes if not causes[axis]]
    while kept and (cause := refusal(kept)):
        causes[kept.pop()] = cause
    return opened(kept), {f"{name}[{axis}]": cause for (name, axis), cause in causes.items() if cause}


def spelled(shapes):
    """As `cldnnc.compile` takes them."""
    return {
        name: tuple(str(x) if isinstance(x, Range) else x for x in shape) for name, shape in shapes.items()
    }


def _poisoned(tensor, value):
    if value.shape == tensor.shape or value.ndim != tensor.rank:
        return value
    whole = np.full(tensor.shape, np.nan if tensor.dtype.is_float else 113, value.dtype)
    whole[tuple(map(slice, value.shape))] = value
    return whole


def in_numpy(graph):
    """The reference, but with arrays of the largest shapes, and failing where a run would."""

    def evaluate(node, values):
        read = [*node.inputs, *(symbol.tensor for symbol in node.symbols)]
        result = evaluate_node(node, {x: _poisoned(x, values[x]) for x in read if x in values})
        if isinstance(node.op, ops.Check) and result:
            raise cldnnrt.InputError(node.op.message)
        return result

    verify(graph)
    return Interpreter(graph, evaluate)


def on_device(model, device=None, **options):
    bundle = cldnnc.compile(model, golden="none", **options)
    return SimpleNamespace(run=partial(run_poisoned, cldnnrt.load(bundle.to_bytes(), device=device)))
