"""Why an ONNX node, or a whole model, cannot be lowered."""

from collections.abc import Sequence

from cldnnc.errors import CompileError
from cldnnc.frontends.problems import Problems
from cldnnc.ir.expr import Tensor


class UnsupportedError(ValueError):
    """Valid ONNX that cannot be compiled."""


class NotConstantError(ValueError):
    """A value that sets a shape, or the like, is known only at run time."""

    def __init__(self, tensor: Tensor, cause: str = "") -> None:
        super().__init__(cause or "a value that must be known at compile time depends on the model's inputs")
        self.tensor = tensor


class UnlikeBranchesError(NotConstantError):
    """No one tensor can stand for the results of both."""


class Failure(Exception):
    """The problems of an attempt. They become the model's once this is raised."""

    def __init__(self, origin: str) -> None:
        self.problems = Problems(origin)
        self.not_constant: list[Tensor] = []  # those that a refused node needs at compile time
        self.is_of_shapes = True  # whether any runtime would refuse it, for the shapes that it gets
        self.has_unlike_branches = False

    @property
    def cause(self) -> str:
        return self.problems.lines()[0]

    def joined(self, other: "Failure") -> "Failure":
        for problem, names in other.problems.found.items():
            for name in names:
                self.problems.add(*problem, name)
        self.not_constant += other.not_constant
        self.is_of_shapes &= other.is_of_shapes
        self.has_unlike_branches |= other.has_unlike_branches
        return self


class NeedsInputsError(CompileError):
    """Among the model's problems are some that go away if `inputs` become constants."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs
