"""Collects everything that is wrong with a model, for one message."""

from __future__ import annotations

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


class Problems:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str, str], dict[str, None]] = {}
        self.not_constant: list[Tensor] = []

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, subject: str, error: Exception | str, noun: str, place: str) -> None:
        """`subject` is an operator's name, or empty; `noun` says what kind of thing `place` names."""
        self._places.setdefault((subject, str(error), noun), {})[place] = None
        if isinstance(error, NotConstantError):
            self.not_constant.append(error.tensor)

    def lines(self) -> list[str]:
        lines = []
        for (subject, cause, noun), places in self._places.items():
            example = next(iter(places))
            where = (
                f"{len(places)} {noun}s, such as" if len(places) > 1 else f"1 {noun}:" if subject else noun
            )
            subject = subject if subject.isprintable() else repr(subject)
            lines.append(
                f"{subject}: {cause} ({where} {example!r})" if subject else f"{where} {example!r}: {cause}"
            )
        return lines
