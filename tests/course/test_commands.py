"""`nnopt lab`, `nnopt course`, and the set-up cell that they fill in."""

import importlib.util
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from nnopt.__main__ import main
from nnopt.course._copies import TOUR, originals

LESSON = "03_momentum.ipynb"


@pytest.fixture
def launches(tmp_path, tmp_path_factory, monkeypatch):
    """The commands that would have started JupyterLab."""
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    monkeypatch.setattr(os, "geteuid", lambda: 1000, raising=False)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path_factory.mktemp("jupyter")))
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", "mine")
    monkeypatch.setattr(os, "execv", lambda *_: None)
    monkeypatch.setattr(subprocess, "call", commands.append)
    return commands


def set_up_cell(folder):
    cells = nbformat.read(folder / LESSON, 4).cells
    return next(cell.source for cell in cells if cell.cell_type == "code")


def run_set_up(code):
    """The names that the cell leaves, and the arguments that it gives to %pip."""
    magics = []
    shell = SimpleNamespace(run_line_magic=lambda *words: magics.append(words))
    names = {"get_ipython": lambda: shell}
    exec(TransformerManager().transform_cell(code), names)
    return names, [line.format(**names) for magic, line in magics if magic == "pip"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.ipynb")}


def test_lab_copies_the_notebooks_and_keeps_edits(launches, tmp_path):
    assert main(["lab"]) == 0
    folder = tmp_path / "nnopt-notebooks"
    for original in originals():
        assert json.loads((folder / original.name).read_bytes()) == json.loads(
            original.read_bytes()
        )
    (folder / LESSON).write_text("my work", "utf-8")
    (folder / TOUR).unlink()
    assert main(["lab"]) == 0
    assert (folder / LESSON).read_text("utf-8") == "my work" and (folder / TOUR).exists()
    (folder / ".nnopt-course.json").write_text("[damaged", "utf-8")
    assert main(["lab"]) == 0
    assert (folder / LESSON).read_text("utf-8") == "my work"


@pytest.mark.parametrize(
    ("words", "folder", "others"),
    [
        ("--port 8890 --no-browser", "nnopt-notebooks", "--port 8890 --no-browser"),
        ("mine --port=8890", "mine", "--port=8890"),
        ("--no-browser mine --ip 127.0.0.1", "mine", "--no-browser --ip 127.0.0.1"),
        ("--port 8890 mine", "mine", "--port 8890"),
    ],
)
def test_lab_hands_other_options_on(launches, tmp_path, words, folder, others):
    assert main(["lab", *words.split()]) == 0
    assert (tmp_path / folder / TOUR).exists()
    assert launches[0][5:] == others.split()


def test_lab_trusts_only_its_own_copies_and_adds_its_settings(launches, tmp_path):
    (folder := tmp_path / "nnopt-notebooks").mkdir()
    nbformat.write(nbformat.v4.new_notebook(), folder / LESSON)
    assert main(["lab"]) == 0
    notary = nbformat.sign.NotebookNotary()
    signed = [notary.check_signature(nbformat.read(folder / name, 4)) for name in (TOUR, LESSON)]
    notary.store.close()
    assert signed == [True, False]
    mine, ours = os.environ["JUPYTER_CONFIG_PATH"].split(os.pathsep)
    assert mine == "mine" and "labconfig" in os.listdir(ours)


def test_lab_starts_for_root_too(launches, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0, raising=False)
    for words in (["lab"], ["lab", "--allow-root"]):
        assert main(words) == 0 and launches[-1][5:] == ["--allow-root"]


def test_lab_says_what_is_wrong(launches, tmp_path, monkeypatch, capsys):
    (tmp_path / "taken").write_text("mine", "utf-8")
    assert main(["lab", "taken"]) == 2 and "taken" in capsys.readouterr().err
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert main(["lab"]) == 2 and "JupyterLab is not installed" in capsys.readouterr().err
    assert not launches and os.listdir(tmp_path) == ["taken"]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_lab_serves_the_tour_behind_a_token(tmp_path):
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    environment = os.environ | {name: str(tmp_path / name) for name in homes}
    options = ["--no-browser", "--ip=127.0.0.1", "--port=0"]
    command, log = [sys.executable, "-m", "nnopt", "lab", *options], tmp_path / "log"
    with log.open("w") as file:
        server = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=file, stderr=file)
    try:
        deadline, pattern = time.monotonic() + 90, rf"/lab/tree/{TOUR}\?token=(\w+)"
        while not (found := re.search(pattern, log.read_text("utf-8"))):
            assert time.monotonic() < deadline and server.poll() is None, log.read_text("utf-8")
            time.sleep(0.1)
        info = json.loads(next((tmp_path / homes[2]).glob("jpserver-*.json")).read_text("utf-8"))
        while not is_listening(info["port"]):  # the server prints its address before it listens
            assert time.monotonic() < deadline and server.poll() is None, log.read_text("utf-8")
            time.sleep(0.1)
        address = f"http://127.0.0.1:{info['port']}/api/contents/{TOUR}"
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        with fetch(f"{address}?token={found[1]}") as reply:
            assert json.load(reply)["type"] == "notebook"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(address)
    finally:
        server.terminate()
        server.wait(30)


