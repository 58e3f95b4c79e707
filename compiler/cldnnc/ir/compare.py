"""Compares expressions by their structure, where they themselves compare by identity."""

from collections.abc import Callable, Hashable

from cldnnc.ir.expr import Apply, Const, Expr, Load, Position, Result
from cldnnc.ir.index import Index, Lookup, Var, variable
from cldnnc.ir.rewrite import walk


def structure(
    root: Expr, alias: Callable[[Load], Hashable] = lambda load: load.tensor, *, in_lookups: bool = False
) -> Hashable:
    """Equal for expressions that compute the same. Tensors with the same `alias` count as one.

    What an index looks up compares by identity, unless `in_lookups` is set.
    """
    numbers: dict[tuple[object, ...], int] = {}
    known: dict[Expr, int] = {}

    def numbered(leaf: Var | Lookup) -> Index | None:
        return variable(f"#{known[leaf.value]}", leaf.extent) if isinstance(leaf, Lookup) else None

    def key(index: Index) -> Index:
        return index.substitute(numbered) if in_lookups else index

    for expr in walk([root]):
        detail: Hashable
        if isinstance(expr, Apply):
            detail = (expr.function, *(known[argument] for argument in expr.arguments))
        elif isinstance(expr, Load):
            detail = (alias(expr), *map(key, expr.indices))
        elif isinstance(expr, Const):
            detail = repr(expr.value)
        elif isinstance(expr, Position):
            detail = key(expr.index)
        else:
            assert isinstance(expr, Result)
            detail = expr.slot
        known[expr] = numbers.setdefault((type(expr), expr.dtype, detail), len(numbers))
    return tuple(numbers)
