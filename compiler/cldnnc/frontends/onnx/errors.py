"""Why an ONNX node, or a whole model, cannot be lowered."""

from collections.abc import Sequence

from cldnnc.errors import CompileError
from cldnnc.ir.expr import Tensor


class UnsupportedError(ValueError):
    """Valid ONNX that cannot be compiled."""


class NotConstantError(ValueError):
    """A value that sets a shape, or the like, is known only at run time."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__("a value that must be known at compile time depends on the model's inputs")
        self.tensor = tensor


class NeedsInputsError(CompileError):
    """Among the model's problems are some that go away if `inputs` become constants."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs
