"""Checks a topology's primitives and wiring, and lowers what is sound, so that shape errors show too."""

import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from cldnnc.common.spelling import suggestion
from cldnnc.frontends.builder import TooManyOperationsError
from cldnnc.frontends.lowering.views import copy
from cldnnc.frontends.problems import Problems
from cldnnc.frontends.sizing import LimitError
from cldnnc.frontends.topology.primitive import (
    TYPES,
    AlreadyReportedError,
    Primitive,
    TopologyBuilder,
    inputs_of,
    kind_named,
)
from cldnnc.frontends.topology.validation import explain, keyword_suggestion
from cldnnc.ir.expr import ShapeError, Tensor


@dataclass(eq=False)
class _Entry:
    """As much of a primitive as could be understood."""

    place: str
    results: tuple[str, ...]
    inputs: tuple[str, ...]
    closes_loops: bool
    primitive: Primitive | None = None  # None if it has a problem

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.closes_loops else tuple(name for name in self.inputs if name)


class Network:
    """`outside` are names that the primitives may read without defining them."""

    def __init__(
        self, primitives: Sequence[Any], problems: Problems, prefix: str = "", outside: Collection[str] = ()
    ) -> None:
        self._problems, self._prefix, self._outside = problems, prefix, outside
        self._entries = [self._parse(item, number) for number, item in enumerate(primitives, 1)]
        self._producers: dict[str, _Entry] = {}
        for entry in self._entries:
            for name in entry.results:
                if self._producers.setdefault(name, entry) is not entry:
                    self._refuse(entry, f"duplicate id: {self._producers[name].place} already has this name")
        for entry in self._entries:
            for name in dict.fromkeys(filter(None, entry.inputs)):
                if fault := self.name_fault(name):
                    self._refuse(entry, f"its input {fault}")
        self._order = self._sorted()

    @property
    def primitives(self) -> list[Primitive]:
        return [entry.primitive for entry in self._entries if entry.primitive]

    @property
    def names(self) -> Collection[str]:
        return self._producers.keys()

    @property
    def unconsumed(self) -> list[str]:
        consumed = {name for entry in self._entries for name in entry.needs}
        return [name for name in self._producers if name not in consumed]

    def name_fault(self, name: str) -> str | None:
        if name in self._producers or name in self._outside:
            return None
        owner = self._producers.get(name.rpartition(":")[0])
        if owner and owner.primitive is None:  # its parts are not known
            return None
        return f"{name!r} does not exist{suggestion(name, self._producers)}"

    def lower(
        self,
        builder: TopologyBuilder,
        outside: Mapping[str, Tensor],
        skipped: Collection[str] = (),
        misfits: Problems | None = None,
    ) -> dict[str, Tensor]:
        """Every tensor that could be made, by name. The builder's problems explain the others.

        `misfits` takes those problems of a branch that another argument might not have.
        """
        tensors = {name: tensor for name, tensor in outside.items() if name not in self._producers}
        of_argument = self._reading_argument() if misfits else ()
        for entry in self._order:
            ready = all(name in tensors for name in entry.needs)
            if entry.primitive and ready and entry.primitive.id not in skipped:
                inputs = [] if entry.closes_loops else [tensors.get(name) for name in entry.inputs]
                try:
                    tensors.update(self._lower_one(builder, entry.primitive, inputs))
                except ShapeError as error:
                    is_misfit = entry in of_argument and not isinstance(error, LimitError)
                    (misfits if misfits and is_misfit else builder.problems).add(entry.place, error)
                    if isinstance(error, TooManyOperationsError):
                        builder.problems.raise_any()
                except AlreadyReportedError:
                    pass
        for entry in self._order:
            names = [*entry.results, *entry.inputs]
            is_ready = all(name in tensors for name in names)
            if entry.primitive and entry.closes_loops and entry.inputs and is_ready:
                try:
                    with builder.layer(self._prefix + entry.primitive.id):
                        entry.primitive.close_loop(builder, *(tensors[name] for name in names))
                except ShapeError as error:
                    builder.problems.add(entry.place, error)
        return tensors

    def _reading_argument(self) -> set[_Entry]:
        found: set[_Entry] = set()
        for entry in self._order:
            is_argument = entry.primitive and entry.primitive.type == "input_layout"
            if is_argument or any(
                x not in self._producers or self._producers[x] in found for x in entry.needs
            ):
                found.add(entry)
        return found

    def _lower_one(
        self, builder: TopologyBuilder, primitive: Primitive, inputs: Sequence[Tensor | None]
    ) -> Iterator[tuple[str, Tensor]]:
        with builder.layer(self._prefix + primitive.id):
            lowered = primitive.lower(builder, *inputs)
            results = [lowered] if isinstance(lowered, Tensor) else lowered
            for name, result in zip(primitive.result_names(), results, strict=True):
                own = copy(builder, result) if result in inputs else result
                builder.label(own, self._prefix + name)
                yield name, own

    def _refuse(self, entry: _Entry, cause: str) -> None:
        entry.primitive = None
        self._problems.add(entry.place, cause)

    def _parse(self, item: Any, number: int) -> _Entry:
        place = f"{self._prefix}primitive {number}"
        if not isinstance(item, Primitive | Mapping):
            self._problems.add(place, f"it must be an object with an id and a type, not {reprlib.repr(item)}")
            return _Entry(place, (), (), False)
        keys = dict(item)
        name, type_name, inputs = keys.get("id"), keys.get("type"), keys.get("inputs")
        kind = kind_named(type_name)
        place = repr(self._prefix + name) if isinstance(name, str) and name else place
        listed = inputs if isinstance(inputs, list | tuple) else ()
        entry = _Entry(
            f"{place} ({kind.model_fields['type'].default})" if kind else place,
            (name,) if isinstance(name, str) else (),
            tuple(each for each in listed if isinstance(each, str)),
            bool(kind and kind.closes_loops),
        )
        if kind is None:
            spelling = type_name if isinstance(type_name, str) else reprlib.repr(type_name)
            unknown = f"unknown type {spelling!r:.100}{keyword_suggestion(spelling, TYPES)}"
            self._refuse(entry, "the key 'type' is missing" if type_name is None else unknown)
            return entry
        try:
            keys["type"] = kind.model_fields["type"].default
            entry.primitive = item if isinstance(item, Primitive) else kind.model_validate(keys)
        except ValidationError as error:
            for cause in explain(error, kind):
                self._refuse(entry, cause)
            return entry
        entry.results, entry.inputs = entry.primitive.result_names(), entry.primitive.inputs
        if fault := inputs_of(kind).fault(entry.inputs):
            self._refuse(entry, fault)
        return entry

    def _sorted(self) -> list[_Entry]:
        """Each entry after those that it reads, and otherwise as written. Those that read nothing lead."""
        done = {entry: None for entry in self._entries if not entry.needs}
        for root in self._entries:
            path = {} if root in done else {root: iter(root.needs)}
            while path:
                name = next(next(reversed(path.values())), None)
                if name is None:
                    done[path.popitem()[0]] = None
                elif (producer := self._producers.get(name)) in path:
                    members = list(path)
                    loop = [repr(member.results[0]) for member in members[members.index(producer) :]]
                    shown = loop if len(loop) <= 12 else [*loop[:6], "...", *loop[-5:]]
                    self._refuse(producer, f"it is part of a cycle: {' reads '.join([*shown, loop[0]])}")
                elif producer and producer not in done:
                    path[producer] = iter(producer.needs)
        return list(done)
