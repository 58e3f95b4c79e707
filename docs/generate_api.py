"""Writes api.md from the docstrings of the public API: `python docs/generate_api.py`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cldnnc
import cldnnrt
from cldnnc import onnx_backend, pytest_plugin
from cldnnrt.selftest import Report

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# The Python API

<!-- Written by generate_api.py from the docstrings. Edit those. -->

[`cldnnc`](#cldnnc) compiles, and [`cldnnrt`](#cldnnrt) runs. There is also a
[backend for ONNX's tests](#cldnnconnx_backend) and a [fixture for pytest](#the-pytest-fixture).
The classes of `cldnnc.primitives` have [their own page](primitives.md).
"""
_LINE_LENGTH = 110
_TABLE_HEADS = {"Args": "Argument", "Attributes": "Attribute"}


def _table(section: re.Match[str]) -> str:
    """An entry is `name, name: text`, and its further lines are indented more."""
    rows = [f"| {_TABLE_HEADS[section[1]]} | Meaning |", "|---|---|"]
    for entry in re.sub(r"\n {8}", " ", section[2]).splitlines():
        names, text = entry.strip().split(": ", 1)
        rows.append(f"| `{names.replace(', ', '`, `')}` | {text} |")
    return "\n".join(rows)


def _text(item: object) -> str:
    if not item.__doc__:  # not inspect.getdoc, which would take a base class's
        raise ValueError(f"{item} has no docstring")
    sections = rf"^({'|'.join(_TABLE_HEADS)}):\n( .*(?:\n .*)*)"
    return re.sub(sections, _table, inspect.cleandoc(item.__doc__), flags=re.MULTILINE)


def _call(name: str, function: Any) -> str:
    """Without annotations, which name internal types."""
    signature = inspect.signature(function)
    bare = [item.replace(annotation=item.empty) for item in signature.parameters.values()]
    return f"{name}{inspect.Signature([item for item in bare if item.name != 'self'])}"


def _function(name: str, function: Any) -> str:
    call, lines = _call(name, function), []
    while len(call) > _LINE_LENGTH:
        end = call.rindex(", ", 0, _LINE_LENGTH)
        lines.append(call[: end + 1])
        call = " " * len(name) + call[end + 1 :]
    return "\n".join([f"### {name}\n", "```py", *lines, call, "```\n", _text(function)])


def _members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield f"| `{name}` | {' '.join(_text(member).split())} |"
        elif inspect.isroutine(member):
            method = getattr(kind, name)
            yield f"| `{_call(name, method)}` | {' '.join(_text(method).split())} |"


def _class(name: str, kind: type) -> str:
    # Callers make an Engine from arguments. They are handed the others, or make them empty.
    made = [f"```py\n{_call(name, kind)}\n```"] if kind is cldnnrt.Engine else []
    rows = list(_members(kind))
    table = ["\n".join(["| Member | Meaning |", "|---|---|", *rows])] if rows else []
    return "\n\n".join([f"### {name}", *made, _text(kind), *table])


def _package(package: Any) -> Iterator[str]:
    items = {f"{package.__name__}.{name}": getattr(package, name) for name in package.__all__}
    classes = {name: item for name, item in items.items() if inspect.isclass(item)}
    errors = {name: item for name, item in classes.items() if issubclass(item, Exception)}
    yield f"## {package.__name__}\n\n{_text(package)}"
    yield from (_function(name, item) for name, item in items.items() if inspect.isfunction(item))
    yield from (_class(name, item) for name, item in classes.items() if name not in errors)
    if package is cldnnrt:
        yield _class("Report", Report)
    rows = [
        f"| `{name}` | `{item.__base__.__name__}` | {_text(item)} |"
        for name, item in sorted(errors.items(), key=lambda error: len(error[1].__mro__))
    ]
    yield "\n".join(
        [f"### Errors of {package.__name__}\n", "| Error | Base | Meaning |", "|---|---|---|", *rows]
    )


def page() -> str:
    sections = [
        *_package(cldnnc),
        *_package(cldnnrt),
        f"## cldnnc.onnx_backend\n\n{_text(onnx_backend)}",
        _class("CldnncBackend", onnx_backend.CldnncBackend),
        f"## The pytest fixture\n\n{_text(pytest_plugin)} Its type is `cldnnc.pytest_plugin.BundleGolden`.",
        _function("bundle_golden", pytest_plugin.BundleGolden.__call__),
    ]
    return "\n".join([INTRODUCTION, "\n\n".join(sections), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
