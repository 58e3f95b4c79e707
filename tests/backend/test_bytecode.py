"""The cache of compiled templates saves compiling, and never changes what a template gives."""

import sys

import jinja2
import pytest

from cldnnc.backend.codegen.bytecode import BytecodeCache


@pytest.fixture
def rendered(tmp_path, monkeypatch):
    """Gives a template's text in a new environment, and whether it had to be compiled."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)

    def render(source, **settings):
        loader, cache = jinja2.DictLoader({"tiles/a.cl.j2": source}), BytecodeCache(settings, tmp_path)
        environment, compiled = jinja2.Environment(loader=loader, bytecode_cache=cache, **settings), []
        usual = environment.compile
        environment.compile = lambda *arguments: compiled.append(1) or usual(*arguments)
        return environment.get_template("tiles/a.cl.j2").render(), bool(compiled)

    return render


def test_a_template_is_compiled_again_only_if_it_or_the_settings_change(rendered):
    source = "{% if 1 %}\n{{ 1 + 1 }}{% endif %}"
    assert rendered(source) == ("\n2", True)
    assert rendered(source) == ("\n2", False)
    assert rendered(source, trim_blocks=True) == ("2", True)
    assert rendered(source.replace("+", "-"), trim_blocks=True) == ("0", True)


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x.replace(b"text", b"tent")])
def test_a_damaged_file_is_replaced(damage, rendered, tmp_path):
    rendered("text")
    (path,) = (tmp_path / "__pycache__").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [rendered("text"), rendered("text")] == [("text", True), ("text", False)]


def test_a_folder_that_cannot_be_written_only_costs_time(rendered, tmp_path):
    (tmp_path / "__pycache__").touch()
    assert [rendered("text"), rendered("text")] == [("text", True)] * 2


def test_nothing_is_written_where_python_may_write_no_bytecode(rendered, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert rendered("text") == ("text", True)
    assert not list(tmp_path.iterdir())
