"""A rule is traced only where its graph gives what its Python gives, and harmless code is."""

import contextlib
import copy
import cProfile
import gc
import logging
import random
import sys
import textwrap
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnopt
from tests.sweeps.helpers import sweep_on

PRELUDE = """
import argparse, collections, functools, itertools
LOG, TABLE, SCALE, SETTING = [], {"n": 0}, 0.5, "weight_decay"
COUNT, TICKS, CELLS = 0, itertools.count(), np.zeros(2)
QUEUE, SEEN, CONFIG = collections.deque(), collections.Counter(), types.SimpleNamespace(n=0)
ARGS, NEXT, LARGE = argparse.Namespace(), itertools.count().__next__, np.zeros(2**18)
RNG, DICE = np.random.default_rng(0), random.Random(0)

class Meter:
    __slots__ = ("n",)
    def __init__(self):
        self.n = 0
    def __call__(self):
        self.n += 1
        return self.n

def remember(calls=[]):
    calls.append(0)
    return len(calls)

def tally():
    tally.n = getattr(tally, "n", 0) + 1
    return tally.n

def counter(n=0):
    def tick():
        nonlocal n
        return (n := n + 1)
    return tick

def halve(value):
    value *= 0.5

def extend(parts, part):
    parts.append(part)

METER, TICK, NOTE = Meter(), counter(), functools.partial(LOG.append, 0)

class Mine(Base):
    lr: float = 0.25
    gamma: float = 0.0
    _calls = 0

    def update(self, x, g, m, t):
        global COUNT
"""


def defined(body, base=nnopt.Optimizer):
    """The globals of a module that defines the rule `Mine`, which steps by `d`."""
    names = {"__name__": "rules", "Base": base, "np": np, "random": random, "types": types}
    names |= {"contextlib": contextlib, "copy": copy, "logging": logging, "time": time}
    exec(PRELUDE + textwrap.indent(f"{body}\nreturn x - d, m", " " * 8), names)
    return names


def by_python(body, steps, gradient, **settings):
    rule, x, m = defined(body, object)["Mine"](), np.zeros_like(gradient), np.zeros_like(gradient)
    vars(rule).update(settings)
    with np.errstate(all="ignore"):
        for t in range(1, steps + 1):
            x, m = rule.update(x, gradient.copy(), m, t)
    return x


def by_steps(opt, steps, gradient):
    x = np.zeros_like(gradient)
    for _ in range(steps):
        opt.step(x, gradient)
    return x


G = np.array([1.0, -3.0])
# The rule, and words from the reason why it is not traced.
AWKWARD = {
    "d = g * np.where(t & 1, 1, 0)": "whole number",
    "d = g * np.where(t | 8 == 9, 1, 0)": "whole number",
    "d = g * ((t == 40) & 2)": "whole number",
    "d = g * np.reciprocal(t)": "whole numbers",
    "d = g * np.full_like(t, 2.5)": "whole numbers",
    "d = g * (t**12 % 7)": "whole numbers",
    "d = g * ((t + 1) ** 12 - t**12 > 0)": "whole numbers",
    "d = g * np.sign(np.power(3, t))": "whole numbers",
    "d = np.where(g > 0, t, 1) % np.where(t == 50, 0, 2)": "whole numbers",
    "d = g * np.exp(g > 0)": "float16",
    "old = m\nm *= 0.9\nm += g\nd = m + self.gamma * (m - old)": "in place",
    "halve(g)\nd = g": "in place",
    "pair = [m, m]\npair[0] += g\nd = np.where(t == 50, pair[1], g)": "in place",
    "try:\n    d = g * (1 / (t - 50))\nexcept ZeroDivisionError:\n    d = g": "catches an error",
    "d = g\nwith contextlib.suppress(ArithmeticError):\n    d = g * (t % (t - 50))": "catches",
    "try:\n    d = g * 1e-300 * 1e7**t\nexcept OverflowError:\n    d = g": "catches an error",
    "try:\n    with np.errstate(divide='raise'):\n        d = g / (t - 50)\n"
    "except FloatingPointError:\n    d = g": "NumPy raise",
    "try:\n    d = g * np.array([1, 2])\nexcept Exception:\n    d = g": "ndarray",
    "d = 2 * g if type(t) is int and t == 50 else g": "type of a value",
    "d = np.where(t == 50, 0, g) if type(g) is np.ndarray else g": "type of a value",
    "d = np.where(t == 50, 0, g) if isinstance(g, np.ndarray) else g": "same thing",
    "d = 2 * g if isinstance(t, int) and t == 50 and g.any() else g": "any",
    "LOG.append(1)\nd = g * len(LOG)": "changes LOG",
    "NOTE()\nd = g * (len(LOG) > 40)": "changes",
    "COUNT += 1\nd = g * (COUNT > 40)": "changes COUNT",
    "globals()['COUNT'] += 1\nd = g * (COUNT > 40)": "changes COUNT",
    "TABLE['n'] = 1 - TABLE['n']\nd = g * TABLE['n']": "changes TABLE",
    "d = g - TABLE.get('last', 0)\nTABLE['last'] = g": "changes TABLE",
    "CELLS[1] += 1\nd = g * (CELLS[1] > 40)": "changes CELLS",
    "QUEUE.append(0)\nSEEN['a'] += 1\nd = g * (len(QUEUE) + SEEN['a'])": "changes QUEUE",
    "CONFIG.n += 1\nd = g * (CONFIG.n > 40)": "changes CONFIG",
    "ARGS.n = getattr(ARGS, 'n', 0) + 1\nd = g * (ARGS.n > 40)": "changes ARGS",
    "Mine._calls += 1\nd = g * (self._calls > 40)": "changes an attribute of Mine",
    "vars(self)['n'] = vars(self).get('n', 0) + 1\nd = g * (self.n > 40)": "self.n",
    "try:\n    self.n = getattr(self, 'n', 0) + 1\nexcept Exception:\n    pass\n"
    "d = g * getattr(self, 'n', 0)": "self.n",
    "d = g * (METER() > 40)": "changes METER",
    "d = g * (TICK() > 40)": "changes n",
    "d = g * (remember() > 40)": "default argument",
    "d = g * (tally() > 40)": "attribute of tally",
    "d = g * (next(TICKS) > 40)": "iterator",
    "for n in TICKS:\n    break\nd = g * (n > 40)": "iterator",
    "d = g * (NEXT() > 40)": "iterator",
    "LARGE[-1] += 1\nd = g * LARGE[-1]": "too large",
    "d = g * {'50': 2}.get(str(t), 1)": "text",
    "d = g * (f'{t:03d}' == '050')": "text",
    "d = g * (RNG.uniform() < 0.05)": "random",
    "d = g * (DICE.random() < 0.05)": "random",
    "d = g * (np.random.default_rng().uniform() < 2)": "random",
    "d = g * (time.time() > 0)": "time.time",
}


@pytest.mark.parametrize(("body", "reason"), AWKWARD.items())
def test_awkward_code_runs_as_plain_python(body, reason):
    opt, expected = defined(body)["Mine"](), by_python(body, 60, G)
    assert opt.execution.path == "array" and reason in opt.execution.reason
    np.testing.assert_allclose(by_steps(opt, 60, G), expected, rtol=1e-14)
    run = nnopt.run("x - 3y", defined(body)["Mine"](), (0, 0), 60)
    np.testing.assert_allclose(run.path[-1], expected, rtol=1e-14)


@pytest.mark.parametrize(
    "body",
    [
        "parts = []\nparts.append(g)\nextend(parts, x)\nd = sum(parts)",
        "seen = {}\nseen.update(a=g)\nd = seen['a'] * SCALE * (TABLE['n'] + CELLS[0] + 1)",
        "m *= 0.9\nm += g\nd = m",
        "old = m.copy()\nm += g\nd = m - old / 2",
        "old = copy.deepcopy(m)\nm += g\nd = m - old / 2",
        "lr = self.lr\nlr *= 2\nt += 1\nd = g * (lr + self.lr) / t",
        "d = g * ((t > 3) + (t > 5)) * ((g > 0) + (g > -9))",
        "d = np.where((t > 3) & (t % 4 == 0) | ~(g > 0), g, 0) * (-1) ** t",
        "d = 6 * g / (t * (t + 1) * (2 * t + 1))",
        "d = g * (2 if isinstance(t, int) and np.isscalar(self.lr) else 1)",
        "d = 2 * g if isinstance(t, int) and t == 5 else g",
        "d = g * len(type(self).__name__)",
        "with np.errstate(divide='ignore'):\n    d = g / (1 - 0.9**t)",
        "try:\n    d = np.sign(g)\nexcept Exception:\n    d = 0",
        "if self.gamma:\n    print(RNG.normal())\n    LOG.append(g)\nd = g",
        "logging.getLogger('quiet').debug('%s', t)\nd = g",
        "d = next(iter([g, x]))",
        "import colorsys\nd = g * colorsys.ONE_THIRD",
        "d = g * np.floor(np.log10(1000.0 * t)) * np.ceil(np.log2(2.0**29 * t))",
    ],
)
def test_harmless_code_is_traced(body):
    opt = defined(body)["Mine"]()
    assert opt.execution.path == "fused", opt.execution.reason
    run = nnopt.run("x - 3y", opt, (0, 0), 12)
    np.testing.assert_allclose(run.path[-1], by_python(body, 12, G), rtol=1e-14)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_inverse_of_pythons_bool_is_a_whole_number():
    assert by_steps(defined("d = g * np.where(~(t > 5), 1, 0)")["Mine"](), 10, G)[0] == -10


def test_where_python_would_raise_a_trace_gives_what_numpy_gives():
    opt = defined("d = g * np.where(t > 2, 1 / (t - 1) + (t - 2) ** 0.5, 0)")["Mine"]()
    assert by_steps(opt, 3, G)[0] == -1.5


@pytest.mark.parametrize("size", [1e-24, 1e24])
def test_hypot_has_numpys_range(size, any_device):
    opt, x = defined("m = np.hypot(m, g)\nd = g / m")["Mine"](), any_device.put(np.zeros(1, "f4"))
    opt.step(x, any_device.put(np.full(1, size, "f4")))
    assert (opt.execution.path, x.tolist()) == ("fused", [-1])


def test_trying_a_rule_leaves_no_trace(capsys, tmp_path):
    names = defined("LOG.append(t)\nprint('step', t)\nd = g * np.random.rand()")
    np.random.seed(3)
    opt = names["Mine"]()
    assert opt.execution.reason == "it prints"
    assert by_steps(opt, 2, G)[0] == -np.random.RandomState(3).rand(2).sum()
    assert (names["LOG"], capsys.readouterr().out) == ([1, 2], "step 1\nstep 2\n")
    file = tmp_path / "log"
    writer = defined(f"with open({str(file)!r}, 'a') as file:\n    file.write('a')\nd = g")
    by_steps(writer["Mine"](), 3, G)
    assert file.read_text("utf-8") == "aaa"


def test_a_random_start_is_drawn_once():
    names = defined("d = m * 2\nm = m + 1")
    rng = names["RNG"]
    names["Mine"].init = lambda self, x: {"m": rng.normal(size=x.shape)}
    opt = names["Mine"]()
    assert by_steps(opt, 1, G).tolist() == (-2 * np.random.default_rng(0).normal(size=2)).tolist()
    assert opt.execution.path == "fused"


def test_a_clock_that_is_read_with_a_default_is_not_frozen():
    assert by_steps(defined("d = g * getattr(self, 'steps', 0)")["Mine"](), 4, G)[0] == -6


@pytest.mark.parametrize(
    ("value", "edit"),
    [
        ("SCALE", lambda names: names.update(SCALE=7.0)),
        ("TABLE['n'] + 0.5", lambda names: names["TABLE"].update(n=6.5)),
        ("CELLS[0] + 0.5", lambda names: names["CELLS"].fill(6.5)),
        ("CONFIG.n + 0.5", lambda names: setattr(names["CONFIG"], "n", 6.5)),
        ("self._calls + 0.5", lambda names: setattr(names["Mine"], "_calls", 6.5)),
    ],
)
def test_a_value_that_is_edited_between_steps_counts(value, edit):
    names = defined(f"d = g * ({value})")
    opt, x = names["Mine"](), np.zeros(2)
    opt.step(x, G)
    assert opt.execution.path == "fused"
    edit(names)
    opt.step(x, G)
    assert x[0] == -7.5 and "changes between steps" in opt.execution.reason


def test_a_value_that_the_loss_leaves_for_the_rule_counts():
    names = defined("d = g * TABLE['n']")

    def loss(x, y):
        names["TABLE"]["n"] = float(x)
        return x

    surface = nnopt.Surface(loss, grad=lambda x, y: (0.5, 0))
    assert nnopt.run(surface, names["Mine"](), (8, 0), 3).path[:, 0].tolist() == [8, 4, 2, 1]


@pytest.mark.parametrize(
    "body",
    [
        "old = m\nm *= 0.9\nm += g\nd = m + self.gamma * (m - old)",
        "d = g * (1 + self.gamma * (type(t) is int))",
    ],
)
def test_a_sweep_is_checked_at_its_own_settings(body):
    gammas = np.linspace(0, 1, 30)
    grid = sweep_on("numpy", "x - 3y", defined(body)["Mine"](), (0, 0), {"gamma": gammas}, 5)
    expected = [by_python(body, 5, G, gamma=gamma) for gamma in gammas]
    np.testing.assert_allclose(grid.final, expected, rtol=1e-14)
    np.testing.assert_array_equal(grid.run(20).path[-1], grid.final[20])


def test_threads_lose_nothing_that_a_rule_notes():
    names = defined("LOG.append(t)\nd = g")
    with ThreadPoolExecutor(2) as pool:
        nnopt.sweep("x", names["Mine"](), 3, steps=1000, executor=pool, progress=False)
    assert names["LOG"] == [*range(1, 1001)] * 9


@pytest.mark.parametrize("ending", ["", "\nd = d * float(np.max(g))"], ids=["traced", "not"])
def test_a_cell_that_no_longer_repeats_gets_a_warning(ending, recwarn):
    names = defined("d = g * SCALE" + ending)
    grid = nnopt.sweep("x - 3y", names["Mine"](), (0, 0), {"lr": np.ones(30)}, 4, progress=False)
    assert grid.run(3).path[-1].tolist() == [-2, 6] and not recwarn
    names["SCALE"] = 1.0
    with pytest.warns(UserWarning, match=r"ends at \(-4, 12\), but its cell at \(-2, 6\)"):
        grid.run(3)


def test_profilers_debuggers_and_the_collector_change_nothing():
    def paths():
        bodies = "d = g * len(type(self).__name__)", "print(t)\nd = g"
        return [defined(body)["Mine"]().execution.path for body in bodies]

    with cProfile.Profile():
        assert paths() == ["fused", "array"]
    before, thresholds = sys.gettrace(), gc.get_threshold()
    sys.settrace(hook := lambda *_: None)
    gc.callbacks.append(callback := lambda *_: time.time())
    gc.set_threshold(5, 10**6)
    try:
        assert paths() == ["fused", "array"]
        assert sys.gettrace() is hook and gc.isenabled()
    finally:
        sys.settrace(before)
        gc.callbacks.remove(callback)
        gc.set_threshold(*thresholds)


