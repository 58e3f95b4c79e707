"""What all primitives share."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from cldnnc.common import limits
from cldnnc.common.spelling import suggestion
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.problems import Problems
from cldnnc.frontends.shapes import checked_shape
from cldnnc.frontends.source import Specialization
from cldnnc.frontends.topology.fields import Name, OneOrMore
from cldnnc.frontends.topology.weights import WeightFiles
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor
from cldnnc.ir.sizes import Size, Sizes

TYPES: dict[str, type[Primitive]] = {}


class AlreadyReportedError(Exception):
    """Lowering cannot go on because of a problem that is already on the list."""


class TopologyBuilder(Builder):
    """A builder that also knows what lies around the primitives."""

    def __init__(self, spec: Specialization, weights: WeightFiles, problems: Problems) -> None:
        super().__init__(spec.max_lengths)
        self.spec, self.weights, self.problems = spec, weights, problems
        # Each range is added by the first input that has it.
        self.dimensions: dict[str, Size] = {name: n for name, n in spec.dims.items() if isinstance(n, int)}
        self.argument: Tensor | None = None  # that the innermost branch works on
        self.prefix = ""  # of the names inside a branch
        self._generated_bytes = 0

    @contextmanager
    def inside(self, prefix: str, argument: Tensor) -> Iterator[None]:
        outer = self.prefix, self.argument
        self.prefix, self.argument = self.prefix + prefix, argument
        try:
            yield
        finally:
            self.prefix, self.argument = outer

    def count_generated(self, size: int) -> None:
        """Call before making `size` bytes from parameters alone, since a tiny file can ask for terabytes."""
        self._generated_bytes += size
        if self._generated_bytes > limits.MAX_GENERATED_BYTES:
            raise ShapeError(
                "the filled states and prior boxes together exceed the limit of "
                f"{limits.MAX_GENERATED_BYTES >> 20} MiB"
            )

    def sizes(self, shape: Sequence[Size | str]) -> Sizes:
        """`shape` with the sizes of its named dimensions."""
        for size in shape:
            if isinstance(size, str) and size not in self.dimensions:
                raise ShapeError(f"no input has a dimension {size!r}{suggestion(size, self.dimensions)}")
        return tuple(self.dimensions[size] if isinstance(size, str) else size for size in shape)

    def positive_sizes(self, shape: Sequence[Size | str]) -> Sizes:
        sizes = self.sizes(shape)
        if any(sz.highest(size) < 1 for size in sizes):
            raise ShapeError(f"every size must be at least 1, but the shape is {list(sizes)}")
        return checked_shape(sizes, DType.u8)


class Primitive(BaseModel):
    """A subclass with a `type` is a primitive. Its fields are its JSON keys, its docstring is its
    entry in the reference, and the parameters of its `lower` are its inputs.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    # Whether the inputs are read only after everything else, so that they may depend on this primitive.
    closes_loops: ClassVar[bool] = False

    id: Name
    type: str
    inputs: OneOrMore[str] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if not cls.model_fields["type"].is_required():
            # The class that declares a type comes first, and no subclass may take its place.
            TYPES.setdefault(cls.model_fields["type"].default, cls)

    def result_names(self) -> tuple[str, ...]:
        """The names by which other primitives read this one, in the order that `lower` gives them."""
        return (self.id,)

    def lower(self, *builder_and_inputs: Any, **unused: Any) -> Tensor | Sequence[Tensor]:
        """The result in core operations, or a ShapeError."""
        raise NotImplementedError

    def close_loop(self, builder: TopologyBuilder, result: Tensor, producer: Tensor) -> None:
        raise NotImplementedError


def kind_named(type_name: object) -> type[Primitive] | None:
    return TYPES.get(type_name.strip().lower()) if isinstance(type_name, str) else None


@dataclass(frozen=True)
class Inputs:
    """The inputs that a type of primitive takes."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    more: str | None

    def __str__(self) -> str:
        rest = [*self.optional, *([f"{self.more}..."] if self.more else [])]
        return ", ".join([*self.required, *(f"[{name}]" for name in rest)]) or "none"

    def fault(self, given: Sequence[str]) -> str | None:
        """An empty name leaves out an optional input."""
        least, most = len(self.required), len(self.required) + len(self.optional)
        if len(given) < least or (len(given) > most and not self.more):
            return f"it has {len(given)} input(s), but takes: {self}"
        return "only an optional input can be empty" if "" in (*given[:least], *given[most:]) else None


@cache
def inputs_of(kind: type[Primitive]) -> Inputs:
    parameters = list(inspect.signature(kind.lower).parameters.values())[2:]
    single = [item for item in parameters if item.kind is not item.VAR_POSITIONAL]
    return Inputs(
        tuple(item.name for item in single if item.default is item.empty),
        tuple(item.name for item in single if item.default is not item.empty),
        next((item.name for item in parameters if item.kind is item.VAR_POSITIONAL), None),
    )
