"""A request for a PyTorch model as one for ONNX, and the check of that export against PyTorch's results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cldnnc.api.request import Request
from cldnnc.common.log import log
from cldnnc.errors import CompileError
from cldnnc.frontends import onnx
from cldnnc.frontends.pytorch.capture import Captured, capture
from cldnnc.frontends.pytorch.conversion import is_random, to_onnx
from cldnnc.frontends.pytorch.examples import Example, to_numpy
from cldnnc.frontends.pytorch.ranges import require_guards, sizes_to_check, with_own_bounds
from cldnnc.frontends.source import Source, Specialization
from cldnnc.goldens.sample_run import run_sample
from cldnnc.ir.dtypes import Array
from cldnnrt.compare import mismatch

# The tolerances are for the order of our own sums. PyTorch has other algorithms too, such as Winograd's.
_SLACK = 8


@dataclass(frozen=True)
class Export:
    request: Request  # with the program's own bounds
    model: Source
    captured: Captured
    draws_numbers: bool

    def check(self) -> None:
        """The model as it was exported, before any option changes its results. Nothing of this is kept."""
        captured, spec = self.captured, self.request.specs[0]
        if self.draws_numbers or not captured.example:
            cause = "draws random numbers" if self.draws_numbers else "has no example inputs"
            log.warning("%s %s, so its results are not compared with PyTorch's", captured.title, cause)
            return
        log.debug("comparing the example's results with PyTorch's")
        for number, shapes in enumerate(sizes_to_check(captured, spec)):
            example = captured.example.resized(shapes).with_values(spec.constants)
            try:
                expected = captured.run(example)
            except CompileError:
                if shapes == {name: list(x.shape) for name, x in captured.example.tensors.items()}:
                    raise
                continue  # PyTorch has no result at this size to differ from
            if not number and captured.module is not None:
                self._require_no_memory(example, expected)
            if fault := self._difference(example, expected, spec):
                sizes = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
                raise CompileError(
                    f"{captured.title} takes another path for {sizes} than for the example, and an export "
                    f"holds one path: {fault}. Narrow the ranges in `shapes`"
                    if number
                    else f"the export of {captured.title} disagrees with PyTorch on the example: {fault}"
                )

    def _require_no_memory(self, example: Example, expected: Mapping[str, Array]) -> None:
        """An export shows no write to a plain attribute, and only some of those, unlike caches, matter."""
        arrays = {name: to_numpy(x) for name, x in example.tensors.items() if x.is_floating_point()}
        other = example.with_values({name: np.asarray(x / 2 + 0.25) for name, x in arrays.items()})
        try:
            later = self.captured.run(example, after=other)
        except CompileError:
            return
        for name, first in expected.items():
            # A GPU's sums may come in another order.
            rounding = 32 * float(np.finfo(first.dtype).eps) if first.dtype.kind == "f" else 0.0
            peak = float(np.abs(first[np.isfinite(first)]).max(initial=0))
            if mismatch(later[name], first, rounding, rounding * peak):
                raise CompileError(
                    f"the output {name!r} of {self.captured.title} depends on earlier calls, and a bundle "
                    "would repeat the first; take what forward remembers as an argument, return its new "
                    "value, and link the two with `state`"
                )

    def _difference(
        self, example: Example, expected: Mapping[str, Array], spec: Specialization
    ) -> str | None:
        if not (wanted := [name for name in expected if spec.outputs is None or name in spec.outputs]):
            return None
        arrays = {name: to_numpy(tensor) for name, tensor in example.tensors.items()}
        shapes = {name: array.shape for name, array in arrays.items() if name not in spec.constants}
        try:
            graph = self.model.lower(replace(spec, dims={}, shapes=shapes, outputs=wanted))
        except CompileError as error:
            return str(error)
        found = run_sample(graph, {name: arrays[name] for name in graph.inputs}, "native", headroom=1)
        if found.faults:
            return found.faults[0]
        for name, own in found.outputs.items():
            theirs = expected[name]
            if theirs.shape == own.values.shape:
                theirs = np.where(own.settled, theirs, own.values)  # a near tie may go either way
            if own.settled.any() and (
                gap := mismatch(own.values, theirs, _SLACK * own.rtol, _SLACK * own.atol)
            ):
                return f"the output {name!r} {gap}"
        return None


def export(request: Request) -> Export:
    log.debug("exporting the model from PyTorch")
    captured = capture(request.source, request.example_inputs, request.specs[0].shapes, request.conversions)
    proto = to_onnx(captured)  # first, since it may find that two dimensions are one
    specs = tuple(with_own_bounds(captured, spec) for spec in request.specs)
    for spec in specs:
        require_guards(captured, spec)
    model = onnx.read(proto, captured.title)
    return Export(replace(request, specs=specs), model, captured, is_random(proto))
