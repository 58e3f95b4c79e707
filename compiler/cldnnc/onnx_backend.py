"""ONNX's standard backend interface, so that `onnx.backend.test` runs against cldnnc.

A model is compiled when it first runs, for the shapes that it is given, or the ranges in the option `dims`.
Inputs whose values set a shape, such as Reshape's second, are compiled in as constants, and other values
compile it again. The module's `prepare`, `run_model`, `run_node`, `is_compatible` and `supports_device` are
`CldnncBackend`'s.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import cldnnc
import cldnnrt
from cldnnc.api import arguments
from cldnnc.errors import CompileError
from cldnnc.frontends.onnx import read
from cldnnc.frontends.onnx.errors import NeedsInputsError
from cldnnc.frontends.onnx.tensors import FOUR_BIT
from cldnnc.frontends.source import Range, Specialization
from cldnnc.ir.dtypes import Array

__all__ = ["CldnncBackend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]
_Build = Callable[[Specialization], _Run]


def _as_declared(values: Array, output: onnx.ValueInfoProto) -> Array:
    """The runtime gives bf16 as f32, and 4-bit integers in 8 bits."""
    code = output.type.tensor_type.elem_type
    is_widened = code == onnx.TensorProto.BFLOAT16 or code in FOUR_BIT
    return values.astype(helper.tensor_dtype_to_np_dtype(code)) if is_widened else values


def _as_taken(value: Any) -> Array:
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    codes = (code for code in FOUR_BIT if helper.tensor_dtype_to_np_dtype(code) == array.dtype)
    return next((array.astype(FOUR_BIT[code].numpy) for code in codes), array)


class _Prepared(BackendRep):
    def __init__(
        self, model: onnx.ModelProto, build: _Build, dims: object = None, max_length: object = None
    ) -> None:
        self._lengths = arguments.max_lengths(max_length)
        self._ranges = {
            name: own
            for name, sizes in arguments.dimension_sizes(dims, ()).items()
            for own in sizes
            if isinstance(own, Range)
        }
        self._model = model
        self._build = build
        self._source = read(model)
        self._names = list(self._source.input_shapes)
        self._constants = list(self._source.defaulted_inputs)
        self._built: tuple[object, _Run] | None = None

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or one array."""
        feeds = self._feeds(inputs)
        if not self._built or self._built[0] != self._signature(feeds):
            run = self._build(self._specialization(feeds))
            self._built = self._signature(feeds), run
        results = self._built[1](self._variable(feeds))
        outputs = self._model.graph.output
        arrays = (_as_declared(results[output.name], output) for output in outputs)
        return namedtupledict("Outputs", [output.name for output in outputs])(*arrays)

    def _feeds(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(values) != len(self._names):
                raise cldnnrt.InputError(f"the model takes the inputs {self._names}, but got {len(values)}")
            inputs = dict(zip(self._names, values, strict=True))
        if missing := [name for name in self._names if name not in inputs]:
            raise cldnnrt.InputError(f"the inputs {missing} are missing")
        for name, value in inputs.items():
            is_sequence = isinstance(value, list) and any(isinstance(item, np.ndarray) for item in value)
            if value is None or is_sequence:
                raise CompileError(f"input {name!r}: only tensors are supported, not sequences or optionals")
        return {name: _as_taken(value) for name, value in inputs.items()}

    def _variable(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return {name: value for name, value in feeds.items() if name not in self._constants}

    def _signature(self, feeds: Mapping[str, Array]) -> object:
        variable = self._variable(feeds)
        return {
            name: self._shape(name, x) if name in variable else (x.shape, x.tobytes())
            for name, x in feeds.items()
        }

    def _shape(self, name: str, value: Array) -> tuple[int | Range, ...]:
        declared = self._source.input_shapes.get(name)
        if declared is None or len(declared) != value.ndim:
            return value.shape
        return tuple(
            self._ranges.get(str(own), size) for own, size in zip(declared, value.shape, strict=True)
        )

    def _specialization(self, feeds: Mapping[str, Array]) -> Specialization:
        """The inputs that the model needs at compile time as constants, and the others' shapes."""
        while True:
            shapes = {name: self._shape(name, value) for name, value in self._variable(feeds).items()}
            constants = {name: feeds[name] for name in feeds if name not in shapes}
            spec = Specialization(shapes=shapes, max_lengths=self._lengths, constants=constants)
            try:
                self._source.lower(spec)
            except NeedsInputsError as error:
                if not error.inputs:
                    raise
                self._constants += error.inputs
            else:
                return spec


class CldnncBackend(Backend):
    """`device` is ONNX's name for it: "CPU" is the runtime's default device, and "CUDA" is a GPU."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        """`options` may hold `target`, `precision`, `optimize`, `max_length` and ranges in `dims`, as
        `cldnnc.compile` takes them, and `opencl_device` for `cldnnrt.load`."""
        chosen = options.get("opencl_device", None if device == "CPU" else "gpu")
        settings = {
            name: options[name]
            for name in ("target", "precision", "optimize", "max_length")
            if name in options
        }

        def build(spec: Specialization) -> _Run:
            shapes: Any = spec.shapes
            bundle = cldnnc.compile(model, shapes=shapes, constants=spec.constants, **settings)
            return cldnnrt.load(bundle.to_bytes(), device=chosen).run

        return _Prepared(model, build, options.get("dims"), options.get("max_length"))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Runs one node, with the `options` of `prepare` and `opset_version`."""
        names = [name for name in node.input if name]
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        types = {name: helper.np_dtype_to_tensor_dtype(np.asarray(x).dtype) for name, x in feeds.items()}
        declared = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True for "CPU", and for "CUDA" if there is a GPU."""
        if device.startswith("CUDA"):
            try:
                cldnnrt.Engine(device="gpu")
            except cldnnrt.DeviceError:
                return False
            return True
        return device == "CPU"


is_compatible = CldnncBackend.is_compatible
prepare = CldnncBackend.prepare
run_model = CldnncBackend.run_model
run_node = CldnncBackend.run_node
supports_device = CldnncBackend.supports_device
