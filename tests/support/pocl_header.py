"""PoCL's wheel parses 14,000 declarations for each program, which takes longer than a small program does."""

import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_WHEEL, _WHEEL_VERSION = "pocl_binary_distribution", "3.0-rc2"
_GUARD = "_OPENCL_H_"
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DIRECTIVE_OR_DECLARATION = re.compile(r"#(?:.*\\\n)*.*|[^#;\s][^#;]*;")


def is_used_by(device):
    return device.driver_version.startswith(_WHEEL_VERSION) and find_spec(_WHEEL) is not None


@cache
def _pieces():
    """The header's directives and declarations, each with the function that it declares."""
    (path,) = Path(find_spec(_WHEEL).origin).parent.rglob("opencl-c.h")
    text = _COMMENT.sub("", path.read_text(encoding="utf-8")).replace(_GUARD, "TRIMMED_HEADER")
    pieces = _DIRECTIVE_OR_DECLARATION.findall(text.replace('#include "opencl-c-base.h"', ""))
    return [(None if x[0] == "#" else x.partition("(")[0].split()[-1], x) for x in pieces]


def trimmed(program):
    """With only those of PoCL's own declarations that its source names."""
    words = {None, *re.findall(r"\w+", program.source)}
    header = "\n".join(text for name, text in _pieces() if name in words)
    return replace(
        program, source=f"{header}\n#line 1\n{program.source}", options=f"{program.options} -D{_GUARD}"
    )