def test_students_get_no_solutions_and_instructors_get_them_filled_in(tmp_path):
    assert main(["course", str(tmp_path / "class")]) == 0
    assert main(["course", str(tmp_path / "key"), "--solutions"]) == 0
    for original in originals():
        student, key = (nbformat.read(tmp_path / d / original.name, 4) for d in ("class", "key"))
        nbformat.validate(student)
        nbformat.validate(key)
        assert not any("Solution" in cell.source for cell in student.cells)
        assert not any(cell.cell_type == "code" and "= ..." in cell.source for cell in key.cells)
        assert not any("<details>" in cell.source for cell in key.cells)
    assert "self.momentum * b + g" in (tmp_path / "key" / LESSON).read_text(encoding="utf-8")
    assert "self.momentum * b + g" not in (tmp_path / "class" / LESSON).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("given", "installed", "ref"),
    [
        ("https://github.com/o/r", "git+https://github.com/o/r.git", "main"),
        ("github.com/o/r/", "git+https://github.com/o/r.git", "main"),
        ("git@github.com:o/r.git", "git+https://github.com/o/r.git", "main"),
        ("git+https://github.com/o/r.git@v1.0", "git+https://github.com/o/r.git@v1.0", "v1.0"),
        ("https://github.com/o/r/tree/spring", "git+https://github.com/o/r.git@spring", "spring"),
        ("https://example.org/r.git", "git+https://example.org/r.git", None),
        ("https://example.org/nnopt-1-py3-none-any.whl", None, None),
        ('file:///a"b\\c', "git+file:///a%22b%5Cc", None),
        ("https://example.org/$(x)`{y}`", "git+https://example.org/%24(x)%60%7By%7D%60", None),
    ],
)
def test_the_source_is_filled_in_with_badges_for_github(tmp_path, given, installed, ref):
    (tmp_path / ".git").mkdir()
    folder = tmp_path / "my class" / "week1"
    assert main(["course", str(folder), "--source", given]) == 0
    assert run_set_up(set_up_cell(folder))[0]["SOURCE"] == (installed or given)
    top, path = nbformat.read(folder / LESSON, 4).cells[0].source, f"my%20class/week1/{LESSON}"
    if ref:
        assert f"(https://colab.research.google.com/github/o/r/blob/{ref}/{path})" in top
        assert f"(https://mybinder.org/v2/gh/o/r/{ref}?urlpath=lab/tree/{path})" in top
    else:
        assert top.startswith("# 3.")


