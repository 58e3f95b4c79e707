"""The JSON schema of a topology, for editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from cldnnc.frontends.topology.primitive import TYPES, inputs_of
from cldnnc.frontends.topology.topology import Topology


def json_schema() -> dict[str, Any]:
    """Names are listed in lower case, though the compiler takes any."""
    models: list[type[BaseModel]] = [Topology, *TYPES.values()]
    _, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]
    for kind in TYPES.values():
        definition, inputs = definitions[kind.__name__], inputs_of(kind)
        definition["required"] += ["type", "inputs"] if inputs.required else ["type"]
        definition["properties"]["inputs"]["description"] = str(inputs)
    topology = definitions["Topology"]
    topology["required"] = ["primitives"]
    topology["properties"]["primitives"]["items"] = {
        "oneOf": [{"$ref": f"#/$defs/{kind.__name__}"} for kind in TYPES.values()]
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **topology, "$defs": definitions}
