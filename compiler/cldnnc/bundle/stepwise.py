"""A bundle without its persistent kernels, in which each fused group can be timed and stopped after."""

from __future__ import annotations

from dataclasses import replace

from cldnnrt.format import Contents


def stepwise(contents: Contents) -> Contents:
    plans = (replace(plan, launches=plan.stepwise or plan.launches, stepwise=()) for plan in contents.plans)
    return replace(contents, plans=tuple(plans))
