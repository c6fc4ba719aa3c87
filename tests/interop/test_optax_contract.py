"""What Optax's own optimizers promise, and what Flax models rely on."""

import numpy as np
import pytest

import nnopt
from tests.engine.test_edited_weights import Leashed, Unfused
from tests.interop.test_to_torch import Anchored, Signum
from tests.public import RULES

pytestmark = pytest.mark.peer
jax = jnp = optax = None  # imported by a fixture, since the default tests run without them
RANDOM = np.random.default_rng(0)
MAKERS = {name: cls for name, cls in RULES.items() if name not in ("Backtracking", "LBFGS")}
MAKERS |= {"Signum": Signum, "Anchored": Anchored}
MAKERS["Partition"] = lambda lr, **given: nnopt.Partition(
    {"w": nnopt.Muon(lr), "b": nnopt.Prodigy(), "*": nnopt.ScheduleFreeSGD(lr)}, **given
)


@pytest.fixture(autouse=True)
def _import():
    global jax, jnp, optax
    import jax
    import jax.numpy as jnp
    import optax


def bowl(params):
    return sum(((leaf - 0.125) ** 2).sum() for leaf in jax.tree.leaves(params)) / 2


def descend(transformation, params, steps, loss=bowl):
    def step(carried, _):
        params, state = carried
        updates, state = transformation.update(jax.grad(loss)(params), state, params)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, transformation.init(params)), length=steps)[0]


def layout(tree):
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree)


def assert_close(a, b, tolerance):
    jax.tree.map(lambda u, v: np.testing.assert_allclose(u, v, 0, tolerance), a, b)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_every_rule_keeps_optaxs_contract(make):
    """Tracing alone shows all this, so nothing is compiled."""
    shapes = {"w": (13, 12), "b": (3,), "conv": (2, 2, 3), "scalar": (), "empty": (0, 2)}
    types = dict(zip(shapes, ["bfloat16", "float32", "float16", "float32", "float32"], strict=True))
    params = {name: jax.ShapeDtypeStruct(shape, types[name]) for name, shape in shapes.items()}

    def check(transformation):
        def step(params):
            state = transformation.init(params)
            return state, *transformation.update(params, state, params, value_fn=bowl, extra=1)

        state, updates, after = jax.eval_shape(step, params)
        assert layout(updates) == layout(params) and layout(after) == layout(state)
        return state

    def injected(learning_rate, weight_decay):
        return nnopt.to_optax(make(learning_rate, weight_decay=weight_decay))

    plain = nnopt.to_optax(make(optax.linear_schedule(0.1, 0, 9)))
    state = check(optax.apply_if_finite(plain, 3)).inner_state
    marked = optax.tree_map_params(plain, lambda _, name: name, state, {n: n for n in shapes})
    for slot in marked.slots.values():
        assert slot == {n: n for n in shapes} if isinstance(slot, dict) else slot.shape == ()
    check(optax.masked(plain, dict.fromkeys(shapes, False)))
    check(optax.inject_hyperparams(injected)(0.1, 0.1))


def test_in_optaxs_wrappers_and_with_its_schedules_it_is_optaxs_adamw():
    def ours(learning_rate, b1=0.9, weight_decay=0.1):
        return nnopt.to_optax(
            nnopt.AdamW(learning_rate, betas=(b1, 0.999), weight_decay=weight_decay)
        )

    def theirs(learning_rate, b1=0.9, weight_decay=0.1):
        return optax.adamw(learning_rate, b1, weight_decay=weight_decay)

    def wrapped(make):
        parts = {
            "a": make(optax.warmup_cosine_decay_schedule(0, 0.1, 2, 9)),
            "b": optax.inject_hyperparams(make)(
                optax.exponential_decay(0.1, 2, 0.5), 0.5, optax.linear_schedule(0, 1, 4)
            ),
            "unused": make(0.1),
        }
        inner = optax.multi_transform(parts, {"a": "a", "b": "b"})
        return optax.MultiSteps(optax.apply_if_finite(inner, 3), 2)

    start = {"a": RANDOM.normal(size=(2, 3)), "b": RANDOM.normal(size=3)}
    assert_close(descend(wrapped(ours), start, 14)[0], descend(wrapped(theirs), start, 14)[0], 1e-7)


