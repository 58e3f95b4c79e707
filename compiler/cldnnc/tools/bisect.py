"""Finds the first fused group whose result on the device differs from the model's."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import cldnnrt
from cldnnc import debug
from cldnnc.goldens.tolerances import Reference, reference_outputs
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph, Node, Output
from cldnnc.job import arguments, log
from cldnnc.options import Options
from cldnnc.pipeline import lay_out
from cldnnc.targets import find_target
from cldnnc.tools.blocks import read_result
from cldnnc.tools.loading import load_partly_joined, load_stepwise
from cldnnrt.compare import mismatch
from cldnnrt.format import Contents, Group, Plan, Result

Key = tuple[str, tuple[int, ...]]  # a tensor's name and shape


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
        f"first diverging layer: {_named(group)}: the outputs go wrong once it is joined with the layers "
        "before it, and are right with a launch for each; compile with --no-persistent"
    )


def first_divergence(model: cldnnrt.Model, plan: Plan, graph: Graph, inputs: Mapping[str, Array]) -> str:
    """`model` runs `plan` with a launch for each kernel; `graph` is the unoptimised model."""
    log.debug("computing every layer's result")
    expected = _expected_results(plan, graph, inputs)
    unchecked: list[str] = []
    for number, group in enumerate(plan.groups):
        result = group.result
        if result is None or _key(result) not in expected:
            unchecked += group.layers
            continue
        log.debug("checking group %d of %d", number + 1, len(plan.groups))
        model.reset()
        debug.run_until(model, inputs, group.end_launch)
        actual, wanted = read_result(result, debug.read_block(model, result.block)), expected[_key(result)]
        if difference := mismatch(actual, wanted.values, wanted.rtol, wanted.atol):
            doubt = f" (or the unchecked {unchecked} before it)" if unchecked else ""
            return f"first diverging layer: {_named(group)}{doubt}: its result {difference}"
        unchecked = []
    if unchecked:
        return f"first diverging layer: probably among {unchecked}, which cannot be compared"
    return "no layer diverges from the compiler's reference when each is run by itself"


def _named(group: Group) -> str:
    return " + ".join(map(repr, group.layers))


def _key(result: Result) -> Key:
    return result.name, result.shape


def _expected_results(plan: Plan, graph: Graph, inputs: Mapping[str, Array]) -> dict[Key, Reference]:
    """From the unoptimised graph. Tensors that only fusion brings about come from the fused one."""
    wanted = {_key(group.result) for group in plan.groups if group.result}
    expected = _evaluate(graph, graph.nodes, wanted, inputs, plan.precision)
    if missing := wanted - expected.keys():
        options = Options(arguments.precision(plan.precision), keep_f32=("*",))
        laid_out = lay_out(graph, find_target(plan.target), options)
        nodes = dict.fromkeys([*laid_out.graph.nodes, *laid_out.nodes])
        expected |= _evaluate(laid_out.graph, nodes, missing, inputs, plan.precision)
    return expected


def _evaluate(
    graph: Graph, nodes: Iterable[Node], wanted: set[Key], inputs: Mapping[str, Array], precision: str
) -> dict[Key, Reference]:
    nodes = list(nodes)
    tensors = {(t.name, t.shape): t for t in (*graph.inputs.values(), *(node.output for node in nodes))}
    keys = {str(number): key for number, key in enumerate(key for key in tensors if key in wanted)}
    cut = replace(graph, outputs={name: Output(tensors[key]) for name, key in keys.items()}).with_nodes(nodes)
    return {keys[name]: item for name, item in reference_outputs(cut, inputs, precision).items()}
