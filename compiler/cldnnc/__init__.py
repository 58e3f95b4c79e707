"""An ahead-of-time compiler from neural networks to self-contained OpenCL bundles."""

import cldnnrt  # noqa: F401, I001 (first, for it sets up Ctrl-C and the pools of threads)
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cldnnc import primitives
    from cldnnc.bundle import Bundle
    from cldnnc.driver import compile
    from cldnnc.errors import CompileError
    from cldnnc.frontends.topology import Topology
    from cldnnc.memory.packer import plan_offsets

__all__ = ["Bundle", "CompileError", "Topology", "compile", "plan_offsets", "primitives"]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Bundle": "bundle",
    "CompileError": "errors",
    "Topology": "frontends.topology",
    "compile": "driver",
    "plan_offsets": "memory.packer",
}


def __getattr__(name: str) -> object:
    if name == "primitives":
        return import_module("cldnnc.primitives")
    if name not in _HOMES:
        raise AttributeError(f"module 'cldnnc' has no attribute {name!r}")
    return getattr(import_module(f"cldnnc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
