"""The links of the README and the docs lead somewhere, and the files that they name exist."""

import re
from functools import cache

import pytest

from tests.docs.pages import BLOCK, PAGES
from tests.support.commands import ROOT

FOLDERS = (".ci", "benchmarks", "compiler", "docs", "runtime_min", "samples", "scripts", "templates", "tests")
SPAN = re.compile(r"`([^`\n]+)`")
# Source files, folders, and whatever starts in a folder of the project. Other names are the reader's own.
PATH = re.compile(rf"[\w.*/-]+(\.(py|j2|c|h|md|toml)|\w/)|({'|'.join(FOLDERS)})/[\w.*/-]+")
MODULE = re.compile(r"-m ((?:tests|benchmarks)[\w.]+)")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    prose, broken = SPAN.sub("", BLOCK.sub("", page.read_text())), []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        linked = page.parent / path if path else page
        if not linked.exists() or (anchor and anchor not in anchors(linked)):
            broken.append(link)
    return broken


@cache
def project_paths():
    found = [*ROOT.iterdir(), *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))]
    # A folder that was moved can leave its compiled files behind.
    files = [path.relative_to(ROOT) for path in found if path.is_file() and "__pycache__" not in path.parts]
    return {*files, *(folder for file in files for folder in file.parents)}


def missing_paths(text):
    """A page may leave out the first folders of a path, as in `kernels/gpu/`."""
    commands = [body for kind, body in BLOCK.findall(text) if kind == "sh"]
    code = " ".join([*SPAN.findall(BLOCK.sub("", text)), *commands])
    named = [word for word in code.split() if PATH.fullmatch(word)]
    named += [f"{module.replace('.', '/')}.py" for module in MODULE.findall(code)]
    return [name for name in named if not any(path.match(name) for path in project_paths())]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_paths_exist(page):
    assert missing_paths(page.read_text()) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `first` part\n[a](#the-first-part) [b](page.md#second) [c](gone.md) [d](https://x.y)"
    )
    assert broken_links(page) == ["page.md#second", "gone.md"]


def test_a_missing_path_is_found():
    text = (
        "`tests/docs/` `docs/*.py` `pages.py` `model.onnx` `gone.py` `docs/gone/` `python -m tests.gone`\n"
        "```sh\ncldnnc compile samples/gone.json\n```"
    )
    assert missing_paths(text) == ["gone.py", "docs/gone/", "samples/gone.json", "tests/gone.py"]
