"""Lowers a model with state, once it is known which of its dimensions are the state's next length.

A mask's `total_sequence_length` is `past_sequence_length + sequence_length`. Lowered as that sum, it needs no
check on the device, and attention sees one length.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from cldnnc.errors import CompileError
from cldnnc.frontends.source import Range, RangeSum, Source, Specialization
from cldnnc.frontends.state.links import Links
from cldnnc.frontends.symbolic import as_size
from cldnnc.ir import sizes as sz
from cldnnc.ir.carried import Sum, as_terms, capacity
from cldnnc.ir.expr import Apply
from cldnnc.ir.graph import Graph
from cldnnc.ir.sizes import Dim, Size, Symbol


class _Growth(NamedTuple):
    """Of one axis of a state."""

    now: Symbol
    next: Size
    declared: object  # for that axis of the output


def lower_by_hand(model: Source, spec: Specialization, links: Links) -> Graph:
    """The graph that takes its state as inputs and gives it as outputs."""
    if clash := next((name for name in links if name in spec.constants), None):
        raise CompileError(
            f"--state keeps {clash!r} on the device, and --const makes it a constant; drop one"
        )
    spec = spec.with_implied_dims(model.input_shapes)
    limits = {name: size.high for name, size in spec.dims.items() if isinstance(size, Range)}
    sums = declared_sums(model, spec, links)
    graph = model.lower(_with_sums(spec, sums))
    # Each round leaves fewer ranges.
    while compared := dict(_equal_ranges(graph, links)) or dict(_compared_sums(graph, model, links)):
        limits |= {x.name: x.high for x in graph.ranges if x.name in compared}
        sums = {name: _substituted(own, compared) for name, own in sums.items()} | compared
        graph = model.lower(_with_sums(spec, sums))
    symbols = {x.name: sz.of_symbol(x) for x in graph.ranges}
    found: dict[Size, Sum] = {}
    for name, own in sums.items():
        if all(term in symbols for term, _ in own.terms):
            size = sum((symbols[term] for term, _ in own.terms), sz.ZERO + own.plus)
            most = min(limits.get(name, capacity(size, held_ranges(graph, links))), sz.highest(size))
            if most < sz.lowest(size):
                raise CompileError(f"the dimension {name!r} is {size}, so it needs a range beyond {most}")
            if size not in found or most < found[size].high:
                found[size] = Sum(name, size, most)
    return replace(graph, sums=tuple(x for x in found.values() if x.size not in symbols.values()))


def derived_dimensions(model: Source, links: Links) -> list[str]:
    """Those of the other inputs that seem to follow from the state's length, and so need not be given."""
    shapes = model.input_shapes
    own = {size for name in links for size in shapes[name] or () if isinstance(size, str)}
    declared = {size for output in links.values() for size in model.output_shapes.get(output) or ()}
    users: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        for size in shape or ():
            if isinstance(size, str) and size not in own:
                users.setdefault(size, []).append(name)

    def is_derived(size: str) -> bool:
        is_of_masks = all(_is_mask(name) and (shapes[name] or ())[-1] == size for name in users[size])
        is_total = "total" in size.lower()
        return is_of_masks or is_total or not own.isdisjoint(_addends(size)) or size in declared

    return list(filter(is_derived, users))


def _addends(name: str) -> list[str]:
    return [part.strip() for part in name.split("+")]


def _with_sums(spec: Specialization, sums: Mapping[str, RangeSum]) -> Specialization:
    bounds = {name: own.bounds for name, own in sums.items()}
    return replace(spec, dims={**bounds, **spec.dims}, sums=sums)


def held_ranges(graph: Graph, links: Links) -> list[Symbol]:
    """Those that only the state has."""
    passed = {size for name, tensor in graph.inputs.items() if name not in links for size in tensor.sizes}
    return [symbol for symbol in graph.ranges if sz.of_symbol(symbol) not in passed]


def declared_sums(model: Source, spec: Specialization, links: Links) -> dict[str, RangeSum]:
    """By what the model's names say, and by what its first layer does to the state."""
    of_inputs = {size for shape in model.input_shapes.values() for size in shape or ()}
    names = [*derived_dimensions(model, links), *(name for name in spec.dims if name not in of_inputs)]
    names = [name for name in names if not isinstance(spec.dims.get(name), int)]
    if not names:
        return {}
    cone = _first_layer(model, spec, links, names)
    growths, sums = list(_growths(cone, model, links)), {}
    for name in names:
        parts = _addends(name)
        # Optimum writes `past_sequence_length + 1` however many tokens come.
        own = [x for x in growths if x.declared == name or (x.now.name in parts and parts[-1] == "1")]
        is_literal = not own or (parts[-1] != "1" and not _as_sum(own[0].next))
        if is_literal and (spelled := _spelled(parts, spec)):
            sums[name] = spelled
        elif growth := next(iter(own or (() if name in spec.dims else growths)), None):
            is_circular = any(symbol.name == name for symbol in sz.symbols_of([growth.next]))
            found = _as_sum(_with_tokens(growth.now, name, cone, links) if is_circular else growth.next)
            if found and name not in dict(found.terms):
                sums[name] = found
    return sums


