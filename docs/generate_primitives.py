"""Writes primitives.md from the primitives' definitions: `python docs/generate_primitives.py`."""

from __future__ import annotations

import inspect
import json
from pathlib import Path
from typing import Any

from cldnnc.frontends.topology import json_schema
from cldnnc.frontends.topology.primitive import TYPES, Primitive, inputs_of
from cldnnc.ir.layout import FORMATS

PAGE = Path(__file__).with_name("primitives.md")
INTRODUCTION = """\
# Primitives

<!-- Written by generate_primitives.py from the primitives' definitions. Edit those. -->

Every primitive has an `id`, a `type` and `inputs`; inputs in brackets are optional. In Python, `batch_norm`
is `cldnnc.primitives.BatchNorm`, with the same keys. [The topology format](topology.md) explains axes,
windows, padding and formats.
"""


def _kind(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return "topology" if schema["$ref"].endswith("Topology") else "object"
    if schema.get("title") in ("axis", "size", "numbers"):
        return str(schema["title"])
    if "anyOf" in schema:
        options = [option for option in schema["anyOf"] if option.get("type") != "null"]
        item = _kind(options[0])
        if len(options) == 1:
            return item
        return (
            item.replace(", or a list", ", or a list of those or of pairs")
            if "list" in item
            else f"{item}, or a list"
        )
    if "enum" in schema:
        is_format = set(FORMATS) <= set(schema["enum"])
        return (
            "[format](topology.md#formats)"
            if is_format
            else ", ".join(f"`{name}`" for name in schema["enum"])
        )
    if schema["type"] == "array":
        return f"list, each {_kind(schema['items'])}"
    bounds = {"minimum": "≥", "exclusiveMinimum": ">"}
    shown = [f" {sign} {schema[key]}" for key, sign in bounds.items() if key in schema]
    return str(schema["type"]) + "".join(shown)


def _default(schema: dict[str, Any]) -> str:
    value = schema.get("default")
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "required" if "default" not in schema else "" if value in (None, []) else f"`{json.dumps(value)}`"


def _section(name: str, kind: type[Primitive], definition: dict[str, Any]) -> str:
    inherited = {key for base in kind.__bases__ for key in getattr(base, "model_fields", ())}
    keys = [key for key in definition["properties"] if key not in Primitive.model_fields]
    rows = [
        f"| `{key}` | {_kind(definition['properties'][key])} | {_default(definition['properties'][key])} |\n"
        for key in sorted(keys, key=inherited.__contains__)
    ]
    table = "\n| Key | Value | Default |\n|---|---|---|\n" + "".join(rows) if rows else ""
    return f"\n## {name}\n\nInputs: {inputs_of(kind)}.\n\n{inspect.getdoc(kind)}\n{table}"


def page() -> str:
    definitions, names = json_schema()["$defs"], sorted(TYPES)
    index = ",\n".join(f"[{name}](#{name})" for name in names)
    sections = (_section(name, TYPES[name], definitions[TYPES[name].__name__]) for name in names)
    return f"{INTRODUCTION}\n{index}\n{''.join(sections)}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
