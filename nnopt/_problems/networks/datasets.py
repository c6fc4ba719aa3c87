"""Small data sets that need no download. Each is `X, y`, with a row for each sample."""

import importlib
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.checks import Array
from nnopt._base.errors import InputError, MissingPackageError
from nnopt._base.memory import require_memory
from nnopt._base.seeding import seeded
from nnopt._problems import data

Data = tuple[Array, Array]


def _from_scikit_learn(name: str) -> Data:
    try:
        datasets = importlib.import_module("sklearn.datasets")
    except ImportError:
        raise MissingPackageError(
            "These data come with scikit-learn, which is not installed: pip install scikit-learn"
        ) from None
    found: Data = getattr(datasets, f"load_{name}")(return_X_y=True)
    return found


def digits() -> Data:
    """1,797 handwritten digits of 8 × 8 pixels, scaled from 0 to 1, and their values 0 to 9.

    They are the test set of Alpaydin and Kaynak's Optical Recognition of Handwritten Digits
    (UCI Machine Learning Repository), which comes inside scikit-learn.
    """
    pixels, values = _from_scikit_learn("digits")
    return pixels / 16, values


def breast_cancer() -> Data:
    """30 measurements of 569 tumours, from a thousandth to thousands in size, and 1 for benign.

    They are Wolberg, Mangasarian and Street's Breast Cancer Wisconsin (Diagnostic) data (UCI
    Machine Learning Repository), which come inside scikit-learn.
    """
    return _from_scikit_learn("breast_cancer")


def mnist1d() -> tuple[Data, Data]:
    """Greydanus and Kobak's MNIST-1D: `(X, y)` of 4,000 signals to train on, and of 1,000 to test.

    A signal has 40 points, and one of ten classes. Their package generates the published set.
    """
    try:
        from mnist1d.data import make_dataset
    except ImportError:
        raise MissingPackageError(
            "MNIST-1D comes from its own package, which is not installed: pip install mnist1d"
        ) from None
    with seeded(0):  # it seeds the global generators itself
        made = make_dataset()
    return (made["x"], made["y"]), (made["x_test"], made["y_test"])


def _count(samples: int, least: int) -> int:
    samples = checks.whole("samples", samples, least)
    require_memory(100 * samples, f"A set of {samples:,} samples")
    return samples


def _arms(samples: int, classes: int) -> tuple[Array, Array]:
    """Each sample's class, and how far along its class's curve it lies, from 0 to 1."""
    index = np.arange(_count(samples, 2 * classes))
    y = index % classes
    return y, index // classes / (np.bincount(y)[y] - 1)


def _scattered(points: Array, y: Array, noise: float, seed: int) -> Data:
    """Complex points as noisy rows (x, y), in a random order."""
    random = np.random.default_rng(checks.whole("seed", seed))
    X = np.column_stack([points.real, points.imag])
    X += random.normal(0, checks.number("noise", noise, 0), X.shape)
    order = random.permutation(len(y))
    return X[order], y[order]


def moons(samples: int = 200, *, noise: float = 0.1, seed: int = 0) -> Data:
    """Two half circles hooked into each other, centred on the origin."""
    y, along = _arms(samples, 2)
    return _scattered((np.exp(1j * np.pi * along) - 0.5 - 0.25j) * (1 - 2 * y), y, noise, seed)


def circles(samples: int = 200, *, noise: float = 0.08, seed: int = 0) -> Data:
    """A ring of radius 1 (class 0) around a ring of radius 0.5 (class 1)."""
    y, along = _arms(samples, 2)
    turn = along * (1 - 1 / np.bincount(y)[y])
    return _scattered((1 - y / 2) * np.exp(2j * np.pi * turn), y, noise, seed)


def spirals(samples: int = 300, *, classes: int = 3, noise: float = 0.06, seed: int = 0) -> Data:
    """Arms that each wind once around the origin. Hard enough to tell optimizers apart."""
    classes = checks.whole("classes", classes, 2)
    y, along = _arms(samples, classes)
    points = (0.2 + 1.8 * along) * np.exp(2j * np.pi * (along + y / classes))
    return _scattered(points, y, noise, seed)


def cubic(samples: int = 20, *, noise: float = 0.0, seed: int = 0) -> Data:
    """4x³ − 3x at evenly spaced points from −1 to 1, for a network with squared error."""
    x = np.linspace(-1, 1, _count(samples, 2))
    random = np.random.default_rng(checks.whole("seed", seed))
    errors = random.normal(0, checks.number("noise", noise, 0), len(x))
    return x[:, None], 4 * x**3 - 3 * x + errors


def split(
    X: Any, y: Any, *, held_out: float = 0.2, seed: int = 0
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """`(X, y)` to train on and `(X, y)` held out, drawn at random. Each keeps its kind."""
    samples = data.plain("X", X)
    data.require_equal_lengths(("X", "y"), samples, data.plain("y", y))
    count = len(samples)
    held = round(checks.number("held_out", held_out, 0, 1) * count)
    if not 0 < held < count:
        raise InputError(f"held_out={held_out} of {count} samples leaves one part empty.")
    order = np.random.default_rng(checks.whole("seed", seed)).permutation(count)

    def take(values: Any, rows: Array) -> Any:
        if hasattr(values, "iloc"):
            return values.iloc[rows]
        return values[rows] if hasattr(values, "shape") else [values[row] for row in rows]

    kept, rest = order[held:], order[:held]
    return (take(X, kept), take(y, kept)), (take(X, rest), take(y, rest))
