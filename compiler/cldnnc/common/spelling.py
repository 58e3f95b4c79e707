"""Finds the name that a user may have meant."""

import difflib
import heapq
from collections.abc import Iterable
from itertools import islice, pairwise

_MOST_CANDIDATES = 5000
_MOST_CHOICES = 50


def nearest(name: str, known: Iterable[str]) -> str | None:
    def pairs(text: str) -> set[tuple[str, str]]:
        return set(pairwise(text[:100].lower()))

    wanted = pairs(name)
    # difflib is too slow for thousands of names.
    likely = heapq.nsmallest(60, known, key=lambda candidate: len(pairs(candidate) ^ wanted))
    by_spelling = {candidate[:100].lower(): candidate for candidate in likely}
    matches = difflib.get_close_matches(name[:100].lower(), by_spelling, n=1)
    return by_spelling[matches[0]] if matches else None


def suggestion(name: str, candidates: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of a few."""
    known = list(islice(candidates, _MOST_CANDIDATES))
    if match := nearest(name, known):
        return f"; did you mean {match!r}?"
    return f"; the choices are {', '.join(map(repr, known))}" if 0 < len(known) <= _MOST_CHOICES else ""
