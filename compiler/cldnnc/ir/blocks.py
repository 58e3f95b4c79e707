"""Weights of a few bits each, in blocks that share a scale. They stay packed, and are decoded where read.

Every target reads one form, so a bundle holds it once, even where an embedding and a product share it. To
all but the kernels made for it, a weight is just an expression over the packed tensors.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.compare import structure
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.index import Index, axes
from cldnnc.ir.rewrite import loads
from cldnnc.ir.sizes import Sizes, largest

PANEL = 16  # columns whose words lie side by side
BITS = (2, 4, 8)


@dataclass(frozen=True)
class BlockWeights:
    """A matrix of `(code - zero) * scale`, in panels of columns. A block runs along a column.

    Term t of a word lies in its byte `t % 4`, from bit `t // 4 * bits` on. So one mask gives four terms in
    a row as bytes, which is what integer dot instructions take.
    """

    codes: Tensor  # u32 [panels, words, PANEL], unsigned codes
    scales: Tensor  # [panels, blocks, PANEL]
    zeros: Tensor | None  # like `scales`; without them, the middle code is the zero
    bits: int

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def block(self) -> int:
        """Its terms: a whole number of words."""
        return self.codes.shape[1] * self.per_word // self.scales.shape[1]

    def element(self, term: Index, column: Index) -> Expr:
        panel, lane, within = column // PANEL, column % PANEL, term % self.per_word
        shift = fn.cast(within % 4 * 8 + within // 4 * self.bits, DType.u32)
        code = fn.apply("shr", self.codes[panel, term // self.per_word, lane], shift) & (1 << self.bits) - 1
        place = (panel, term // self.block, lane)
        zero = fn.cast(self.zeros[place] if self.zeros else 1 << self.bits - 1, DType.f32)
        return (fn.cast(fn.cast(code, DType.i32), DType.f32) - zero) * self.scales[place]

    def operand(self, sizes: Sizes) -> ops.Operand:
        """As the right side of a matmul, over `[..., term, column]`."""
        return ops.Operand(largest(sizes), self.element(*axes(largest(sizes))[-2:]), sizes)

    @staticmethod
    def of(operand: ops.Operand) -> BlockWeights | None:
        """The weights of which this is the `operand`, if any."""
        tensors = [load.tensor for load in loads(operand.value)]
        if len(tensors) not in (2, 3) or any(x.data is None or x.shape[2:] != (PANEL,) for x in tensors):
            return None
        codes, *zeros, scales = tensors
        if codes.dtype is not DType.u32 or codes.shape[1] % scales.shape[1]:
            return None
        forms = (BlockWeights(codes, scales, next(iter(zeros), None), bits) for bits in BITS)
        own = structure(operand.value)
        return next((x for x in forms if structure(x.operand(operand.sizes).value) == own), None)

    @staticmethod
    def packing(name: str, codes: Array, scales: Array, zeros: Array | None, bits: int) -> BlockWeights:
        """From u8 `codes[column, block, term]`, and `scales` and `zeros` over `[column, block]`."""
        fields = codes.reshape(len(codes), -1, 8 // bits, 4)
        joined = fields[:, :, 0].copy()
        for number in range(1, 8 // bits):
            joined |= fields[:, :, number] << number * bits
        return BlockWeights(
            _in_panels(name, joined.view("<u4")[..., 0]),
            _in_panels(f"{name}#scales", scales),
            None if zeros is None else _in_panels(f"{name}#zeros", zeros),
            bits,
        )


def _in_panels(name: str, columns: Array) -> Tensor:
    panels = ceil_div(len(columns), PANEL)
    padded = np.pad(columns, [(0, panels * PANEL - len(columns)), (0, 0)])
    data = np.ascontiguousarray(padded.reshape(panels, PANEL, -1).swapaxes(1, 2))
    return Tensor(name, data.shape, DType.of(data.dtype), data)
