"""The compiler's errors."""

from collections.abc import Sequence


class CompileError(Exception):
    """The model or the options cannot be compiled. The message names the place and the cause."""

    __module__ = "cldnnc"


class OpenSizesError(CompileError):
    """The message's last line has `flags`, which set the sizes, once those of `dropped` are taken out."""

    def __init__(self, message: str, flags: Sequence[str] = (), dropped: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.flags, self.dropped = flags, dropped
