"""The operators whose translation in PyTorch's exporter differs from eager PyTorch, given to it anew."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op

from cldnnc.common import limits

_NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def _number(value: float, like: Any) -> Any:
    """A bare number beside an operator's result would be f32, since only the arguments have known types."""
    return op.Constant(value=ir.tensor(value, dtype=like.dtype))


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """A query that may see no key gives 0. The exporter's own gives it the mean of all values, or NaN."""
    *batch, rows, columns = range(len(key.shape))
    typed = query
    if enable_gqa:
        key, value = _shared_by(key, query), _shared_by(value, query)
    key = op.Transpose(key, perm=[*batch, columns, rows])
    if scale is None and isinstance(depth := query.shape[-1], int):
        scale = depth**-0.5
    if scale is None:
        query = op.Div(query, op.Sqrt(op.CastLike(op.Shape(query, start=-1), query)))
    elif isinstance(scale, int | float):
        root = math.sqrt(abs(scale))  # on each operand, which keeps a sum in f16 in range
        query, key = op.Mul(query, math.copysign(root, scale)), op.Mul(key, _number(root, typed))
    else:
        query = op.Mul(query, op.CastLike(scale, query))
    scores = op.MatMul(query, key)
    masks = [] if attn_mask is None else [attn_mask]
    if is_causal:
        masks.append(op.Trilu(op.Expand(True, op.Shape(scores, start=-2)), upper=0))
    for mask in masks:
        is_additive = mask is attn_mask and mask.dtype.is_floating_point()
        scores = op.Add(scores, op.CastLike(mask if is_additive else op.Where(mask, 0.0, -math.inf), query))
    weights = op.Softmax(scores, axis=-1)
    return op.MatMul(
        weights if attn_mask is None else op.Where(op.IsNaN(weights), _number(0, typed), weights), value
    )


def _shared_by(x: Any, query: Any) -> Any:
    """Keys or values with each head repeated for the queries of its group."""
    own, heads = op.Shape(x, start=-3, end=-2), op.Shape(query, start=-3, end=-2)
    repeats = op.Concat(op.Div(heads, own), op.Constant(value_ints=[1, 1]), axis=0)
    shape = op.Concat(op.Shape(x, end=-3), heads, op.Shape(x, start=-2), axis=0)
    return op.Reshape(op.Expand(op.Unsqueeze(x, [-3]), repeats), shape, allowzero=1)


def _log1p(x: Any) -> Any:
    """`1 + x` would lose a small x."""
    small = op.Mul(op.Atanh(op.Div(x, op.Add(x, 2.0))), _number(2, x))
    return op.Where(op.Less(op.Abs(x), _number(0.5, x)), small, op.Log(op.Add(x, 1.0)))


def _expm1(x: Any) -> Any:
    return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), _number(1, x)))


def _log_sigmoid(x: Any) -> Any:
    return op.Neg(op.Softplus(op.Neg(x)))


def _log_add_exp(x: Any, y: Any, scale: float = 1.0) -> Any:
    """In the base `exp(scale)`. The gap between equal infinities counts as 0."""
    gap = op.Mul(op.Abs(op.Sub(x, y)), _number(-scale, x))
    gain = op.Softplus(op.Where(op.IsNaN(gap), _number(0, x), gap))
    return op.Add(op.Max(x, y), op.Div(gain, _number(scale, x)))


def _log_add_exp2(x: Any, y: Any) -> Any:
    return _log_add_exp(x, y, math.log(2))


def _log_cumsum_exp(x: Any, dim: int) -> Any:
    """A scan in doubling steps. The exporter's shift by the largest value turns far smaller sums to -inf."""
    if not (rank := len(x.shape)):
        return op.Identity(x)
    axis, dtype = dim % rank, x.dtype
    length = x.shape[axis] if isinstance(x.shape[axis], int) else limits.MAX_RANGE_END
    places = op.Range(0, op.Squeeze(op.Shape(x, start=axis, end=axis + 1)), 1)
    along = op.Reshape(places, [-1] + [1] * (rank - axis - 1))
    for step in (1 << n for n in range(max(length - 1, 0).bit_length())):
        earlier = op.Gather(x, op.Max(op.Sub(places, step), 0), axis=axis)
        x = op.Where(op.Less(along, step), x, _log_add_exp(x, earlier))
        x.dtype = dtype
    return op.Identity(x)


def _atan2(y: Any, x: Any) -> Any:
    """The exporter's gives -pi on the negative axis, and the wrong sign where x is -0."""
    angle = op.Atan(op.Where(op.Equal(y, 0.0), op.Mul(y, op.Abs(op.Sign(x))), op.Div(y, x)))
    turned = op.Where(_is_negative(y), op.Sub(angle, _number(math.pi, x)), op.Add(angle, _number(math.pi, x)))
    return op.Where(_is_negative(x), turned, angle)


def _is_negative(x: Any) -> Any:
    """Also of -0."""
    return op.Less(op.Add(x, op.Reciprocal(x)), _number(0, x))


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    """The exporter rounds a quotient in f32, which has too few digits for integers past 2**24."""
    is_float = x.dtype.is_floating_point()
    if rounding_mode is None:
        return op.Div(*((x, y) if is_float else (op.Cast(n, to=ir.DataType.FLOAT) for n in (x, y))))
    if not is_float:
        return op.Div(op.Sub(x, op.Mod(x, y)) if rounding_mode == "floor" else x, y)
    quotient = op.Div(x, y)
    if rounding_mode == "trunc":
        return op.Where(op.Less(quotient, _number(0, x)), op.Ceil(quotient), op.Floor(quotient))
    # As in Python, 1 // 0.1 is 9.
    exact = op.Round(op.Div(op.Sub(x, op.Mod(x, y)), y))
    return op.Where(op.IsNaN(exact), op.Floor(quotient), exact)


def _floor_divide(x: Any, y: Any) -> Any:
    return _divide(x, y, "floor")


def _remainder(x: Any, y: Any) -> Any:
    return op.Mod(x, y)


def _in_f32(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch rounds a 16-bit result once, and some of these operators take no bf16."""

    def widened(x: Any) -> Any:
        if getattr(x, "dtype", None) not in _NARROW:
            return x
        wide = op.Cast(x, to=ir.DataType.FLOAT)
        wide.dtype, wide.shape = ir.DataType.FLOAT, x.shape
        return wide

    @functools.wraps(function)
    def translate(x: Any, *args: Any, **kwargs: Any) -> Any:
        result = function(*map(widened, (x, *args)), **kwargs)
        return op.Cast(result, to=x.dtype) if x.dtype in _NARROW else result

    return translate


_aten = torch.ops.aten
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    _aten.log1p.default: _log1p,
    _aten.expm1.default: _expm1,
    _aten.special_expm1.default: _expm1,
    _aten.log_sigmoid.default: _log_sigmoid,
    _aten.logaddexp.default: _log_add_exp,
    _aten.logaddexp2.default: _log_add_exp2,
    _aten.logcumsumexp.default: _log_cumsum_exp,
    _aten.atan2.default: _atan2,
    _aten.div.Tensor_mode: _divide,
    _aten.div.Scalar_mode: _divide,
    _aten.floor_divide.default: _floor_divide,
    _aten.remainder.Tensor: _remainder,
    _aten.remainder.Scalar: _remainder,
}
TRANSLATIONS = {
    _aten.scaled_dot_product_attention.default: _attention,
    **{operator: _in_f32(function) for operator, function in _FUNCTIONS.items()},
}
