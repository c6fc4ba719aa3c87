"""Problems to stop and resume, shared with the process that resumes them."""

import numpy as np

import nnopt
from nnopt import schedules as s
from nnopt._engine.conventions import CONVENTIONS


class Signum(nnopt.Optimizer):
    beta: float = 0.9

    def update(self, x, g, m, t):
        m = self.beta * m + (1 - self.beta) * g
        return x - self.lr * np.sign(m), m


class Shaken(nnopt.Optimizer):
    """It keeps a generator and a counter of its own."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.rng, self.calls = np.random.default_rng(3), 0

    def update(self, x, g, t):
        self.calls += 1
        return x - self.lr * g / self.calls + self.rng.normal(size=x.shape)


def harmonic(n):
    return 1 / (1 + n)


CODE = [Signum, Shaken, harmonic]
SCHEDULES = [
    None,
    s.Constant(0.5),
    s.StepDecay(2, 0.5, per="epoch"),
    s.Exponential(0.9),
    s.Sequence([s.Warmup(3, 0.1), s.Cosine(4, per="epoch")], [3]),
    s.Function(harmonic),
]


def optimizers():
    pairs = [(getattr(nnopt, name), c) for c, rows in CONVENTIONS.items() for name in rows]
    pairs = [(cls, convention) for cls, convention in pairs if not cls._takes_f]
    return [
        *(cls(0.1, convention=c, schedule=SCHEDULES[i % 6]) for i, (cls, c) in enumerate(pairs)),
        *(nnopt.Adam(0.1, clip_norm=2, schedule=schedule) for schedule in SCHEDULES),
        nnopt.RMSprop(centered=True, momentum=0.5),
        nnopt.Momentum(0.1, dampening=0.5),
        Signum(0.1, beta=0.5),
        Shaken(lr=0.1),
    ]


def tree(seed):
    rng = np.random.default_rng(seed)
    return {"w": rng.normal(size=(2, 3)), 7: (rng.normal(size=20), [np.array(rng.normal())])}


def go_on(opt, params, first, end, device=None):
    device = device or nnopt.device("cpu")
    for step in range(first, end):
        grads = device.put(tree(step + 1))
        opt.step(params, grads | ({7: None} if step % 4 == 1 else {}))
        if step % 2:
            opt.next_epoch()


def bits(*trees):
    return [np.asarray(leaf).tobytes() for leaf in nnopt.tree.leaves(nnopt.tree.to_host(trees))]
