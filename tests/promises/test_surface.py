"""Today's public surface includes all that surface.txt promises.

Each line there is a subject and its facts: `name`, `name=default`, `position:name`, or `name!` for what a
caller must give, and `--flag...` for one that repeats. A fact may be added but never lost, and a `name!` may
be lost but never added.

To promise more, run `python -m tests.promises.test_surface`, and copy the new facts that the docs describe.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import typer

import cldnnc
import cldnnrt
from cldnnc import cli, onnx_backend, pytest_plugin
from tests.support import commands

SNAPSHOT = Path(__file__).with_name("surface.txt")


def parameters(function):
    for position, item in enumerate(inspect.signature(function).parameters.values()):
        if item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD):
            yield "*" if item.kind is item.VAR_POSITIONAL else "**"
        elif item.name != "self":
            if item.kind is not item.KEYWORD_ONLY:
                yield f"{position}:{item.name}"
            yield f"{item.name}!" if item.default is item.empty else f"{item.name}={item.default!r}"


def python_surface():
    for module in (cldnnc, cldnnrt, onnx_backend, pytest_plugin):
        yield module.__name__, module.__all__
        for name in module.__all__:
            subject, item = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isroutine(item):
                yield subject, parameters(item)
            elif inspect.isclass(item):
                own = [base for base in item.__mro__ if base.__module__.startswith(("cldnn", "contextlib"))]
                members = [*(key for base in own for key in vars(base)), *getattr(item, "model_fields", ())]
                public = [key for key in members if re.match(r"[a-z]|__(init|call|enter|exit)__", key)]
                yield subject, [*public, *(f"is:{base.__name__}" for base in item.__mro__[1:-1])]
                for key, method in inspect.getmembers(item, inspect.isroutine):
                    if key in public:
                        yield f"{subject}.{key}", parameters(method)


def printed(*arguments):
    return subprocess.check_output([sys.executable, "-m", *arguments], text=True)


def flags(command):
    for position, item in enumerate(command.params):
        is_argument = item.param_type_name == "argument"
        names = [f"{position}:{item.metavar}"] if is_argument else item.opts
        yield from (name if item.default in (None, False) else f"{name}={item.default}" for name in names)
        yield from [f"{names[0]}!"] * item.required + [f"{names[0]}..."] * item.multiple


def command_surface():
    program = typer.main.get_command(cli.app)
    yield "cldnnc --help", [*program.commands, *flags(program)]
    for name, command in program.commands.items():
        yield f"cldnnc {name}", flags(command)
    yield (
        "python -m cldnnrt",
        re.findall(r"(?<![\w-])--?\w[\w-]*", printed("cldnnrt", "-h").split("\n\n", 1)[1]),
    )
    listing = printed("pytest", "--help", "--noconftest") + printed("pytest", "--fixtures", __file__)
    yield "pytest", re.findall(r"^ *(\S*bundle.golden\S*)\s", listing, re.MULTILINE)


def result_surface():
    """What only a real bundle shows."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.pkg"
        cldnnc.compile(commands.dense_chain(1), "generic").save(path)
        described = commands.cldnnc("inspect", path, "--json").json()
        timed = commands.cldnnc("bench", path, "--json", "--profile", "--runs", 1).json()
        with cldnnrt.load(path) as model:
            yield "a loaded model", [name for name in dir(model) if name[0] != "_"]
            yield "a loaded model's port", [name for name in dir(model.inputs["x"]) if name[0] != "_"]
    for command, result in (("inspect", described), ("bench", timed)):
        yield f"{command} --json", result
        yield f"{command} --json plans", result["plans"][0]
    for side in ("inputs", "outputs"):
        yield f"inspect --json plans {side}", next(iter(described["plans"][0][side].values()))
    for figure in ("latency_ms", "execute_ms"):
        yield f"bench --json plans {figure}", timed["plans"][0][figure]


def c_surface():
    header = (commands.ROOT / "runtime_min/c/include/cldnnrt.h").read_text()
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    yield "cldnnrt.h", map("=".join, re.findall(r"#define (\w+) (\d+)", header))
    for result, name, listed in re.findall(r"^CLDNN_API (.*?)(\w+)\((.*?)\);", header, re.M | re.DOTALL):
        types = re.sub(r"(?<=[ *])\w+(?=,|$)", "", listed)
        yield name, [f"{result}({types})"]
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.DOTALL):
        yield name, [f"{position}:{field}" for position, field in enumerate(body.split(";")[:-1])]
    for name, body in re.findall(r"typedef enum (\w+) \{(.*?)\}", header, re.DOTALL):
        values = {}
        for constant, given in re.findall(r"(\w+)(?: = (\w+))?", body):
            values[constant] = int(given, 0) if given else [-1, *values.values()][-1] + 1
        yield name, [f"{constant}={value}" for constant, value in values.items()]


def surface():
    parts = (*python_surface(), *command_surface(), *result_surface(), *c_surface())
    return {subject: ["".join(fact.split()) for fact in facts] for subject, facts in parts}


def breaches(promised, present):
    """The promised facts that are gone, and the requirements that are new."""
    lost = [fact for fact in promised if fact not in present and not fact.endswith("!")]
    return lost + [fact for fact in present if fact.endswith("!") and fact not in promised]


def test_every_promise_is_kept():
    today = surface()
    promised = dict(line.split(" |") for line in SNAPSHOT.read_text().splitlines())
    assert promised.keys() - today.keys() == set()
    found = {subject: breaches(facts.split(), today[subject]) for subject, facts in promised.items()}
    assert {subject: facts for subject, facts in found.items() if facts} == {}


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda path, size=1, more=2, *, fast=True: None, False),
        (lambda path=None, size=1, fast=True: None, False),
        (lambda path, size=1: None, True),
        (lambda path, more=2, size=1, *, fast=True: None, True),
        (lambda path, size=2, *, fast=True: None, True),
        (lambda path, size=1, *, fast=True, more: None, True),
    ],
)
def test_only_additions_pass(later, breaks):
    promised = list(parameters(lambda path, size=1, *, fast=True: None))
    assert bool(breaches(promised, list(parameters(later)))) == breaks


if __name__ == "__main__":
    for subject, facts in surface().items():
        print(subject, "|", *dict.fromkeys(facts))
