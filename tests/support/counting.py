"""Watches how much a front end lowers."""

from contextlib import contextmanager

import pytest

from cldnnc import CompileError
from cldnnc.common import limits
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.sketch import Tally


@contextmanager
def emitted():
    """A list that gets each core operation."""
    operations, emit = [], Builder.emit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Builder, "emit", lambda self, op, *rest: operations.append(op) or emit(self, op, *rest))
        yield operations


def assert_counted_exactly(monkeypatch, lower):
    """At the limit, the graph is the one made with no sketch. One operation past it, a sketch refuses it."""
    with monkeypatch.context() as patch, emitted() as whole:
        patch.setattr(Tally, "skips", lambda self, operations: False)
        expected = str(lower())
    monkeypatch.setattr(limits, "MAX_NODES", len(whole))
    assert str(lower()) == expected
    monkeypatch.setattr(limits, "MAX_NODES", len(whole) - 1)
    with emitted() as sketched, pytest.raises(CompileError, match="operations"):
        lower()
    assert len(sketched) < len(whole) / 10