def test_injected_values_take_the_rules_branches():
    def make(momentum, clip_norm):
        return nnopt.to_optax(nnopt.SAM(nnopt.RMSprop(momentum=momentum, clip_norm=clip_norm)))

    def end(momentum, clip_norm):
        transformation, params = make(momentum, clip_norm), jnp.array([1.0, 2.0])
        state = transformation.init(params)
        for _ in range(2):
            updates, state = transformation.update(params - 0.125, state, params, value_fn=bowl)
            params += updates
        return params, state.slots["v"]

    traced = jax.jit(end)
    for values in ((0.0, 0.0), (0.9, 0.1)):
        assert_close(traced(*values), end(*values), 1e-12)


def test_muon_takes_flaxs_layout():
    """Optax's own gives 0.306 for the first."""
    for shape in ((4, 16), (16, 4)):
        grads, muon = {"kernel": jnp.eye(*shape)}, nnopt.to_optax(nnopt.Muon(0.1, weight_decay=0))
        found, expected = (
            jax.jit(one.update)(grads, one.init(grads), grads)[0]
            for one in (muon, optax.contrib.muon(0.1))
        )
        assert_close(found, expected, 1e-6)


class Shuffling(nnopt.Optimizer):
    """It needs large constants, and more ways of picking elements than a transposition."""

    def update(self, x, g, t):
        ramp = np.linspace(0, 1, x.size).reshape(x.shape)
        mixed = (np.eye(len(g)) + 0.01 * np.ones((len(g), len(g)))) @ np.roll(g[::-1], 1, -1)
        return x - self.lr * (ramp * g + mixed)