def test_a_wheel_travels_with_the_copy_and_a_new_source_reaches_unedited_files(tmp_path, capsys):
    wheel, folder = tmp_path / "nnopt-1-py3-none-any.whl", tmp_path / "class"
    wheel.write_bytes(b"wheel")
    main(["course", str(folder)])
    (folder / TOUR).write_text("my notes", "utf-8")
    assert main(["course", str(folder), "--source", str(wheel)]) == 0
    assert f'SOURCE = "./{wheel.name}"' in set_up_cell(folder)
    assert (folder / wheel.name).read_bytes() == b"wheel"
    assert (folder / TOUR).read_text("utf-8") == "my notes" and TOUR in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        *((name, "bare name") for name in ("nnopt", "nnopt==1.0", "")),
        ("missing.whl", "no file"),
        ("https://me:secret@example.org/r.git", "login"),
        ("https://example.org/a b.git", "space"),
    ],
)
def test_a_bad_source_writes_nothing(tmp_path, monkeypatch, capsys, source, reason):
    monkeypatch.chdir(tmp_path)
    assert main(["course", "class", "--source", source]) == 2
    assert reason in capsys.readouterr().err and not os.listdir(tmp_path)


@pytest.mark.parametrize("source", ["", "nnopt"])
def test_the_set_up_cell_never_installs_needlessly_or_by_name(tmp_path, monkeypatch, source):
    main(["course", str(tmp_path)])
    code = set_up_cell(tmp_path).replace('SOURCE = ""', f"SOURCE = {source!r}")
    assert run_set_up(code)[1] == []
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(AssertionError, match="set SOURCE to"):
        run_set_up(code)


def test_the_set_up_cell_hands_the_source_to_pip_where_nnopt_is_missing(tmp_path, monkeypatch):
    main(["course", str(tmp_path), "--source", "https://example.org/r.git"])
    # A folder that is merely named nnopt, such as a clone, is no installation.
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: SimpleNamespace(origin=None))
    assert run_set_up(set_up_cell(tmp_path))[1] == [
        'install --quiet "git+https://example.org/r.git"'
    ]


@pytest.mark.parametrize("ledger", ["kept", "lost"])
@pytest.mark.parametrize("options", [[], ["--solutions"]])
def test_no_command_changes_an_edition_or_source_unasked(launches, tmp_path, options, ledger):
    folder = tmp_path / "class"
    main(["course", "class", "--source", "https://github.com/o/r", *options])
    before = contents(folder)
    for words in (["lab", "class"], ["course", "class"]):
        if ledger == "lost":  # as when the notebooks alone were uploaded
            (folder / ".nnopt-course.json").unlink()
        (folder / TOUR).unlink()
        assert main(words) == 0 and contents(folder) == before


def test_lab_inside_a_class_copy_opens_that_copy(launches, tmp_path, monkeypatch):
    main(["course", "class"])
    before = contents(folder := tmp_path / "class")
    monkeypatch.chdir(folder)
    assert main(["lab"]) == 0 and f"--ServerApp.root_dir={folder.resolve()}" in launches[0]
    assert contents(folder) == before and not (folder / "nnopt-notebooks").exists()


def test_an_edition_changes_when_asked_and_is_named(launches, tmp_path, capsys):
    main(["lab", "class"])
    main(["course", "class"])
    assert "--no-solutions" in capsys.readouterr().out
    assert b"<details>" in contents(tmp_path / "class")[LESSON]
    main(["course", "class", "--no-solutions"])
    main(["lab", "class"])
    assert not any(b"Solution" in text for text in contents(tmp_path / "class").values())


def test_what_lies_beside_an_own_lesson_is_copied_too(tmp_path):
    (mine := tmp_path / "notebooks" / "data").mkdir(parents=True)
    shutil.copy(originals()[3], mine.parent / "21_mine.ipynb")
    for name in ("questions.py", "data/table.csv", ".hidden"):
        (mine.parent / name).write_text(name, "utf-8")
    assert main(["course", str(folder := tmp_path / "class"), "--lessons", str(mine.parent)]) == 0
    assert (folder / "data" / "table.csv").read_text("utf-8") == "data/table.csv"
    assert (folder / "questions.py").exists() and not (folder / ".hidden").exists()
