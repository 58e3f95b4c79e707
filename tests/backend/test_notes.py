"""`inspect` says why a likely fusion did not happen."""

import re

import numpy as np
import pytest

from cldnnc.frontends.lowering import views
from cldnnc.ir.dtypes import DType
from tests.support.commands import cldnnc, data, dense_chain, input_layout, layer, saved, topology
from tests.support.graphs import plan_of
from tests.support.layers import Net

DENSE = dense_chain(1)["primitives"]
SQUARE = data("square", np.eye(8))


@pytest.mark.parametrize(
    ("model", "flags", "note"),
    [
        (topology(*DENSE, outputs=["first", "first.relu"]), (), "since that result is an output as well"),
        (topology(*DENSE, layer("p", "softmax", "first")), (), "'first' before it, since 'p' reads that"),
        (
            topology(
                input_layout("x", 2, 8), SQUARE, layer("a", "activation", "x", function="sin"),
                layer("y", "fully_connected", "a", "square"),
            ),
            (),
            "with the matmul after it, from 'y' on, which loads only plain tensors",
        ),
        (
            topology(input_layout("x", 1, 20011), layer("p", "softmax", "x")),  # prime, so not in chunks
            (),
            "since another kernel of this layer reads that result too",
        ),
        (
            topology(*DENSE, layer("y", "concatenation", "x", "first.relu", axis=1)),
            (),
            "'x' is copied into the concatenation, since it is an input",
        ),
        (
            topology(
                input_layout("x", 1, 3, 4, 4) | {"format": "byxf"},
                layer("y", "activation", "x", function="abs")
            ),
            (),
            "it converts between logical order and the format",
        ),
        (topology(*DENSE), ("-O0",), "optimisation is off"),
        (topology(*DENSE), (), None),
    ],
)  # fmt: skip
def test_notes(tmp_path, model, flags, note):
    cldnnc("compile", saved(tmp_path / "m.json", model), "-o", tmp_path / "m.pkg", "-t", "generic", *flags)
    text = cldnnc("inspect", tmp_path / "m.pkg").out
    assert re.search(f"not fused: .*{note}", text) if note else "not fused" not in text


def test_a_gather_counts_only_the_rows_that_it_reads():
    net = Net()
    rows = views.take(net, net.weights(1000, 8), net.image(3, dtype=DType.i64), 0)
    (group,) = plan_of(net.done(rows), "generic").groups
    assert group.bytes_moved == 3 * 8 + 2 * 3 * 8 * 4
