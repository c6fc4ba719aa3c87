"""A tournament is many tunings, and an honest count of how far they agree."""

import itertools

import numpy as np
import pytest

import nnopt

pytestmark = pytest.mark.filterwarnings("ignore:The best hyperparameter value lies on the edge")
FIVE = ["sgd", "momentum", "adagrad", "rmsprop", "adam"]


@pytest.fixture(scope="module")
def rosenbrock():
    starts = [(-2, 2), (-1.2, 1)]
    return nnopt.tournament("rosenbrock", FIVE, starts=starts, clip_norms=(None, 1), progress=False)


def test_four_optimizers_win_under_five_setups(rosenbrock):
    won = {
        contest[1:5]: names
        for contest, names in zip(rosenbrock.contests, rosenbrock.winners, strict=True)
    }
    assert len(won) == 16
    assert won[(-2, 2), 100, 0, None] == ("RMSprop",)
    assert won[(-2, 2), 500, 0, None] == ("Adam",)
    assert won[(-2, 2), 500, 45, None] == ("Adagrad",)
    assert won[(-2, 2), 500, 0, 1] == ("Momentum",)
    assert won[(-1.2, 1), 500, 0, None] == ("Momentum",)


def test_descent_and_momentum_ignore_rotation_and_adam_does_not():
    result = nnopt.tournament("ravine", ["sgd", "momentum", "adam"], starts=1, steps=20)
    np.testing.assert_allclose(result.loss[0, :2], result.loss[1, :2], rtol=1e-9)
    assert abs(np.log(result.loss[0, 2] / result.loss[1, 2])) > 0.1


@pytest.mark.parametrize("row", [0, 3, -3])
def test_a_contest_is_a_tuning_and_can_be_reopened(rosenbrock, row):
    contest, race = rosenbrock.contests[row], rosenbrock.race(row)
    surface = nnopt.surfaces.rosenbrock.replace(start=contest.start).rotated(contest.rotation)
    field = [opt.replace(clip_norm=contest.clip_norm) for opt in rosenbrock.optimizers.values()]
    tuned = nnopt.tune(surface, field, steps=contest.steps)
    assert [run.optimizer.lr for run in race] == [run.optimizer.lr for run in tuned]
    assert [run.final_loss for run in race] == rosenbrock.loss[row].tolist()


def test_the_counts_match_a_count_by_hand(rosenbrock):
    pairs = {}
    results = zip(rosenbrock.contests, rosenbrock.winners, strict=True)
    for (a, first), (b, second) in itertools.combinations(results, 2):
        differing = [name for name in a._fields if getattr(a, name) != getattr(b, name)]
        if len(differing) == 1:
            pairs.setdefault(differing[0], []).append(not set(first) & set(second))
    assert rosenbrock.changes == {name: np.mean(changed) for name, changed in pairs.items()}
    table = rosenbrock.table().columns()
    for label, wins, mean in zip(
        table["optimizer"], table["wins"], table["mean rank"], strict=True
    ):
        assert wins == rosenbrock.winners.count((label,))
        assert mean == round(rosenbrock.ranks[:, rosenbrock.labels.index(label)].mean(), 2)
    assert table["mean rank"] == sorted(table["mean rank"])
    assert len(rosenbrock.table("contest").rows) == 16
    assert rosenbrock.table("factor").columns()["pairs of contests"] == [8, 8, 8, 8]
    assert len(rosenbrock.to_csv().splitlines()) == 1 + 16 * 5


def test_the_caption_states_the_setup(rosenbrock):
    for words in (
        "Rosenbrock: 100, 500 steps from (-2, 2), (-1.2, 1)",
        "rotated by 0°, 45°; clipping to norm: none, 1; no noise; pytorch convention.",
        "61 trials each, over lr from 1e-06 to 10",
        "outright winners in 16 contests",
    ):
        assert words in rosenbrock.caption


def test_ties_share_a_rank_and_divergence_ranks_last():
    field = {
        "a": nnopt.SGD(),
        "twin": nnopt.SGD(rescale_grad=1 + 1e-12),
        "slow": nnopt.SGD(clip_norm=1e-6),
    }
    field["wild"] = nnopt.SGD(rescale_grad=1e300)
    options = {"starts": 1, "steps": 5, "rotations": 0, "budget": 9}
    result = nnopt.tournament("booth", field, **options)
    assert result.ranks.tolist() == [[1, 1, 3, 4]] and result.winners == (("a", "twin"),)
    table = result.table().columns()
    assert table["shared wins"] == [1, 1, 0, 0] and table["diverged"] == [0, 0, 0, 1]
    assert not any(table["wins"]) and result.changes == {}
    assert nnopt.tournament("booth", field, tie_margin=0, **options).ranks[0, :2].sum() == 3
    assert nnopt.tournament("booth", field["wild"], **options).winners == ((),)


def test_one_setting_serves_all_seeds_and_is_best_in_the_median():
    rates, options = np.logspace(-3, -0.5, 6), {"steps": 30, "noise": 1.0}
    result = nnopt.tournament(
        "ravine", "sgd", starts=1, rotations=0, seeds=[4, 5, 6], over={"lr": rates}, **options
    )
    losses = np.array(
        [
            [nnopt.run("ravine", nnopt.SGD(lr), seed=s, **options).final_loss for s in range(4, 10)]
            for lr in rates
        ]
    )
    best = np.median(losses[:, 3:], axis=1).argmin()
    np.testing.assert_allclose(result.loss[:, 0], losses[best, :3], rtol=1e-12)
    assert result.columns()["lr"].tolist() == [rates[best]] * 3
    assert result.race(2)[0].seed == 6 and "by the median on seeds 7 to 9" in result.caption


def test_the_edge_is_reported_once_and_starts_are_spread_over_each_domain():
    with pytest.warns(UserWarning, match=r"SGD \(in 8 of 8 experiments\)") as caught:
        result = nnopt.tournament(
            ["booth", "branin"], "sgd", starts=4, steps=2, rotations=0, over={"lr": (1e-9, 1e-8)}
        )
    assert len(caught) == 1 and result.on_edge.all()
    starts = [contest.start for contest in result.contests if contest.problem == "Branin"]
    assert starts[0] == nnopt.surfaces.branin.start and len(set(starts)) == 4
    assert all(-5 < x < 10 and 0 < y < 15 for x, y in starts)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"problems": []}, "problems is empty"),
        ({"seeds": 3}, "Without noise"),
        ({"steps": (5, 5)}, "twice"),
        ({"rotations": ["up"]}, "must be a number"),
        ({"starts": 0}, "at least 1"),
        ({"over": "weight_decay"}, "no default range"),
        ({"over": {"weight_decay": (0, 1)}}, "with its learning rate"),
        ({"over": {"lr": None, "clip_norm": (1, 2)}, "clip_norms": 1}, "not both"),
        ({"budget": 10**5, "starts": 400}, "at most"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(nnopt.Error, match=words):
        nnopt.tournament(**{"problems": "booth", "optimizers": ["sgd", "adam"]} | options)
