"""A network as a list of primitives."""

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from cldnnc.frontends.topology import saving
from cldnnc.frontends.topology.fields import Name, OneOrMore, Version
from cldnnc.frontends.topology.primitive import Primitive


class Topology(BaseModel):
    """A network: a `version`, `primitives` in any order, and `outputs`, by default all that nothing reads."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    schema_address: str | None = Field(default=None, alias="$schema", repr=False)
    version: Version = 1
    # Primitives or their JSON objects. They are checked on compiling, when every error can be given at once.
    primitives: list[Any] = Field(default_factory=list)
    outputs: OneOrMore[Name] | None = None

    def add(self, primitive: Primitive) -> str:
        """Appends a primitive, and returns its id for use in the `inputs` of others."""
        self.primitives.append(primitive)
        return primitive.id

    def save(self, path: str | PathLike[str], weights: str | PathLike[str] | None = None) -> None:
        """Writes JSON. Any `values` go inline, or to `weights`, a .safetensors file below the JSON's folder.

        `weights` starts from that folder. Files that primitives name are not copied, and replacing one raises
        `CompileError`. A failure leaves existing files as they were.
        """
        saving.save(self, Path(path), weights)