class ExactMuon(nnopt.Optimizer):
    """It can't be traced, so JAX must call it."""

    def init(self, x):
        return {"size": 0.0}

    def update(self, x, g, b, size, t):
        b = 0.9 * b + g
        U, _, V = np.linalg.svd(np.atleast_2d(b), full_matrices=False)
        size = size + float(np.median(abs(g))) * len(x)
        return x - self.lr * (U @ V).reshape(x.shape) / (size + t // 2), b, size


@pytest.mark.parametrize(
    ("rule", "shape"),
    [
        (nnopt.Muon(0.1), (3, 3, 4, 8)),
        (nnopt.Adafactor(0.1), (3, 2, 4, 8)),
        (nnopt.Shampoo(0.1), (32, 32)),
        (nnopt.SOAP(0.1, precondition_frequency=2), (32, 32)),
        (Shuffling(0.1), (12, 20)),
        (ExactMuon(0.1, clip_norm=1, weight_decay=0.1), (12, 20)),
    ],
    ids=str,
)
def test_matrix_rules_at_any_size_step_as_on_pytorchs_layout(rule, shape):
    def turned(tree):
        return {"bias": tree["bias"], "kernel": np.moveaxis(tree["kernel"], (-1, -2), (0, 1))}

    def draw():
        return {"bias": RANDOM.normal(size=shape[0]), "kernel": RANDOM.normal(size=shape)}

    params, transformation, rule = draw(), nnopt.to_optax(rule), rule.replace()
    expected, update = nnopt.tree.copy(turned(params)), jax.jit(transformation.update)
    state = jax.jit(transformation.init)(params)
    for grads in (draw() for _ in range(5)):
        updates, state = update(grads, state, params)
        params = jax.tree.map(np.add, params, updates)
        rule.step(expected, turned(grads))
    assert_close(turned(params), expected, 1e-7)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_keeps_small_steps(dtype):
    params, _ = descend(nnopt.to_optax(nnopt.Adam(1e-5)), jnp.ones(1, dtype), 10_000, jnp.sum)
    assert params.dtype == dtype and abs(float(params[0]) - 0.9) < 0.004


@pytest.mark.parametrize(
    "rule",
    [nnopt.ScheduleFreeAdamW(0.01), nnopt.Lookahead(0.01), Leashed(0.01), Unfused(0.01)],
    ids=repr,
)
def test_clamped_weights_are_the_truth(rule):
    clamped = optax.chain(nnopt.to_optax(rule), optax.keep_params_nonnegative())
    params, (state, _) = descend(clamped, jnp.full(1, 0.05), 100, jnp.sum)
    assert params == 0 and abs(state.slots["slow" if rule.name == "Lookahead" else "mean"]) < 0.011


def test_a_flax_model_with_a_partition_follows_optax_and_resumes():
    from flax import linen, serialization
    from flax.training.train_state import TrainState

    class Model(linen.Module):
        @linen.compact
        def __call__(self, tokens):
            h = linen.Embed(7, 8)(tokens)
            h = linen.Dense(24)(linen.LayerNorm()(h))
            return linen.Dense(7)(linen.gelu(h))

    model, tokens = Model(), RANDOM.integers(7, size=32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), tokens)
    start = jax.tree.map(lambda leaf: RANDOM.normal(size=leaf.shape) / 3, shapes)
    parts = {"matrix": nnopt.Muon(0.02, weight_decay=0), "*": nnopt.Adam(0.01)}
    partition = nnopt.Partition(parts, clip_norm=0.5)
    labels = jax.tree.map(lambda _: "*", start)
    labels["params"]["Dense_0"]["kernel"] = "matrix"
    peers = {"matrix": optax.contrib.muon(0.02), "*": optax.adam(0.01)}

    def loss(params):
        logits = model.apply(params, tokens)
        return optax.softmax_cross_entropy_with_integer_labels(logits, 3 * tokens % 7).mean()

    @jax.jit
    def step(state):
        value, grads = jax.value_and_grad(loss)(state.params)
        return state.apply_gradients(grads=grads), value

    def losses(transformation):
        state = fresh = TrainState.create(apply_fn=None, params=start, tx=transformation)
        for i in range(20):
            if i == 10:
                state = serialization.from_bytes(fresh, serialization.to_bytes(state))
            state, value = step(state)
            yield float(value)

    chain = optax.chain(optax.clip_by_global_norm(0.5), optax.multi_transform(peers, labels))
    expected = [*losses(chain)]
    assert expected[-1] < expected[0] / 2
    # Optax corrects the bias of Muon's momentum, and PyTorch does not.
    np.testing.assert_allclose([*losses(nnopt.to_optax(partition))], expected, 0.02)


def test_roles_follow_flaxs_names():
    attention = {"query": {"kernel": np.ones((4, 2, 2)), "bias": np.ones((2, 2))}}
    layers = {f"Dense_{i}": {"kernel": np.ones((4, 4))} for i in (10, 2)}
    layers |= {"Embed_0": {"embedding": np.ones((4, 4))}, "SelfAttention_0": attention}
    rates = {"Dense_2.*": 1, "embedding": 2, "output": 3, "matrix": 4, "vector": 5}
    partition = nnopt.Partition({key: nnopt.SGD(rate) for key, rate in rates.items()})
    transformation, params = nnopt.to_optax(partition), {"params": layers}
    updates, _ = transformation.update(params, transformation.init(params))
    assert [-leaf.max() for leaf in jax.tree.leaves(updates)] == [3, 1, 2, 5, 4]
    assert [rates[key] for key in partition.assign(params).values()] == [3, 1, 2, 4, 5]


def test_a_state_from_before_the_rule_kept_its_iterate_goes_on():
    transformation, params = nnopt.to_optax(nnopt.ScheduleFreeSGD(0.1)), jnp.ones(2)
    params, state = descend(transformation, params, 3)
    older = state._replace(slots={k: v for k, v in state.slots.items() if k != "iterate"})
    assert_close(*(transformation.update(params, one, params) for one in (older, state)), 1e-12)
