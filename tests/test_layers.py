"""No layer reaches into another's private attributes. import-linter checks the imports."""

import ast
from collections import defaultdict
from pathlib import Path

import nnopt

ROOT = Path(nnopt.__file__).parent


def private_attributes(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[:2] != "__":
            yield node


def defined_in(tree):
    """The names that its classes bind in their bodies, or on self."""
    for cls in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for node in cls.body:
            if isinstance(node, ast.FunctionDef):
                yield node.name
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                yield from (name.id for name in ast.walk(node) if isinstance(name, ast.Name))
        for node in private_attributes(cls):
            if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
                yield node.attr


def trespasses(sources):
    """Uses of a private name that another layer defines, and the user's own layer does not."""
    trees, owners = {path: ast.parse(text) for path, text in sources.items()}, defaultdict(set)
    for path, tree in trees.items():
        for name in defined_in(tree):
            owners[name].add(path.parts[0])
    return [
        f"{path.as_posix()}: {ast.unparse(node)}"
        for path, tree in trees.items()
        for node in private_attributes(tree)
        if owners[node.attr] and path.parts[0] not in owners[node.attr]
        if not (node.attr == "_fields" and ast.unparse(node.value).istitle())  # a named tuple
    ]


def test_layers_keep_to_each_others_interfaces():
    sources = {path.relative_to(ROOT): path.read_text("utf-8") for path in ROOT.rglob("*.py")}
    assert trespasses(sources) == []


def test_a_trespass_is_found():
    sources = {
        Path("low/a.py"): "class A:\n    def __init__(self):\n        self._x = 1",
        Path("low/b.py"): "a._x",
        Path("high/c.py"): "a._x",
    }
    assert trespasses(sources) == ["high/c.py: a._x"]
