"""Compares a bundle, run as it is, with the model that it was compiled from."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cldnnrt
from cldnnc.bundle import CONVERSIONS_KEY
from cldnnc.errors import CompileError
from cldnnc.frontends.camera import with_conversions
from cldnnc.frontends.request import Request, Source
from cldnnc.goldens.seeded import seeded_inputs
from cldnnc.goldens.tolerances import Reference, reference_outputs
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph
from cldnnc.job import log
from cldnnc.job.models import is_onnx, read_model
from cldnnc.text import printable, shape_text
from cldnnc.tools.bisect import blame
from cldnnc.tools.describe import plan_label
from cldnnc.tools.loading import any_inputs, plans_to_run
from cldnnrt import container
from cldnnrt.compare import mismatch
from cldnnrt.format import Plan, Port
from cldnnrt.inputs import select


@dataclass(frozen=True)
class Verdict:
    plan: str
    oracle: str
    failures: list[str]

    def __str__(self) -> str:
        outcome = "FAILED against" if self.failures else "passed, matching"
        lines = [f"{self.plan}: {outcome} {self.oracle}", *(f"  {failure}" for failure in self.failures)]
        return "\n".join(map(printable, lines))


def verify_against(
    path: Path, source: Path, device: str | None, inputs: Mapping[str, Any] | None
) -> Iterator[Verdict]:
    """A verdict for each plan of the target that the device takes, or for the one that `inputs` fit."""
    contents = container.Container(path).contents
    conversions = json.loads(contents.metadata.get(CONVERSIONS_KEY, "[]"))
    log.debug("reading the model")
    original = with_conversions(read_model(source), conversions)
    onnx_file = source if is_onnx(source) and not conversions else None
    log.debug("building the kernels")
    with cldnnrt.load(path, device) as model:
        for plan, arrays in plans_to_run(contents, model, inputs):
            log.debug("computing the model's outputs for %s", plan_label(plan))
            graph = _lower_like(plan, original, source)
            if arrays is None:  # the graph lacks the inputs that nothing reads
                arrays = any_inputs(plan) | seeded_inputs(graph)
            oracle, expected = _expected(graph, arrays, plan, onnx_file)
            wrong_outputs = partial(_wrong_outputs, arrays, expected)
            if failures := wrong_outputs(model):
                failures.insert(0, blame(contents, plan, model, graph, arrays, wrong_outputs))
            elif inputs is not None and (shorter := _unpadded(plan, inputs)):
                try:
                    graph = _lower_like(shorter, original, source)
                except CompileError:
                    log.warning("the model does not take the inputs' real size, so they were compared padded")
                else:
                    _, expected = _expected(graph, select([shorter], inputs)[1], plan, onnx_file)
                    if failures := _wrong_outputs(inputs, expected, model):
                        failures.insert(0, "every layer is right, but the model does not ignore the padding")
            yield Verdict(plan_label(plan), oracle, failures)


def _expected(
    graph: Graph, inputs: Mapping[str, Array], plan: Plan, onnx_file: Path | None
) -> tuple[str, dict[str, Reference]]:
    """Who computed the outputs, and those with their tolerances."""
    expected = _widened(reference_outputs(graph, inputs, plan.precision), plan)
    if onnx_file and (answers := _onnx_runtime(onnx_file, inputs, graph)):
        return "ONNX Runtime", {name: replace(item, values=answers[name]) for name, item in expected.items()}
    return "the reference", expected


def _unpadded(plan: Plan, inputs: Mapping[str, Any]) -> Plan | None:
    """The plan's interface at the real sizes of `inputs`, if they are shorter."""
    dims = plan.dims | select([plan], inputs)[2]

    def cut(port: Port) -> Port:
        sizes = zip(port.padded_dims, port.shape, strict=False)
        return replace(port, shape=tuple(dims.get(dim, size) for dim, size in sizes) or port.shape)

    given = {name: cut(port) for name, port in plan.inputs.items()}
    taken = {name: cut(port) for name, port in plan.outputs.items()}
    return replace(plan, dims=dims, inputs=given, outputs=taken) if dims != plan.dims else None


def _wrong_outputs(
    inputs: Mapping[str, Array], expected: Mapping[str, Reference], model: cldnnrt.Model
) -> list[str]:
    model.reset()
    results = model.run(inputs)
    return [
        f"output {name!r} {difference}"
        for name, item in expected.items()
        if (difference := mismatch(results[name], item.values, item.rtol, item.atol))
    ]


def _lower_like(plan: Plan, model: Source, path: Path) -> Graph:
    """The model with the bundle's shapes and outputs."""
    declared = model.input_shapes
    if missing := [name for name in plan.inputs if name not in declared]:
        raise CompileError(f"{path} is not the bundle's model: it lacks the input {missing[0]!r}")
    shapes = {name: port.shape for name, port in plan.inputs.items()}
    free = {name: shape for name, shape in shapes.items() if not _follows_from(declared[name], plan.dims)}
    graph = model.lower(Request(plan.dims, free, list(plan.outputs)))
    tensors = {name: output.tensor for name, output in graph.outputs.items()}
    for ports, found in ((plan.inputs, graph.inputs), (plan.outputs, tensors)):
        for name, tensor in found.items():
            own = shape_text(tensor.dtype.name, tensor.shape)
            compiled = shape_text(ports[name].data_type, ports[name].shape) if name in ports else "missing"
            if own != compiled:
                raise CompileError(
                    f"{path} is not the bundle's model: {name!r} is {own} there, but {compiled} here"
                )
    return graph


def _follows_from(declared: Any, dims: Mapping[str, int]) -> bool:
    return declared is not None and all(isinstance(size, int) or size in dims for size in declared)


def _widened(estimates: dict[str, Reference], plan: Plan) -> dict[str, Reference]:
    """No stricter than the tolerances that the bundle was compiled with."""
    stored = plan.golden.outputs if plan.golden else {}
    return estimates | {
        name: replace(item, rtol=max(item.rtol, stored[name].rtol), atol=max(item.atol, stored[name].atol))
        for name, item in estimates.items()
        if name in stored
    }


def _onnx_runtime(path: Path, inputs: Mapping[str, Array], graph: Graph) -> dict[str, Array] | None:
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    import onnx
    import onnxruntime

    model, names = onnx.ModelProto.FromString(path.read_bytes()), list(graph.outputs)
    own = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in own)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its fusions change the arithmetic of quantised models.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        answers = session.run(
            names, {item.name: inputs[item.name] for item in session.get_inputs() if item.name in inputs}
        )
    except Exception as error:  # its errors have no common base
        log.warning("ONNX Runtime cannot run the model, so the reference stands in: %s", error)
        return None
    return dict(zip(names, answers, strict=True))
