"""Warnings, labels and captions say what was really run."""

import numpy as np
import pytest

import nnopt
from nnopt import Adam, AdamW, Momentum

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:The best hyperparameter value lies on the edge"
)
SMALL = {"starts": 1, "steps": 20, "rotations": 0, "budget": 9}


class Deaf(nnopt.Optimizer):
    alpha: float = 0.01
    momentum: float = 0.5

    def update(self, x, g, m, t):
        m = self.momentum * m + g
        return x - self.alpha * m, m


@pytest.mark.parametrize("over", [None, {"lr": (1e-3, 0.1), "momentum": (0, 0.9)}])
def test_a_setting_that_is_never_read_is_named(over):
    field = [Deaf(), Momentum()]
    with pytest.warns(UserWarning, match=r"no effect for Deaf \(lr\):"):
        race = nnopt.tune("booth", field, steps=20, budget=9, over=over)
    assert "lr" not in race.on_edge.get("Deaf", ())
    with pytest.warns(UserWarning, match=r"no effect for Deaf \(lr\):"):
        nnopt.tournament("booth", field, over=over, **SMALL)


def test_divergence_and_a_single_trial_are_no_sign_of_an_unread_setting():
    with pytest.warns(UserWarning, match="Every trial diverged") as caught:
        race = nnopt.tune("rosenbrock", "sgd", steps=50, over={"lr": (5, 10)}, budget=3)
    assert len(caught) == 1
    assert np.isnan(race.trials["SGD"]["loss"]).all()
    nnopt.tune("booth", Deaf(), steps=5, budget=1)


def test_one_range_gives_every_optimizer_the_same_values():
    race = nnopt.tune(
        "booth", [Deaf(), Momentum(0.01)], steps=5, over={"momentum": (0, 0.99)}, budget=3
    )
    for trials in race.trials.values():
        np.testing.assert_allclose(trials["momentum"], [0, 0.9, 0.99])


@pytest.mark.peer
def test_optax_is_tuned_in_the_same_settings_and_values():
    import optax

    sgd, adam = nnopt.from_optax(optax.sgd), nnopt.from_optax(optax.adam, b2=0.99)
    over = {"lr": (1e-3, 0.1), "momentum": (0, 0.99), "beta1": (0, 0.99)}
    race = nnopt.tune("booth", [sgd, adam], steps=5, over=over, budget=3)
    np.testing.assert_allclose(sorted(race.trials["optax.sgd"]["momentum"]), [0, 0.9, 0.99])
    np.testing.assert_allclose(sorted(race.trials["optax.adam"]["beta1"]), [0, 0.9, 0.99])
    assert repr(adam) == repr(nnopt.from_optax(optax.adam, beta2=0.99))
    with pytest.raises(TypeError, match="beta1 once"):
        nnopt.from_optax(optax.adam, b1=0.5, beta1=0.6)


@pytest.mark.peer
def test_captions_explain_optax_optimizers():
    import optax

    field = [nnopt.from_optax(optax.adam(1e-3)), nnopt.from_optax(optax.sgd, lr=0.01, momentum=0.9)]
    assert nnopt.compare("booth", field, steps=2).caption.endswith(
        "no clipping; momentum=0.9 for optax.sgd; lr scales the update for transformation; "
        "optax convention."
    )


@pytest.mark.parametrize(
    ("field", "told"),
    [
        (
            [Adam(0.1, beta1=0.3, rescale_grad=0.5), Momentum(0.01, momentum=0.5)],
            "beta1=0.3, rescale_grad=0.5 for Adam; momentum=0.5 for Momentum; pytorch",
        ),
        ([Adam(0.1, beta1=0.9)], "pytorch"),
        ([Adam(convention="keras")], "keras"),
        ([Adam(eps=1e-8, convention="keras")], "eps=1e-08; keras"),
        ([Adam(beta2=0.99999)], "beta2=0.99999; pytorch"),
        ([AdamW(weight_decay=0)], "weight_decay=0; pytorch"),
    ],
)
def test_a_caption_names_what_differs_from_the_conventions_defaults(field, told):
    assert nnopt.compare("booth", field, steps=1).caption.endswith(
        f"no clipping; {told} convention."
    )


def test_other_captions_name_a_setting_once_and_never_a_stale_value():
    opt = Adam(0.1, beta1=0.3, beta2=0.5, rescale_grad=2)
    swept = nnopt.sweep("booth", opt, over={"beta2": [0.7, 0.8]}, steps=2).caption
    tuned = nnopt.tournament("booth", opt, over={"beta2": (0.7, 0.8)}, **SMALL).caption
    for caption in (swept, tuned):
        assert caption.count("beta1=0.3") == caption.count("rescale_grad=2") == 1
        assert "beta2=0.5" not in caption


def test_no_clipping_as_a_level_means_none_for_everyone():
    def contest(opt, **options):
        return nnopt.tournament("booth", {"a": opt}, **SMALL, **options)

    result = contest(Adam(clip_norm=1), clip_norms=(None, 5))
    assert [result.race(i)["a"].optimizer.clip_norm for i in (0, 1)] == [0, 5]
    assert result.loss[0] == contest(Adam()).loss[0]
    assert "clipped to norm 1" in contest(Adam(clip_norm=1)).caption


def test_labels_keep_no_value_that_tuning_replaced():
    field = [Adam(0.1), Adam(0.01, beta1=0.5)]
    labels = ("Adam (beta1=0.9)", "Adam (beta1=0.5)")
    race = nnopt.tune("booth", field, steps=20, budget=9)
    assert race.labels == tuple(race.trials) == labels
    assert nnopt.tournament("booth", iter(field), **SMALL).labels == labels
    assert nnopt.tune("booth", [Adam(0.1), Adam(0.01)], steps=5).labels == ("Adam", "Adam #2")


def test_a_longer_tuple_lists_its_values():
    over = {"lr": (0.1, 0.2, 0.3), "seed": (1, 2)}
    assert nnopt.sweep("booth", Adam(), over=over, steps=1, noise=1).shape == (3, 2)
