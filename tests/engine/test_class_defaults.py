"""A default in a user's class takes effect, and editing it does not change what was saved."""

import copy
import inspect
import io
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnopt
from nnopt.schedules import Cosine, Exponential
from tests.public import RULES


class KerasAdam(nnopt.Adam):
    convention = "keras"


class Blunt(KerasAdam):
    eps = 1e-6


class KerasMixin:
    convention = "keras"
    eps = 1e-6


class Mixed(KerasMixin, nnopt.Adam):
    pass


class NoSuper(KerasAdam):
    def __init__(self, lr=1.0, eps=1e-5):
        self.lr = lr


class WithSuper(KerasAdam):
    def __init__(self, lr=1.0):
        super().__init__(lr, convention="pytorch")


class KerasLookahead(nnopt.Lookahead):
    convention = "keras"


def first_step(opt):
    opt.step(x := np.zeros(1), np.array([1e-6]))
    return -x[0]


@pytest.mark.parametrize(
    ("opt", "eps"),
    [
        (KerasAdam(1.0), 1e-7),
        (Blunt(1.0), 1e-6),
        (Blunt(1.0, eps=1e-5), 1e-5),
        (Mixed(1.0), 1e-6),
        (NoSuper(), 1e-5),
        (NoSuper(eps=1e-4), 1e-4),
        (KerasLookahead(nnopt.Adam(1.0)), 1e-7),
    ],
    ids=repr,
)
def test_a_class_can_choose_its_convention(opt, eps):
    # Keras adds epsilon before it corrects v, so the first step is g / (|g| + eps / √(1 − β₂)).
    for same in (copy.deepcopy(opt), opt.replace(), nnopt.Cautious(opt)):
        assert same.convention == "keras"
        assert first_step(same) == pytest.approx(1e-6 / (1e-6 + eps / np.sqrt(0.001)))


def test_an_argument_overrides_the_convention_of_the_class():
    for opt in (KerasAdam(1.0, convention="pytorch"), WithSuper()):
        assert opt.settings == nnopt.Adam(1.0).settings
    opt = NoSuper().replace(convention="pytorch")
    assert first_step(opt) == pytest.approx(1e-6 / (1e-6 + 1e-5))


def test_the_signature_shows_the_defaults_in_force():
    shown = {name: one.default for name, one in inspect.signature(Blunt).parameters.items()}
    assert shown == nnopt.Adam(convention="keras", eps=1e-6).settings


@pytest.mark.parametrize("cls", RULES.values(), ids=RULES)
def test_a_built_in_class_states_its_true_convention(cls):
    assert cls.convention == cls().convention, "CONVENTIONS must list it under that library"


def test_a_wrapper_s_class_gives_defaults_to_its_base():
    class Decaying(nnopt.Wrapper):
        lr: float = 0.5
        weight_decay = 0.1

        def update(self, x, g, t, *, base):
            return base(x, g)

    for opt, lr in [(Decaying(), 0.5), (Decaying(nnopt.SGD(0.2)), 0.2), (Decaying(0.3), 0.3)]:
        opt.step(x := np.ones(1), np.array([2.0]))
        assert x[0] == pytest.approx(1 - lr * (2 + 0.1))


def test_a_caption_knows_the_defaults_of_a_wrapped_class():
    wrapped = nnopt.Cautious(type("Mine", (nnopt.Adam,), {})(0.1, convention="keras"))
    caption = nnopt.compare("booth", [wrapped], steps=1).caption
    assert "keras convention" in caption and "eps=" not in caption


def test_a_schedule_in_the_class_fits_the_run_inside_a_partition():
    scheduled = type("Mine", (nnopt.SGD,), {"schedule": Cosine(1, per="run")})
    run = nnopt.run("booth", nnopt.Partition({"*": scheduled(0.01)}), steps=10)
    expected = nnopt.run("booth", nnopt.SGD(0.01, schedule=Cosine(10)), steps=10)
    np.testing.assert_allclose(run.path, expected.path, 1e-14)


