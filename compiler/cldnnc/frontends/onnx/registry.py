"""The table of operators, and what a lowering is given.

A lowering takes a `Call` and the node's inputs, with None for one that is left out, and returns the
node's output or a sequence of them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.onnx.counting import NodeCount
from cldnnc.frontends.onnx.errors import Failure, NotConstantError
from cldnnc.frontends.onnx.four_bit import FourBit
from cldnnc.frontends.onnx.model import Body
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Size


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence: what is `earlier`, then the `rows`, and then the `items`."""

    items: tuple[Tensor, ...]
    rows: Tensor | None = None  # along its first axis, whose size may vary
    uneven: tuple[int, Tensor] | None = None  # an axis on which the rows are padded, and their true sizes
    earlier: object = None  # in a loop's body, stands for the sequence that an iteration starts with


Value = Tensor | TensorList


@dataclass(frozen=True)
class Call:
    """One node. `call[name]` is an attribute, or its default, or None."""

    builder: Builder
    layer: str
    operator: str
    version: int  # the opset in which the operator got the meaning that it has in this model
    attributes: Mapping[str, Any]
    output_count: int
    run: Callable[[Body, Sequence[Value]], list[Value]]  # lowers a subgraph
    origins: Mapping[Tensor, tuple[Call, Sequence[Any]]]  # the call that made a tensor, and its inputs
    # Lowers something whose problems are not yet the model's. If it has any, its nodes are taken back.
    attempt: Callable[[Callable[[], Sequence[Value]]], Sequence[Value] | Failure]
    unrolls: bool  # whether to unroll each loop that can be
    count: NodeCount
    four_bit: FourBit
    # What readers of the node's result have derived from it, and share.
    derived: dict[Hashable, Any] = field(default_factory=dict, compare=False)

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(name)

    def get(self, name: str, default: Any) -> Any:
        return self.attributes.get(name, default)

    def origin(self, tensor: Tensor, operator: str) -> tuple[Call, Sequence[Any]] | None:
        """The call that made `tensor`, with its inputs, if that was `operator`."""
        found = self.origins.get(tensor)
        return found if found and found[0].operator == operator else None

    def numbers(self, tensor: Tensor) -> list[Any]:
        """The values of an input that must be known at compile time."""
        if not self.builder.is_constant(tensor):
            raise NotConstantError(tensor)
        return list(self.builder.value_of(tensor).reshape(-1).tolist())

    def sizes(self, tensor: Tensor) -> list[Size]:
        """The values of an input that holds sizes or positions, which may be known only at run time."""
        return self.builder.sizes_in(tensor)

    def size_setting(self, name: str, tensor: Tensor | None) -> list[Size] | None:
        return self.sizes(tensor) if tensor else self.attributes.get(name)

    def number(self, tensor: Tensor) -> Any:
        return self.numbers(single(tensor))[0]

    def known_number(self, tensor: Tensor) -> Any:
        """The only value of a tensor, or None if it has several or must be read at run time."""
        known = self.builder.known_value(tensor) if tensor.size == 1 else None
        return None if known is None else known.item()

    def setting(self, name: str, tensor: Tensor | None) -> list[Any] | None:
        """A list that is an attribute in older opsets and an input in newer ones."""
        return self.numbers(tensor) if tensor else self.attributes.get(name)


def single(tensor: Tensor) -> Tensor:
    if tensor.size != 1 or not tensor.is_fixed:
        raise ShapeError(f"one value is needed, not a tensor of shape {list(tensor.sizes)}")
    return tensor


def scalar(tensor: Tensor) -> Expr:
    """The only element of a tensor."""
    return single(tensor)[(0,) * tensor.rank]


@dataclass(frozen=True)
class Operator:
    lower: Callable[..., Value | Sequence[Value]]
    choices: Mapping[str, Collection[Any]]


OPERATORS: dict[str, Operator] = {}
Lowering = TypeVar("Lowering", bound=Callable[..., Value | Sequence[Value]])


def operator(*names: str, **choices: Collection[Any]) -> Callable[[Lowering], Lowering]:
    """Register the lowering of operators. Each keyword lists the values that it supports for an attribute."""

    def register(lower: Lowering) -> Lowering:
        OPERATORS.update(dict.fromkeys(names, Operator(lower, choices)))
        return lower

    return register
