"""Golden outputs: inputs, what the unoptimised graph makes of them, and how close a device must come."""

from cldnnc.goldens.checks import expectations
from cldnnc.goldens.samples import Arrays, Sample, samples_for

__all__ = ["Arrays", "Sample", "expectations", "samples_for"]
