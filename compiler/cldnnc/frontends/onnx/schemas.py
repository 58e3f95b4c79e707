"""What an operator means in a given opset, and whether a node keeps to that."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import onnx
from onnx import helper
from onnx.defs import OpSchema, SchemaError

from cldnnc.frontends.onnx.contrib import DECLARATIONS, MICROSOFT
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.model import Attribute, Body, OnnxNode, parse_attribute, parse_function
from cldnnc.frontends.onnx.registry import OPERATORS, Operator, Value
from cldnnc.frontends.onnx.tensors import ONNX_TYPES, ExternalFiles, carrier_of, type_name
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor
from cldnnc.ir.sizes import Dim, Size

_OLDEST_OPSET = 7
# The lowerings were written against this opset. A later version of an operator may mean something else.
_NEWEST_OPSET = 29

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_TYPE_STRINGS = {dtype: f"tensor({type_name(code)})" for dtype, code in ONNX_TYPES.items()}
_OPTION = OpSchema.FormalParameterOption
_PROCESSOR_DOMAINS = ("com.microsoft.nchwc", "com.ms.internal.nhwc")
_PROCESSOR_OPERATORS = ("NhwcFusedConv", "NhwcMaxPool", "QLinearConv", "EPContext")
_FOR_ONE_PROCESSOR = (
    "ONNX Runtime's optimiser wrote this for one kind of processor; "
    "compile the original model, or save it again at the level ORT_ENABLE_EXTENDED or below"
)
_NO_FILES = ExternalFiles(None)


class Signature:
    """One version of an operator, which has a lowering or else a function body."""

    def __init__(self, schema: OpSchema, opset: int, operator: Operator | None) -> None:
        self._schema = schema
        self._opset = opset
        self._inputs = list(schema.inputs)
        self._attributes: dict[str, Any] = dict(schema.attributes)
        self._types = {item.type_param_str: set(item.allowed_type_strs) for item in schema.type_constraints}
        self.version = schema.since_version
        self.operator = operator
        self.defaults = {
            name: parse_attribute(item.default_value, _NO_FILES)
            for name, item in self._attributes.items()
            if item.default_value.type
        }
        if not (self.operator or schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
            raise UnsupportedError("this operator is not supported")

    def faults(self, node: OnnxNode, attributes: Mapping[str, Attribute]) -> list[str]:
        """What is wrong with a node, whatever its inputs turn out to be."""
        faults = [self._attribute_fault(name, item) for name, item in attributes.items()]
        faults += [
            f"the attribute {name!r} is missing"
            for name, item in self._attributes.items()
            if item.required and name not in attributes
        ]
        if len(node.inputs) > self._schema.max_input or len(node.outputs) > self._schema.max_output:
            faults.append(f"it has more inputs or outputs than opset {self._opset} allows")
        for position, formal in enumerate(self._inputs):
            given = node.inputs[position : position + 1]
            needed = formal.option == _OPTION.Single or position < self._schema.min_input
            if needed and formal.option != _OPTION.Optional and not any(given):
                faults.append(f"its input {formal.name!r} is missing")
        return [fault for fault in faults if fault]

    def _attribute_fault(self, name: str, item: Attribute) -> str | None:
        if name not in self._attributes:
            return f"the attribute {name!r} is not supported: opset {self._opset} does not define it"
        if item.proto.type != int(self._attributes[name].type):
            return f"the attribute {name!r} must be of the type {self._attributes[name].type.name.lower()}"
        choices = self.operator.choices.get(name) if self.operator else None
        if choices is not None and item.value not in choices:
            return f"{name}={item.value!r} is not supported, only {', '.join(map(repr, choices))}"
        if name in _TYPE_ATTRIBUTES and item.value:
            try:
                carrier_of(item.value)
            except UnsupportedError as error:
                return str(error)
        return None

    def check_types(self, inputs: Sequence[Value | None]) -> None:
        bound: dict[str, DType] = {}
        for position, value in enumerate(inputs):
            formal = self._inputs[min(position, len(self._inputs) - 1)]
            allowed = self._types.get(formal.type_str, {formal.type_str})
            if isinstance(value, Tensor):
                if _TYPE_STRINGS[value.dtype] not in allowed:
                    raise ShapeError(
                        f"its input {formal.name!r} cannot be {value.dtype.name} in opset {self._opset}"
                    )
                first = bound.setdefault(formal.type_str, value.dtype)
                if first is not value.dtype and formal.is_homogeneous:
                    raise ShapeError(
                        f"its inputs must have one type, not {first.name} and {value.dtype.name}"
                    )
            elif value is not None and not any(kind.startswith("seq") for kind in allowed):
                raise ShapeError(f"its input {formal.name!r} cannot be a sequence")

    def function(
        self, node: OnnxNode, attributes: Mapping[str, Attribute], inputs: Sequence[Value | None]
    ) -> Body:
        """ONNX's definition of the operator in terms of others, for these inputs."""
        schema: Any = self._schema
        if schema.has_function:
            version = self._nearest(schema.function_opset_versions)
            return _parsed(schema.get_function_with_opset_version(version))
        proto = helper.make_node(node.operator, node.inputs, node.outputs, domain=node.domain)
        for name, item in attributes.items():
            proto.attribute.append(item.proto)
            proto.attribute[-1].name = name
        types = [
            helper.make_tensor_type_proto(ONNX_TYPES[value.dtype], list(map(_declared, value.sizes)))
            if isinstance(value, Tensor)
            else onnx.TypeProto()
            for value in inputs
        ]
        try:
            serialized = schema.get_context_dependent_function_with_opset_version(
                self._nearest(schema.context_dependent_function_opset_versions),
                proto.SerializeToString(),
                [kind.SerializeToString() for kind in types],
            )
        except (RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise ShapeError(str(error)) from None
        return _parsed(serialized)

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= self._opset), default=min(versions))


def _declared(size: Size) -> int | str:
    return repr(size) if isinstance(size, Dim) else size


@lru_cache(maxsize=256)
def _parsed(serialized: bytes) -> Body:
    body = parse_function(onnx.FunctionProto.FromString(serialized), _NO_FILES)
    if not body.nodes:
        raise UnsupportedError("ONNX does not define it for these inputs and attributes")
    return body


@cache
def signature(domain: str, operator: str, opset: int | None) -> Signature:
    if domain in _PROCESSOR_DOMAINS or (domain == MICROSOFT and operator in _PROCESSOR_OPERATORS):
        raise UnsupportedError(_FOR_ONE_PROCESSOR)
    declared = DECLARATIONS.get((domain, operator))
    # ONNX Runtime takes its own domain for granted, and its tools often leave out the import.
    if declared and not onnx.defs.has(operator, opset or 1, domain):
        return Signature(declared.schema, opset or 1, declared.operator)
    if opset is None or not onnx.defs.has(operator, domain):
        raise UnsupportedError("this operator is not supported")
    try:
        schema = onnx.defs.get_schema(operator, opset, domain)
    except (SchemaError, TypeError):
        raise UnsupportedError(f"this operator does not exist in opset {opset}") from None
    if not domain and opset < _OLDEST_OPSET:
        oldest = onnx.defs.get_schema(operator, _OLDEST_OPSET)
        if schema.since_version != oldest.since_version:
            raise UnsupportedError(
                f"opset {opset} is not supported; convert the model to {_OLDEST_OPSET} or later"
            )
    is_known = not domain and schema.since_version <= _NEWEST_OPSET
    return Signature(schema, opset, OPERATORS.get(operator) if is_known else None)
