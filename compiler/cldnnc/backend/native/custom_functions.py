"""Rewrites a user's preprocessed source, so that its functions are told which work-item they run for.

An image has no writable data, so the work-item is a further parameter of each function that may ask for it.
"""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from cldnnc.backend.native.toolchain import NativeError

_TOKEN = re.compile(
    r"""(?P<space>(?:^[ \t]*\#.*|\s)*)
        (?P<text>"(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \.?\d(?:[eEpP][+-]|[\w.])* | \w+ | \S | \Z)""",
    re.MULTILINE | re.VERBOSE,
)
_DOUBLE = re.compile(r"(?=.*[.eE])[\d.]+([eE][+-]?\d+)?|0[xX].*[pP][+-]?\d+")
_NOT_FUNCTIONS = re.compile(r"_*(attribute|typeof|Static_assert|Alignas)_*")
_ITEM_FUNCTIONS = {
    "get_work_dim", "get_global_size", "get_global_id", "get_global_offset", "get_local_size", "get_local_id",
    "get_num_groups", "get_group_id",
}  # fmt: skip
_OBSTACLES = {
    "it has __local memory": {"local", "__local"},
    "it has a barrier": {"barrier(", "work_group_barrier(", "sub_group_barrier("},
    "it holds asm": {"asm", "__asm", "__asm__"},
    "it allocates on the stack": {"__builtin_alloca(", "__builtin_alloca_with_align("},
}


class _Function(NamedTuple):
    """A prototype or a definition, as positions among the tokens."""

    start: int
    name: int
    end: int


def rewritten(source: str, kernel: str, has_float_constants: bool) -> str:
    """Leaves out the functions that `kernel` does not reach. Lines keep their numbers."""
    spaces, tokens = map(list, zip(*_TOKEN.findall(source), strict=True))
    functions = list(_functions(tokens))
    calls: dict[str, set[str]] = {}
    for start, name, end in functions:
        called = (tokens[at] for at in range(start, end - 1) if at != name and tokens[at + 1] == "(")
        calls.setdefault(tokens[name], set()).update(called)
    reached, askers = _callees_first(kernel, calls), {*_ITEM_FUNCTIONS, kernel}
    askers.update(name for name in reached if calls.get(name, set()) & askers)

    for start, name, end in functions:
        if tokens[name] not in reached:
            tokens[start:end] = [""] * (end - start)
            spaces[start + 1 : end] = (re.sub(r"#\s*pragma.*", "", each) for each in spaces[start + 1 : end])
    words = {*tokens, *(f"{name}(" for name in reached)}
    for cause, signs in _OBSTACLES.items():
        if words & signs:
            raise NativeError(cause)

    declared = {function.name for function in functions}
    for at, token in enumerate(tokens):
        if token in askers and tokens[at + 1] == "(":
            if tokens[at + 2 : at + 4] == ["void", ")"]:
                tokens[at + 2] = ""
            item = "const cldnn_Item cldnn_item" if at in declared else "cldnn_item"
            tokens[at + 1] += item + ("" if tokens[at + 2] in ("", ")") else ", ")
        elif token in ("kernel", "__kernel"):
            tokens[at] += " __attribute__((always_inline))"
        elif has_float_constants and _DOUBLE.fullmatch(token):
            tokens[at] += "f"
        if token.endswith("_entry"):  # by which the linker knows an entry point
            tokens[at] += "_"
    return "".join(space + token for space, token in zip(spaces, tokens, strict=True))


def _functions(tokens: list[str]) -> Iterator[_Function]:
    depth, start, name, is_data = 0, 0, 0, False
    for at, token in enumerate(tokens):
        if depth == 0 and token == "(" and not (name or is_data or _NOT_FUNCTIONS.fullmatch(tokens[at - 1])):
            name = at - 1
        is_data |= depth == 0 and token in ("=", "typedef")
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth == 0 and (token == ";" or (token == "}" and name)):
            if name:
                yield _Function(start, name, at + 1)
            start, name, is_data = at + 1, 0, False


def _callees_first(kernel: str, calls: dict[str, set[str]]) -> list[str]:
    reached, pending = dict[str, set[str]](), [kernel]
    while pending:
        if (name := pending.pop()) not in reached:
            reached[name] = calls.get(name, set())
            pending += sorted(reached[name])
    try:
        return list(TopologicalSorter(reached).static_order())
    except CycleError as error:
        raise NativeError(f"its function {min(error.args[1])!r} is recursive") from None
