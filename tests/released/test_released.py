"""Programs and files from a release keep working.

Beside this file, each release has its interface (`93c2e1c.json`) and the examples of its manual
(`93c2e1c.txt`). They are never edited.
"""

import json
import re
import sys
import types

import pytest

from tests.released.interface import HERE, interface, parameters

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(old, new):
    """The ways in which a call that suited the parameters `old` could fail or change with `new`."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    kinds = {kind for _, kind, _ in new}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            if kind not in kinds:
                yield f"*{name} is gone"
        elif kind == "POSITIONAL_ONLY":
            if place >= len(new) or new[place][1] not in POSITIONAL:
                yield f"{name} has lost its place"
        elif name not in now or now[name][1] == "POSITIONAL_ONLY":
            yield f"{name} is gone"
        elif kind in POSITIONAL and now[name][:2] != (place, kind):
            yield f"{name} has lost its place"
        elif default not in (None, now[name][2]):
            yield f"{name} has another default"
    for name, kind, default in new:
        known = name in (one for one, _, _ in old) or kind == "POSITIONAL_ONLY"
        if not known and default is None and not kind.startswith("VAR"):
            yield f"{name} is new, and required"


@pytest.mark.parametrize("release", sorted(HERE.glob("*.json")), ids=lambda path: path.stem)
def test_every_released_name_and_signature_holds(release):
    released, now = json.loads(release.read_text("utf-8")), interface()
    assert released.keys() - now.keys() == set()
    faults = {name: [*breaks(old, now[name] or [])] for name, old in released.items() if old}
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: 0, None),
        (lambda a, *, c=2: 0, "b is gone"),
        (lambda a, d=3, b=1, *, c=2: 0, "b has lost its place"),
        (lambda a, b=1, *, c=3: 0, "c has another default"),
        (lambda a, b=1, *, c=2, d: 0, "d is new, and required"),
    ],
)
def test_a_break_is_noticed(changed, fault):
    released = parameters(lambda a, b=1, *, c=2: 0)
    assert next(breaks(released, parameters(changed)), None) == fault


def pages():
    for file in sorted(HERE.glob("*.txt")):
        _, *pieces = re.split(r"^#### (.*)\n", file.read_text("utf-8"), flags=re.MULTILINE)
        for title, code in zip(pieces[::2], pieces[1::2], strict=True):
            marks = [pytest.mark.peer] * title.endswith("+")
            yield pytest.param(code, id=f"{file.stem}-{title}", marks=marks)


@pytest.mark.parametrize("code", list(pages()))
def test_the_released_manuals_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", script := types.ModuleType("example"))
    exec(code, vars(script))
