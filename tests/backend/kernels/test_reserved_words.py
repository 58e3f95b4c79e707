"""No template takes a word that OpenCL C reserves as a name, though most compilers let some pass."""

import re
from pathlib import Path

import pytest

from cldnnc.backend.targets import TARGETS
from tests.backend.kernels.oclgrind_samples import SAMPLES
from tests.support.gpu import pinned, runnable
from tests.support.graphs import contents_of
from tests.support.layers import Net

TEMPLATES = Path(__file__).resolve().parents[3] / "templates"
# From the sections "Reserved Data Types" and "Keywords" of the OpenCL C specification.
WIDTH = "(?:2|3|4|8|16)"
NEVER = rf"""
    quad{WIDTH}? | bool{WIDTH} | complex | imaginary | (?:float|double){WIDTH}x{WIDTH} | uniform | pipe
    | (?:__)?(?:generic|read_only|write_only|read_write) | global | local | constant | private | kernel
    | image[123]d\w*_t | sampler_t | event_t | queue_t | ndrange_t | clk_event_t | reserve_id_t
    | u?long\s+long | long\s+double
"""
TYPE = rf"(?:u?(?:char|short|int|long)|half|float|double){WIDTH}?|bool|size_t"


def misused(source):
    code = re.sub(r'/\*.*?\*/|//[^\n]*|"[^"\n]*"', " ", source, flags=re.DOTALL)
    as_variables = re.findall(rf"\b({TYPE})\s*(?:=|\[|\+\+)", code)
    return {*re.findall(rf"\b(?:{NEVER})\b", code, re.VERBOSE), *as_variables}


def test_the_search_finds_such_names():
    assert misused("int quad = 1, quads, half = 2; /* local */ __local float4 uniform;") == {
        "quad",
        "half",
        "uniform",
    }


@pytest.mark.parametrize("name", SAMPLES)
def test_rendered_sources(name):
    """With the names of variables and accessors that come from Python."""
    for sample in SAMPLES[name]:
        for target in {TARGETS[name], runnable(name)}:
            net, options = Net(), {"precision": sample.precision}
            graph = net.done(sample.layer(net))
            if sample.template:
                options = pinned(graph, target, sample.template, **options)
            for program in contents_of(graph, target, **options).programs:
                assert not misused(program.source), sample


def test_every_branch_of_every_template():
    paths = list(TEMPLATES.rglob("*.cl.j2"))
    assert paths
    for path in paths:
        text = re.sub(r"\{#.*?#\}|\{%.*?%\}|\{\{.*?\}\}", "X", path.read_text(), flags=re.DOTALL)
        assert not misused(text), path
