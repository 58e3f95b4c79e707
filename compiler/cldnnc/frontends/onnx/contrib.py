"""The table of ONNX Runtime's own operators. The onnx package has no schemas for them, so each declares one.

    @contrib("BiasGelu", "T T")
    def bias_gelu(call: Call, x: Tensor, bias: Tensor) -> Tensor: ...

The lowering's parameters name the inputs, and those that may be None are optional.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Any, get_args

from onnx import helper
from onnx.defs import OpSchema

from cldnnc.frontends.onnx.registry import Call, Lowering, Operator
from cldnnc.frontends.onnx.tensors import ONNX_TYPES, type_name
from cldnnc.ir.dtypes import DType

MICROSOFT = "com.microsoft"
_OPSET = 21  # whose meanings its operators share

_FLOATS = [dtype for dtype in DType if dtype.is_float]
# The inputs of a kind that is a capital letter must all have one type.
_KINDS: dict[str, list[DType]] = {
    "T": _FLOATS,
    "Q": [DType.i8, DType.u8],
    "float": _FLOATS,
    "byte": [DType.i8, DType.u8],
    "index": [DType.i32, DType.i64],
    "any": list(DType),
    **{dtype.name: [dtype] for dtype in DType},
}
_ATTRIBUTE_TYPES = {
    int: OpSchema.AttrType.INT,
    float: OpSchema.AttrType.FLOAT,
    str: OpSchema.AttrType.STRING,
    list[int]: OpSchema.AttrType.INTS,
    list[float]: OpSchema.AttrType.FLOATS,
    list[str]: OpSchema.AttrType.STRINGS,
}
_OPTION = OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Declaration:
    name: str
    domain: str
    lower: Callable[..., Any]
    kinds: str
    outputs: int
    attributes: Mapping[str, Any]

    @property
    def operator(self) -> Operator:
        choices = {name: given for name, given in self.attributes.items() if isinstance(given, tuple)}
        return Operator(self.lower, choices)

    @property
    def schema(self) -> OpSchema:
        parameters = list(inspect.signature(self.lower).parameters.values())[1:]
        kinds = self.kinds.split()
        return OpSchema(
            self.name,
            self.domain,
            1,
            inputs=[_input(*pair) for pair in zip(parameters, kinds, strict=True)],
            outputs=[
                OpSchema.FormalParameter(str(position), "any", param_option=_OPTION.Optional)
                for position in range(self.outputs)
            ],
            type_constraints=[
                (kind, [f"tensor({type_name(ONNX_TYPES[dtype])})" for dtype in _KINDS[kind]], "")
                for kind in {*kinds, "any"}
            ],
            attributes=[_attribute(*item) for item in self.attributes.items()],
        )


def _input(parameter: inspect.Parameter, kind: str) -> OpSchema.FormalParameter:
    option = _OPTION.Optional if "None" in str(parameter.annotation) else _OPTION.Single
    return OpSchema.FormalParameter(
        parameter.name,
        kind,
        param_option=_OPTION.Variadic if parameter.kind is parameter.VAR_POSITIONAL else option,
        is_homogeneous=kind.isupper(),
    )


def _attribute(name: str, given: Any) -> OpSchema.Attribute:
    if isinstance(given, UnionType):
        (kind,) = set(get_args(given)) - {NoneType}
        return OpSchema.Attribute(name, _ATTRIBUTE_TYPES[kind], required=False)
    if given in _ATTRIBUTE_TYPES:
        return OpSchema.Attribute(name, _ATTRIBUTE_TYPES[given], required=True)
    default = given[0] if isinstance(given, tuple) else given
    return OpSchema.Attribute(name, helper.make_attribute(name, default))


def standard(call: Call, operator: str, version: int | None = None, **attributes: Any) -> Call:
    """The call as the lowering of one of ONNX's operators expects it, for its first output."""
    settings = {**call.attributes, **attributes}
    return replace(call, operator=operator, version=version or _OPSET, attributes=settings, output_count=1)


DECLARATIONS: dict[tuple[str, str], Declaration] = {}


def contrib(
    name: str, kinds: str, /, *, outputs: int = 1, domain: str = MICROSOFT, **attributes: Any
) -> Callable[[Lowering], Lowering]:
    """Register a lowering. `kinds` has a key of `_KINDS` for each input.

    An attribute is given as its default, as a tuple of the supported values with the default first, as its
    type if it is required, or as `int | None` and the like if it has no default.
    """

    def register(lower: Lowering) -> Lowering:
        DECLARATIONS[domain, name] = Declaration(name, domain, lower, kinds, outputs, attributes)
        return lower

    return register
