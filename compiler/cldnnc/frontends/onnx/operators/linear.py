"""Matrix products and Einsum."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.frontends.onnx.operators.normalization import probabilities
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.shapes import broadcast_load, misfit
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.extents import unflat
from cldnnc.ir.index import Index
from cldnnc.ir.sizes import Size


@operator("MatMul")
def matrix_product(call: Call, left: Tensor, right: Tensor) -> Tensor:
    weights = _unrounded(call, left) if left.dtype.is_narrow else None
    return matmul(call.builder, weights or left, right, dtype=right.dtype)


def _unrounded(call: Call, weights: Tensor) -> Tensor | None:
    """As in the Attention operator, a softmax is not rounded to 16 bits before it is used."""
    if softmax := call.origin(weights, "Softmax"):
        return probabilities(softmax[0], softmax[1][0], DType.f32)
    # The guard for wholly masked rows, unless it reads the softmax, which would then be computed twice.
    guard = call.origin(weights, "Where")
    if guard and call.origin(guard[1][0], "Equal") and call.origin(guard[1][2], "Softmax"):
        exact = _unrounded(call, guard[1][2])
        return exact and call.builder.elementwise(fn.where, *guard[1][:2], exact, dtype=DType.f32)
    return None


@operator("Gemm")
def gemm(call: Call, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    builder = call.builder

    def scaled(tensor: Tensor, factor: float) -> Tensor:
        return tensor if factor == 1 else builder.elementwise(lambda value: value * factor, tensor)

    rows = transposed(builder, left) if call["transA"] and left.rank > 1 else left
    columns = transposed(builder, right) if call["transB"] else right
    result = scaled(matmul(builder, rows, columns), call["alpha"])
    if bias and call["beta"]:
        builder.sizing.require_spread(
            bias.sizes, result.sizes, str(misfit("a bias", bias, result, "a product"))
        )
        result = builder.elementwise(Expr.__add__, result, scaled(bias, call["beta"]))
    return views.convert(builder, result, left.dtype)


@dataclass(frozen=True)
class _Term:
    """An operand of Einsum, with a label for each axis. The axes of an ellipsis are labelled by numbers."""

    tensor: Tensor
    labels: Sequence[str]

    def at(self, indices: Mapping[str, Index], sizes: Mapping[str, Size]) -> Expr:
        whole = tuple(sizes[label] for label in self.labels)
        return broadcast_load(self.tensor, [indices[label] for label in self.labels], whole)


def _labels(text: str, dots: int) -> list[str]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
        raise ShapeError(f"{text!r} is not a term of an equation")
    head, ellipsis, tail = text.partition("...")
    return [*head, *(str(axis) for axis in range(dots if ellipsis else 0, 0, -1)), *tail]


@operator("Einsum")
def einsum(call: Call, *inputs: Tensor) -> Tensor:
    sources, arrow, result = call["equation"].replace(" ", "").partition("->")
    texts = sources.split(",")
    terms = [
        _Term(tensor, _labels(text, tensor.rank - len(text) + 3))
        for tensor, text in zip(inputs, texts, strict=False)
    ]
    if len(texts) != len(inputs) or any(len(term.labels) != term.tensor.rank for term in terms):
        raise ShapeError(f"the equation {call['equation']!r} does not fit its inputs")
    sizes: dict[str, Size] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.sizes, strict=True):
            (sizes[label],) = call.builder.broadcast((sizes.get(label, 1),), (size,))
    if not arrow:
        uses = Counter(sources)
        result = "..." + "".join(sorted(label for label in uses if label.isalpha() and uses[label] == 1))
    wanted = _labels(result, sum(label.isdigit() for label in sizes))
    if len(set(wanted) & set(sizes)) != len(wanted):
        raise ShapeError(f"the result of {call['equation']!r} repeats a label or has an unknown one")
    product = terms[0]
    for position, term in enumerate(terms[1:], 2):
        later = {*wanted, *(label for other in terms[position:] for label in other.labels)}
        product = _contract(call.builder, product, term, later, sizes)
    return _grouped(call.builder, product, [[label] for label in wanted], sizes)


def _grouped(
    builder: Builder, term: _Term, groups: Sequence[Sequence[str]], sizes: Mapping[str, Size]
) -> Tensor:
    """One axis for each group of labels, summed over the labels that are in none."""
    summed = [label for label in dict.fromkeys(term.labels) if not any(label in group for group in groups)]

    def element(point: Point, step: Point) -> Expr:
        indices = dict(zip(summed, step, strict=True))
        for group, index in zip(groups, point, strict=True):
            extents = [1 if sizes[label] == 0 else sizes[label] for label in group]
            indices.update(zip(group, unflat(index, extents), strict=True))
        return term.at(indices, sizes)

    shape = [sz.product(sizes[label] for label in group) for group in groups]
    if not summed:
        return builder.compute(shape, term.tensor.dtype, lambda point: element(point, ()))
    total = builder.fold("add", shape, [sizes[label] for label in summed], element)
    return views.convert(builder, total, term.tensor.dtype)


def _contract(
    builder: Builder, left: _Term, right: _Term, kept: set[str], sizes: Mapping[str, Size]
) -> _Term:
    shared = [label for label in dict.fromkeys(left.labels) if label in right.labels]
    batch = [label for label in shared if label in kept]
    inner = [label for label in shared if label not in kept]
    rows, columns = (
        [label for label in dict.fromkeys(term.labels) if label in kept and label not in shared]
        for term in (left, right)
    )
    # Rows whose number varies along several labels stay several axes, so that nothing divides at run time.
    outer = [] if sz.is_fixed(sizes[label] for label in rows[1:]) else rows[:-1]
    leading = [[label] for label in batch]
    product = matmul(
        builder,
        _grouped(builder, left, [*leading, *([label] for label in outer), rows[len(outer) :], inner], sizes),
        _grouped(builder, right, [*leading, *([] for _ in outer), inner, columns], sizes),
    )
    labels = [*batch, *rows, *columns]
    return _Term(views.reshape(builder, product, [sizes[label] for label in labels]), labels)
