"""Loads the jinja2 templates."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from cldnnc.backend.codegen.bytecode import BytecodeCache
from cldnnc.common.arithmetic import ceil_div

_PACKAGE = Path(__file__).resolve().parents[2]
# An installed package holds its templates; a checkout has them at its top.
_FOLDERS = (_PACKAGE / "templates", _PACKAGE.parents[1] / "templates")
_SETTINGS: dict[str, Any] = {
    "trim_blocks": True,
    "lstrip_blocks": True,
    "optimized": False,  # folding constants takes longer than it saves
}


@cache
def environment() -> jinja2.Environment:
    loaded = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDERS),
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        bytecode_cache=BytecodeCache(_SETTINGS, Path(__file__).parent),
        **_SETTINGS,
    )
    loaded.globals["ceil_div"] = ceil_div
    return loaded


def render(template: str, /, **variables: object) -> str:
    return environment().get_template(f"{template}.cl.j2").render(variables)


@cache
def spelling() -> Any:
    """The macros of `expressions.cl.j2`."""
    return environment().get_template("expressions.cl.j2").module
