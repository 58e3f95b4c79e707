"""`inspect --html`: one page that needs no other file."""

import json
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field

from cldnnc.backend.codegen.environment import environment
from cldnnc.common import text
from cldnnc.errors import CompileError
from cldnnc.tools import describe, figures
from cldnnc.tools.sources import kernel_source
from cldnnrt.container import Container
from cldnnrt.format import Group, Plan


class _GroupTime(BaseModel):
    seconds: float = Field(ge=0, allow_inf_nan=False)
    # At the sizes that were timed.
    flops: int = Field(0, ge=0, lt=1 << 63)
    bytes: int = Field(0, ge=0, lt=1 << 63)

    def timed(self, group: Group) -> Group:
        is_given = {"flops", "bytes"} <= self.model_fields_set
        return replace(group, flops=self.flops, bytes_moved=self.bytes) if is_given else group


class _PlanTimes(BaseModel):
    label: str
    profile: list[_GroupTime]


class _Profile(BaseModel):
    digest: str
    device: str
    plans: list[_PlanTimes]

    def of(self, plan: Plan) -> list[_GroupTime]:
        for item in self.plans:
            if item.label == describe.plan_label(plan) and len(item.profile) == len(plan.groups):
                return item.profile
        return []


def render_page(bundle: Container, title: str, profile_file: Path | None) -> str:
    profile = profile_file and _read_profile(profile_file, bundle)
    data = describe.describe(bundle)
    sources: dict[str, int] = {}
    for plan, facts in zip(bundle.contents.plans, data["plans"], strict=True):
        times = profile.of(plan) if profile else []
        facts["seconds"] = seconds = [each.seconds for each in times]
        facts["timed"] = timed = [each.timed(group) for each, group in zip(times, plan.groups, strict=False)]
        facts["graph"], facts["arena"] = figures.graph_figure(plan), figures.arena_figure(plan)
        facts["roofline"] = seconds and figures.roofline(timed, seconds)
        facts["sources"] = [
            sources.setdefault(kernel_source(bundle.contents, launch), len(sources)) for launch in plan.steps
        ]
    modules = {"text": text, "describe": describe, "figures": figures}
    template = environment().overlay(autoescape=True).get_template("page/page.html.j2", globals=modules)
    return template.render(title=title, bundle=data, sources=sources, device=profile and profile.device)


def _read_profile(path: Path, bundle: Container) -> _Profile:
    try:
        profile = _Profile.model_validate(json.loads(path.read_bytes()))
    except (ValueError, RecursionError):
        raise CompileError(f"{path} is not a profile; `cldnnc bench --profile --json` prints one") from None
    if profile.digest != bundle.digest:
        raise CompileError(f"{path} is the profile of another bundle than {bundle.name}")
    return profile
