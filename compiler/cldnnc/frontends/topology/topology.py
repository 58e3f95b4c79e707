"""A network as a list of primitives."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from cldnnc.frontends.topology.fields import Name, OneOrMore, Version, as_written
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir.dtypes import Array


class Topology(BaseModel):
    """Primitives in any order. `outputs` defaults to every primitive that nothing consumes."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    schema_address: str | None = Field(default=None, alias="$schema", repr=False)
    version: Version = 1
    # Primitives or their JSON objects. They are checked on compiling, when every error can be given at once.
    primitives: list[Any] = Field(default_factory=list)
    outputs: OneOrMore[Name] | None = None

    def add(self, primitive: Primitive) -> str:
        """Append a primitive, and return its id for use in the `inputs` of others."""
        self.primitives.append(primitive)
        return primitive.id

    def save(self, path: str | PathLike[str], weights: str | None = None) -> None:
        """Write JSON. With `weights`, the name of a .safetensors file, `values` go there, beside `path`."""
        arrays: dict[str, Array] = {}

        def plain(item: Any) -> Any:
            if isinstance(item, np.ndarray | np.generic):
                return item.tolist()
            if isinstance(item, Topology):
                outputs = {} if item.outputs is None else {"outputs": item.outputs}
                return {"version": item.version, "primitives": item.primitives, **outputs}
            keys = {
                key: as_written(value) for key, value in item if key == "type" or key in item.model_fields_set
            }
            if weights is not None and keys.get("values") is not None:
                key = f"{item.id}#{len(arrays)}" if item.id in arrays else item.id
                arrays[key] = np.asarray(keys.pop("values"), order="C")
                keys |= {"file": weights, "key": key}
            return keys

        def text(item: Any) -> str:
            return json.dumps(item, default=plain, ensure_ascii=False)

        lines = ",\n".join(f"    {text(primitive)}" for primitive in self.primitives)
        members = [f'"version": {self.version}', f'"primitives": [\n{lines}\n  ]']
        members += [] if self.outputs is None else [f'"outputs": {text(self.outputs)}']
        if weights is not None:
            (Path(path).parent / weights).write_bytes(safetensors.numpy.save(arrays))
        Path(path).write_text("{\n  " + ",\n  ".join(members) + "\n}\n", encoding="utf-8")
