"""Bounds what the compiler evaluates itself, since a tiny model can ask for terabytes of constants."""

import math

from cldnnc.common import limits
from cldnnc.ir import ops
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Node

_PASSES_OVER_CONSTANTS = 16
_SUPPRESSION_STEPS = 4  # for each pair of a kept element and another
_PRODUCTS_PER_ELEMENT = 64  # BLAS does this many in the time of one element of an expression


class Allowance:
    """Elements that may be computed: a fixed number, and some passes over the model's own constants."""

    def __init__(self) -> None:
        self._spent = 0
        self._given = 0
        self._seen: set[Tensor] = set()

    def take(self, node: Node) -> bool:
        """Whether the node may be evaluated; if so, it is paid for."""
        for tensor in node.inputs:
            if tensor not in self._seen and tensor.data is not None:
                self.exclude(tensor)
                self._given += tensor.size
        cost = elements(node)
        # The reference holds all the terms of one node at once.
        largest = limits.MAX_EVALUATED_ELEMENTS + 4 * sum(tensor.size for tensor in node.inputs)
        if isinstance(node.op, ops.Custom) or cost > largest:
            return False
        if self._spent + cost > limits.MAX_EVALUATED_ELEMENTS + _PASSES_OVER_CONSTANTS * self._given:
            return False
        self._spent += cost
        return True

    def exclude(self, tensor: Tensor) -> None:
        """A computed constant earns nothing."""
        self._seen.add(tensor)


def held_elements(node: Node) -> int:
    """Of the largest array that evaluating the node makes."""
    op = node.op
    if isinstance(op, ops.Conv | ops.MatMul | ops.Suppress):
        return max([node.output.size, *(tensor.size for tensor in node.inputs if tensor.data is None)])
    return elements(node)


def elements(node: Node) -> int:
    """What it costs to evaluate the node."""
    op, size = node.op, node.output.size
    operands = sum(math.prod(item.shape) for item in vars(op).values() if isinstance(item, ops.Operand))
    if isinstance(op, ops.MatMul):
        return operands + size + size * op.left.shape[-1] // _PRODUCTS_PER_ELEMENT
    if isinstance(op, ops.Conv):
        axes = zip(op.shape[2:], op.strides, op.weights.shape[2:], op.dilations, strict=True)
        reach = math.prod((count - 1) * stride + (taps - 1) * step + 1 for count, stride, taps, step in axes)
        padded = math.prod(n + pad for n, pad in zip(op.source.shape, (0, 0, *op.pads), strict=True))
        windows = math.prod(op.source.shape[:2]) * reach + size * math.prod(op.weights.shape[2:])
        return operands + padded + windows
    if isinstance(op, ops.Suppress):
        return _SUPPRESSION_STEPS * size * min(op.limit, op.shape[-1])
    if isinstance(op, ops.Scatter):
        return operands + math.prod(op.extents)
    return operands + size * math.prod(getattr(op, "extents", ()))
