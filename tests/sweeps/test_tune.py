"""Tuning gives every optimizer the same budget, and says when the range was too narrow."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnopt

pytestmark = pytest.mark.filterwarnings("error")
BOWL = "(x^2 + y^2)/2"
FIVE = ["sgd", "momentum", "adagrad", "rmsprop", "adam"]


def quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return nnopt.tune(*args, **options)


def test_it_finds_the_best_of_all_runs_that_the_budget_allows():
    options = {"start": (-2, 2), "steps": 80, "noise": 0.3, "seed": 5}
    field, one_run = [nnopt.SGD(7.0), nnopt.Adam(beta1=0.7)], {"seeds": [5], "tuning_seeds": [5]}
    race = quietly("rosenbrock", field, budget=29, **one_run, **options)
    assert "on seed 5, which the results share" in race.caption
    rates = np.logspace(-6, 1, 29)
    for run, opt in zip(race, [nnopt.SGD(), nnopt.Adam(beta1=0.7)], strict=True):
        tried = [nnopt.run("rosenbrock", opt.replace(lr=lr), **options).final_loss for lr in rates]
        assert run.final_loss == min(tried) and run.optimizer.lr == rates[np.argmin(tried)]
        np.testing.assert_array_equal(race.trials[run.label]["lr"], rates)
        np.testing.assert_array_equal(
            np.nan_to_num(race.trials[run.label]["loss"], nan=np.inf), tried
        )
    assert isinstance(race, nnopt.Race) and race["Adam"].optimizer.beta1 == 0.7


def test_descent_and_the_heavy_ball_are_tuned_near_the_optimum_of_theory():
    bowl = nnopt.surfaces.quadratic(1, 100)
    over = {"lr": (1e-3, 0.1), "momentum": (0, 0.99)}
    race = nnopt.tune(bowl, ["sgd", "momentum"], (1, 1), 150, over=over, budget=3000)
    assert race["SGD"].optimizer.lr == pytest.approx(2 / 101, rel=0.02)
    # Theory's setting is best in the limit. At a fixed horizon a neighbour may do better.
    theory = nnopt.run(bowl, nnopt.Momentum(4 / 121, momentum=81 / 121), (1, 1), 150)
    assert race["Momentum"].final_loss <= theory.final_loss
    assert race["Momentum"].optimizer.momentum == pytest.approx(81 / 121, abs=0.03)
    assert [len(set(t["lr"])) for t in race.trials.values()] == [3000, 3000]
    assert race.table().columns()["momentum"] == [race["Momentum"].optimizer.momentum, None]


def test_the_horizon_that_is_drawn_is_the_one_that_is_tuned():
    short, long = (nnopt.tune("rosenbrock", FIVE, (-2, 2), steps) for steps in (100, 500))
    assert (short.ranking()[0].label, long.ranking()[0].label) == ("RMSprop", "Adam")
    assert long["SGD"].final_loss == pytest.approx(0.026, abs=5e-4)
    assert long.caption.endswith(
        "Tuned for the final loss with 61 trials each, over lr from 1e-06 to 10."
    )


def test_it_repeats_itself_and_reports_the_loss_of_the_run_that_it_gives():
    one, other = (quietly("ackley", ["rmsprop", "adam"], steps=200) for _ in range(2))
    assert one.to_csv() == other.to_csv()
    for run in one:
        assert run.final_loss == np.nanmin(one.trials[run.label]["loss"])


@pytest.mark.parametrize(("span", "rate"), [((1e-3, 0.1), "0.1"), ((1.5, 1.9), "1.5")])
def test_a_best_on_the_edge_is_reported(span, rate):
    with pytest.warns(UserWarning, match=rf"edge of the range for SGD \(lr={rate}\)") as caught:
        race = nnopt.tune(BOWL, "sgd", steps=5, over={"lr": span}, budget=5)
    assert race.on_edge == {"SGD": ("lr",)} and "edge of the range: SGD" in race.caption
    assert caught[0].filename == __file__


def test_no_edge_at_a_settings_own_limit_or_on_a_plateau():
    race = nnopt.tune(BOWL, nnopt.Momentum(1.0), steps=3, over="momentum")
    assert race[0].optimizer.momentum == 0 and race[0].optimizer.lr == 1
    with pytest.warns(UserWarning, match="no effect"):  # and none of an edge
        level = nnopt.tune(BOWL, "sgd", (0, 0), 3, over={"lr": (0.01, 100)}, budget=5)
    assert level[0].optimizer.lr == 1


def test_when_every_trial_diverges():
    with pytest.warns(UserWarning, match="Every trial diverged"):
        race = nnopt.tune("rosenbrock", "sgd", steps=50, over={"lr": (1, 10)}, budget=3)
    assert race[0].diverged_at and race[0].optimizer.lr == 1 and not race.on_edge


def test_lists_are_tried_in_every_combination():
    over = {"lr": [0.01, 0.1, 1.0], "eps_at": ["inside", "outside"]}
    trials = quietly("booth", "adam", steps=5, over=over).trials["Adam"]
    assert len(set(zip(trials["lr"], trials["eps_at"], strict=True))) == 6


@given(budget=st.integers(1, 200), low=st.floats(1e-9, 1), factor=st.floats(1.1, 1e9))
def test_every_optimizer_gets_the_budget_within_the_range(budget, low, factor):
    field = {"a": nnopt.SGD(), "b": nnopt.Adam(), "c": nnopt.Muon()}
    over = {"lr": (low, low * factor), "beta1": None, "beta2": (0.5, 0.9), "ns_steps": (1, 9)}
    for axis in quietly("x^2 + y^2", field, steps=0, over=over, budget=budget).trials.values():
        del axis["loss"]
        assert len(set(axis["lr"])) == budget
        for name, values in axis.items():
            bottom, top = over[name] or (0, 0.999)
            assert len(values) == budget and bottom <= values.min() and values.max() <= top


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": 0}, "budget must be at least 1"),
        ({"budget": 2**27}, "at most"),
        ({"over": {"lr": (1, 0.1)}}, "low to high"),
        ({"over": {"lr": (-1, 1)}}, "at least 0"),
        ({"over": {"beta": (0, 0.5)}}, "no hyperparameter 'beta'"),
        ({"over": "beta1"}, "SGD has none of the hyperparameters"),
        ({"over": ["lr", "eps"]}, "no default range"),
        ({"over": {}}, "must name"),
        ({"over": 3}, "names of hyperparameters"),
        ({"over": {"lr": [0.1, 1], "beta1": [0, 0.5]}}, r"SGD 2, Adam 4"),
        ({"over": {"lr": [0.1, 1]}, "budget": 9}, "every optimizer 9 trials"),
        ({"start": (99, 0), "box": True}, "outside the box"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(nnopt.Error, match=words):
        nnopt.tune("booth", ["sgd", "adam"], **options)
