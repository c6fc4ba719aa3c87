"""A step is whole or absent, whatever interrupts it and whoever looks."""

import copy
import io
import itertools
import pickle
import signal
import sys
import threading

import numpy as np
import pytest

import nnopt
from nnopt._devices import cpu, views


class Counting(nnopt.Optimizer):
    """After n steps with a gradient of ones, x is -n, and each slot n."""

    lr: float = 1.0

    def update(self, x, g, total, count, t):
        return x - self.lr * g, total + g, count + 1


class Unfused(Counting):
    fuse = False


class KeepsItsOwn(Counting):
    def update(self, x, g, total, count, t):
        self.calls = getattr(self, "calls", 0) + 1
        return super().update(x, g, total, count, t)


def tree(size=3):
    """Leaves of both types, of which one is not contiguous."""
    params = [np.zeros(size), np.zeros(size, "f4"), np.zeros((size, 2))[:, 0]]
    return params, [np.ones_like(leaf) for leaf in params]


def assert_whole(opt, params):
    numbers = [*(-leaf for leaf in params), *nnopt.tree.leaves(dict(opt.state))]
    numbers += [leaf["t"] for leaf in opt.state_dict()["leaves"].values()]
    assert set(np.concatenate([np.ravel(each) for each in numbers])) == {opt.steps}
    assert getattr(opt, "calls", 3 * opt.steps) == 3 * opt.steps


def at_line(line, action, call):
    """`call()`, with `action()` before its line of that number. Whether it has so many."""
    count = itertools.count()

    def hook(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("nnopt.")
        if event == "line" and ours and next(count) == line:
            action()
        return hook

    before = sys.gettrace()
    sys.settrace(hook)
    try:
        call()
    finally:
        sys.settrace(before)
    return next(count) > line


@pytest.mark.parametrize(
    ("cls", "piece"), [(Counting, 9), (Counting, 2), (Unfused, 9), (KeepsItsOwn, 9)]
)
def test_ctrl_c_at_any_line(cls, piece, limit):
    limit(elements_for_a_thread=piece)  # a larger leaf is shared among threads
    opt, (params, grads) = cls(schedule=nnopt.schedules.Constant()), tree()
    opt.step(params, grads)
    for line in itertools.count():
        try:
            reached = at_line(
                line, lambda: signal.raise_signal(signal.SIGINT), lambda: opt.step(params, grads)
            )
        except KeyboardInterrupt:
            assert_whole(opt, params)
            assert opt.lr == 1 and opt.schedule
        else:
            assert not reached  # no press is lost
            break
    assert 1 < opt.steps < line


@pytest.mark.parametrize("size", [2000, 2 * cpu.PIECE])
def test_an_error_from_any_signal_handler(size):
    def raising(*_):
        raise SystemExit

    opt, params = Counting(), [np.zeros(size, "f4") for _ in range(6)]
    grads = [np.ones(size, "f4")] * 6
    opt.step(params, grads)
    before, handler = signal.signal(signal.SIGTERM, raising), signal.getsignal(signal.SIGINT)
    try:
        for delay in np.linspace(0.001, 0.01, 25):
            timer = threading.Timer(delay, signal.raise_signal, [signal.SIGTERM])
            with pytest.raises(SystemExit):
                timer.start()
                while True:
                    opt.step(params, grads)
            assert {-float(end) for leaf in params for end in (leaf.min(), leaf.max())} == {
                opt.steps
            }
    finally:
        signal.signal(signal.SIGTERM, before)
        signal.signal(signal.SIGINT, handler)


def test_ctrl_c_still_works_after_an_error_at_any_line():
    def fail():
        raise TimeoutError

    opt, (params, grads), handler = Unfused(), tree(), signal.getsignal(signal.SIGINT)
    for line in itertools.count():
        try:
            at_line(line, fail, lambda: opt.step(params, grads))
            break
        except TimeoutError:
            pass
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, handler)


def test_ctrl_c_on_a_gpu(cuda_device):
    opt, (params, grads) = Counting(), cuda_device.put(tree())
    opt.step(params, grads)
    for line in itertools.count(0, 7):
        try:
            at_line(
                line, lambda: signal.raise_signal(signal.SIGINT), lambda: opt.step(params, grads)
            )
            break
        except KeyboardInterrupt:
            assert {-leaf.tolist()[0] for leaf in params} == {opt.steps}


