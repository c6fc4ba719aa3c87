"""The architecture page's plain step is the engine's."""

import itertools

import numpy as np
import pytest

import nnopt
from nnopt._engine.rules.wrapping import Wrapper
from tests.docs import generated, pictures
from tests.public import RULES

PLAIN = [
    cls for cls in RULES.values() if not (cls._joint or cls._solution or issubclass(cls, Wrapper))
]
SETTINGS = [
    {"weight_decay": 0.1, "clip_norm": 2.0, "rescale_grad": 0.5},
    {"weight_decay": 0.1, "decay": "decoupled", "schedule": nnopt.schedules.Cosine(12)},
    {"weight_decay": 0.01, "decay": "unscaled", "clip_value": 0.7},
]


@pytest.fixture(scope="module")
def reference_step():
    text, names = (generated.DOCS / "architecture.md").read_text("utf-8"), {}
    exec(pictures.examples(text, "python")[0].code, names)
    return names["reference_step"]


@pytest.mark.filterwarnings("ignore:invalid value")  # in the branch of RAdam that is not taken
@pytest.mark.parametrize(("cls", "settings"), [*zip(PLAIN, itertools.cycle(SETTINGS))])
def test_it_agrees_with_the_engine(reference_step, cls, settings):
    rng, opt, state = np.random.default_rng(0), cls(0.05, **settings), {}
    ours = {"w": rng.normal(size=(3, 3)), "v": rng.normal(size=(2, 2))}
    plain = nnopt.tree.copy(ours)
    for t in range(1, 9):
        grads = {name: rng.normal(size=x.shape) for name, x in ours.items()}
        opt.step(ours, grads)
        reference_step(opt, plain, grads, state, t)
    for name, x in ours.items():
        np.testing.assert_allclose(x, plain[name], rtol=1e-9)
