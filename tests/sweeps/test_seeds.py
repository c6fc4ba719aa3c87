"""Races and tunings over several seeds, for other metrics, and for the cost of a target."""

import io

import numpy as np
import pytest
from scipy import stats

import nnopt
from nnopt.schedules import Cosine

pytestmark = pytest.mark.filterwarnings("ignore:The best hyperparameter value lies")
TRAIN, HELD_OUT = nnopt.datasets.split(*nnopt.datasets.moons(60, noise=0.4), held_out=0.5)
PROBLEM = nnopt.problems.network(nnopt.MLP([2, 12, 2]), *TRAIN, batch_size=8, validation=HELD_OUT)
RATES = [0.003, 0.03, 0.1, 0.3]


@pytest.fixture(scope="module")
def race():
    field = {"slow": nnopt.SGD(1e-3), "quick": nnopt.SGD(0.3), "twin": nnopt.SGD(0.3001)}
    return nnopt.compare(PROBLEM, field | {"SAM": nnopt.SAM(0.1)}, steps=40, seed=2, seeds=5)


def runs(optimizer, seeds, steps=100):
    return [nnopt.run(PROBLEM, optimizer, steps=steps, seed=seed) for seed in seeds]


def test_each_repeat_is_that_seeds_run_and_the_race_holds_the_median(race):
    expected = [run.final_loss for run in runs(nnopt.SGD(0.3), range(2, 7), 40)]
    assert [run.final_loss for run in race.repeats["quick"]] == expected
    assert race["quick"].final_loss == np.median(expected)
    assert race[1:2].repeats == {"quick": race.repeats["quick"]}
    assert "seeds 2 to 6" in race.caption
    assert np.bincount(race.columns()["seed"]).tolist() == [0, 0, *[4 * 41] * 5]


def test_the_table_gives_the_spread_and_who_cannot_be_told_apart():
    field = {
        "a": nnopt.SGD(0.1),
        "b": nnopt.SGD(0.1),
        "slow": nnopt.SGD(1e-3),
        "wild": nnopt.SGD(9e9),
    }
    race = nnopt.compare("x^2 + y^2", field, (2, 2), 60, noise=1, seeds=5)
    table = race.table().columns()
    ends = [run.final_loss for run in race.repeats["a"]]
    assert table["rank"] == [1, 1, 3, 4] and table["diverged"] == [0, 0, 0, 5]
    assert (table["best loss"][0], table["worst loss"][0]) == (min(ends), max(ends))
    assert table["not significantly different from"] == ["b", "a", "", ""]
    assert table["final loss"][0] == pytest.approx(np.mean(ends))
    assert table["final loss"][0].error == pytest.approx(stats.sem(ends))
    assert table["final loss"][3] == "5 of 5 diverged"
    assert "all 3 seeds give the same" in nnopt.compare("booth", "sgd", steps=3, seeds=3).caption


@pytest.mark.parametrize("x", ["steps", "evaluations", "seconds"])
def test_a_curve_is_the_median_in_a_band(race, x):
    ax = nnopt.plot.losses(race, x=x)
    group, line = race.repeats["SAM"], ax.get_lines()[-1]
    losses = np.array([run.loss for run in group])
    np.testing.assert_allclose(line.get_ydata(), np.median(losses, axis=0))
    ends = {"steps": 40, "evaluations": 80, "seconds": np.median([r.seconds[-1] for r in group])}
    assert line.get_xdata()[-1] == ends[x]
    edge = ax.collections[-1].get_paths()[0].vertices
    assert {*edge[edge[:, 0] == ends[x], 1]} == {*np.quantile(losses[:, -1], [0.25, 0.75])}


def test_the_excess_is_over_the_minimum_or_else_the_lowest_seen(race):
    X, y = TRAIN
    fitted = nnopt.compare(nnopt.problems.least_squares(X, y, intercept=True), "sgd", steps=9)
    lowest = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[1][0] / (2 * len(X))
    ax = nnopt.plot.losses(fitted, excess=True)
    np.testing.assert_allclose(ax.get_lines()[0].get_ydata(), fitted[0].loss - lowest)
    assert ax.get_ylabel() == f"loss above the minimum ({lowest:.4g})"
    ax = nnopt.plot.losses(race, metric="validation_loss", excess=True)
    seen = min(r.metrics["validation_loss"].min() for g in race.repeats.values() for r in g)
    assert ax.get_lines()[0].get_ydata()[0] == pytest.approx(
        race[0].metrics["validation_loss"][0] - seen
    )


