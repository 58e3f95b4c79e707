"""Finds the first fused group whose result on the device differs from the model's."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping

import cldnnrt
from cldnnc.api import arguments
from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import lay_out
from cldnnc.backend.targets import find_target
from cldnnc.common.log import log
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph
from cldnnc.tools.comparison import Comparison
from cldnnc.tools.layerwise import device_results, expected_from, key_of, layers_of
from cldnnc.tools.loading import load_partly_joined, load_stepwise
from cldnnrt.format import Contents, Plan


def blame(
    contents: Contents,
    plan: Plan,
    model: cldnnrt.Model,
    graph: Graph,
    inputs: Mapping[str, Array],
    is_wrong: Callable[[cldnnrt.Model], object],
) -> str:
    """Says which layer is at fault, where `is_wrong` holds for `model`, which runs `plan`."""
    with load_stepwise(contents, plan, model) as divided:
        if not plan.stepwise or is_wrong(divided):
            return first_divergence(divided, plan, graph, inputs)

    def fails_with(count: int) -> bool:
        log.debug("joining the first %d of %d kernels", count, len(plan.stepwise))
        with load_partly_joined(contents, plan, model, count) as mixed:
            return bool(is_wrong(mixed))

    step = bisect_left(range(1, len(plan.stepwise)), True, key=fails_with)
    group = next(group for group in plan.groups if step < group.end_launch)
    return (
        f"first diverging layer: {layers_of(group)}: the outputs go wrong once it is joined with the layers "
        "before it, and are right with a launch for each; compile with --no-persistent"
    )


def first_divergence(model: cldnnrt.Model, plan: Plan, graph: Graph, inputs: Mapping[str, Array]) -> str:
    """`model` runs `plan` with a launch for each kernel; `graph` is the unoptimised model."""
    results = device_results(model, plan, inputs)
    expected = expected_from(results, graph, graph.nodes, inputs, plan.precision)
    if results.keys() - expected.keys():  # tensors that only fusion brings about
        options = Options(arguments.precision(plan.precision), keep_f32=("*",))
        fused = lay_out(graph, find_target(plan.target), options)
        nodes = dict.fromkeys([*fused.graph.nodes, *fused.nodes])
        expected = expected_from(results, fused.graph, nodes, inputs, plan.precision) | expected
    unchecked: list[str] = []
    for group in plan.groups:
        if (key := key_of(group)) is None or key not in expected:
            unchecked += group.layers
            continue
        if difference := Comparison(results[key], expected[key]).difference:
            doubt = f" (or the unchecked {unchecked} before it)" if unchecked else ""
            return f"first diverging layer: {layers_of(group)}{doubt}: its result {difference}"
        unchecked = []
    if unchecked:
        return f"first diverging layer: probably among {unchecked}, which cannot be compared"
    return "no layer diverges from the compiler's reference when each is run by itself"
