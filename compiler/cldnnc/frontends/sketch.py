"""Measures a model before it is unrolled, since a tiny file can ask for minutes of lowering.

The first lowering may be a sketch: it makes one round of whatever repeats, counts the others, and goes on
with stand-ins for their results. It meets every fault of shape and size that the whole would. Only a model
that passes is lowered again, in full.

Where rounds differ, a sketch can only estimate them. Its stand-ins may then have the wrong shapes, so it
decides nothing but that a model has too many operations.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cldnnc.common import limits
from cldnnc.errors import CompileError
from cldnnc.ir.expr import ShapeError
from cldnnc.ir.graph import Graph

# Repeated work up to this many operations, a tenth of a second, is not worth lowering a model twice for.
_BRIEF_OPERATIONS = 1000


class TooManyOperationsError(ShapeError):
    """Whatever is lowered next would be refused for the same cause."""


class ValueSkippedError(Exception):
    """A sketch cannot go on without the value of a constant that it left out."""


class Tally:
    """The size of what has been lowered, with all that was skipped."""

    def __init__(self, may_skip: bool = False, may_estimate: bool = False) -> None:
        self.may_skip, self.may_estimate = may_skip, may_estimate
        self.has_skipped = self.has_estimated = False
        self.operations = 0
        self.chosen = 0  # those of the operations that lie in a branch chosen at compile time
        self.nodes = 0  # of an ONNX model
        self._repeated = 0

    def skips(self, operations: int) -> bool:
        """Whether the caller is to leave out work that takes as long as lowering so many operations."""
        self._repeated += operations
        self.has_skipped = self.may_skip and self._repeated > _BRIEF_OPERATIONS
        return self.has_skipped

    @contextmanager
    def choice(self) -> Iterator[None]:
        certain = self.operations - self.chosen
        yield
        self.chosen = self.operations - certain

    def add_operations(self, count: int) -> None:
        self.operations += count
        if self.operations > limits.MAX_NODES:
            basis = ", going by the first iterations of its loops," if self.has_estimated else ""
            raise TooManyOperationsError(
                f"the model needs{basis} more than the limit of {limits.MAX_NODES:,} operations"
            )

    def add_nodes(self, count: int) -> None:
        self.nodes += count
        check_nodes(self.nodes)


def check_nodes(count: int) -> None:
    if count > limits.MAX_NODES:
        raise CompileError(f"the model expands to more than the limit of {limits.MAX_NODES:,} nodes")


def sketch_first(lower: Callable[[Tally], Graph]) -> Graph:
    """The whole graph. `lower` is called again if it skipped anything."""
    for may_estimate in (True, False):
        tally = Tally(may_skip=True, may_estimate=may_estimate)
        try:
            graph = lower(tally)
            if not tally.has_skipped:
                return graph
            del graph  # it may hold large constants
        except ValueSkippedError:
            pass
        except CompileError:
            if not tally.has_estimated or tally.operations > limits.MAX_NODES:
                raise
        if not tally.has_estimated:
            break
    return lower(Tally())
