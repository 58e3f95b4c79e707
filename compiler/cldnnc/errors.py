"""The compiler's errors."""


class CompileError(Exception):
    """The model or the options cannot be compiled. The message names the place and the cause."""

    __module__ = "cldnnc"
