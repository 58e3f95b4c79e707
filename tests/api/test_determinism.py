"""The same model gives the same bytes, whatever the hash seed and wherever objects lie in memory."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cldnnc
from tests.support.commands import DIGITS

SHUFFLED = """
import hashlib, os, random
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.graph import Node

salt = random.Random(os.environ["PYTHONHASHSEED"]).getrandbits(60)
Tensor.__hash__ = Expr.__hash__ = Node.__hash__ = lambda self: hash((id(self), salt))
"""
PLANS = """
from cldnnc.backend.options import Options
from cldnnc.backend.targets import TARGETS
from cldnnc.bundle import writer
from tests.backend.test_networks import encoder, residual_network
from tests.fuzz.generator import generate
from tests.support.graphs import planned

jobs = [(case.graph, case.options) for case in map(generate, range(18))]
jobs += [(network(), {"precision": "f16"}) for network in (encoder, residual_network) for _ in TARGETS]
for number, (graph, options) in enumerate(jobs):
    contents = planned(graph, list(TARGETS)[number % len(TARGETS)], Options(**options))
    print(hashlib.sha256(writer.to_bytes(contents)).hexdigest())
"""
PORTABLE = f"""
import cldnnc
print(hashlib.sha256(cldnnc.compile({str(DIGITS / "topo.json")!r}, "portable").to_bytes()).hexdigest())
"""


def digests(script, seed):
    environment, root = os.environ | {"PYTHONHASHSEED": seed}, Path(__file__).parents[2]
    return subprocess.check_output(
        [sys.executable, "-c", SHUFFLED + script], env=environment, cwd=root, text=True
    ).split()


def test_bundles_do_not_depend_on_the_order_of_sets():
    first = digests(PLANS, "1")
    assert len(set(first)) > 20
    assert digests(PLANS, "2") == first


@pytest.mark.thorough
def test_neither_do_machine_code_and_packing():
    here = cldnnc.compile(DIGITS / "topo.json", "portable").to_bytes()
    assert digests(PORTABLE, "1") == [hashlib.sha256(here).hexdigest()]
