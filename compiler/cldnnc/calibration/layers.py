"""Finds the products that may become integer ones, and which of them must share their scales."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir.control import Enter, Variable
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Load, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import axes
from cldnnc.ir.inverse import inverse
from cldnnc.ir.rewrite import at, index_variables, loads
from cldnnc.ir.sizes import product, same, typical
from cldnnc.passes.analysis.fragility import Fragility, find_fragility
from cldnnc.passes.constants import fold_constants
from cldnnc.passes.integers.products import MOST_TERMS
from cldnnc.passes.pads import fold_pads
from cldnnc.passes.quantization.uses import FRAGILE, Matrix, Use, all_uses, transposed

_FEWEST_WEIGHTS, _FEWEST_TERMS = 32, 3


@dataclass(frozen=True, eq=False)
class Layer:
    """A product whose first operand is a load, with the channels along `axis` of its tensor."""

    node: Node
    matrix: Matrix
    axis: int | None  # None for a single channel
    # What it stores for a later convolution to add, as a shortcut does. That is worth a quantiser too.
    branch: Tensor | None = None

    @property
    def operand(self) -> ops.Operand:
        return first_operand(self.node)

    @property
    def load(self) -> Load:
        assert isinstance(self.operand.value, Load)
        return self.operand.value

    @property
    def name(self) -> str:
        return (*self.node.own_layers, self.node.output.name)[0]

    @property
    def is_convolution(self) -> bool:
        return isinstance(self.node.op, ops.Conv)

    @property
    def groups(self) -> int:
        return self.node.op.groups if isinstance(self.node.op, ops.Conv) else 1

    @cached_property
    def key(self) -> str:
        """The same in every plan and compile. Layers with the same weights have one."""
        checksum = f"{zlib.crc32(self.weights.data):08x}"  # of all, since pruned layers have rows in common
        return "-".join(map(str, (checksum, self.groups, *self.matrix.values.shape)))

    @property
    def branch_key(self) -> str:
        return f"{self.key}-branch"

    @property
    def weights(self) -> Array:
        """As `[group, column, channel, tap]`."""
        values = np.asarray(self.matrix.values, np.float32, order="C")
        return values.reshape(self.groups, len(values) // self.groups, values.shape[1], -1)

    @property
    def channels(self) -> int:
        return int(self.groups * self.matrix.values.shape[1])

    @property
    def work(self) -> int:
        """Its multiplications, at the typical sizes."""
        return math.prod(map(typical, self.node.output.sizes)) * int(self.matrix.values[0].size)


@dataclass
class EligibleLayers:
    graph: Graph  # with the same results as the model's, and the nodes of `layers`
    fragility: Fragility
    layers: list[Layer] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)  # names, and why they stay float


def first_operand(node: Node) -> ops.Operand:
    assert isinstance(node.op, ops.Conv | ops.MatMul)
    return node.op.source if isinstance(node.op, ops.Conv) else node.op.left


def with_first_operand(node: Node, operand: ops.Operand) -> Node:
    op = node.op
    assert isinstance(op, ops.Conv | ops.MatMul)
    changed = replace(op, source=operand) if isinstance(op, ops.Conv) else replace(op, left=operand)
    return replace(node, op=changed)


def find_eligible(graph: Graph, keep: Sequence[str]) -> EligibleLayers:
    found, replaced = EligibleLayers(graph, find_fragility(graph)), dict[Node, list[Node]]()
    unpadded = fold_pads(fold_constants(graph)).producers
    for use in all_uses(graph, keep):
        node = use.node
        if isinstance(node.op, ops.Map) or node.output not in unpadded:
            continue
        own = unpadded[node.output]
        own, *after = transposed(own) if use.is_on_the_left else [own]
        if all(load.tensor.data is not None for load in loads(first_operand(own).value)):
            continue
        if cause := _refusal(use, graph, found.fragility):
            found.refused.append(((*node.own_layers, node.output.name)[0], cause))
            continue
        *before, own = _on_a_tensor(own, graph)
        load = first_operand(own).value
        assert isinstance(load, Load)
        found.layers.append(Layer(own, use.matrix, _channel_axis(own, load)))
        replaced[node] = [*before, own, *after]
    found.graph = graph.with_nodes(new for node in graph.nodes for new in replaced.get(node, [node]))
    branches = _branches(found)
    found.layers = [replace(layer, branch=branches.get(layer.node)) for layer in found.layers]
    return found


def _branches(found: EligibleLayers) -> dict[Node, Tensor]:
    """Of two convolutions whose results are added, the later takes the sum into its store."""
    graph, ends, branches = found.graph, dict[Tensor, tuple[int, Node]](), {}
    convolutions = {layer.node for layer in found.layers if layer.is_convolution}
    for place, node in enumerate(graph.nodes):
        varying = [
            x for x in node.inputs if x.data is None and x.size > node.output.size // 2 and x.dim is None
        ]
        own = [x for x in varying if x in ends and len(graph.readers[x]) == 1 and x not in graph.pinned]
        point = axes(node.op.shape)
        is_elementwise = isinstance(node.op, ops.Map) and all(
            x.indices == point for x in node.loads if x.tensor in own
        )
        if node in convolutions:
            ends[node.output] = place, node
        elif is_elementwise and len(own) == len(varying) == 1:
            ends[node.output] = ends[own[0]]
        elif is_elementwise and len(own) == 2 and getattr(node.value, "function", "") == "add":
            first = min(own, key=lambda tensor: ends[tensor][0])
            branches[ends[first][1]] = first
    return branches


def _refusal(use: Use, graph: Graph, fragility: Fragility) -> str | None:
    output, values = use.node.output, use.matrix.values
    region = graph.regions[output]
    while region and not (isinstance(op := graph.producers[region].op, Enter) and op.repeats):
        region = graph.regions[region]
    causes = {
        "small": values.size < _FEWEST_WEIGHTS or values[0].size < _FEWEST_TERMS,
        FRAGILE: output in fragility.exact or output in fragility.extreme,
        "in a loop, where errors add up": region is not None,
        "their sums could overflow 32 bits": values[0].size > MOST_TERMS,
        "their weights are not finite": not np.isfinite(values).all(),
    }
    return use.refusal or next((cause for cause, holds in causes.items() if holds), None)


def _on_a_tensor(node: Node, graph: Graph) -> list[Node]:
    """It reads through views as far as its channels stay an axis, so that siblings meet at one tensor."""
    operand = first_operand(node)
    load = operand.value
    if not isinstance(load, Load) or not _keeps_channels(node, load) or _is_variable(load.tensor, graph):
        own = Tensor(f"{node.output.name}#source", operand.shape, DType.f32, sizes=operand.sizes)
        copy = Node(ops.Map(own.shape), operand.value, own, node.layers)
        return [copy, with_first_operand(node, ops.Operand.of(own))]
    while (view := graph.producers.get(load.tensor)) and view.is_view and view.is_compact:
        earlier = at(view.value, view.op.shape, load.indices)
        assert isinstance(earlier, Load)
        is_whole = same(product(earlier.tensor.sizes), product(load.tensor.sizes))
        if not is_whole or not _keeps_channels(node, earlier) or _is_variable(earlier.tensor, graph):
            break
        load = earlier
    return [with_first_operand(node, replace(operand, value=load))]


def _is_variable(tensor: Tensor, graph: Graph) -> bool:
    return tensor in graph.producers and isinstance(graph.producers[tensor].op, Variable)


def _keeps_channels(node: Node, load: Load) -> bool:
    channels = first_operand(node).shape[1 if isinstance(node.op, ops.Conv) else -1]
    return len(loads(load)) == 1 and (channels == 1 or _channel_axis(node, load) is not None)


def _channel_axis(node: Node, load: Load) -> int | None:
    shape = first_operand(node).shape
    return kept_axis(load, shape, 1 if isinstance(node.op, ops.Conv) else len(shape) - 1)


def kept_axis(load: Load, shape: tuple[int, ...], axis: int) -> int | None:
    """The axis of the loaded tensor that is the same as this axis of `shape`."""
    index = axes(shape)[axis]
    using = [n for n, own in enumerate(load.indices) if index_variables(own) & index_variables(index)]
    is_kept = len(using) == 1 and load.indices[using[0]] == index
    return using[0] if is_kept and load.tensor.shape[using[0]] == shape[axis] else None


def reads_all(layer: Layer) -> bool:
    """Whether what the layer sees of its tensor tells the range of the whole."""
    return inverse(layer.load, layer.operand.shape) is not None


def families(layers: Iterable[Layer]) -> list[list[Layer]]:
    """Layers that share a source or weights, since the weights take in the source's scales."""
    parents: dict[object, object] = {}

    def root(item: object) -> object:
        while (parent := parents.setdefault(item, item)) != item:
            parents[item] = item = parents[parent]
        return item

    layers = list(layers)
    for layer in layers:
        parents[root((layer.load.tensor, layer.axis))] = root(layer.key)
    found: dict[object, list[Layer]] = {}
    for layer in layers:
        found.setdefault(root(layer.key), []).append(layer)
    return list(found.values())
