"""A program's symbolic sizes as ranges, and the sizes in them at which its trace may not hold."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import sympy
import torch

from cldnnc.common import limits
from cldnnc.errors import CompileError, OpenSizesError
from cldnnc.frontends.pytorch import examples
from cldnnc.frontends.pytorch.capture import Captured
from cldnnc.frontends.source import Multiple, Range, Specialization

_SWEPT = 33  # sizes from a range's start, which cover every remainder of the usual strides
_MOST_DOUBTS = 6


class Dimension(NamedTuple):
    name: str  # after the first axis that has it, as in `image_2`
    low: int
    high: int | None


def dimensions(captured: Captured) -> dict[Any, Dimension]:
    """By PyTorch's expression for each."""
    found: dict[Any, Dimension] = {}
    for name, shape in _symbolic_shapes(captured).items():
        for axis, size in enumerate(shape):
            if size.free_symbols and size not in found:
                bounds = captured.program.range_constraints.get(size)
                low, high = (bounds.lower, bounds.upper) if bounds else (1, sympy.oo)
                most = int(high) if high <= limits.MAX_RANGE_END else None
                found[size] = Dimension(f"{name}_{axis}", int(max(low, 1)), most)
    return found


def varying_axes(captured: Captured) -> set[tuple[str, int]]:
    shapes = _symbolic_shapes(captured)
    return {(name, axis) for name in shapes for axis, size in enumerate(shapes[name]) if size.free_symbols}