@pytest.mark.parametrize(
    ("base", "body", "words"),
    [
        (nnopt.Adam, {"convention": "djl"}, "'djl' convention has no Mine"),
        (nnopt.Adam, {"betas": (0.5, 0.9)}, r"Nothing reads Mine\.betas.*beta1 and beta2"),
        (nnopt.Adam, {"learning_rate": 0.1}, "Did you mean 'lr'"),
        (nnopt.SGD, {"momentum": 0.9}, r"write Momentum\(lr"),
        (nnopt.Partition, {}, "can't be subclassed"),
    ],
)
def test_a_default_that_would_do_nothing_is_refused(base, body, words):
    with pytest.raises(nnopt.Error, match=words):
        type("Mine", (base,), body)()


def test_another_library_s_name_is_free_where_a_method_reads_it():
    class Settings(nnopt.SGD):
        momentum = 0.5

    class Scaled(Settings):
        def update(self, x, g, t):
            return x - self.momentum * g

    assert first_step(Scaled()) == 0.5e-6


def scaled_update(self, x, g, t, *, base):
    return base(x, self.gain * g)


def classes(rule_body, gain):
    """Define the two classes anew, where pickle finds them."""
    names = vars(sys.modules[__name__])
    names["Mine"] = type("Mine", (nnopt.Adam,), rule_body)
    names["Gain"] = type("Gain", (nnopt.Wrapper,), {"gain": gain, "update": scaled_update})
    return names["Mine"], names["Gain"]


bodies = st.fixed_dictionaries(
    {},
    optional={
        "lr": st.sampled_from([0.1, 0.2]),
        "beta1": st.just(0.5),
        "weight_decay": st.just(0.1),
        "decay": st.just("decoupled"),
        "convention": st.just("keras"),
        "schedule": st.sampled_from([Exponential(0.5), Exponential(0.9)]),
    },
)
USES = {
    "alone": lambda rule, wrapper: rule(),
    "in a built-in wrapper": lambda rule, wrapper: nnopt.Cautious(rule()),
    "in one's own wrapper": lambda rule, wrapper: wrapper(rule()),
    "in a Partition": lambda rule, wrapper: nnopt.Partition({"*": wrapper(rule())}),
}


@given(bodies, bodies, st.sampled_from(list(USES)))
def test_what_was_saved_keeps_its_values_after_the_class_is_edited(before, after, use):
    old = USES[use](*classes(before, 2.0))
    whole, pickled = nnopt.run("booth", old, steps=6), pickle.dumps(old)
    nnopt.save(run_file := io.BytesIO(), whole)
    old.save(state_file := io.BytesIO())

    code = classes(after, 5.0)
    loaded = nnopt.load(io.BytesIO(run_file.getvalue()), code=code)
    np.testing.assert_array_equal(loaded.fork(3).path, whole.path)
    from_file, from_dict = USES[use](*code), USES[use](*code)
    from_file.load(io.BytesIO(state_file.getvalue()))
    from_dict.load_state_dict(old.state_dict())
    for opt in (loaded.optimizer, from_file, from_dict, pickle.loads(pickled)):
        assert opt.replace().settings == old.settings


@pytest.mark.parametrize("use", USES)
def test_a_file_that_was_saved_again_without_its_code_still_takes_the_code(use):
    code = classes({"convention": "keras", "lr": 0.1}, 2.0)
    result = whole = nnopt.run("booth", USES[use](*code), steps=6)
    for supplied in (None, None, code):
        nnopt.save(file := io.BytesIO(), result)
        result = nnopt.load(io.BytesIO(file.getvalue()), code=supplied)
        assert copy.deepcopy(result.optimizer).settings == whole.optimizer.settings
    np.testing.assert_array_equal(result.fork(3).path, whole.path)


def test_a_wrapped_class_with_a_convention_opens_without_its_code():
    nnopt.save(file := io.BytesIO(), nnopt.Lookahead(Blunt(convention="keras")))
    loaded = nnopt.load(io.BytesIO(file.getvalue()))
    assert (loaded.convention, loaded.eps) == ("keras", 1e-6)


def test_a_file_opens_with_a_class_that_would_be_refused():
    body = {"betas": (0.5, 0.9)}
    allowed = type("Mine", (nnopt.Adam,), body | {"unused": lambda self: None})
    nnopt.save(file := io.BytesIO(), nnopt.run("booth", allowed(0.1), steps=6))
    loaded = nnopt.load(io.BytesIO(file.getvalue()), code=type("Mine", (nnopt.Adam,), body))
    expected = nnopt.run("booth", nnopt.Adam(0.1), steps=6)
    np.testing.assert_array_equal(loaded.fork(3).path, expected.path)