def test_a_second_press_ends_a_rule_that_would_not():
    def update(self, x, g, total, count, t):
        self.calls = 1
        while True:
            signal.raise_signal(signal.SIGINT)

    opt, (params, grads) = type("Endless", (Unfused,), {"update": update})(), tree()
    with pytest.raises(KeyboardInterrupt):
        opt.step(params, grads)
    assert (opt.steps, hasattr(opt, "calls"), nnopt.tree.norm(params)) == (0, False, 0)


def checkpoint(opt, params):
    file = io.BytesIO()
    nnopt.save(file, {"params": params, "more": [{"opt": opt}]})
    saved = nnopt.load(io.BytesIO(file.getvalue()), code=type(opt))
    return saved["more"][0]["opt"], saved["params"]


@pytest.mark.parametrize("cls", [Counting, KeepsItsOwn])
def test_a_save_while_another_thread_steps(cls):
    opt, (params, grads), done = cls(), tree(20_000), threading.Event()
    opt.step(params, grads)

    def work():
        while not done.wait(1e-5):
            opt.step(params, grads)

    (thread := threading.Thread(target=work)).start()
    try:
        for _ in range(15):
            assert_whole(*checkpoint(opt, params))
            for twin in (copy.deepcopy(opt), pickle.loads(pickle.dumps(opt))):
                assert {leaf[-1] for leaf in twin.state["total"]} == {twin.steps}
    finally:
        done.set()
        thread.join()
    assert opt.steps > 2


def test_a_save_from_a_signal_handler():
    opt, (params, grads), saved = Counting(), tree(), []
    opt.step(params, grads)
    for line in itertools.count(0, 3):
        if not at_line(
            line, lambda: saved.append(checkpoint(opt, params)), lambda: opt.step(params, grads)
        ):
            break
        assert_whole(*saved.pop())
        assert_whole(opt, params)


@pytest.mark.parametrize("schedule", [None, nnopt.schedules.Constant(0.5)])
def test_a_rate_that_is_set_during_a_step_is_kept(schedule):
    seen = []

    def halve():
        seen.append(opt.lr)
        opt.lr /= 2

    class Slow(nnopt.Optimizer):
        fuse = False

        def update(self, x, g, t):
            (thread := threading.Thread(target=halve)).start()
            thread.join()
            return x

    opt = Slow(8.0, schedule=schedule)
    opt.step(np.zeros(1), np.zeros(1))
    assert (seen, opt.lr, opt.replace().lr, opt.schedule) == ([8], 4, 4, schedule)


def test_a_setting_that_is_set_at_any_line_of_a_fused_step_is_kept():
    for line in itertools.count(0, 5):
        opt, x = nnopt.SGD(1.0, rescale_grad=2), np.zeros(1)
        if not at_line(
            line,
            lambda opt=opt: setattr(opt, "rescale_grad", 3),
            lambda opt=opt: opt.step(np.zeros(1), np.ones(1)),
        ):
            break
        opt.step(x, np.ones(1))
        assert x[0] == -3


def test_many_views_of_one_array_are_not_compared_in_pairs(monkeypatch):
    compared, share = [], views._share
    monkeypatch.setattr(views, "_share", lambda a, b: compared.append(0) or share(a, b))
    x, g = np.zeros((5, 1000)), np.arange(5000.0).reshape(5, 1000)
    nnopt.SGD(1).step(list(x.T), list(g.T))
    nnopt.SGD(1).step(list(x.T), [np.ones(5)] * 1000)
    np.testing.assert_array_equal(x, -g - 1)
    nnopt.SGD(1).step(list(x.T), list(x.T[::-1]))
    np.testing.assert_array_equal(x, g[:, ::-1] - g)
    with pytest.raises(ValueError, match=r"params\[7\] and params\[1000\] share memory"):
        nnopt.SGD(1).step([*x.T, x[3:0:-1, 7:9]], [*g.T, np.ones((3, 2))])
    assert len(compared) < 1000


@pytest.mark.parametrize("seed", range(20))
def test_overlap_is_what_numpy_says(seed, limit):
    limit(cost_of_comparing_views=10**9)
    random, whole = np.random.default_rng(seed), np.zeros((6, 8))

    def piece():
        array = whole.view("f4") if random.random() < 0.3 else whole
        return array[
            tuple(slice(random.integers(6), None, random.choice([-4, 3, 5])) for _ in "ij")
        ]

    written, read = [piece()], [piece() for _ in range(12)]
    expected = [i for i, array in enumerate(read) if np.shares_memory(array, written[0])]
    assert sorted(views.overlapping(written, read, str)) == expected
