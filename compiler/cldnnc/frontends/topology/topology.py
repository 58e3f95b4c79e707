"""A network as a list of primitives."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from cldnnc.frontends.topology import saving
from cldnnc.frontends.topology.fields import Name, OneOrMore, Version
from cldnnc.frontends.topology.primitive import Primitive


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

    def save(self, path: str | PathLike[str], weights: str | PathLike[str] | None = None) -> None:
        """Write JSON. With `weights`, a .safetensors file from the folder of `path`, `values` go there.

        A failure leaves existing files as they were.
        """
        saving.save(self, Path(path), weights)
