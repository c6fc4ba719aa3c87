"""`to_optax`: a traced rule as a GradientTransformation."""

import numpy as np
import pytest

import nnopt
from nnopt.schedules import Cosine, Function, Sequence, Warmup
from tests.interop.test_to_torch import Anchored, Noisy, Signum
from tests.public import RULES

pytestmark = pytest.mark.peer
RANDOM = np.random.default_rng(0)
START = {"b": RANDOM.normal(size=3), "w": RANDOM.normal(size=(3, 3))}
UNTRACED = ("Backtracking", "LBFGS")


def loss(params):
    return ((params["w"] @ params["w"].T - params["b"]) ** 2).sum() / 50 + (params["b"] ** 4).sum()


def follow(transformation, start=START, steps=12):
    import jax
    import optax

    def step(carried, _):
        params, state = carried
        extra = {"value_fn": loss} if hasattr(state, "slots") else {}
        updates, state = transformation.update(jax.grad(loss)(params), state, params, **extra)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (start, transformation.init(start)), length=steps)[0]


def assert_close(a, b, tolerance=1e-9):
    for key in START:
        np.testing.assert_allclose(a[key], b[key], 0, tolerance)


@pytest.mark.parametrize(
    "rule",
    [
        *(cls(0.05) for name, cls in RULES.items() if name not in UNTRACED),
        Signum(),
        Anchored(0.01),
        nnopt.SAM(nnopt.LAMB(0.05, clip_norm=0.1, weight_decay=0.1)),
        nnopt.Adam(0.1, clip_value=0.5, schedule=Sequence([Warmup(3), Cosine(9)], [3])),
    ],
    ids=repr,
)
def test_it_takes_the_rules_own_steps_under_jit(rule):
    import jax

    params, state = jax.jit(lambda start: follow(nnopt.to_optax(rule), start))(START)
    expected = nnopt.run(
        nnopt.Problem(loss, jax.tree.map(jax.numpy.asarray, START)), rule, steps=12
    )
    tolerance = 1e-6 if rule.name == "Newton" else 1e-9  # a run's Hessian is from differences
    assert_close(state.slots.get(rule._solution, params), expected.final, tolerance)


def test_in_a_chain_under_vmap_it_is_optaxs_own():
    import jax
    import optax

    starts = jax.tree.map(lambda leaf: np.stack([leaf, -2 * leaf]), START)

    def ends(inner):
        chain = optax.chain(optax.clip_by_global_norm(1.0), inner, optax.scale(0.5))
        return jax.vmap(lambda start: follow(chain, start)[0])(starts)

    assert_close(
        ends(nnopt.to_optax(nnopt.AdamW(0.1, weight_decay=0.2))),
        ends(optax.adamw(0.1, weight_decay=0.2)),
    )


def test_half_precision_keeps_float32_state_and_a_plain_rule_needs_no_params():
    import jax

    params, adam = {"w": jax.numpy.ones(3, "bfloat16")}, nnopt.to_optax(nnopt.Adam(1e-9))
    updates, state = adam.update(params, adam.init(params))
    assert state.slots["v"]["w"].dtype == "float32"
    assert updates["w"].dtype == "bfloat16"
    assert (updates["w"] == jax.numpy.asarray(-1e-9, "bfloat16")).all()


class Counting(nnopt.Optimizer):
    def update(self, x, g, t):
        self.seen = t
        return x - self.lr * g


class Growing(nnopt.Optimizer):
    def update(self, x, g, past, t):
        return x - self.lr * g, np.append(past, g)


def test_refusals_give_the_reason():
    large = {"w": np.ones((20, 20))}
    decaying, polyak = nnopt.to_optax(nnopt.AdamW()), nnopt.to_optax(nnopt.Polyak())
    for call, words in [
        (lambda: nnopt.to_optax(Noisy()), "Noisy can't be.*self.random"),
        (lambda: nnopt.to_optax(nnopt.LBFGS()), "LBFGS can't be"),
        (lambda: nnopt.to_optax(Counting()), "assigns to the attribute seen"),
        (lambda: nnopt.to_optax(Growing()), "changes its shape"),
        (lambda: nnopt.to_optax(nnopt.Adam()).init({"z": np.array([3 + 4j])}), "'z' is complex"),
        (lambda: decaying.update({"w": 1j * large["w"]}, decaying.init(large)), "is complex"),
        (lambda: nnopt.to_optax(nnopt.SGD(schedule=Cosine(1, per="run"))), "for_run"),
        (lambda: nnopt.to_optax(nnopt.SGD(schedule=Cosine(3, per="epoch"))), "epochs"),
        (
            lambda: nnopt.to_optax(nnopt.SGD(schedule=Function(lambda n: 1 if n < 3 else 0))),
            "branches",
        ),
        (lambda: decaying.update(large, decaying.init(large)), "reads x"),
        (lambda: polyak.update(large, polyak.init(large), large), "value_fn"),
    ]:
        with pytest.raises(nnopt.Error, match=words):
            call()
