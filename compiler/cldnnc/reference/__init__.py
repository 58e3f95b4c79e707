"""The meaning of a graph, in numpy: for constant folding, golden outputs and bisecting."""

from cldnnc.reference.interpreter import Interpreter, run
from cldnnc.reference.operations import evaluate_node, evaluate_operand

__all__ = ["Interpreter", "evaluate_node", "evaluate_operand", "run"]
