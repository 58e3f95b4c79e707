"""A module, a program or a .pt2 file as an exported program, with what it takes to run the original."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.export import _patches
from torch.utils import _pytree as pytree

from cldnnc.errors import CompileError
from cldnnc.frontends.camera import model_shapes
from cldnnc.frontends.pytorch import attributes, examples, refusals
from cldnnc.frontends.pytorch.examples import Example
from cldnnc.frontends.source import Range, Shapes
from cldnnc.ir.dtypes import Array


@dataclass(frozen=True)
class Captured:
    title: str
    program: Any
    module: Any  # None where the user gave a program
    example: Example | None
    shapes: Shapes  # those that were asked for, as the module sees them

    @property
    def inputs(self) -> dict[str, Any]:
        """Tensors without values, whose sizes may be symbols."""
        traced = examples.program_inputs(self.program)[1]
        named = zip((self.example or traced).leaves, traced.leaves.values(), strict=True)
        return {name: value for name, value in named if isinstance(value, torch.Tensor)}

    @property
    def outputs(self) -> list[str | None]:
        """A name for each leaf of the result. None for those that are no tensors and never change."""
        specs = [x for x in self.program.graph_signature.output_specs if x.kind.name == "USER_OUTPUT"]
        names = examples.output_names(self.program, self.inputs)
        return [None if hasattr(x.arg, "value") else name for name, x in zip(names, specs, strict=True)]

    def run(self, example: Example, after: Example | None = None) -> dict[str, Array]:
        """The results of a first call, or of one that follows a call with `after`."""
        function = self.program.module() if self.module is None else self.module
        with (
            refusals.explained(f"{self.title} fails in PyTorch on the example"),
            torch.no_grad(),
            attributes.restored(self.module),
            _no_fast_path(),
        ):
            for args, kwargs in (x.arguments() for x in (after, example) if x):
                result = function(*args, **kwargs)
            leaves = zip(self.outputs, pytree.tree_leaves(result), strict=True)
            return {name: examples.to_numpy(torch.as_tensor(leaf)).copy() for name, leaf in leaves if name}


def capture(source: Any, example_inputs: Any, shapes: Shapes, conversions: Sequence[str] = ()) -> Captured:
    """Names in `shapes` that are no inputs are left for the caller to refuse."""
    if isinstance(source, torch.nn.Module):
        captured = _export(getattr(source, "_orig_mod", source), example_inputs, shapes, conversions)
    else:
        program, title = (_load(source), str(source)) if isinstance(source, Path) else (source, "the program")
        captured = Captured(title, program, None, examples.for_program(program, example_inputs), {})
        captured = replace(captured, shapes=_own_shapes(shapes, conversions, captured.inputs))
    refusals.require_inference(captured.program)
    refusals.require_translatable(captured.program)
    return captured


@contextmanager
def any_number_of_steps(is_ranged: bool) -> Iterator[None]:
    """Without these patches of PyTorch's own, tracing a recurrent layer fixes its number of steps."""
    with ExitStack() as stack:
        if is_ranged:
            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        yield


@contextmanager
def _no_fast_path() -> Iterator[None]:
    """Under `no_grad` alone, `nn.TransformerEncoder` skips padded positions and gives zeros there."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    except zipfile.BadZipFile:
        raise CompileError(f"{path} is not an exported program, or is truncated or damaged") from None
    if not any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in names):
        raise CompileError(f"{path} is not an exported program; write one with torch.export.save")
    with (
        refusals.explained(f"PyTorch {torch.__version__} cannot load {path}"),
        path.open("rb") as file,
    ):
        return torch.export.load(file)


def _own_shapes(shapes: Shapes, conversions: Sequence[str], tensors: Mapping[str, Any]) -> Shapes:
    declared = {name: [n if isinstance(n, int) else None for n in x.shape] for name, x in tensors.items()}
    return model_shapes({name: x for name, x in shapes.items() if name in tensors}, conversions, declared)


def _export(module: Any, example_inputs: Any, shapes: Shapes, conversions: Sequence[str]) -> Captured:
    refusals.require_eval_mode(module)
    title, example = type(module).__name__, examples.for_module(module, example_inputs)
    shapes = _own_shapes(shapes, conversions, example.tensors)
    sizes = {}
    for name, shape in shapes.items():
        own = list(example.tensors[name].shape)
        if len(own) != len(shape):
            raise CompileError(f"the shape {list(shape)} was asked for {name!r}, whose example has {own}")
        sizes[name] = list(map(_traced_size, shape, own))
    args, kwargs = example.resized(sizes).arguments()
    tensors = dict(zip(example.leaves, pytree.tree_leaves((args, kwargs)), strict=True))
    dynamic = torch.export.ShapesCollection()
    for name, shape in shapes.items():
        # With bounds, PyTorch refuses whatever it cannot prove for all sizes, as in most strided networks.
        axes = [axis for axis, size in enumerate(shape) if isinstance(size, Range)]
        dynamic[tensors[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    is_ranged = any(isinstance(size, Range) for shape in shapes.values() for size in shape)
    with (
        refusals.explained(f"PyTorch cannot export {title}"),
        torch.no_grad(),
        attributes.restored(module),
        any_number_of_steps(is_ranged),
    ):
        program = torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic if shapes else None, strict=False
        )
    return Captured(title, program, module, example, shapes)


def _traced_size(wanted: int | Range, given: int) -> int:
    """PyTorch takes a size of 0 or 1 for a constant."""
    return max(min(given, wanted.high), wanted.low, 2) if isinstance(wanted, Range) else wanted
