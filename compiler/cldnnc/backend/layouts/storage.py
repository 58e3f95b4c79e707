"""From an element of a tensor to a position in a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cldnnc.ir.carried import Journal
from cldnnc.ir.expr import Load, Tensor
from cldnnc.ir.index import Index, axes
from cldnnc.ir.layout import Layout, plain
from cldnnc.ir.rewrite import at


@dataclass
class Storage:
    """A tensor has a buffer of its own, and is then a root, or lies inside another that has."""

    layouts: dict[Tensor, Layout] = field(default_factory=dict)  # of roots; plain where missing
    # The element of a root that stands for the element `i0, i1, ...` of a tensor inside it.
    aliases: dict[Tensor, Load] = field(default_factory=dict)
    # For a tensor that no node writes, the tensors inside it that make it up.
    parts: dict[Tensor, list[Tensor]] = field(default_factory=dict)
    journals: dict[Tensor, Journal] = field(default_factory=dict)  # by the memory of their states
    inputs: frozenset[Tensor] = frozenset()
    # Roots that hold tensors with no gaps, where a store past an extent would hit another element.
    gapless: set[Tensor] = field(default_factory=set)

    def root(self, tensor: Tensor) -> Tensor:
        return self.aliases[tensor].tensor if tensor in self.aliases else tensor

    def layout(self, tensor: Tensor) -> Layout:
        root = self.root(tensor)
        return self.layouts.get(root) or plain(root.rank)

    def nbytes(self, root: Tensor) -> int:
        return self.layout(root).size(root.shape) * root.dtype.size

    def in_root(self, tensor: Tensor, indices: Sequence[Index]) -> tuple[Index, ...]:
        if tensor not in self.aliases:
            return tuple(indices)
        element = at(self.aliases[tensor], tensor.shape, indices)
        assert isinstance(element, Load)
        return element.indices

    def address(self, tensor: Tensor, indices: Sequence[Index]) -> Index:
        """Counted in elements from the start of the root's buffer."""
        return self.layout(tensor).address(self.root(tensor).shape, self.in_root(tensor, indices))

    def origin(self, tensor: Tensor) -> tuple[int, ...] | None:
        """Where the tensor starts in its root, if it is a box within it."""
        point = axes(tensor.shape)
        inside = self.in_root(tensor, point)
        if len(inside) != len(point) or any(a.terms != b.terms for a, b in zip(inside, point, strict=True)):
            return None
        return tuple(index.constant for index in inside)
