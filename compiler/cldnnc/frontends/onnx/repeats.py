"""How often a node will run its subgraph, so that a model can be measured before it is unrolled."""

from collections.abc import Sequence

from cldnnc.common import limits
from cldnnc.frontends.onnx.model import Body, OnnxNode
from cldnnc.frontends.onnx.registry import Call, Value
from cldnnc.ir.expr import Tensor


def certain_runs(call: Call, node: OnnxNode, inputs: Sequence[Value | None], outer: int) -> int:
    """The iterations of a Scan, or of a Loop that nothing can end early, over `outer` runs. Otherwise 1."""
    count = None
    if call.operator == "Scan" and isinstance(inputs[-1], Tensor):
        count = inputs[-1].shape[call["scan_input_axes"][-1] if call["scan_input_axes"] else 0]
    elif call.operator == "Loop" and inputs and isinstance(inputs[0], Tensor):
        count = call.known_number(inputs[0]) if _keeps_condition(node, call["body"]) else None
        if inputs[0].data is None:  # a computed count may differ the next time
            outer = 1
    # The operators themselves refuse a larger count, and name that limit.
    return outer * int(count) if count and count <= limits.MAX_LOOP_ITERATIONS else 1


def _keeps_condition(loop: OnnxNode, body: Body) -> bool:
    """Whether the body hands on the condition that it, or the loop, was given."""
    names = body.outputs[:1]
    if names and (last := body.producers.get(names[0])) and last.title == "Identity":
        names = last.inputs
    return not {*body.inputs[1:2], *loop.inputs[1:2]}.isdisjoint(names)
