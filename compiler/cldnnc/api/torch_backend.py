"""`torch.compile(module, backend="cldnnc")`. PyTorch finds `backend` through an entry point."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import cldnnrt
from cldnnc.api.compile import compile as compile_model
from cldnnc.errors import CompileError
from cldnnc.frontends.pytorch.examples import to_numpy

_MOST_MODELS = 32  # of one graph, for the shapes and weights that were used last
_OPTIONS = (
    "target",
    "precision",
    "weights",
    "activations",
    "keep_f32",
    "max_length",
    "tuning",
    "device",
    "threads",
)
_SCALARS = {bool: torch.bool, int: torch.int64, float: torch.float64}


def backend(
    graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """Compiles at the first call with each set of shapes, since Dynamo's dimensions have no bounds."""
    settings = dict(options or {})
    if unknown := [name for name in settings if name not in _OPTIONS]:
        raise CompileError(f"the backend has no option {unknown[0]!r}; its options are {', '.join(_OPTIONS)}")
    nodes = list(graph.graph.nodes)
    # Dynamo passes a module's weights as arguments.
    weights = [
        at
        for at, (node, x) in enumerate(
            zip(graph.graph.find_nodes(op="placeholder"), example_inputs, strict=True)
        )
        if isinstance(x, torch.nn.Parameter) or (isinstance(x, torch.Tensor) and "_buffers_" in node.name)
    ]
    traced = [getattr(x, "meta", {}).get("example_value") for x in nodes[-1].args[0]]
    needs_gradient = [getattr(value, "requires_grad", False) for value in traced]
    grad_modes = [node.args[0] for node in nodes if node.target is torch._C._set_grad_enabled]
    engine = cldnnrt.Engine(settings.pop("device")) if "device" in settings else None
    models: dict[object, _Specialized] = {}
    lock = threading.Lock()

    def run(*args: Any) -> list[Any]:
        key = (*map(_signature, args), *(id(args[at]) for at in weights))
        with lock, torch.no_grad():
            model = models.pop(key, None)
            if model is None or model.is_stale(args):
                model = _Specialized(graph, args, weights, settings, engine)
            models[key] = model
            if len(models) > _MOST_MODELS:
                del models[next(iter(models))]
        results = model.run(args, needs_gradient)
        if grad_modes:
            torch.set_grad_enabled(grad_modes[-1])
        return results

    return run


class _Specialized:
    """A graph for one set of shapes and scalars, with its weights as constants."""

    def __init__(
        self,
        graph: Any,
        args: Sequence[Any],
        weights: Sequence[int],
        settings: Mapping[str, Any],
        engine: Any,
    ) -> None:
        tensors = {at: x for at, x in enumerate(args) if isinstance(x, torch.Tensor)}
        if other := next((x.device for x in tensors.values() if x.device.type != "cpu"), None):
            raise CompileError(f"the backend takes tensors on the CPU, not on {other}")
        with torch.inference_mode(False), torch.no_grad():  # or a tensor would not count its changes
            copies = {at: x.detach().clone() for at, x in tensors.items()}
            fixed = [copies.get(at, x) for at, x in enumerate(args)]
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                before, results = torch.get_rng_state(), list(graph(*fixed))
                is_random = not torch.equal(before, torch.get_rng_state())
        self._written = [at for at, x in copies.items() if x._version]
        self._weights = {at: copies[at] for at in weights if at not in self._written}
        self._own = [(x, x.detach().clone()) for x in (*graph.parameters(), *graph.buffers())]
        self._passed = [at for at in tensors if at not in self._weights]
        placeholders = graph.graph.find_nodes(op="placeholder")
        self._used = [at for at in tensors if any(user.op != "output" for user in placeholders[at].users)]
        self._views = {n: view for n, x in enumerate(results) if (view := _as_view(x, copies, tensors))}
        self._computed = [n for n, x in enumerate(results) if x is not None and n not in self._views]
        self._types = [x.dtype if isinstance(x, torch.Tensor) else None for x in results]
        self._places = _places({n: results[n] for n in self._computed if _memory(results[n])})

        def forward(*inputs: Any) -> list[Any]:
            given = {at: _ordered_like(x, copies[at]) for at, x in zip(self._passed, inputs, strict=True)}
            given |= {at: given[at].clone() for at in self._written}
            made = graph(*(given.get(at, x) for at, x in enumerate(fixed)))
            outputs = [(made[n], _SCALARS.get(type(results[n]))) for n in self._computed]
            outputs += [(given[at], None) for at in self._written]
            return [torch.scalar_tensor(x, dtype=dtype) if dtype else x for x, dtype in outputs]

        self._model = None
        if self._computed or self._written:
            module, options = type("the graph", (torch.nn.Module,), {})().eval(), dict(settings)
            module.forward, threads = forward, options.pop("threads", None)
            example = tuple(args[at] for at in self._passed)
            with torch.inference_mode(False):
                bundle = compile_model(module, example_inputs=example, **options)
            seed = int(torch.randint(1 << 62, ())) if is_random else 0
            self._model = (engine or cldnnrt).load(bundle, threads=threads, seed=seed)

    def is_stale(self, args: Sequence[Any]) -> bool:
        """By the values, since a write through `.data` or numpy leaves no other trace."""
        pairs = [*((args[at], copy) for at, copy in self._weights.items()), *self._own]
        return not all(torch.equal(_bits(now), _bits(then)) for now, then in pairs)

    def run(self, args: Sequence[Any], needs_gradient: Sequence[bool]) -> list[Any]:
        for at in self._written:
            if any(_overlap(args[at], args[other]) for other in self._used if other != at):
                raise CompileError("the graph writes to an input that shares its memory with another")
        inputs = {f"inputs_{n}": to_numpy(args[at]) for n, at in enumerate(self._passed)}
        arrays = self._model.run(inputs) if self._model else {}
        made = (torch.from_numpy(np.asarray(arrays[f"output_{n}"])) for n in range(len(arrays)))
        results: list[Any] = [None] * len(self._types)
        tracked = [x for x in (*args, *(x for x, _ in self._own)) if getattr(x, "requires_grad", False)]
        storages: dict[int | None, Any] = {}
        for n in self._computed:
            value, dtype = next(made), self._types[n]
            if n in self._places and value.shape == self._places[n].shape:
                value = self._places[n].holding(value.to(dtype), storages)
            results[n] = _guarded(value.to(dtype), tracked * needs_gradient[n]) if dtype else value.item()
        for at, value in zip(self._written, made, strict=True):
            if (
                args[at].is_leaf and args[at].requires_grad
            ):  # only under no_grad can the graph have written it
                args[at].detach().copy_(value)
            else:
                args[at].copy_(
                    _guarded(value, tracked * (torch.is_grad_enabled() and value.is_floating_point()))
                )
        for n, (at, shape, strides, offset) in self._views.items():
            base = args[at] if needs_gradient[n] else args[at].detach()
            results[n] = base.as_strided(shape, strides, base.storage_offset() + offset)
        return results


