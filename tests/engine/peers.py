"""Replay the same gradients through PyTorch, Optax, Keras and nnopt.

`python -m tests.engine.peers` records the three libraries' results in vectors/peers.json.
"""

import json
import os
from pathlib import Path

import numpy as np

import nnopt

RECORDED = Path(__file__).parent / "vectors" / "peers.json"
STEPS = 200
KEPT = [0, 1, 5, 6, 99, STEPS - 1]  # the rows that are recorded
X0 = np.array([[0.8, -1.3, 0.4], [2.0, -0.6, 1.1]])

_DECAY = {"weight_decay": 0.03}
_BETAS = {"beta1": 0.8, "beta2": 0.95, "eps": 1e-3}
_VARIED = {
    "SGD": [{}],
    "Momentum": [{"momentum": 0.7}],
    "Nesterov": [{"momentum": 0.7}],
    "Adagrad": [{"initial_accumulator": 0.3, "eps": 1e-3}],
    "RMSprop": [
        {"alpha": 0.8, "eps": 1e-3},
        {"momentum": 0.6},
        {"centered": True, "momentum": 0.5},
    ],
    "Adadelta": [{"rho": 0.8, "eps": 1e-3}],
    **{name: [_BETAS] for name in ("Adam", "AdamW", "AMSGrad", "Adamax", "NAdam", "RAdam")},
    "AdaBelief": [{**_BETAS, "eps_root": 1e-6}],
    "Lion": [{"beta1": 0.8, "beta2": 0.95}],
    "Muon": [{"momentum": 0.8, "ns_steps": 3}],
}
_LACKS = {
    "pytorch": ("AdaBelief", "Lion"),
    "optax": ("Muon",),
    "keras": ("RAdam", "AdaBelief", "Muon"),
}
_OPTAX_DECAYS = ("AdamW", "Adadelta", "AdaBelief", "Lion")


def _cases():
    for library, lacks in _LACKS.items():
        for name in (name for name in _VARIED if name not in lacks):
            yield f"{library}-{name}-defaults", (library, name, {})
            decay = _DECAY if library != "optax" or name in _OPTAX_DECAYS else {}
            for i, settings in enumerate(_VARIED[name]):
                yield f"{library}-{name}-{i}", (library, name, {"lr": 0.05, **settings, **decay})
    for i, momentum in enumerate((0.7, 0.0)):
        settings = {"lr": 0.05, "momentum": momentum, "dampening": 0.4}
        yield f"pytorch-Momentum-dampened-{i}", ("pytorch", "Momentum", settings)


CASES = dict(_cases())


def gradients():
    """From 1e-9 to 10, with exact zeros. A formula, since random streams may change."""
    t, i = np.mgrid[1 : STEPS + 1, 0:6]
    wave = ((t * t * (7 + 4 * i) + 13 * t * i) % 101 - 47) / 50 * (t % (5 + i) != 1)
    return (wave * np.array([1e-9, 1e-6, 1e-3, 0.1, 1, 10])).reshape(STEPS, 2, 3)


def factor(step):
    """The changing rate, used wherever a case names a rate."""
    return 1 - (step % 37) / 50


def by_nnopt(library, name, settings, device=None):
    schedule = nnopt.schedules.Function(factor) if "lr" in settings else None
    opt = getattr(nnopt, name)(convention=library, schedule=schedule, **settings)
    device = device or nnopt.device("cpu")
    x, path = device.put(X0.copy()), []
    for g in gradients():
        opt.step(x, device.put(g))
        path.append(device.get(x).copy())
    return np.array(path)


def _renamed(settings, **names):
    return {names.get(key, key): value for key, value in settings.items()}


def torch_optimizer(name, params, settings):
    import torch

    settings = _renamed(settings, initial_accumulator="initial_accumulator_value")
    if "beta1" in settings:
        settings["betas"] = settings.pop("beta1"), settings.pop("beta2")
    kind, fixed = {
        "Momentum": ("SGD", {"momentum": 0.9}),
        "Nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
        "AMSGrad": ("Adam", {"amsgrad": True}),
    }.get(name, (name, {}))
    return getattr(torch.optim, kind)(params, **fixed | settings)


