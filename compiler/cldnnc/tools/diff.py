"""What changed between two bundles."""

import difflib
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cldnnc.common.text import layers_text, printable, variant_text
from cldnnc.tools.describe import (
    Data,
    compared,
    describe,
    image_text,
    instruction_set_text,
    plan_label,
    port_text,
    state_groups,
)
from cldnnc.tools.sources import kernel_source
from cldnnrt.container import Container
from cldnnrt.format import CARRIED, Group, Launch, Place, Plan

# Changes by plan and by section.
Changes = dict[str, dict[str, list[str]]]
_SHOWN_PER_SECTION = 20
_SHOWN_CHARACTERS = 200
_MOST_PADDING = 127  # bytes between weights that share a blob


@dataclass(frozen=True)
class _Side:
    bundle: Container
    plan: Plan
    facts: Data  # as `inspect --json` has them

    def groups(self) -> dict[tuple[object, ...], Group]:
        """By their layers, and a count among those with the same."""
        seen: Counter[tuple[str, ...]] = Counter()
        keyed: dict[tuple[object, ...], Group] = {}
        for group in self.plan.groups:
            seen[group.layers] += 1
            keyed[group.layers, seen[group.layers]] = group
        return keyed

    def launches(self, group: Group) -> tuple[Launch, ...]:
        return self.plan.steps[group.first_launch : group.end_launch]

    def packing(self, group: Group) -> list[Launch]:
        """The launches that make the group's packed weights at load."""
        places = _places(self.launches(group), "packed")
        return list({id(x): x for x in map(self._packer, places) if x}.values())

    def _packer(self, place: Place) -> Launch | None:
        """Of those that write to the same buffer, the last that starts at or before `place`."""
        starts = self._packers[place.index]
        return starts.get(max((at for at in starts if at <= place.offset), default=0))

    @cached_property
    def _packers(self) -> dict[int, dict[int, Launch]]:
        packers = defaultdict[int, dict[int, Launch]](dict)
        for launch in self.plan.packing:
            for place in _places([launch], "packed"):
                packers[place.index][place.offset] = launch
        return packers

    def variant(self, group: Group) -> str:
        variants = ", ".join(variant_text(x.template, x.parameters) for x in self.launches(group))
        return f"{variants} into {group.result.data_type} {group.result.format}" if group.result else variants

    def source(self, group: Group) -> str:
        """Without the kernels' names, which count the kernels before them."""
        contents, launches = self.bundle.contents, (*self.packing(group), *self.launches(group))
        return "".join(kernel_source(contents, x).replace(x.kernel, "KERNEL") for x in launches)

    def joined_source(self) -> str:
        joined = (launch for launch in self.plan.launches if launch.template == "persistent")
        return "".join(self.bundle.contents.programs[launch.program].source for launch in joined)

    def weights(self, group: Group) -> list[memoryview]:
        """As they are stored. Weights may share a blob, so each ends where the next one begins."""
        found = []
        for place in _places((*self.packing(group), *self.launches(group)), "weight"):
            end = min((at for at in self._weight_starts[place.index] if at > place.offset), default=None)
            found.append(self.bundle.contents.blobs[place.index][place.offset : end])
        return found

    @cached_property
    def _weight_starts(self) -> dict[int, set[int]]:
        starts = defaultdict(set)
        launches = (launch for plan in self.bundle.contents.plans for launch in (*plan.steps, *plan.packing))
        for place in _places(launches, "weight"):
            starts[place.index].add(place.offset)
        return starts

    def weight_hashes(self) -> set[str]:
        sources = {place.index for place in _places(self.plan.packing, "weight")}
        return set(map(self.hash_of, self.plan.weight_blobs | sources))

    def hash_of(self, blob: int | None) -> str:
        return "zeros" if blob is None else self.bundle.blob_entries[blob].sha256[:12]