# With no gradient, a rate of 0.25 and a decay of 0.5, one decay takes 8 to 7.
@pytest.mark.parametrize(
    ("body", "decay"),
    [
        ("assert self.weight_decay >= 0\nd = self.lr * g", "coupled"),
        ("assert 0 < self.weight_decay < 1\nd = self.lr * g * g.size", "coupled"),
        ("print(self.weight_decay)\nLOG.append(self.weight_decay)\nd = self.lr * g", "coupled"),
        ("unused = self.weight_decay * x\nd = self.lr * g", "coupled"),
        ("d = self.lr * (g + self.gamma * self.weight_decay * x if self.gamma else g)", "coupled"),
        ("d = self.lr * (g + self.weight_decay * x)", "own"),
        ("print(t)\nd = self.lr * (g + self.settings['weight_decay'] * x)", "own"),
        ("d = self.lr * (g + getattr(self, 'weight_decay') * x * (x.ndim == 2))", "own"),
        ("d = self.lr * (g + getattr(self, SETTING) * x * x.size)", "own"),
        ("d = self.lr * (g + getattr(self, 'yaced_thgiew'[::-1]) * x)", "own"),
        ("d = self.lr * (g + self.weight_decay * x.reshape(1, 1))", "own"),
    ],
)
def test_a_rule_decays_by_itself_if_its_result_depends_on_the_setting(body, decay, capsys):
    names = defined(body)
    opt, x = names["Mine"](weight_decay=0.5), np.full((1, 1), 8.0)
    assert (opt.decay, capsys.readouterr().out, names["LOG"]) == (decay, "", [])
    opt.step(x, np.zeros((1, 1)))
    assert x[0, 0] == 7


def test_a_subclass_is_judged_afresh(tmp_path):
    class Own(nnopt.Optimizer):
        def shrunk(self, x):
            return x - self.lr * self.weight_decay * x

        def update(self, x, g, t):
            return self.shrunk(x) - self.lr * g

    class NewRule(Own):
        def update(self, x, g, t):
            return x - self.lr * g

    class NewHelper(Own):
        def shrunk(self, x):
            return x

    class Around(nnopt.SGD):
        def update(self, x, g, t):
            return super().update(x, g + self.weight_decay * x, t)

    class Renamed(nnopt.Optimizer):
        def __init__(self, lr=0.1, weight_decay=0.0):
            self.lr, self.wd = lr, weight_decay

        def update(self, x, g, t):
            return x - self.lr * (g + self.wd * x)

    class Stated(Own):
        decay = "coupled"

    made = [cls(0.25, weight_decay=0.5) for cls in (Own, NewRule, NewHelper, Around, Renamed)]
    assert {opt.execution.path for opt in made} == {"fused"}
    made.append(Around(0.25, weight_decay=0.5, convention="keras"))
    nnopt.save(tmp_path / "file", made[0])
    made.append(nnopt.load(tmp_path / "file", code=Own))
    assert [nnopt.run("y", opt, (8, 0), 1).path[1, 0] for opt in made] == [7] * 7
    for twice in (Stated(0.25, weight_decay=0.5), made[0].replace(decay="coupled")):
        assert nnopt.run("y", twice, (8, 0), 1).path[1, 0] == 6
    assert "decay=" not in nnopt.compare("y", made[:1], steps=1).caption


@pytest.mark.parametrize(
    "update",
    [
        lambda self, x, g, loss, t: (x - loss * g, loss),
        lambda self, x, g, loss, t: (x - loss * g / np.sum(g**2), loss),
        lambda self, x, g, height, t: (x - height * g, height),
    ],
)
def test_a_slot_that_is_taken_for_the_loss_gets_a_warning(update):
    opt = type("Polyak", (nnopt.Optimizer,), {"update": update})()
    with pytest.warns(UserWarning, match="is a state slot that starts at zero.*call f"):
        opt.step(np.ones(2), G)
