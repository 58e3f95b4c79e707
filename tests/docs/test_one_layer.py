"""The page that traces a layer quotes what the compiler writes."""

from tests.docs.pages import BLOCK
from tests.support.commands import ROOT, cldnnc


def test_the_excerpts_are_current(tmp_path, monkeypatch):
    blocks = BLOCK.findall((ROOT / "docs/one-layer.md").read_text())
    monkeypatch.chdir(tmp_path)
    exec(next(text for kind, text in blocks if kind == "python"), {})
    written = cldnnc("inspect", "layer.pkg").out
    cldnnc("inspect", "layer.pkg", "--kernels", "kernels")
    written += "".join(path.read_text() for path in tmp_path.glob("*/*"))
    quoted = [line for kind, text in blocks if kind in ("text", "c") for line in text.splitlines()]
    assert quoted
    assert [line for line in quoted if line not in written] == []