def diff(old: Container, new: Container, with_sources: bool = False) -> Changes:
    """Empty exactly when the files are equal."""
    if old.digest == new.digest:
        return {}
    before, after = _sides(old), _sides(new)
    gone = [name for name in before if name not in after]
    come = [name for name in after if name not in before]
    pairs = {name: name for name in before if name in after} | dict(zip(gone, come, strict=False))
    plans = [f"removed {name}" for name in gone[len(come) :]]
    plans += [f"added {name}" for name in come[len(gone) :]]
    metadata = _compare(old.contents.metadata, new.contents.metadata, _shortened)
    changes = {"bundle": {"plans": plans, "metadata": list(metadata)}}
    for first, second in pairs.items():
        title = f"plan {first}" if first == second else f"plan {first} -> {second}"
        changes[title] = _plan_changes(before[first], after[second], with_sources)
    found = {
        title: {section: lines for section, lines in sections.items() if lines}
        for title, sections in changes.items()
        if any(sections.values())
    }
    return found or {"bundle": {"other": [f"digest: {old.digest} -> {new.digest}"]}}


def as_text(changes: Changes, shorten: bool) -> str:
    lines = []
    for title, sections in changes.items():
        lines.append(title)
        for section, entries in sections.items():
            shown = entries[:_SHOWN_PER_SECTION] if shorten else entries
            lines += [f"  {section}", *(f"    {entry}" for entry in shown)]
            if len(shown) < len(entries):
                lines.append(f"    and {len(entries) - len(shown)} more; --all shows them")
    return "\n".join(map(printable, lines)) or "no differences: the bundles are identical"


def _shortened(text: str) -> str:
    """Long ones still differ, by their checksums."""
    checksum = zlib.crc32(text.encode(errors="backslashreplace"))
    return (
        repr(text)
        if len(text) <= _SHOWN_CHARACTERS
        else f"{text[:_SHOWN_CHARACTERS]!r}... (crc {checksum:08x})"
    )


def _title(group: Group) -> str:
    return layers_text(group.layers) or group.operation


def _places(launches: Iterable[Launch], space: str) -> Iterator[Place]:
    return (place for launch in launches for place in launch.arguments if place.space == space)


def _sides(bundle: Container) -> dict[str, _Side]:
    pairs = zip(bundle.contents.plans, describe(bundle)["plans"], strict=True)
    return {plan_label(plan): _Side(bundle, plan, facts) for plan, facts in pairs}


def _compare(old: Data, new: Data, show: Callable[[Any], str] = str) -> Iterator[str]:
    for name in dict.fromkeys([*old, *new]):
        if name not in new:
            yield f"removed {name}: {show(old[name])}"
        elif name not in old:
            yield f"added {name}: {show(new[name])}"
        elif old[name] != new[name]:
            yield f"{name}: {show(old[name])} -> {show(new[name])}"


def _plan_changes(old: _Side, new: _Side, with_sources: bool) -> dict[str, list[str]]:
    def compare(read: Callable[[_Side], Data]) -> list[str]:
        return list(_compare(read(old), read(new)))

    def facts(*keys: str) -> list[str]:
        return compare(lambda side: {key: side.facts[key] for key in keys})

    before, after = old.groups(), new.groups()
    common = [(before[key], after[key]) for key in before if key in after]
    launches = facts("launches") + compare(lambda side: {"fused groups": len(side.plan.groups)})
    launches += [f"removed {_title(group)}" for key, group in before.items() if key not in after]
    launches += [f"added {_title(group)}" for key, group in after.items() if key not in before]
    launches += [
        f"{_title(second)}: {old.variant(first)} -> {new.variant(second)}"
        for first, second in common
        if old.variant(first) != new.variant(second)
    ]
    memory = facts("arena_bytes", "arena_lower_bound", "state_bytes")
    if not memory and not launches and _addresses(old.plan) != _addresses(new.plan):
        memory.append("tensors lie at other offsets")
    kernels = [
        line
        for first, second in common
        for line in _source_changes(_title(second), old.source(first), new.source(second), with_sources)
    ]
    if not (launches or memory or kernels):  # each of which changes them too
        sources = old.joined_source(), new.joined_source()
        kernels += _source_changes("persistent launches", *sources, with_sources)
    return {
        "interface": facts("precision")
        + compare(_ports)
        + compare(lambda side: {f"state {names}": text for names, text in state_groups(side.facts).items()})
        + compare(_typical_sizes)
        + compare(lambda side: side.facts["needs"]),
        "launches": launches,
        "memory": memory,
        "kernels": kernels,
        "machine code": compare(_images),
        "weights": facts("weight_bytes", "packed_bytes")
        + _weight_changes(old, new, common)
        + compare(_states),
        "goldens": compare(_goldens),
    }


