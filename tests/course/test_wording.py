"""A check takes what its question asks for, and a sentence holds over its slider's whole range."""

import itertools
import json
import math
import re

import numpy as np
import pytest

import nnopt
from nnopt import course
from nnopt.course._copies import originals
from nnopt.course._exercises import QUESTIONS

COUNTS = {"one": 1, "two": 2, "three": 3}


def questions():
    """The name of each exercise whose answer is a number, and the words that ask it."""
    for path in originals():
        texts = ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]
        for words, code in itertools.pairwise(texts):
            found = re.search(r'= \.\.\.\n.*check\("(.*?)"', code)
            if found and not callable(QUESTIONS[found[1]].answer):
                yield pytest.param(found[1], words, id=found[1])


def unit_asked(words, answer):
    if found := re.search(r"to (\w+) decimal", words):
        return 10.0 ** -COUNTS[found[1]]
    if found := re.search(r"to (\w+) significant", words):
        return 10.0 ** (math.floor(math.log10(answer)) + 1 - COUNTS[found[1]])
    return 1000 if "to the nearest thousand" in words else None


@pytest.mark.parametrize(("name", "words"), list(questions()))
def test_each_tolerance_is_what_the_question_says(name, words):
    answer = QUESTIONS[name].answer
    if unit := unit_asked(words, answer):
        rounded = round(answer / unit) * unit
        right = [rounded, answer - 0.49 * unit, answer + 0.49 * unit]
        wrong = [rounded - unit, rounded + unit, answer - 0.51 * unit, answer + 0.51 * unit]
    elif found := re.search(r"to within (\d+)%", words):
        share = int(found[1]) / 100
        right = [answer * (1 - 0.99 * share), answer * (1 + 0.99 * share)]
        wrong = [answer * (1 - 1.01 * share), answer * (1 + 1.01 * share)]
    else:  # the answer must then be one that can be typed in full
        right, wrong = [float(f"{answer:.4g}")], [answer * 0.9999, answer * 1.0001]
    assert all(course.check(name, value) for value in (answer, *right))
    assert not any(course.check(name, value) for value in wrong)


def test_lesson_1_shows_a_loss_of_zero_on_its_axis():
    run = nnopt.run(lambda x: x**2, nnopt.SGD(0.5), 2.0, steps=12)
    low, high = nnopt.plot.losses(run).get_ylim()
    assert low <= 0 and high >= 4


@pytest.mark.parametrize("lr", [0.02, 0.1, 0.2, 1.0])
def test_lesson_7_says_at_which_rates_the_view_ends_too_soon(lr):
    three = [nnopt.Adagrad(lr), nnopt.RMSprop(lr, alpha=0.9), nnopt.RMSprop(lr, alpha=0.99)]
    adagrad, short, long = nnopt.compare("ravine", three, steps=600)
    assert (adagrad.final_loss < 0.01) == (lr >= 0.2)
    assert abs(short.path[-200:, 1]).max() > lr / 4
    assert (abs(long.path[-200:, 1]).max() > lr / 4) == (lr > 0.1)


def test_lesson_16_bounds_the_steps_of_lbfgs():
    for kappa in np.geomspace(1, 1000, 7):
        bowl = nnopt.surfaces.quadratic(1, kappa).replace(start=(-2.5, 1))
        for degrees in (0, 5, 45, 90):
            path = nnopt.run(bowl.rotated(degrees), nnopt.LBFGS(), steps=15).path
            assert np.linalg.norm(path[-1]) < 1e-6 * np.linalg.norm(path[0])


def test_lesson_18_bounds_the_rate_of_prodigy():
    for stretch in np.geomspace(0.01, 100, 41):
        bowl = nnopt.surfaces.quadratic(1, 10).scaled(x=stretch, y=stretch)
        run = nnopt.run(bowl, nnopt.Prodigy(), steps=200)
        assert 1 / 6 < run.state["d"].max() / np.linalg.norm(run.start) < 1 / 3
