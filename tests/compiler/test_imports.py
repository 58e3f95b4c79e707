"""Imports follow the flow of a compile, and a refusal does not wait for the back end's."""

import ast
import subprocess
import sys
from pathlib import Path

import cldnnc

ROOT = Path(cldnnc.__file__).parent
# The packages of one line may import those of earlier lines, but not one another.
ORDER = """
    errors limits text threads bundle_file debug
    ir targets bundle
    options reference
    frontends passes
    job layouts primitives
    goldens codegen
    kernels
    memory
    persistent
    plans
    pipeline
    tools tuning
    driver
    cli onnx_backend pytest_plugin
    __init__ __main__
"""
LEVELS = {name: level for level, line in enumerate(ORDER.splitlines()) for name in line.split()}
BACK_END = {"passes", "layouts", "codegen", "kernels", "memory", "persistent", "plans", "pipeline"}


def imports():
    """Each file with its package and a package that it imports, also inside a function."""
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for top, *rest in ((prefix + alias.name).split(".") for alias in node.names):
                    if top == "cldnnc" and rest and rest[0] != own:
                        yield path, own, rest[0]


def test_packages_import_only_earlier_ones():
    assert [(path, other) for path, own, other in imports() if LEVELS[other] >= LEVELS[own]] == []


def test_the_back_end_knows_no_front_end():
    readers = {own for _, own, other in imports() if other in ("frontends", "job", "goldens")}
    assert readers.isdisjoint(BACK_END)


def test_a_model_is_refused_before_the_back_end_is_imported():
    blocked = dict.fromkeys(f"cldnnc.{name}" for name in BACK_END)
    script = f"import sys, cldnnc; sys.modules.update({blocked}); cldnnc.compile({{}}, 'generic')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "it has no primitives" in result.stderr
