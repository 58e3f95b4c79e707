"""Reads a topology's JSON file."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from cldnnc.common import limits
from cldnnc.errors import CompileError
from cldnnc.frontends.problems import Problems
from cldnnc.frontends.topology.size import TOO_MANY_BYTES, TOO_MANY_PRIMITIVES, file_fault


def read_document(path: Path, problems: Problems) -> Any:
    """The file's value. Keys that appear twice are added to `problems`; other faults are raised."""
    objects = 0

    def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal objects
        objects += 1
        if objects > 2 * limits.MAX_PRIMITIVES:  # branches are objects too
            raise CompileError(f"{path}: {TOO_MANY_PRIMITIVES}")
        made = dict(pairs)
        if len(made) < len(pairs):
            for key, count in Counter(key for key, _ in pairs).items():
                if count > 1:
                    place = repr(made["id"]) if isinstance(made.get("id"), str) else ""
                    problems.add(place, f"duplicate key {key!r}: it appears {count} times in one object")
        return made

    try:
        return json.loads(_content(path), object_pairs_hook=make_object)
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except json.JSONDecodeError as error:
        cause = _syntax_fault(error)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"line {line}: this is not UTF-8 text; save the file as UTF-8"
    except RecursionError:
        cause = (
            f"its lists and objects are nested too deeply; the limits are {limits.MAX_RANK} axes "
            f"and {limits.MAX_BRANCH_DEPTH} levels of conditions"
        )
    except ValueError:
        cause = "it holds a number with thousands of digits"
    raise CompileError(f"{path}: {cause}")


def _content(path: Path) -> bytes:
    if path.stat().st_size > limits.MAX_TOPOLOGY_BYTES:
        raise CompileError(f"{path}: {TOO_MANY_BYTES}")
    with path.open("rb") as file:  # a pipe has no size
        content = file.read(limits.MAX_TOPOLOGY_BYTES + 1)
    if fault := file_fault(content):
        raise CompileError(f"{path}: {fault}")
    return content


def _syntax_fault(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1000]
    cause = f"not valid JSON ({error.msg.removesuffix(' at')})"
    if not before and not rest:
        return "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        cause = "JSON allows no comments"
    elif re.match(r",\s*[]}]", rest) or (before.endswith(",") and rest.startswith(("]", "}"))):
        cause = "JSON allows no trailing comma"
        if not rest.startswith(","):
            error = json.JSONDecodeError(cause, error.doc, len(before) - 1)
    elif rest.startswith(tuple("'\u2018\u201c")):
        cause = 'JSON needs straight double quotes (") around text'
    elif rest.startswith("\\"):
        cause = "a backslash starts an escape in JSON; write paths with /"
    elif not rest:
        cause = "the file ends before the JSON is complete"
    return f"line {error.lineno}, column {error.colno}: {cause}"
