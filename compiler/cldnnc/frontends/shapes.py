"""The rules for shapes that all lowerings share: limits, broadcasting and misfits."""

import math
from collections.abc import Sequence

import numpy as np

from cldnnc.common import limits
from cldnnc.frontends.sizing import LimitError
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType, Shape
from cldnnc.ir.expr import Expr, ShapeError, Subscript, Tensor
from cldnnc.ir.index import Index
from cldnnc.ir.sizes import Dim, Size, Sizes


def check_rank(rank: int) -> None:
    if rank > limits.MAX_RANK:
        raise ShapeError(f"a tensor has {rank} axes; the limit is {limits.MAX_RANK}")


def misfit(noun: str, part: Tensor, whole: Tensor, whole_noun: str = "an input") -> ShapeError:
    """`noun` names `part`, as "a bias" or "weights" does."""
    verb = "does" if noun.startswith(("a ", "an ", "the ")) else "do"
    return ShapeError(
        f"{noun} of shape {list(part.sizes)} {verb} not fit {whole_noun} of shape {list(whole.sizes)}"
    )


def fixed_shape(tensor: Tensor, noun: str) -> Shape:
    """Where a lowering cannot follow sizes that vary."""
    if not tensor.is_fixed:
        raise LimitError(f"the shape of {noun} must be fixed, but it is {list(tensor.sizes)}")
    return tensor.shape


def broadcast_shape(*shapes: Shape) -> Shape:
    check_rank(max(map(len, shapes), default=0))
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ShapeError(f"the shapes {listed} do not broadcast") from None


def broadcast_load(tensor: Tensor, point: Sequence[Index], sizes: Sizes = ()) -> Expr:
    """The element that numpy's broadcasting puts at `point` of a tensor of `sizes`."""
    tail, wanted = point[len(point) - tensor.rank :], sizes[len(sizes) - tensor.rank :] or tensor.sizes

    def place(index: Index, own: Size, whole: Size) -> Subscript:
        if sz.highest(own) <= 1:
            return 0
        return index if sz.lowest(own) > 1 or sz.same(own, whole) else fn.minimum(index, own - 1)

    return tensor[tuple(map(place, tail, tensor.sizes, wanted))]


def checked_shape(shape: Sequence[Size], dtype: DType, advice: str = "") -> Sizes:
    check_rank(len(shape))
    sizes = tuple(size if isinstance(size, Dim) else int(size) for size in shape)
    if any(sz.highest(size) < 0 for size in sizes):
        raise ShapeError(f"the shape {list(sizes)} has a negative size")
    if math.prod(max(size, 1) for size in sz.largest(sizes)) * dtype.size > limits.MAX_TENSOR_BYTES:
        most = f"the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB"
        raise LimitError(f"a tensor of shape {list(sz.largest(sizes))} exceeds {most}{advice}")
    return sizes
