"""Control flow. The graph stays flat: a region is the nodes between an `Enter` and its `Exit`.

A region may read what was made before it. Its own tensors leave it only through variables, the one kind of
tensor that changes. All the assignments of a region take effect at once, at its exit.
"""

from __future__ import annotations

from dataclasses import dataclass

from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.index import axes
from cldnnc.ir.ops import Op


@dataclass(frozen=True, eq=False)
class Control(Op):
    """No pass removes, folds or merges such a node."""


@dataclass(frozen=True, eq=False)
class Variable(Control):
    """The node's expression is the first value. Unless it `is_set`, nothing may rely on that."""

    is_set: bool


@dataclass(frozen=True, eq=False)
class Assign(Control):
    """The node's expression goes to `target`, a box within a variable.

    Unless it `is_whole`, the rest of the variable keeps its values, and the region does not read the box.
    """

    target: Expr
    is_whole: bool

    @property
    def element(self) -> Load:
        assert isinstance(self.target, Load)
        return self.target

    @property
    def variable(self) -> Tensor:
        return self.element.tensor


@dataclass(frozen=True, eq=False)
class Marker(Control):
    """`flag` is the first element of an i32 variable."""

    flag: Expr
    repeats: bool

    @property
    def variable(self) -> Tensor:
        assert isinstance(self.flag, Load)
        return self.flag.tensor


@dataclass(frozen=True, eq=False)
class Enter(Marker):
    """The region runs only if the flag is positive."""


@dataclass(frozen=True, eq=False)
class Exit(Marker):
    """A region that `repeats` runs again if the flag is positive now. So many passes are then certain."""


def counted_down(counter: Tensor) -> Expr:
    """The next flag and number of a loop that only counts: each from itself, and so in place."""
    (slot,) = axes(counter.shape)
    return counter[slot] + fn.where(fn.equal(slot, 0), fn.cast(-1, DType.i32), 1)
