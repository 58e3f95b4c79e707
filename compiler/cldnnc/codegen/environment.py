"""Loads the jinja2 templates."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def _environment() -> jinja2.Environment:
    # An installed package holds its templates; a checkout has them at its top.
    loader = jinja2.FileSystemLoader([_PACKAGE / "templates", _PACKAGE.parents[1] / "templates"])
    return jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def render(template: str, /, **variables: object) -> str:
    return _environment().get_template(f"{template}.cl.j2").render(variables)


@cache
def spelling() -> Any:
    """The macros of `expressions.cl.j2`."""
    return _environment().get_template("expressions.cl.j2").module
