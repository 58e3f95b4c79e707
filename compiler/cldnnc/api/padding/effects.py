"""Follows the changes that padding makes, from where they arise to the model's results."""

from enum import IntEnum
from typing import NamedTuple

from cldnnc.api.padding.twins import Differences
from cldnnc.ir import ops
from cldnnc.ir.expr import COMPARISONS, Apply, Load, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.rewrite import walk

_DECISIONS = COMPARISONS | {"min", "max", "where", "floor", "ceil", "rint"}
_MOVES = COMPARISONS | {"where", "and", "or", "not", "cast"}


class EffectKind(IntEnum):
    EQUAL = 0
    MOVED = 1  # its real elements may lie elsewhere than at its start, as after a flip or a flattening
    CHANGED = 2
    LATENT = 3  # it follows from a change, even if a threshold or the like hid that in the samples


class Effect(NamedTuple):
    kind: EffectKind = EffectKind.EQUAL
    cause: str = ""


def effect_on_results(graph: Graph, findings: Differences) -> str | None:
    """Says which result the padding can change, and why."""
    effects = {tensor: Effect(EffectKind.LATENT, cause) for tensor, cause in findings.faults.items()}
    varying = {*graph.inputs.values(), *(state.tensor for state in graph.states)}
    for node in graph.nodes:
        if node.output in effects or not varying.isdisjoint(node.inputs):
            varying.add(node.output)
            effects.setdefault(node.output, _effect(node, effects, findings, varying))

    results = [(f"the output {name!r}", [item.tensor, item.length]) for name, item in graph.outputs.items()]
    results += [(f"the state {state.tensor.name!r}", [state.update]) for state in graph.states]
    for what, tensors in results:
        for tensor in filter(None, tensors):
            effect = effects.get(tensor, Effect())
            if effect.kind >= EffectKind.CHANGED or tensor in findings.differing:
                return f"that can change {what}, as {effect.cause or 'it is computed from the padded size'}"
    failed = [findings.faults[check] for check in graph.checks if check in findings.faults]
    return f"every padded run would fail, as {failed[0]}" if failed else None


def _effect(node: Node, effects: dict[Tensor, Effect], findings: Differences, varying: set[Tensor]) -> Effect:
    inherited = max((effects.get(tensor, Effect()) for tensor in node.inputs), key=_kind, default=Effect())
    output, layer = node.output, node.layers[-1] if node.layers else node.output.name
    moved = Effect(EffectKind.MOVED, f"layer {layer!r} moves the padding among the data")
    if inherited.kind is EffectKind.LATENT:
        return inherited
    if output not in findings.compared:
        return max(inherited, moved, key=_kind) if _only_moves(node) else inherited
    if output not in findings.differing:
        is_hidden = inherited.kind is EffectKind.CHANGED and not _undoes_changes(node, findings, varying)
        return Effect(EffectKind.LATENT, inherited.cause) if is_hidden else Effect()
    if inherited.kind is EffectKind.CHANGED:
        return inherited
    if output in findings.same_shape or (inherited.kind is EffectKind.EQUAL and not _only_moves(node)):
        return Effect(
            EffectKind.CHANGED, f"the result of layer {layer!r} depends on the padding or the padded size"
        )
    return max(inherited, moved, key=_kind)


def _kind(effect: Effect) -> EffectKind:
    return effect.kind


def _functions(node: Node) -> set[str]:
    return {term.function for term in walk([node.value]) if isinstance(term, Apply)}


def _only_moves(node: Node) -> bool:
    if isinstance(node.op, ops.Concat):
        return True
    is_copy = isinstance(node.value, Load) or _functions(node) <= _MOVES
    return isinstance(node.op, ops.Map) and is_copy


def _undoes_changes(node: Node, findings: Differences, varying: set[Tensor]) -> bool:
    """Whether an equal result shows that a change was cut off or cancelled, as a softmax's shift is."""
    if not isinstance(node.op, ops.Map):
        return False
    if isinstance(node.value, Load):
        return varying.intersection(node.inputs) == {node.value.tensor}
    is_smooth = node.output.dtype.is_float and _functions(node).isdisjoint(_DECISIONS)
    return is_smooth and node.output in findings.lively
