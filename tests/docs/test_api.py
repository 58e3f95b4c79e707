"""The API reference follows the docstrings, and the docs name all that is promised."""

import re

from docs import generate_api
from tests.docs.pages import PAGES
from tests.support.commands import ROOT


def words(*files):
    return set(re.findall(r"-*\w[\w-]*", " ".join(file.read_text(encoding="utf-8") for file in files)))


def test_the_reference_page_is_current():
    assert generate_api.PAGE.read_text(encoding="utf-8") == generate_api.page(), "run docs/generate_api.py"


def test_every_promised_name_is_documented():
    """The C header is its own reference, and argparse and ONNX document `--help` and `Backend`."""
    documented = words(*PAGES) | {"-h", "--help", "Backend", "-O"}  # that is -O0 and -O1
    promised = (ROOT / "tests/promises/surface.txt").read_text().partition("cldnnrt.h |")[0]
    facts = [fact for line in promised.splitlines() for fact in line.partition(" |")[2].split()]
    names = {re.sub(r"^\w+:|[=!.].*", "", fact) for fact in facts}
    # Without the metavariables, `**` and the methods that Python's syntax calls.
    assert {name for name in names if re.match(r"-|[A-Z]?[a-z]", name)} - documented == set()
