"""Words pydantic's findings, and unknown keywords, in the topology's terms."""

import re
import reprlib
from collections.abc import Collection, Iterator

from pydantic import BaseModel, ValidationError

from cldnnc.common.spelling import suggestion

# What other frameworks' words mean here. The nearest spelling would mislead: `tanh` is not `tan`.
_SYNONYMS = {
    "tanh": "hyperbolic_tan", "sigmoid": "logistic", "leaky_relu": "relu_negative_slope",
    "leakyrelu": "relu_negative_slope", "prelu": "relu_negative_slope", "relu6": "clamp", "clip": "clamp",
    "softplus": "softrelu", "add": "sum", "mul": "prod", "avg": "average", "conv": "convolution",
    "dense": "fully_connected", "input": "input_layout", "transpose": "permute",
    "nchw": "bfyx", "nhwc": "byxf",
}  # fmt: skip


def keyword_suggestion(word: str, known: Collection[str]) -> str:
    synonym = _SYNONYMS.get(word.lower(), word)
    return suggestion(synonym if synonym in known else word, known)


def explain(error: ValidationError, model: type[BaseModel]) -> Iterator[str]:
    for detail in error.errors(include_url=False):
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])
        key, given = "".join(steps).removeprefix("."), detail["input"]
        match detail["type"]:
            case "extra_forbidden":
                keys = [field.alias or name for name, field in model.model_fields.items()]
                yield f"unknown key {key!r}{suggestion(key, keys) if len(detail['loc']) == 1 else ''}"
            case "missing":
                yield f"the key {key!r} is missing"
            case "literal_error" if isinstance(given, str) and "'" in detail["ctx"]["expected"]:
                choices = re.findall(r"'(\w+)'", detail["ctx"]["expected"])
                yield f"unknown {key} {reprlib.repr(given)}{keyword_suggestion(given, choices)}"
            case "value_error":
                cause = detail["ctx"]["error"]
                cause = cause.errors()[0]["msg"] if isinstance(cause, ValidationError) else cause
                yield f"{key}: {cause}" if key else str(cause)
            case _:
                demand = detail["msg"].removeprefix("Input ").replace("tuple", "list").replace("Tuple", "it")
                demand = "should be a whole number" if detail["type"] == "int_from_float" else demand
                yield f"{key} {demand}, but is {reprlib.repr(given)}"