def by_pytorch(name, settings):
    from unittest import mock

    import torch

    before, path = torch.get_default_dtype(), []
    torch.set_default_dtype(torch.float64)  # or NAdam keeps its product in float32
    try:
        x = torch.tensor(X0)
        opt = torch_optimizer(name, [x], settings)
        with mock.patch.object(torch.Tensor, "bfloat16", lambda self: self.clone()):  # Muon's cast
            for step, g in enumerate(gradients()):
                if "lr" in settings:
                    opt.param_groups[0]["lr"] = settings["lr"] * factor(step)
                x.grad = torch.tensor(g)
                opt.step()
                path.append(x.numpy().copy())
    finally:
        torch.set_default_dtype(before)
    return np.array(path)


def by_optax(name, settings):
    import jax
    import optax

    settings = _renamed(
        settings,
        beta1="b1",
        beta2="b2",
        alpha="decay",
        initial_accumulator="initial_accumulator_value",
    )
    if lr := settings.pop("lr", None):
        rates = jax.numpy.array([lr * factor(step) for step in range(STEPS)])
        settings["learning_rate"] = lambda step: rates[step]
    else:  # Optax has no default rate
        fallback = {
            "Adagrad": 1e-2,
            "RMSprop": 1e-2,
            "Adadelta": 1.0,
            "Adamax": 2e-3,
            "NAdam": 2e-3,
        }
        settings["learning_rate"] = fallback.get(name, 1e-3)
    if name in ("Momentum", "Nesterov"):
        name, settings = "sgd", {"momentum": 0.9, "nesterov": name == "Nesterov"} | settings
    rule = getattr(optax, name.lower())(**settings)

    def step(carry, g):
        change, state = rule.update(g, carry[1], carry[0])
        return (carry[0] + change, state), carry[0] + change

    x = jax.numpy.array(X0)
    return np.array(jax.lax.scan(step, (x, rule.init(x)), gradients())[1])


def by_keras(name, settings):
    import keras

    keras.config.set_floatx("float64")
    keras.config.set_x64_mode("explicit_x64")
    settings = _renamed(
        settings,
        **{"lr": "learning_rate", "beta1": "beta_1", "beta2": "beta_2", "eps": "epsilon"},
        **{"alpha": "rho", "initial_accumulator": "initial_accumulator_value"},
    )
    kind, fixed = {
        "Momentum": ("SGD", {"momentum": 0.9}),
        "Nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
        "AMSGrad": ("Adam", {"amsgrad": True}),
        "NAdam": ("Nadam", {}),
    }.get(name, (name, {}))
    opt = getattr(keras.optimizers, kind)(**fixed | settings)
    x, path = keras.Variable(X0, dtype="float64"), []
    for step, g in enumerate(gradients()):
        if "learning_rate" in settings:
            opt.learning_rate = settings["learning_rate"] * factor(step)
        opt.apply([keras.ops.convert_to_tensor(g, "float64")], [x])
        path.append(np.array(x.numpy()))
    return np.array(path)


def by_library(library, name, settings):
    return globals()[f"by_{library}"](name, settings)


def gap(ours, theirs):
    """The largest gap along the path, over the largest magnitude, for the worst coordinate."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return (abs(ours - theirs).max(axis=0) / np.maximum(abs(theirs).max(axis=0), 1e-300)).max()


if __name__ == "__main__":
    os.environ.update(KERAS_BACKEND="jax", JAX_ENABLE_X64="1")
    rows = {key: by_library(*case)[KEPT].reshape(-1, 6).tolist() for key, case in CASES.items()}
    versions = [f"{name} {__import__(name).__version__}" for name in ("torch", "optax", "keras")]
    lines = [f'"source": "Recorded from {", ".join(versions)} by tests/engine/peers.py"']
    lines += [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
