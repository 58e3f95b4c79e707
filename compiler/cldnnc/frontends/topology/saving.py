"""Writes a topology's JSON file and its weights."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from cldnnc.errors import CompileError
from cldnnc.frontends.topology.fields import as_written
from cldnnc.frontends.topology.primitive import kind_named
from cldnnc.frontends.topology.size import BRANCH_KEYS
from cldnnc.frontends.topology.weights import named_file
from cldnnc.ir.dtypes import Array
from cldnnrt.files import replacing


def save(topology: BaseModel, path: Path, weights: str | os.PathLike[str] | None) -> None:
    encoder = _Encoder(None if weights is None else _weights_name(path, os.fspath(weights)))
    contents = {path: _text(encoder.topology(topology)).encode()}
    _check_replaceable(path, path.parent, encoder.files)
    if encoder.weights is not None:
        _check_replaceable(path.parent / encoder.weights, path.parent, encoder.files)
        if encoder.arrays:
            contents[path.parent / encoder.weights] = safetensors.numpy.save(encoder.arrays)
    with ExitStack() as stack:  # neither file is replaced until both are written
        for target, content in contents.items():
            file = stack.enter_context(replacing(target))
            file.write(content)
            file.flush()


def _weights_name(path: Path, given: str) -> str:
    """The name by which the topology at `path` finds its weights, wherever their folder is moved."""
    folder = path.parent.resolve()
    target = named_file(folder, given).resolve()
    if target.suffix.lower() != ".safetensors":
        cause = "the name must end in .safetensors"
    elif not target.is_relative_to(folder):
        cause = f"it lies outside the topology's folder, {folder}"
    elif target == path.resolve():
        cause = "it is the topology's own file"
    else:
        return target.relative_to(folder).as_posix()
    raise CompileError(f"cannot save the weights as {given!r}: {cause}")


def _check_replaceable(target: Path, folder: Path, files: Mapping[str, Any]) -> None:
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise CompileError(f"cannot save {target}: {cause}")
    for name, reader in files.items():
        # The saved topology looks in its folder, and the one in memory in the working directory.
        if _is_among(target, [named_file(folder, name), named_file(Path(), name)]):
            raise CompileError(
                f"cannot save {target}: the primitive {reader!r} reads that file; choose another name"
            )


def _is_among(target: Path, paths: Collection[Path]) -> bool:
    if target.exists():  # the file system may ignore letter case
        return any(path.exists() and path.samefile(target) for path in paths)
    return target.resolve() in map(Path.resolve, paths)


class _Encoder:
    """Turns a topology into JSON objects, and gathers the arrays to store and the files that it reads."""

    def __init__(self, weights: str | None) -> None:
        self.weights = weights
        self.arrays: dict[str, Array] = {}
        self.files: dict[str, Any] = {}  # each with the id of a primitive that reads it

    def topology(self, topology: Any) -> dict[str, Any]:
        keys = {"$schema" if key == "schema_address" else key: value for key, value in dict(topology).items()}
        keys["primitives"] = list(map(self._primitive, keys.get("primitives", ())))
        return {key: value for key, value in keys.items() if value is not None}

    def _primitive(self, item: Any) -> Any:
        if isinstance(item, Mapping) and "values" in item and (kind := kind_named(item.get("type"))):
            with suppress(ValidationError):  # it is saved as it is, and compiling explains the fault
                item = kind.model_validate({**item, "type": kind.model_fields["type"].default})
        if not isinstance(item, Mapping | BaseModel):
            return item
        keys = _stated_keys(item) if isinstance(item, BaseModel) else dict(item)
        if isinstance(keys.get("file"), str | os.PathLike):
            self.files.setdefault(os.fspath(keys["file"]), keys.get("id"))
        if self.weights is not None and isinstance(item, BaseModel) and keys.get("values") is not None:
            key = keys["id"]
            while key in self.arrays:  # ids repeat in branches
                key = f"{key}#{len(self.arrays)}"
            self.arrays[key] = np.asarray(keys.pop("values"), order="C")
            keys |= {"file": self.weights, "key": key}
        for key in BRANCH_KEYS:
            if isinstance(keys.get(key), Mapping | BaseModel):
                keys[key] = self.topology(keys[key])
        return keys


def _stated_keys(item: BaseModel) -> dict[str, Any]:
    """Those that were given, and those for which a subclass has a default of its own."""
    fields = (kind_named(getattr(item, "type", None)) or type(item)).model_fields
    stated = {"type", *item.model_fields_set}
    return {
        key: as_written(value)
        for key, value in item
        if key in stated or (key in fields and value is not fields[key].default)
    }


def _text(document: Mapping[str, Any]) -> str:
    """One line for each primitive."""
    members = {key: _json(value) for key, value in document.items() if key != "primitives"}
    lines = ",\n".join(f"    {_json(primitive)}" for primitive in document["primitives"])
    members["primitives"] = f"[\n{lines}\n  ]"
    return "{\n" + ",\n".join(f'  "{key}": {members[key]}' for key in document) + "\n}\n"


def _json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, BaseModel):
            return _stated_keys(item)
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        raise CompileError(f"cannot save a {type(item).__name__} in a topology")

    return json.dumps(value, default=plain, ensure_ascii=False)