@pytest.mark.parametrize("metric", ["loss", "validation_loss", "validation_accuracy"])
def test_tuning_chooses_on_some_seeds_and_reports_on_others(metric):
    tuned = nnopt.tune(PROBLEM, "adam", steps=100, over={"lr": RATES}, seeds=4, metric=metric)
    medians = [
        np.median(
            [{"loss": r.loss, **r.metrics}[metric][-1] for r in runs(nnopt.Adam(lr), [4, 5, 6])]
        )
        for lr in RATES
    ]
    np.testing.assert_allclose(tuned.trials["Adam"][metric], medians, 1e-6)
    best = max(medians) if "accuracy" in metric else min(medians)
    assert medians[RATES.index(tuned[0].optimizer.lr)] == best
    assert [run.seed for run in tuned.repeats["Adam"]] == [0, 1, 2, 3]
    assert "median on seeds 4 to 6" in tuned.caption
    assert len(nnopt.plot.sensitivity(tuned).collections) == 1


def test_tuning_for_the_cost_of_a_target():
    # From 1, descent on x²/2 has the loss (1 - lr)^2k / 2.
    over = {"lr": [1e-4, 0.2, 0.5, 1.9]}
    tuned = nnopt.tune("x^2/2", ["sgd", nnopt.SAM(rho=0)], 1.0, 80, over=over, target=1e-6)
    steps = np.ceil(np.log(2e-6) / np.log(abs(1 - np.array(over["lr"]))) / 2)
    np.testing.assert_array_equal(
        tuned.trials["SGD"]["evaluations"], np.where(steps > 80, np.inf, steps)
    )
    table = tuned.table().columns()
    assert table["lr"] == [0.5, 0.5] and table["steps to target"] == [10, 10]
    assert table["evaluations to target"] == [10, 20] and table["rank"] == [1, 2]
    never = nnopt.tune("x^2/2", "sgd", 1.0, 5, over=over, target=-1)
    assert never[0].optimizer.lr == 0.5 and "not reached" in str(never)


def test_spaces_differ_by_optimizer_and_hold_schedules_at_one_budget():
    over = {"adam.lr": (0.01, 1), "Momentum.momentum": (0.5, 0.9), "schedule": [None, Cosine(30)]}
    options = {"steps": 30, "over": over, "budget": 6, "seeds": 2, "metric": "loss"}
    tuned = nnopt.tune(PROBLEM, ["adam", "momentum"], **options)
    adam, momentum = tuned.trials.values()
    assert list(adam) == ["lr", "schedule", "loss"] and "momentum" in momentum
    assert (adam["lr"].min(), adam["lr"].max(), momentum["lr"].max()) == (0.01, 1, 10)
    assert adam["schedule"].tolist().count(None) == 3 and len(momentum["loss"]) == 6
    for lr, schedule, loss in zip(*adam.values(), strict=True):
        expected = [r.final_loss for r in runs(nnopt.Adam(lr, schedule=schedule), [2, 3], 30)]
        assert loss == pytest.approx(np.median(expected), 1e-6)
    assert "lr from 0.01 to 1 for Adam" in tuned.caption

    nnopt.save(file := io.BytesIO(), tuned)
    loaded = nnopt.load(io.BytesIO(file.getvalue()))
    assert str(loaded) == str(tuned) and loaded["Adam"] in loaded.repeats["Adam"]
    assert loaded.trials["Adam"]["schedule"].tolist() == adam["schedule"].tolist()


def test_other_figures_and_the_explorer_take_a_race_with_seeds(race):
    assert [len(ax.collections) for ax in nnopt.plot.training(race, "loss").axes] == [4]
    panels = nnopt.plot.multiples(race, nnopt.plot.losses).axes
    colours = [line.get_color() for line in nnopt.plot.losses(race).get_lines()]
    assert [ax.get_lines()[0].get_color() for ax in panels] == colours
    view = nnopt.explore(race)
    assert {run.seed for run in view.race} == {2}
    view.close()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": "5"}, "count or a list"),
        ({"metric": "val_loss"}, "validation_loss"),
        ({"target": "low"}, "target"),
        ({"over": {"Adm.lr": (0.1, 1)}}, "Did you mean 'Adam'"),
        ({"over": {"lr": None, "SGD.beta1": None}}, "beta1"),
        ({"over": {"lr": [0.1], "Adam.lr": [0.1, 1]}}, "every optimizer"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(nnopt.Error, match=words):
        nnopt.tune(PROBLEM, ["sgd", "adam"], steps=2, **options)
