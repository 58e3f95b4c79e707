"""`cldnnc.compile`: reads a model, and builds a plan for each target and set of dimensions."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cldnnc.bundle import Bundle
from cldnnc.frontends.request import Request, Source
from cldnnc.ir.graph import Graph
from cldnnc.options import Options, Precision
from cldnnc.pipeline import build_plan, lay_out
from cldnnc.plans.pool import Pool
from cldnnc.targets import Target, find_target
from cldnnrt.format import Contents


def compile(
    source: Any,
    target: str | Sequence[str] = "auto",
    precision: Precision = "native",
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    optimize: bool = True,
) -> Bundle:
    targets = [find_target(name) for name in ([target] if isinstance(target, str | Target) else target)]
    model = _read(source)
    sizes = {name: [size] if isinstance(size, int) else list(size) for name, size in (dims or {}).items()}
    fixed = {name: tuple(shape) for name, shape in (shapes or {}).items()}
    combinations = [dict(zip(sizes, chosen, strict=True)) for chosen in itertools.product(*sizes.values())]
    graphs = [(chosen, model.lower(Request(chosen, fixed, outputs))) for chosen in combinations]
    return compile_graphs(graphs, targets, Options(precision, optimize))


def compile_graphs(
    graphs: Sequence[tuple[Mapping[str, int], Graph]], targets: Sequence[Target], options: Options
) -> Bundle:
    """A bundle of lowered graphs, each with the dimensions that it was lowered for."""
    pool = Pool()
    plans = [
        build_plan(lay_out(graph, target, options), dims, pool)
        for target in targets
        for dims, graph in graphs
    ]
    return Bundle(Contents(tuple(plans), tuple(pool.programs), tuple(pool.blobs), graphs[0][1].metadata))


def _read(source: Any) -> Source:
    is_path = isinstance(source, str | os.PathLike)
    if Path(source).suffix.lower() != ".json" if is_path else type(source).__name__ == "ModelProto":
        from cldnnc.frontends import onnx

        return onnx.read(Path(source) if is_path else source)
    from cldnnc.frontends import topology

    return topology.read(Path(source) if is_path else source)