class _Place(NamedTuple):
    """Where a result lies in eager PyTorch."""

    memory: int | None
    memory_bytes: int
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]

    def holding(self, value: Any, storages: dict[int | None, Any]) -> Any:
        if self.memory not in storages:
            storages[self.memory] = torch.UntypedStorage(self.memory_bytes)
        result = value.new_empty(0).set_(storages[self.memory], self.offset, self.shape, self.strides)
        once = tuple(slice(None if stride else 1) for stride in self.strides)  # of an expanded axis
        result[once] = value[once]
        return result


def _places(results: Mapping[int, Any]) -> dict[int, _Place]:
    """Of results that share memory or are not contiguous. Later code may view them, or write through them."""
    users = Counter(map(_memory, results.values()))
    return {
        n: _Place(_memory(x), x.untyped_storage().nbytes(), x.storage_offset(), x.shape, x.stride())
        for n, x in results.items()
        if users[_memory(x)] > 1 or not x.is_contiguous()
    }


def _ordered_like(contiguous: Any, other: Any) -> Any:
    """With its axes in the same order in memory, so that `view` accepts what it does in eager PyTorch."""
    if other.is_contiguous():
        return contiguous
    order = sorted(range(other.ndim), key=lambda axis: -other.stride(axis))
    return contiguous.permute(order).contiguous().movedim(tuple(range(other.ndim)), tuple(order))


def _signature(value: Any) -> object:
    is_tensor = isinstance(value, torch.Tensor)
    return (value.shape, value.stride(), value.dtype, value.device) if is_tensor else repr(value)


def _memory(value: Any) -> int | None:
    return value.untyped_storage().data_ptr() if isinstance(value, torch.Tensor) and value.numel() else None


def _overlap(a: Any, b: Any) -> bool:
    if not _memory(a) or _memory(a) != _memory(b):
        return False
    arrays = (x.detach().view(torch.int16) if x.dtype is torch.bfloat16 else x.detach() for x in (a, b))
    return bool(np.shares_memory(*(x.numpy() for x in arrays)))


def _as_view(result: Any, copies: Mapping[int, Any], args: Mapping[int, Any]) -> tuple[Any, ...] | None:
    """A result that is a view of an argument stays one, since later code may write through it."""
    for at, copy in copies.items() if _memory(result) else ():
        if _memory(result) == _memory(copy) and (result.dtype, copy.stride()) == (
            copy.dtype,
            args[at].stride(),
        ):
            return at, result.shape, result.stride(), result.storage_offset()
    return None


def _bits(tensor: Any) -> Any:
    """As wide integers, which compare quickly, and NaN as equal."""
    data = tensor.detach().contiguous().view(-1).view(torch.uint8)
    return (
        data if data.numel() % 8 or data.storage_offset() % 8 or not data.numel() else data.view(torch.int64)
    )


def _guarded(result: Any, tracked: Sequence[Any]) -> Any:
    """With a backward pass to the `tracked` tensors that raises."""
    if not tracked:
        return result
    with torch.enable_grad():
        return _NoGradient.apply(result, *tracked)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, result: Any, *tracked: Any) -> Any:
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        raise RuntimeError(
            'the backend "cldnnc" compiles inference only and has no gradients; '
            "train with the module itself, or with another backend"
        )
