"""Take homework through nbgrader, from its release to the CSV of marks.

`python -m tests.release.homework`, in an environment that has nnopt and nbgrader. The endless
submission takes a minute, since that is nbgrader's limit for a cell.
"""

import csv
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat

from tests.course.test_homework import write_lesson
from tests.release.sandbox import call, require

MOMENTUM = {"b = ...": "b = self.momentum * b + g", "x = ...": "x = x - self.lr * b"}
RIGHT = MOMENTUM | {"limit = ...": "limit = 38", "rate = ...": "rate = 0.1"}
WRONG = RIGHT | {"x = ...": "x = x + self.lr * b", "limit = ...": "limit = 37.9"}
WRONG |= {"rate = ...": "rate = 0.2"}
# What each student writes in place of the outline's lines, and the points that this deserves.
STUDENTS = {
    "right": (RIGHT, 3),
    "wrong": (WRONG, 0),
    "empty": ({}, 0),
    "endless": (RIGHT | {"x = ...": "while True:\n            pass"}, 2),
    "heir": (RIGHT | {"# Replace": "class MyMomentum(nnopt.Momentum):\n    pass\n# Replace"}, 2),
}


def fill_in(path, answers):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        if cell.metadata.get("nbgrader", {}).get("solution"):
            for old, new in answers.items():
                if "MyMomentum" not in new or "MyMomentum" in cell.source:
                    cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, path)


def check(top):
    homes = {name: str(top / name) for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR")}
    course, exchange = top / "optimizers", top / "exchange"
    exchange.mkdir()
    exchange.chmod(0o777)

    def nbgrader(*words, cwd=course):
        options = [f"--Exchange.root={exchange}", "--CourseDirectory.course_id=optimizers"]
        command = sys.executable, "-m", "nbgrader", *words, *options
        return call(*command, cwd=cwd, env=os.environ | homes)

    write_lesson(top / "mine")
    words = "course optimizers --homework week1 --lessons mine --only 03 21"
    print(call(sys.executable, "-m", "nnopt", *words.split(), cwd=top), end="")
    require(
        "Success" in nbgrader("validate", "source/week1/21_mine.ipynb"), "the solution is valid"
    )
    nbgrader("generate_assignment", "week1")
    nbgrader("release_assignment", "week1")
    for student, (answers, _) in STUDENTS.items():
        (home := top / student).mkdir()
        nbgrader("fetch_assignment", "week1", cwd=home)
        handed = "".join(path.read_text("utf-8") for path in home.glob("week1/*.ipynb"))
        leaked = re.search(r"momentum \* b \+ g|2 / 20|Solution|SOLUTION", handed)
        require("limit = ..." in handed and not leaked, f"{student} gets outlines, and no solution")
        for path in home.glob("week1/*.ipynb"):
            fill_in(path, answers)
        nbgrader("submit", "week1", f"--student={student}", cwd=home)
    nbgrader("collect", "week1")
    nbgrader("autograde", "week1")
    nbgrader("generate_feedback", "week1")
    nbgrader("export")
    with (course / "grades.csv").open(encoding="utf-8") as file:
        rows = {row["student_id"]: row for row in csv.DictReader(file)}
    for student, (_, points) in STUDENTS.items():
        marks = float(rows[student]["score"]), float(rows[student]["max_score"])
        require(marks == (points, 3), f"{student} gets {points} of 3 points: {marks}")
    feedback = (course / "feedback/wrong/week1/03_momentum.html").read_text("utf-8")
    require("Wrong sign" in feedback, "the feedback names the mistake")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