def _ports(side: _Side) -> dict[str, str]:
    return {
        f"{kind} {name}": port_text(port)
        + (f", padded with {port['pad_value']}" if port.get("pad_value") else "")
        for kind in ("input", "output")
        for name, port in side.facts[f"{kind}s"].items()
    }


def _typical_sizes(side: _Side) -> dict[str, int]:
    return {f"typical {each.name}": each.typical for each in side.plan.ranges}


def _addresses(plan: Plan) -> list[int]:
    return [plan.blocks[place.index].offset + place.offset for place in _places(plan.steps, "arena")]


def _images(side: _Side) -> dict[str, str]:
    return {
        instruction_set_text(facts): f"sha256 {side.hash_of(image.blob)}, {image_text(facts)}"
        for image, facts in zip(side.plan.images, side.facts["images"], strict=True)
    }


def _states(side: _Side) -> dict[str, str]:
    own = (state for state in side.plan.states if not state.name.startswith(("#", CARRIED)))
    return {f"state {state.name}": side.hash_of(state.initial) for state in own}


def _goldens(side: _Side) -> dict[str, str]:
    found: dict[str, str] = {}
    for number, (golden, facts) in enumerate(zip(side.plan.goldens, side.facts["goldens"], strict=True)):
        which = f" of golden {number + 1}" if number else ""
        found |= {f"size {name}{which}": str(size) for name, size in facts["sizes"].items()}
        found |= {
            f"input {name}{which}": f"sha256 {side.hash_of(blob)}" for name, blob in golden.inputs.items()
        }
        found |= {f"state {name}{which}": f"sha256 {side.hash_of(at)}" for name, at in golden.state.items()}
        for name, x in compared(golden).items():
            found[f"output {name}{which}"] = f"sha256 {side.hash_of(x.blob)} rtol={x.rtol:g} atol={x.atol:g}"
    return found


def _source_changes(title: str, old: str, new: str, with_sources: bool) -> Iterator[str]:
    before, after = old.splitlines(), new.splitlines()
    if before != after:
        added, removed = Counter(after) - Counter(before), Counter(before) - Counter(after)
        yield f"{title}: {added.total()} lines added, {removed.total()} removed"
        if with_sources:
            yield from (f"  {line}" for line in list(difflib.unified_diff(before, after, lineterm=""))[2:])


def _weight_changes(old: _Side, new: _Side, common: list[tuple[Group, Group]]) -> list[str]:
    hashes = old.weight_hashes(), new.weight_hashes()
    added = len(hashes[1] - hashes[0])
    lines = [f"{added} of {len(hashes[1])} blobs are new"] if added else []
    for first, second in common:
        before, after = old.weights(first), new.weights(second)
        sizes = [[blob.nbytes for blob in blobs] for blobs in (before, after)]
        gaps = (abs(one.nbytes - other.nbytes) for one, other in zip(before, after, strict=True))
        if bool(old.packing(first)) != bool(new.packing(second)):  # so their bytes lie in other orders
            lines.append(f"{_title(second)}: {'now' if new.packing(second) else 'no longer'} packed at load")
        elif len(before) != len(after) or max(gaps, default=0) > _MOST_PADDING:
            lines.append(f"{_title(second)}: tensors of {sizes[0]} -> {sizes[1]} bytes")
        elif count := sum(map(_differing_bytes, before, after)):
            lines.append(f"{_title(second)}: {count:,} of {sum(sizes[1]):,} bytes differ")
    return lines


def _differing_bytes(old: memoryview, new: memoryview) -> int:
    """Zeros past the end of the shorter one are padding."""
    shorter, longer = sorted((np.frombuffer(blob, np.uint8) for blob in (old, new)), key=len)
    return int(np.count_nonzero(shorter != longer[: len(shorter)]) + np.count_nonzero(longer[len(shorter) :]))
