"""What cannot be compiled as inference, and the exporter's failures in a few lines."""

import io
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch

from cldnnc.errors import CompileError

_MOST_LINES, _LONGEST_LINE = 4, 400


def require_eval_mode(module: Any) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise CompileError("PyTorch's exporter takes no TorchScript; pass the module that it was made from")
    if isinstance(module, torch.fx.GraphModule):  # its mode is in its operators
        return
    for name, part in module.named_modules():
        if part.training:
            which = f"the submodule {name!r} of " if name else ""
            raise CompileError(
                f"{which}{type(module).__name__} is in training mode, and cldnnc compiles inference only; "
                "call .eval() on it first"
            )


def require_inference(program: Any) -> None:
    for node in (node for part in _graphs(program) for node in part.nodes):
        schema = getattr(node.target, "_schema", None)
        if not schema or not re.search("dropout|batch_norm|rrelu|attention|lstm|gru|rnn", schema.name):
            continue
        given = dict(zip((item.name for item in schema.arguments), node.args, strict=False)) | node.kwargs
        # Without running statistics, a batch norm says that it trains in either mode.
        has_effect = given.get("p", given.get("dropout")) != 0 and given.get("running_mean", 1) is not None
        if given.get("dropout_p") or (has_effect and (given.get("train") or given.get("training"))):
            raise CompileError(
                f"{schema.name}{_place(node)} was traced in training mode, and cldnnc compiles inference "
                "only; call .eval() on the module first"
            )


def require_translatable(program: Any) -> None:
    """Of what the exporter would change without a word."""
    for node in (node for part in _graphs(program) for node in part.nodes):
        if "scatter_reduce" in str(node.target) and "mean" in (*node.args, *node.kwargs.values()):
            raise CompileError(
                f"the exporter has no scatter_reduce by the mean{_place(node)}; divide a sum by a count"
            )
    ports = {*program.graph_signature.user_inputs, *program.graph_signature.user_outputs}
    values = (node.meta.get("val") for node in program.graph.nodes if node.name in ports)
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in values):
        raise CompileError(
            "forward takes or returns a complex tensor; use real ones there, as by torch.view_as_real"
        )


def require_constant_weights(program: Any) -> None:
    """Of a functional program. The exporter would drop the update without a word."""
    for spec in program.graph_signature.output_specs:
        if spec.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION"):
            raise CompileError(
                f"forward changes {spec.target!r}, which would be a constant of the bundle; take it as an "
                "argument, return its new value, and link the two with `state`"
            )


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Holds back what PyTorch prints, which runs to pages, and raises its first cause as a CompileError."""
    logs = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "torch._export", "torch.fx")]
    logs += [logging.getLogger(name) for name in ("torch._subclasses", "onnxscript", "onnx_ir")]
    levels = [each.level for each in logs]
    try:
        for each in logs:
            each.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except (CompileError, MemoryError):
        raise
    except Exception as error:
        raise CompileError(f"{failure}{_cause(error)}") from error
    finally:
        for each, level in zip(logs, levels, strict=True):
            each.setLevel(level)


def _cause(error: BaseException) -> str:
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    # The node that the exporter was translating is its own, after decomposition, and only its frames have it.
    held = (frame.f_locals.get("node") for x in chain for frame, _ in traceback.walk_tb(x.__traceback__))
    nodes = [node for node in held if isinstance(node, torch.fx.Node)]
    place = _users_line(chain[-1]) or (_place(nodes[-1]) if nodes else "")
    text = re.sub(r"\x1b\[[\d;]*m", "", str(chain[-1])).strip().split("\n\n")[0]
    text = re.sub(r" For more information, run with .*", "", text)
    lines = [line.strip()[:_LONGEST_LINE] for line in text.splitlines()[:_MOST_LINES]]
    kind = type(chain[-1]).__name__
    if kind == "GuardOnDataDependentSymNode":
        lines = ["Python decides something by a tensor's values there; use torch.where or torch.cond"]
    elif held_in := re.search(r"(?:Found|Unsupported input type) <class '(?:[\w.<>]*\.)?(\w+)'>", text):
        verb = "returns" if text.startswith("Found") else "takes"
        lines = [f"forward {verb} an object of type {held_in[1]}; use tensors, or lists and dicts of them"]
        if held_in[1].endswith("Cache"):
            lines.append('Add "use_cache": False to example_inputs, or make the cache `state`.')
    elif re.fullmatch("'(int|float|bool|str)' object has no attribute 'name'", text):
        lines = ["forward returns a constant that is no tensor; leave it out, or wrap it in torch.tensor"]
    elif "specialized it to be a constant" in text:
        lines.append("Give that axis one size, or give the same range to every input that shares it.")
    return f"{place}: " + "\n  ".join(lines or [kind])


def _users_line(error: BaseException) -> str:
    """The last line outside PyTorch that a `forward` had reached."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [x for x in frames if not Path(x.filename).is_relative_to(Path(torch.__file__).parent)]
    if not any(frame.name == "forward" for frame in outside):
        return ""
    return f" at {outside[-1].filename}:{outside[-1].lineno}, in {outside[-1].name}"


def _place(node: Any) -> str:
    name, kind = list((node.meta.get("nn_module_stack") or {0: ("", "")}).values())[-1]
    return f" in {name!r} ({str(kind).rpartition('.')[2]})" if name else ""


def _graphs(program: Any) -> list[Any]:
    return [x.graph for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule)]
