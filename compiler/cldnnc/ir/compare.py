"""Compares expressions by their structure, where they themselves compare by identity."""

from collections.abc import Callable, Hashable

from cldnnc.ir.expr import Apply, Const, Expr, Load, Position, Result
from cldnnc.ir.rewrite import walk


def structure(root: Expr, alias: Callable[[Load], Hashable] = lambda load: load.tensor) -> Hashable:
    """Equal for expressions that compute the same. Tensors with the same `alias` count as one."""
    numbers: dict[tuple[object, ...], int] = {}
    known: dict[Expr, int] = {}
    for expr in walk([root]):
        detail: Hashable
        if isinstance(expr, Apply):
            detail = (expr.function, *(known[argument] for argument in expr.arguments))
        elif isinstance(expr, Load):
            detail = (alias(expr), *expr.indices)
        elif isinstance(expr, Const):
            detail = repr(expr.value)
        elif isinstance(expr, Position):
            detail = expr.index
        else:
            assert isinstance(expr, Result)
            detail = expr.slot
        known[expr] = numbers.setdefault((type(expr), expr.dtype, detail), len(numbers))
    return tuple(numbers)