def with_own_bounds(captured: Captured, spec: Specialization) -> Specialization:
    """A program's bounds stand in for the ranges that were not asked for, and limit those that were."""
    known, dims = dimensions(captured), dict(spec.dims)
    unbounded: dict[str, None] = {}
    asked = _asked(captured, spec)
    for size, own in known.items():
        if size in asked:
            low, high = _ends(asked[size])
            # PyTorch itself lets 0 and 1 pass a bound of 2.
            if captured.module is None and (low < own.low > 2 or high > (own.high or high)):
                raise CompileError(
                    f"{captured.title} was exported for {own.name} in {own.low}..{own.high or ''}, "
                    f"so it cannot take {asked[size]}"
                )
            dims.setdefault(own.name, asked[size])
        elif own.high is None:
            unbounded[own.name] = None
        else:
            factor, _, plus = _as_multiple(size) or (1, "", 0)
            typical = max(own.low, ((own.high - plus) // factor + 1) // 2 * factor + plus)
            dims[own.name] = Range(own.low, own.high, typical) if own.low < own.high else own.high
    if unbounded:
        raise _needs_bounds(captured, {x.name: x for x in known.values() if x.name in unbounded}, dims)
    return replace(spec, dims=dims, multiples=_multiples(captured) if captured.module is None else ())


def _multiples(captured: Captured) -> list[Multiple]:
    """The axes that a size such as `2 * n` ties. PyTorch refuses to run a program at other sizes."""
    axes: dict[Any, Multiple] = {}
    for name, shape in _symbolic_shapes(captured).items():
        for axis, size in enumerate(shape):
            if found := _as_multiple(size):
                axes.setdefault(size, Multiple(name, axis, *found))
    roots = {own.root for size, own in axes.items() if not size.is_Symbol}
    return [own for own in axes.values() if own.root in roots]


def _as_multiple(size: Any) -> tuple[int, str, int] | None:
    plus, term = size.as_coeff_Add()
    factor, root = term.as_coeff_Mul()
    return (
        (int(factor), str(root), int(plus)) if root.is_Symbol and factor.is_Integer and factor > 0 else None
    )


def require_guards(captured: Captured, spec: Specialization) -> None:
    """Refuses a program at sizes that the guards of `Dim.AUTO` rule out, since it holds no path for them."""
    codes, failure = captured.program._guards_code, _guards(captured)
    named = {int(x) + step for code in codes for x in re.findall(r"\d+", code) for step in (-1, 0, 1)}
    for size, asked in _asked(captured, spec).items():
        low, high = _ends(asked)
        for value in sorted({*range(low, low + _SWEPT), *named, high}):
            if low <= value <= high and (cause := failure(size, value)):
                raise CompileError(
                    f"{captured.title} does not hold where {dimensions(captured)[size].name} is {value} "
                    f"({cause}). Narrow its sizes, or compile the module"
                )


def _guards(captured: Captured) -> Callable[[Any, int], str | None]:
    """Gives the guard of a program that fails where one size has a value and the others the example's."""
    if captured.module is not None or not captured.program._guards_code or not captured.example:
        return lambda size, value: None
    check = getattr(captured.program.module(), "_guards_fn", lambda *_: None)
    symbolic, tensors = _symbolic_shapes(captured), captured.example.tensors
    given = {x: n for name in symbolic for x, n in zip(symbolic[name], tensors[name].shape, strict=True)}
    tied = {symbol for size in given if not size.is_Symbol for symbol in size.free_symbols}
    traced = examples.program_inputs(captured.program)[1].leaves.values()
    leaves = dict(zip(captured.example.leaves, traced, strict=True))

    def failure(size: Any, value: int) -> str | None:
        if value < 2 or not size.is_Symbol or size in tied:
            return None
        sizes = given | {size: value}
        empty = {name: torch.empty([sizes[x] for x in own], device="meta") for name, own in symbolic.items()}
        try:
            check(*(leaves | empty).values())
        except AssertionError as error:
            return str(error)
        return None

    return failure


def sizes_to_check(captured: Captured, spec: Specialization) -> list[dict[str, list[int]]]:
    """Shapes for all inputs: the nearest to the example's, and then those at which the trace is in doubt.

    A trace follows the branches that the example's sizes take. Its guards say so, but ONNX drops them.
    """
    assert captured.example
    symbolic, tensors = _symbolic_shapes(captured), captured.example.tensors
    ends = {size: _ends(asked) for size, asked in _asked(captured, spec).items()}
    given = {x: n for name in symbolic for x, n in zip(symbolic[name], tensors[name].shape, strict=True)}
    usual = {size: min(max(given[size], low), high) for size, (low, high) in ends.items()}
    choices = [usual]
    if ends and captured.module is not None:
        choices += [*_least(usual, ends)[:_MOST_DOUBTS], *_doubts(captured, usual, ends)[:_MOST_DOUBTS]]
    distinct = [dict(items) for items in dict.fromkeys(tuple(sizes.items()) for sizes in choices)]
    return [
        {name: [int(sizes.get(size, size)) for size in shape] for name, shape in symbolic.items()}
        for sizes in distinct
    ]


def _least(usual: dict[Any, int], ends: Mapping[Any, tuple[int, int]]) -> list[dict[Any, int]]:
    """PyTorch assumes without a guard that no size is 0 or 1. Sizes that look alike change together."""
    alike: dict[object, list[Any]] = {}
    for size in ends:
        alike.setdefault((usual[size], ends[size]), []).append(size)
    changes = (
        tuple((size, value) for size in sizes if ends[size][0] <= value <= ends[size][1])
        for sizes in (list(ends), *alike.values())
        for value in (1, 0)
    )
    return [usual | dict(change) for change in dict.fromkeys(changes) if change]


def _doubts(
    captured: Captured, usual: dict[Any, int], ends: Mapping[Any, tuple[int, int]]
) -> list[dict[Any, int]]:
    """Sizes that break guards. Those of the user's code come before the many of PyTorch's operators."""
    sizes = (size for x in captured.inputs.values() for size in x.shape if not isinstance(size, int))
    shape_env = next(sizes).node.shape_env
    guards = {shape_env.replace(item.expr): item.sloc.framework_loc for item in shape_env.guards}
    guards = {guard: place for guard, place in guards.items() if guard.free_symbols <= usual.keys()}
    folder = Path(torch.__file__).parent
    users = {
        x
        for x, place in guards.items()
        if not Path(getattr(place, "filename", folder)).is_relative_to(folder)
    }
    holding, found = set(guards), []
    for change in _changes(guards, usual, ends):
        values = {x: sympy.Integer(n) for x, n in (usual | change).items()}
        broken = {x for x in holding if x.free_symbols & change.keys() and not _holds(x, values)}
        # 2 * s is a guard too
        is_derived = any(not x.is_Symbol and n <= max(ends[x][0], 1) + 1 for x, n in change.items())
        if broken or (is_derived and len(change) == 1):
            holding -= broken
            found.append((not (broken & users or is_derived), usual | change))
    return [sizes for _, sizes in sorted(found, key=lambda item: item[0])]


def _changes(
    guards: Collection[Any], usual: dict[Any, int], ends: Mapping[Any, tuple[int, int]]
) -> Iterator[dict[Any, int]]:
    """Each size alone, and then all together, for a guard on an area or a sum."""
    for size, (low, high) in ends.items():
        numbers = (x for guard in guards if size in guard.free_symbols for x in guard.atoms(sympy.Integer))
        named = {int(x) + step for x in numbers for step in (-1, 0, 1)}
        values = sorted({*range(low, low + _SWEPT), *named, *usual.values(), high})
        yield from ({size: value} for value in values if max(low, 2) <= value <= high)
    for eighths in range(9):
        yield {x: min(max(low + (high - low) * eighths // 8, 2), high) for x, (low, high) in ends.items()}


def _holds(guard: Any, values: Mapping[Any, Any]) -> bool:
    try:
        return bool(guard.xreplace(values))
    except (
        ArithmeticError,
        AssertionError,
        TypeError,
    ):  # PyTorch's functions refuse a size that is too small
        return False


def _symbolic_shapes(captured: Captured) -> dict[str, list[Any]]:
    return {
        name: [sympy.Integer(size) if isinstance(size, int) else size.node.expr for size in tensor.shape]
        for name, tensor in captured.inputs.items()
    }


def _asked(captured: Captured, spec: Specialization) -> dict[Any, int | Range]:
    known = dimensions(captured)
    asked = {size: spec.dims[own.name] for size, own in known.items() if own.name in spec.dims}
    for name, shape in _symbolic_shapes(captured).items():
        fixed = spec.constants[name].shape if name in spec.constants else ()
        for size, wanted in zip(shape, captured.shapes.get(name, fixed), strict=False):
            if size in known:
                asked.setdefault(size, wanted)
    return asked


def _ends(size: int | Range) -> tuple[int, int]:
    return (size.low, size.high) if isinstance(size, Range) else (size, size)


def _needs_bounds(
    captured: Captured, unbounded: Mapping[str, Dimension], dims: Mapping[str, int | Range]
) -> CompileError:
    known, failure, flags = dimensions(captured), _guards(captured), []
    tensors = captured.example.tensors if captured.example else {}
    for name, shape in _symbolic_shapes(captured).items():
        sizes, is_open = [], False
        for axis, size in enumerate(shape):
            if (own := known.get(size)) and own.name in unbounded:
                low, given = 1 if own.low <= 2 else own.low, tensors[name].shape[axis] if tensors else 1
                high = max(2 * given, 2 * low, 8)
                low = next((n + 1 for n in range(given - 1, low - 1, -1) if failure(size, n)), low)
                high = next((n - 1 for n in range(given + 1, high + 1) if failure(size, n)), high)
                sizes.append(f"{low}..{high}")
                is_open = True
            else:
                sizes.append(str(dims[own.name] if own else size))
        flags += ["--shape", f"{name}={'x'.join(sizes)}"] * is_open
    return OpenSizesError(
        f"{captured.title} has no upper bound for {' and '.join(map(repr, unbounded))}. Give a range with "
        f"shapes= or --shape, as in:\n  {shlex.join(flags)}",
        flags,
    )
