"""An embedding and the product that it is tied to are held once."""

import pytest

from tests.frontends.onnx.models import ints, lowered, normal, parse
from tests.support.graphs import check, contents_of

TABLE = normal(1003, 72)
EXPORTS = {
    "one table": ("x = Gather(table, ids) matrix = Transpose(table)", {"table": TABLE}),
    "one matrix": ("table = Transpose(matrix) x = Gather(table, ids)", {"matrix": TABLE.T.copy()}),
    "both": ("x = Gather(table, ids)", {"table": TABLE, "matrix": TABLE.T.copy()}),
}


def tied(export, rows=5):
    nodes, weights = EXPORTS[export]
    text = f"g (int64[1, {rows}] ids) => (y) {{ {nodes} h = Softmax(x) y = MatMul(h, matrix) }}"
    return lowered(parse(text, **weights))


@pytest.mark.parametrize(("export", "rows"), [("one table", 1), ("one matrix", 64), ("both", 5)])
@pytest.mark.parametrize("precision", ["native", "f16"])
@pytest.mark.parametrize("name", ["cpu-avx2", "generic", "nvidia-sm80"])
def test_they_are_stored_once(export, rows, precision, name):
    stored = sum(blob.nbytes for blob in contents_of(tied(export, rows), name, precision=precision).blobs)
    assert stored < 1.2 * TABLE.size * (2 if precision == "f16" else 4)


@pytest.mark.parametrize("packs_at_load", [False, True])
def test_the_embedding_reads_the_right_rows(target, packs_at_load):
    ids = ints([0, 1002, -3, 517, 64])
    check(tied("one table"), target, {"ids": ids}, packs_at_load=packs_at_load)
