"""`--expected` with `--weights`. Such outputs are the float model's, which no sound device would match."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from cldnnc.api import arguments
from cldnnc.common.log import log
from cldnnc.errors import CompileError
from cldnnc.goldens.self_test import SelfTest
from cldnnc.ir import ops
from cldnnc.ir.graph import Graph

# Relative errors that rounding the weights hardly explains.
_SUSPECT = {"int8": 0.1, "int4": 0.5}


def binding(answers: Mapping[str, Any], graph: Graph, tolerated: Container[str]) -> dict[str, Any]:
    """Those that the self-test takes: where the user has set a tolerance, or the reference cannot run."""
    arguments.require_known("output", answers, graph.outputs, "; check the names in --expected")
    has_custom_kernel = any(isinstance(node.op, ops.Custom) for node in graph.nodes)
    return {name: values for name, values in answers.items() if has_custom_kernel or name in tolerated}


def tell_distance(test: SelfTest, answers: Mapping[str, Any], weights: str) -> None:
    for name, own in test.outputs.items():
        if name not in answers:
            continue
        given = np.asarray(answers[name])
        if given.dtype.kind not in "biuf":
            raise CompileError(f"the expected {name!r} must be numbers, not {given.dtype}")
        if given.shape != own.shape:
            raise CompileError(
                f"the expected {name!r} has shape {given.shape}, but the output has {own.shape}"
            )
        wanted = (given if own.positions is None else given.flat[own.positions]).astype(np.float64)
        with np.errstate(all="ignore"):
            gaps = np.where(own.values == wanted, 0, own.values - wanted)
            error = np.linalg.norm(gaps) / max(float(np.linalg.norm(wanted[np.isfinite(wanted)])), 1e-30)
        (log.info if error <= _SUSPECT[weights] else log.warning)(
            "with %s weights, the output %r has a relative error of %.2g against --expected; the self-test "
            "holds the result of those weights", weights, name, error,
        )  # fmt: skip
