"""Which output feeds which input, from patterns such as `present.*=past_key_values.*`."""

import re
from collections.abc import Collection, Mapping

from cldnnc.common.spelling import suggestion
from cldnnc.errors import CompileError
from cldnnc.frontends.source import Source

Links = Mapping[str, str]  # for each input that is state, the tensor that feeds it, or its own name
_LISTED_NAMES = 6


def find_links(patterns: Mapping[str, str], model: Source) -> Links:
    """In the order of the inputs. A pattern that feeds itself wins over the others."""
    inputs = model.input_shapes
    kept = {name for own, fed in patterns.items() if own == fed for name in _matches(own, inputs, "input")}
    found = {name: name for name in kept}
    for source, target in patterns.items():
        if source == target:
            continue
        if source.count("*") != target.count("*"):
            raise CompileError(f"--state {_shown(source, target)} needs as many * on both sides")
        is_inner = not _matching(source, model.output_shapes) and _matching(source, model.tensor_names)
        matches = _matches(source, model.tensor_names if is_inner else model.output_shapes, "output")
        fed = {_filled(target, parts): name for name, parts in matches.items()}
        # A wildcard may also match outputs that feed nothing, which are then returned.
        if not fed.keys() & inputs.keys():
            name, output = next(iter(fed.items()))
            raise CompileError(
                f"--state {_shown(source, target)} feeds {output!r} to {name!r}, which is no input"
                f"{suggestion(name, inputs) or _listing('input', inputs)}"
            )
        for name, output in fed.items():
            if name in inputs and found.setdefault(name, output) != output and name not in kept:
                raise CompileError(f"--state feeds both {found[name]!r} and {output!r} to {name!r}")
    return {name: found[name] for name in inputs if name in found}


def state_outputs(patterns: Mapping[str, str], model: Source) -> set[str]:
    """The outputs that are not returned: those that feed an input, or would if it were not kept."""
    return {
        name
        for source, target in patterns.items()
        if source != target
        for name, parts in _matching(source, model.output_shapes).items()
        if _filled(target, parts) in model.input_shapes
    }


def _matching(pattern: str, names: Collection[str]) -> dict[str, tuple[str, ...]]:
    """With the text that each * stands for."""
    expression = re.compile("(.*?)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    return {name: match.groups() for name in names if (match := expression.fullmatch(name))}


def _matches(pattern: str, names: Collection[str], kind: str) -> dict[str, tuple[str, ...]]:
    if not (found := _matching(pattern, names)):
        advice = suggestion(pattern, names) or _listing(kind, names)
        raise CompileError(f"--state: the model has no {kind} that matches {pattern!r}{advice}")
    return found


def _filled(pattern: str, parts: tuple[str, ...]) -> str:
    return "".join(text + part for text, part in zip(pattern.split("*"), (*parts, ""), strict=True))


def _shown(source: str, target: str) -> str:
    return repr(f"{source}={target}")


def _listing(kind: str, names: Collection[str]) -> str:
    return f"; its {kind}s begin with {', '.join(map(repr, list(names)[:_LISTED_NAMES]))}" if names else ""
