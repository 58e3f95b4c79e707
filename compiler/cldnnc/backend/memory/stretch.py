"""Beam search for a better order of a few consecutive steps. Sets of steps are bit masks."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cldnnc.backend.memory.timeline import Timeline

_BEAM_WIDTH = 32


class _Prefix(NamedTuple):
    """Some of the steps in some order. The fields are arranged so that the better prefix sorts first."""

    peak: int
    steps_at_peak: int
    alive: int
    done: int
    ready: int
    last_place: int
    last_usage: int
    before: "_Prefix | None"


class Stretch:
    """The steps of a timeline from `start` up to `stop`, known by their place within the stretch."""

    def __init__(self, timeline: Timeline, start: int, stop: int) -> None:
        self.timeline = timeline
        self.start = start
        self.steps = timeline.order[start:stop]
        self.usage = timeline.usage[start:stop]
        place_of = {step: place for place, step in enumerate(self.steps)}
        self.needs = [0] * len(self.steps)
        self.followers: list[list[int]] = [[] for _ in self.steps]
        for place, step in enumerate(self.steps):
            for earlier in place_of.keys() & timeline.steps[step].after:
                self.needs[place] |= 1 << place_of[earlier]
                self.followers[place_of[earlier]].append(place)

        # Per place, the bytes that are born with the first of a set of users, or die with the last of one.
        self.births: list[Counter[int]] = [Counter() for _ in self.steps]
        self.deaths: list[Counter[int]] = [Counter() for _ in self.steps]
        self.work = len(self.steps)
        for buffer, users in timeline.users(start, stop).items():
            for place in _places(users):
                self.work += 1
                if timeline.first[buffer] >= start:
                    self.births[place][users] += timeline.sizes[buffer]
                if timeline.last[buffer] < stop:
                    self.deaths[place][users] += timeline.sizes[buffer]

    def improve(self) -> bool:
        """Rearrange the timeline if the stretch can have a lower peak, or fewer steps at its peak."""
        peak = max(self.usage)
        to_beat = (peak, self.usage.count(peak))
        ready = sum(1 << place for place, needs in enumerate(self.needs) if not needs)
        beam = [_Prefix(0, 0, self.usage[0] - self.births[0].total(), 0, ready, 0, 0, None)]
        for _ in self.steps:
            best: dict[int, _Prefix] = {}
            for prefix in beam:
                for place in _places(prefix.ready):
                    longer = self._extend(prefix, place)
                    rival = best.get(longer.done)
                    if longer[:2] < (rival[:2] if rival else to_beat):
                        best[longer.done] = longer
            if not best:
                return False
            beam = heapq.nsmallest(_BEAM_WIDTH, best.values())
        self._adopt(beam[0])
        return True

    def _extend(self, prefix: _Prefix, place: int) -> _Prefix:
        peak, steps_at_peak, usage, done, ready = prefix[:5]
        births, deaths, followers = self.births[place], self.deaths[place], self.followers[place]
        self.work += 1 + (len(births) + len(deaths) + len(followers)) // 16
        for users, size in births.items():
            if not users & done:
                usage += size
        if usage >= peak:
            peak, steps_at_peak = usage, steps_at_peak + 1 if usage == peak else 1
        done |= 1 << place
        ready ^= 1 << place
        alive = usage
        for users, size in deaths.items():
            if not users & ~done:
                alive -= size
        for follower in followers:
            if not self.needs[follower] & ~done:
                ready |= 1 << follower
        return _Prefix(peak, steps_at_peak, alive, done, ready, place, usage, prefix)

    def _adopt(self, prefix: _Prefix) -> None:
        steps, usage = [], []
        while prefix.before is not None:
            steps.append(self.steps[prefix.last_place])
            usage.append(prefix.last_usage)
            prefix = prefix.before
        self.timeline.rearrange(self.start, steps[::-1], usage[::-1])


def _places(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
