"""The docs' examples run, their links lead somewhere, and what is generated is current."""

import ast
import doctest
import importlib
import re
import sys
import types
from pathlib import Path

import pytest

import nnopt
from tests.docs import generated

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- needs: .*? -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples():
    for page in PAGES:
        blocks = BLOCK.findall(page.read_text("utf-8"))
        if plain := [code for needs, code in blocks if not needs]:
            yield pytest.param(plain, id=page.name)
        if len(plain) < len(blocks):
            yield pytest.param([c for _, c in blocks], id=f"{page.name}+", marks=pytest.mark.peer)


@pytest.mark.parametrize("blocks", list(examples()))
def test_examples_run(blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", script := types.ModuleType("example"))
    for code in blocks:
        exec(code, vars(script))


def test_docstring_examples():
    files = [
        file
        for file in Path(nnopt.__file__).parent.rglob("*.py")
        if ">>> " in file.read_text("utf-8")
    ]
    assert files
    for file in files:
        parts = file.relative_to(Path(nnopt.__file__).parents[1]).with_suffix("").parts
        module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
        assert not doctest.testmod(module, extraglobs={"nnopt": nnopt}).failed, file.name


@pytest.mark.parametrize("name", generated.PAGES)
def test_generated_parts_are_current(name):
    assert (generated.DOCS / name).read_text("utf-8") == generated.page(name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_type_checkers_see_every_public_name():
    tree = ast.parse(Path(nnopt.__file__).read_text("utf-8"))
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    seen = {alias.name for node in imports for alias in node.names}
    routed = {name for names in nnopt._HOMES.values() for name in names.split()}
    assert set(nnopt.__all__) == routed | {*nnopt._MODULES, "__version__"} <= seen
    assert all(hasattr(nnopt, name) for name in nnopt.__all__)
