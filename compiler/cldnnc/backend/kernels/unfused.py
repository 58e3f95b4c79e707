"""Fused operations as those that define them, with what lies between in scratch memory."""

from dataclasses import replace

from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Result, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.index import axes
from cldnnc.ir.rewrite import rewrite


def attention_steps(node: Node) -> list[Node]:
    op = node.op
    assert isinstance(op, ops.Attention)
    shape, keys = op.score.shape, op.key.sizes[-1:]
    sizes = (*node.output.sizes[:-1], *keys)
    scores, weights = (
        Tensor(f"{node.output.name}#{name}", shape, DType.f32, sizes=sizes) for name in ("scores", "weights")
    )
    score = scores[axes(shape)]
    power = fn.exp(score - Result(DType.f32, 0))
    share = power / Result(DType.f32, 1)
    softmax = ops.Row(
        shape,
        (len(shape) - 1,),
        (ops.Fold("max", score), ops.Fold("add", power)),
        counts=() if keys == shape[-1:] else keys,
    )
    return [
        Node(ops.MatMul(shape, op.query, op.key), op.score.value, scores, node.layers),
        Node(
            softmax, fn.where(fn.is_nan(share), 0.0, share) if op.zeroes_nan else share, weights, node.layers
        ),
        replace(node, op=ops.MatMul(op.shape, ops.Operand.of(weights), op.value)),
    ]


def gemv_steps(node: Node) -> list[Node]:
    op = node.op
    assert isinstance(op, ops.Gemv)
    shape, name = op.left.shape, node.output.name
    rows = Tensor(f"{name}#rows", shape, DType.f32, sizes=op.left.sizes)
    folds = tuple(ops.Fold("add", each.value) for each in op.sums)
    steps = [
        Node(
            ops.Row(shape, (len(shape) - 1,), folds) if folds else ops.Map(shape),
            op.left.value,
            rows,
            node.layers,
        )
    ]
    for right in op.rights:
        product = Tensor(f"{name}#product", op.shape, DType.f32, sizes=node.output.sizes)
        steps.append(
            Node(ops.MatMul(op.shape, ops.Operand.of(rows), right), Result(DType.f32), product, node.layers)
        )

    def stored(expr: Expr) -> Expr:
        return steps[1 + expr.slot].output[axes(op.shape)] if isinstance(expr, Result) else expr

    return [*steps, replace(node, op=ops.Map(op.shape), value=rewrite(node.value, stored))]
