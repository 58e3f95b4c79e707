"""Loads the jinja2 templates."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from cldnnc.common.arithmetic import ceil_div

_PACKAGE = Path(__file__).resolve().parents[2]
# An installed package holds its templates; a checkout has them at its top.
TEMPLATE_FOLDERS = (_PACKAGE / "templates", _PACKAGE.parents[1] / "templates")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_FOLDERS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
    )
    environment.globals["ceil_div"] = ceil_div
    return environment


def render(template: str, /, **variables: object) -> str:
    return _environment().get_template(f"{template}.cl.j2").render(variables)


@cache
def spelling() -> Any:
    """The macros of `expressions.cl.j2`."""
    return _environment().get_template("expressions.cl.j2").module
