"""ONNX's int4 and uint4. Their values lie in i8 and u8 tensors, which the front end alone tells apart."""

from collections.abc import Iterable, Sequence

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Tensor

RANGES = {DType.i8: (-8, 7), DType.u8: (0, 15)}

_MOVING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Pad", "TensorScatter"}
_READING = {"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized", "Shape", "Size"}


class FourBit(set[Tensor]):
    """The tensors that are of a 4-bit type in the model."""

    def marked(self, tensor: Tensor, is_four_bit: bool = True) -> Tensor:
        if is_four_bit:
            self.add(tensor)
        return tensor

    def refuse(self, values: Iterable[object], role: str) -> None:
        if any(isinstance(value, Tensor) and value in self for value in values):
            raise UnsupportedError(f"the type int4 or uint4 is not supported for {role}")

    def check(self, operator: str, inputs: Sequence[object]) -> None:
        if operator not in _MOVING and operator not in _READING:
            self.refuse(inputs, "its inputs")

    def follow(self, operator: str, inputs: Sequence[object], result: Tensor) -> None:
        self.marked(result, operator in _MOVING and isinstance(inputs[0], Tensor) and inputs[0] in self)

    def given(self, builder: Builder, tensor: Tensor) -> Tensor:
        """An input, which crosses the API in 8 bits and so has to be checked."""
        with builder.layer(tensor.name):
            copy = builder.compute(tensor.sizes, tensor.dtype, lambda point: tensor[point])
            return self.marked(builder.checked(copy, tensor, *RANGES[tensor.dtype], "a 4-bit value"))

    def cast(self, builder: Builder, x: Tensor, dtype: DType) -> Tensor:
        """Rounds to the nearest even number, and keeps the low bits."""
        lowest = RANGES[dtype][0]

        def element(value: Expr) -> Expr:
            whole = fn.cast(fn.apply("rint", value) if value.dtype.is_float else value, DType.i32)
            return ((whole & 15) ^ -lowest) + lowest

        return self.marked(builder.elementwise(element, x, dtype=dtype))
