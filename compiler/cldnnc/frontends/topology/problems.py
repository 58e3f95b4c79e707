"""Collects what is wrong with a topology, so that one message can say all of it."""

from __future__ import annotations

import difflib
import heapq
import itertools
import re
import reprlib
from collections.abc import Iterable, Iterator

from pydantic import BaseModel, ValidationError

from cldnnc.errors import CompileError

_MOST_PROBLEMS = 100
_MOST_CANDIDATES = 5000
# What other frameworks' words mean here. The nearest spelling would mislead: `tanh` is not `tan`.
_SYNONYMS = {
    "tanh": "hyperbolic_tan", "sigmoid": "logistic", "leaky_relu": "relu_negative_slope",
    "leakyrelu": "relu_negative_slope", "prelu": "relu_negative_slope", "relu6": "clamp", "clip": "clamp",
    "softplus": "softrelu", "add": "sum", "mul": "prod", "avg": "average", "conv": "convolution",
    "dense": "fully_connected", "input": "input_layout", "transpose": "permute",
    "nchw": "bfyx", "nhwc": "byxf",
}  # fmt: skip


class Problems:
    def __init__(self, origin: str, found: Iterable[str] = ()) -> None:
        self.origin = origin
        self.found = list(found)

    def add(self, place: str, cause: str) -> None:
        self.found.append(f"{place}: {cause}" if place else cause)
        if len(self.found) >= _MOST_PROBLEMS:
            self.raise_any()

    def raise_any(self) -> None:
        if len(self.found) == 1:
            raise CompileError(f"{self.origin}: {self.found[0]}")
        if self.found:
            count = f"at least {_MOST_PROBLEMS}" if len(self.found) >= _MOST_PROBLEMS else len(self.found)
            raise CompileError("\n  ".join([f"{self.origin} has {count} problems:", *self.found]))


def suggestion(name: str, candidates: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of a few."""

    def pairs(text: str) -> set[tuple[str, str]]:
        return set(itertools.pairwise(text[:100].lower()))

    known = list(itertools.islice(candidates, _MOST_CANDIDATES))
    if (synonym := _SYNONYMS.get(name.lower())) in known:
        return f"; did you mean {synonym!r}?"
    wanted = pairs(name)
    # difflib is too slow for thousands of names.
    likely = heapq.nsmallest(60, known, key=lambda candidate: len(pairs(candidate) ^ wanted))
    by_spelling = {candidate[:100].lower(): candidate for candidate in likely}
    for nearest in difflib.get_close_matches(name[:100].lower(), by_spelling, n=1):
        return f"; did you mean {by_spelling[nearest]!r}?"
    return f"; the choices are {', '.join(map(repr, known))}" if 0 < len(known) <= 50 else ""


def explain(error: ValidationError, model: type[BaseModel]) -> Iterator[str]:
    """pydantic's findings, in the topology's words."""
    for detail in error.errors(include_url=False):
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])
        key, given = "".join(steps).removeprefix("."), detail["input"]
        match detail["type"]:
            case "extra_forbidden":
                keys = [field.alias or name for name, field in model.model_fields.items()]
                yield f"unknown key {key!r}{suggestion(key, keys) if len(detail['loc']) == 1 else ''}"
            case "missing":
                yield f"the key {key!r} is missing"
            case "literal_error" if isinstance(given, str) and "'" in detail["ctx"]["expected"]:
                choices = re.findall(r"'(\w+)'", detail["ctx"]["expected"])
                yield f"unknown {key} {reprlib.repr(given)}{suggestion(given, choices)}"
            case "value_error":
                cause = detail["ctx"]["error"]
                cause = cause.errors()[0]["msg"] if isinstance(cause, ValidationError) else cause
                yield f"{key}: {cause}" if key else str(cause)
            case _:
                demand = detail["msg"].removeprefix("Input ").replace("tuple", "list").replace("Tuple", "it")
                demand = "should be a whole number" if detail["type"] == "int_from_float" else demand
                yield f"{key} {demand}, but is {reprlib.repr(given)}"
