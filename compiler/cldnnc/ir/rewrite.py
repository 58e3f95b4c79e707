"""Walking and rewriting expressions. Shared subexpressions are visited once and stay shared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from cldnnc.ir.dtypes import Shape
from cldnnc.ir.expr import Apply, Const, Expr, Load, Position, subscript
from cldnnc.ir.index import Index, Lookup, Var, axes

Rule = Callable[[Expr], Expr]
Binding = Mapping[Var, Index]


def indices_of(expr: Expr) -> tuple[Index, ...]:
    return expr.indices if isinstance(expr, Load) else (expr.index,) if isinstance(expr, Position) else ()


def children(expr: Expr) -> Sequence[Expr]:
    if isinstance(expr, Apply):
        return expr.arguments
    return [leaf.value for index in indices_of(expr) for leaf in index.leaves() if isinstance(leaf, Lookup)]


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Every distinct subexpression, each after those it uses."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            if below := children(expr):
                stack.append((expr, True))
                stack += [(child, False) for child in reversed(below)]
            else:
                yield expr


def loads(*roots: Expr) -> list[Load]:
    return [expr for expr in walk(roots) if isinstance(expr, Load)]


def memory_loads(*roots: Expr) -> list[Load]:
    """Without those of sizes, which a kernel has at hand."""
    return [load for load in loads(*roots) if load.tensor.dim is None]


def variables(*roots: Expr) -> set[Var]:
    indices = (index for expr in walk(roots) for index in indices_of(expr))
    return {leaf for index in indices for leaf in index.leaves() if isinstance(leaf, Var)}


def index_variables(*indices: Index) -> set[Var]:
    """Unlike an index's leaves, these include the variables inside its lookups."""
    leaves = [leaf for index in indices for leaf in index.leaves()]
    looked_up = variables(*(leaf.value for leaf in leaves if isinstance(leaf, Lookup)))
    return looked_up | {leaf for leaf in leaves if isinstance(leaf, Var)}


def binding(shape: Shape, indices: Sequence[Index], prefix: str = "i") -> dict[Var, Index]:
    """Maps the axes of `shape` to `indices`."""
    pairs = zip(axes(shape, prefix), indices, strict=True)
    return {axis.atom: index for axis, index in pairs if isinstance(axis.atom, Var)}


def rewrite(root: Expr, rule: Rule | None = None, bound: Binding | None = None) -> Expr:
    """Replace the variables in `bound`, and pass each subexpression, leaves first, through `rule`."""
    done: dict[Expr, Expr] = {}

    def replace(leaf: Var | Lookup) -> Index | None:
        if isinstance(leaf, Var):
            return bound.get(leaf) if bound else None
        return subscript(done[leaf.value], leaf.extent)

    for expr in walk([root]):
        new = expr
        changed = any(done[child] is not child for child in children(expr))
        if isinstance(expr, Apply) and changed:
            new = Apply(expr.dtype, expr.function, tuple(done[argument] for argument in expr.arguments))
        elif isinstance(expr, Load) and (changed or bound):
            new = Load(expr.dtype, expr.tensor, tuple(index.substitute(replace) for index in expr.indices))
        elif isinstance(expr, Position) and (changed or bound):
            index = expr.index.substitute(replace)
            new = Position(expr.dtype, index) if index.terms else Const(expr.dtype, index.constant)
        done[expr] = rule(new) if rule else new
    return done[root]


def at(value: Expr, shape: Shape, indices: Sequence[Index]) -> Expr:
    """`value`, an expression over the axes of `shape`, at `indices`."""
    return value if tuple(indices) == axes(shape) else rewrite(value, bound=binding(shape, indices))


def replace_loads(root: Expr, replacement: Callable[[Load], Expr | None]) -> Expr:
    """Swap loads for expressions; None keeps a load. Loads of one element share one replacement."""
    known: dict[tuple[object, ...], Expr] = {}

    def rule(expr: Expr) -> Expr:
        if not isinstance(expr, Load):
            return expr
        key = (expr.tensor, *expr.indices)
        if key not in known:
            new = replacement(expr)
            known[key] = expr if new is None else new
        return known[key]

    return rewrite(root, rule)
