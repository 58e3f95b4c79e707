"""The arguments of a call to `forward`, and the names of the tensors that go in and come out."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from cldnnc.errors import CompileError
from cldnnc.ir.dtypes import Array


@dataclass(frozen=True)
class Example:
    leaves: Mapping[str, Any]  # tensors, and plain values that the export fixes
    structure: Any  # of the positional and the keyword arguments

    @staticmethod
    def of(parameters: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Example:
        """`parameters` names the positional arguments."""
        found, structure = pytree.tree_flatten_with_path((tuple(args), dict(kwargs)))
        names = (
            _joined(path[1].key if path[0].idx else parameters[path[1].idx], path[2:]) for path, _ in found
        )
        values = (torch.tensor(x.copy()) if isinstance(x, np.ndarray) else x for _, x in found)
        return Example(dict(zip(distinct(names), values, strict=True)), structure)

    @property
    def tensors(self) -> dict[str, Any]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, torch.Tensor)}

    def arguments(self) -> Any:
        """Positional and keyword ones. They are copies, since `forward` may write to them."""
        copies = {
            name: x.detach().clone(memory_format=torch.contiguous_format) for name, x in self.tensors.items()
        }
        return pytree.tree_unflatten({**self.leaves, **copies}.values(), self.structure)

    def resized(self, shapes: Mapping[str, Sequence[int]]) -> Example:
        """Cuts or repeats each axis, which keeps values such as tokens valid."""
        leaves = dict(self.leaves)
        for name, shape in shapes.items():
            tensor = leaves[name] if leaves[name].numel() else leaves[name].new_zeros(tuple(shape))
            for axis, size in enumerate(shape):
                if size != (own := tensor.shape[axis]):
                    tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % own)
            leaves[name] = tensor
        return replace(self, leaves=leaves)

    def with_values(self, values: Mapping[str, Array]) -> Example:
        leaves = dict(self.leaves)
        for name, old in self.tensors.items():
            if name in values:
                new = torch.tensor(values[name]).to(old)
                leaves[name] = new.reshape(old.shape) if new.numel() == old.numel() == 1 else new
        return replace(self, leaves=leaves)


def as_call(given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(given, Mapping):
        return (), dict(given)
    return (tuple(given) if isinstance(given, tuple | list) else (given,)), {}


def for_module(module: Any, given: Any) -> Example:
    if given is None:
        raise CompileError("a PyTorch module needs example_inputs: a tuple or a dict of forward's arguments")
    args, kwargs = as_call(given)
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise CompileError(
            f"example_inputs do not fit {type(module).__name__}.forward({', '.join(signature.parameters)}): "
            f"{error}"
        ) from None
    names: list[str] = []
    for name, value in bound.arguments.items():
        is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{number}" for number in range(len(value))] if is_rest else [name]
    return Example.of(names, args, kwargs)


def program_inputs(program: Any) -> tuple[list[str], Example]:
    """The names of its positional arguments, and a call with the values that it was traced with."""
    structure, nodes = program.call_spec.in_spec, {node.name: node for node in program.graph.nodes}
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    values = [x.arg.value if hasattr(x.arg, "value") else nodes[x.arg.name].meta["val"] for x in specs]
    args, kwargs = pytree.tree_unflatten(values, structure)
    names = list(program.module_call_graph[0].signature.forward_arg_names or ())
    names += [f"input_{number}" for number in range(len(names), len(args))]
    return names[: len(args)], Example.of(names, args, kwargs)


def for_program(program: Any, given: Any) -> Example | None:
    """Its own example, unless another is given. It may have been saved without one."""
    if given is None and not program.example_inputs:
        return None
    args, kwargs = program.example_inputs if given is None else as_call(given)
    names, traced = program_inputs(program)
    names += pytree.tree_unflatten(traced.leaves.values(), traced.structure)[1]
    leaves = Example.of(names, args, kwargs).leaves if len(args) <= len(names) else {}
    if leaves.keys() != traced.leaves.keys():
        raise CompileError(f"example_inputs do not fit the program, which takes {', '.join(traced.leaves)}")
    example = replace(traced, leaves={name: leaves[name] for name in traced.leaves})
    for name, wanted in traced.tensors.items():
        own = example.tensors.get(name)
        if own is None or (own.ndim, own.dtype) != (wanted.ndim, wanted.dtype):
            raise CompileError(f"the example's {name!r} must be {wanted.dtype} with {wanted.ndim} axes")
    return example


def output_names(program: Any, taken: Iterable[str]) -> list[str]:
    """For every leaf of the result: `output`, or `output_0` and so on, or the keys of a dict."""
    structure = program.call_spec.out_spec
    found, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(range(structure.num_leaves), structure))
    is_named = [bool(path) and not isinstance(path[0], pytree.SequenceKey) for path, _ in found]
    names = (_joined("" if own else "output", path) for own, (path, _) in zip(is_named, found, strict=True))
    taken = set(taken)
    return distinct((f"{name}_out" if name in taken else name for name in names), taken)


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    seen, result = set(taken), []
    for name in names:
        own, number = name, 1
        while own in seen:
            own, number = f"{name}_{number}", number + 1
        seen.add(own)
        result.append(own)
    return result


def to_numpy(tensor: Any) -> Array:
    """bf16 as f32, which is how it crosses the runtime's API."""
    array: Array = (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
    return array


def _joined(first: str, path: Sequence[Any]) -> str:
    keys = (next(getattr(key, x) for x in ("idx", "key", "name") if hasattr(key, x)) for key in path)
    return "_".join([first] * bool(first) + [str(key) for key in keys])
