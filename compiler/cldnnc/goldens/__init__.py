"""Golden outputs: inputs, what the unoptimised graph makes of them, and how close a device must come."""

from cldnnc.goldens.checks import SelfTest, self_tests
from cldnnc.goldens.samples import Arrays

__all__ = ["Arrays", "SelfTest", "self_tests"]