def _with_tokens(past: Symbol, name: str, graph: Graph, links: Links) -> Size | None:
    """For an operator that takes its cache's next length from the mask: the past and the tokens that come."""
    passed = {own: x.sizes for own, x in graph.inputs.items() if own not in links and x.rank > 1}
    tokens = [sizes[1] for sizes in passed.values() if name not in map(repr, sizes)]
    is_of_masks = all(_is_mask(own) for own, sizes in passed.items() if name in map(repr, sizes))
    return sz.of_symbol(past) + tokens[0] if tokens and is_of_masks else None


def _is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _first_layer(model: Source, spec: Specialization, links: Links, open_dims: list[str]) -> Graph:
    """Lowers only what one state of each shape needs, with the `open_dims` as ranges of their own."""
    shapes = model.input_shapes
    firsts = {tuple(shapes[name] or ()): output for name, output in [*links.items()][::-1] if output != name}
    most = 1 + sum(size.high if isinstance(size, Range) else size for size in spec.dims.values())
    dims = {**dict.fromkeys(open_dims, Range(1, most + 1, 1)), **spec.dims}
    lengths = {layer: length for layer, length in spec.max_lengths.items() if layer == "*"}
    with suppress(CompileError):
        return model.lower(replace(spec, dims=dims, outputs=list(firsts.values()), max_lengths=lengths))
    return model.lower(replace(spec, dims=dims))  # the whole model says what is wrong, if anything is


def _growths(graph: Graph, model: Source, links: Links) -> Iterator[_Growth]:
    for name, output in links.items():
        if output != name and name in graph.inputs and output in graph.outputs:
            past, present = graph.inputs[name].sizes, graph.outputs[output].sizes
            declared = model.output_shapes.get(output) or [None] * len(present)
            for now, later, own in zip(past, present, declared, strict=False):
                if (
                    isinstance(now, Dim)
                    and len(now.symbols) == 1
                    and now.symbols[0] in sz.symbols_of([later])
                ):
                    yield from [_Growth(now.symbols[0], later, own)] * (not sz.same(now, later))


def _as_sum(size: Size | None) -> RangeSum | None:
    if size is None or (found := as_terms(size)) is None:
        return None
    return RangeSum(tuple((x.name, Range(x.low, x.high, x.typical)) for x in found[0]), found[1])


def _spelled(parts: list[str], spec: Specialization) -> RangeSum | None:
    """From a name such as `past + tokens`."""
    sizes = [int(part) if part.isdecimal() else spec.dims.get(part) for part in parts]
    if len(parts) < 2 or None in sizes:
        return None
    terms = tuple((name, size) for name, size in zip(parts, sizes, strict=True) if isinstance(size, Range))
    return RangeSum(terms, sum(size for size in sizes if isinstance(size, int))) if terms else None


def _substituted(own: RangeSum, known: Mapping[str, RangeSum]) -> RangeSum:
    parts = [known.get(term[0], RangeSum((term,), 0)) for term in own.terms]
    return RangeSum(tuple(term for x in parts for term in x.terms), own.plus + sum(x.plus for x in parts))


def _differences(graph: Graph) -> set[Dim]:
    """Between sizes that a run checks to be equal, with either sign."""
    terms = (term for check in graph.checks for term in graph.producers[check].subexpressions())
    tests = (term.arguments for term in terms if isinstance(term, Apply) and term.function == "eq")
    found = {size for size, other in (map(as_size, pair) for pair in tests) if other == 0}
    return {x for size in found if isinstance(size, Dim) for x in (size, -size) if isinstance(x, Dim)}


def _is_multiple(size: Dim, one: Symbol, other: Symbol) -> bool:
    """Of the difference of two ranges, as when a reshape compares its numbers of elements."""
    factors = (
        [(tuple(x for x in term if x is not own), n) for term, n in size.terms if own in term]
        for own in (one, other)
    )
    first, second = map(dict, factors)
    return 2 * len(first) == len(size.terms) and first == {term: -n for term, n in second.items()}


def _equal_ranges(graph: Graph, links: Links) -> Iterator[tuple[str, RangeSum]]:
    """The state's ranges that the graph checks against others, as it does where axes have no names."""
    held = held_ranges(graph, links)
    # The first of a group stands for all, and is an input's if any is.
    groups = {x: [x] for x in sorted(graph.ranges, key=lambda symbol: symbol in held)}
    for size in _differences(graph):
        for one, other in combinations([x for x in groups if x in size.symbols], 2):
            if (
                other in held
                and (one.low, one.high) == (other.low, other.high)
                and _is_multiple(size, one, other)
            ):
                joined = [x for x in groups if x in (*groups[one], *groups[other])]
                groups |= dict.fromkeys(joined, joined)
    for symbol in held:
        if (first := groups[symbol][0]) is not symbol and (found := _as_sum(sz.of_symbol(first))):
            yield symbol.name, found


def _compared_sums(graph: Graph, model: Source, links: Links) -> Iterator[tuple[str, RangeSum]]:
    """The ranges of masks that the graph goes on to check against the state's next length."""
    checked = _differences(graph)
    of_state = sz.symbols_of(
        size for name in links if name in graph.inputs for size in graph.inputs[name].sizes
    )
    for later in dict.fromkeys(growth.next for growth in _growths(graph, model, links)):
        for symbol in graph.ranges:
            is_free = symbol not in of_state and symbol not in sz.symbols_of([later])
            if is_free and sz.of_symbol(symbol) - later in checked and (found := _as_sum(later)):
                yield symbol.name, found
                return
