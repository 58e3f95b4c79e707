"""The same model gives the same bytes, whatever the hash seed and wherever objects lie in memory."""

import os
import subprocess
import sys
from pathlib import Path

DIGESTS = """
import hashlib, os, random
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.graph import Node

salt = random.Random(os.environ["PYTHONHASHSEED"]).getrandbits(60)
Tensor.__hash__ = Expr.__hash__ = Node.__hash__ = lambda self: hash((id(self), salt))

from cldnnc.backend.targets import TARGETS
from tests.backend.test_networks import encoder, residual_network
from tests.fuzz.generator import generate
from tests.support.graphs import compiled

jobs = [(case.graph, case.options) for case in map(generate, range(18))]
jobs += [(network(), {"precision": "f16"}) for network in (encoder, residual_network) for _ in TARGETS]
for number, (graph, options) in enumerate(jobs):
    print(hashlib.sha256(compiled(graph, list(TARGETS)[number % len(TARGETS)], **options)).hexdigest())
"""


def digests(seed):
    environment, root = os.environ | {"PYTHONHASHSEED": seed}, Path(__file__).parents[2]
    return subprocess.check_output(
        [sys.executable, "-c", DIGESTS], env=environment, cwd=root, text=True
    ).split()


def test_bundles_do_not_depend_on_the_order_of_sets():
    first = digests("1")
    assert len(set(first)) > 20
    assert digests("2") == first
