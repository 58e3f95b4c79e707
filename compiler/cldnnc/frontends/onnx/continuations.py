"""Moves what follows an `If` into both its branches, up to where their results agree in type and rank."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from cldnnc.common import limits
from cldnnc.frontends.onnx.model import Attribute, Body, OnnxNode
from cldnnc.frontends.onnx.registry import Value
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor

MOST_NESTED = 4  # since each doubles the nodes


class Continuation:
    """It takes nodes from `later`, the rest of a graph of which `wanted` are the results."""

    def __init__(self, node: OnnxNode, later: deque[OnnxNode], wanted: Collection[str]) -> None:
        self._node, self._later, self._wanted = node, later, wanted
        self._moved: list[OnnxNode] = []
        self._made = dict.fromkeys(filter(None, node.outputs))

    @property
    def can_grow(self) -> bool:
        read = {name for node in self._later for name in node.reads}
        outer = {*read, *self._wanted, *(name for node in self._later for name in node.outputs)}
        # A branch's own names would hide those of the graph around it.
        for body in self._node.subgraphs:
            own = {*body.producers, *body.initializers}
            own -= {
                name for name, result in zip(self._node.outputs, body.outputs, strict=False) if name == result
            }
            if len(body.outputs) != len(self._node.outputs) or own & {*outer, *self._made}:
                return False
        return len(self._node.subgraphs) == 2 and not read.isdisjoint(self._made)

    def grow(self) -> Iterator[OnnxNode]:
        """Moves as many nodes again. It yields those on the way that stay, for the caller to lower."""
        wanted = 2 * len(self._moved) or 1
        while self._later and len(self._moved) < wanted:
            node = self._later.popleft()
            if node.title == "If" or any(name in self._made for name in node.reads):
                self._moved.append(node)
                self._made |= dict.fromkeys(filter(None, node.outputs))
            else:
                yield node

    def as_node(self) -> OnnxNode:
        read = {*self._wanted, *(name for node in self._later for name in node.reads)}
        outputs = tuple(name for name in self._made if name in read)

        def continued(branch: Body) -> Body:
            pairs = zip(branch.outputs, self._node.outputs, strict=True)
            copies = (
                OnnxNode("", "Identity", "", new, (old,), (new,), {}) for old, new in pairs if old != new
            )
            return Body((), outputs, (*branch.nodes, *copies, *self._moved), branch.initializers)

        attributes = {
            name: Attribute(item.proto, continued(item.value)) if isinstance(item.value, Body) else item
            for name, item in self._node.attributes.items()
        }
        return replace(self._node, outputs=outputs, attributes=attributes)


def has_open_shape(results: Iterable[Value | None]) -> bool:
    """Whether one may be the shape of a tensor whose rank differs, which no later node could use."""
    lists = (x for x in results if isinstance(x, Tensor) and (x.dtype, x.rank) == (DType.i64, 1))
    return any(not x.is_fixed and x.size <= limits.MAX_RANK for x in lists)
