"""Refuses a model whose functions and unrolled loops pass the limit, long before they have been expanded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cldnnc.common import limits
from cldnnc.errors import CompileError
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.onnx.model import Body, OnnxNode


class NodeCount:
    """A body counts as its nodes until it has been lowered, and then as the least that it has come to."""

    def __init__(self, builder: Builder, function_of: Callable[[OnnxNode], Body | None]) -> None:
        self._builder, self._function_of = builder, function_of
        self._root: Body | None = None
        self._lowered = self._next_check = 0
        self._measured: dict[Body, int] = {}
        self._iterations: dict[Body, int] = {}

    @contextmanager
    def lowering(self, body: Body, nodes: int, depth: int) -> Iterator[None]:
        _require_shallow(depth)
        self._root = self._root or body
        lowered, operations = self._lowered, self._builder.operation_count
        self._lowered += nodes
        if self._lowered >= min(self._next_check, limits.MAX_NODES):
            self._next_check = 2 * self._lowered
            if self._lowered > limits.MAX_NODES or self._size(self._root, 0, {}) > limits.MAX_NODES:
                raise CompileError(
                    f"the model expands to more than the limit of {limits.MAX_NODES:,} nodes or operations"
                )
        yield
        size = max(self._lowered - lowered, self._builder.operation_count - operations)
        self._measured[body] = min(size, self._measured.get(body, size))

    @contextmanager
    def unrolling(self, body: Body, iterations: int) -> Iterator[None]:
        self._iterations[body] = iterations
        self._measured.pop(body, None)  # as a loop's body, it may have come to less
        try:
            yield
        except Exception:
            del self._iterations[body]
            raise

    def _size(self, body: Body, depth: int, sizes: dict[Body, int]) -> int:
        _require_shallow(depth)
        if body not in sizes and body not in self._measured:
            inner = (x for node in body.nodes for x in (*node.subgraphs, self._function_of(node)) if x)
            sizes[body] = len(body.nodes) + sum(self._size(part, depth + 1, sizes) for part in inner)
        return self._iterations.get(body, 1) * (sizes[body] if body in sizes else self._measured[body])


def _require_shallow(depth: int) -> None:
    if depth > limits.MAX_FUNCTION_DEPTH:
        raise CompileError(
            f"functions and subgraphs are recursive, or nested over {limits.MAX_FUNCTION_DEPTH} deep"
        )
