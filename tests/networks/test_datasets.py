import sys

import numpy as np
import pytest

import nnopt
from nnopt import datasets


def test_digits():
    X, y = datasets.digits()
    assert (X.shape, X.min(), X.max()) == ((1797, 64), 0, 1)
    assert np.bincount(y).tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]


def test_digits_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        datasets.digits()


@pytest.mark.parametrize("make", [datasets.moons, datasets.circles, datasets.spirals])
def test_planar_sets_are_seeded_and_balanced(make):
    X, y = make(61)
    assert X.shape == (61, 2)
    assert np.ptp(np.bincount(y)) == 1
    assert (make(61)[0] == X).all()
    assert (make(61, seed=1)[0] != X).all()
    with pytest.raises(nnopt.Error, match="noise must be at least 0"):
        make(noise=-1)


def test_shapes_without_noise():
    X, y = datasets.circles(noise=0)
    np.testing.assert_allclose(np.hypot(*X.T), np.where(y, 0.5, 1))
    X, y = datasets.moons(noise=0)
    centres = np.where(y[:, None], [0.5, 0.25], [-0.5, -0.25])
    np.testing.assert_allclose(np.hypot(*(X - centres).T), 1)
    X, y = datasets.cubic()
    np.testing.assert_allclose(y, np.cos(3 * np.arccos(X[:, 0])), atol=1e-14)


def test_split_keeps_pairs_and_loses_nothing():
    (X, y), (X_held, y_held) = datasets.split(np.arange(10), list("0123456789"), held_out=0.3)
    assert (len(X), len(X_held)) == (7, 3)
    assert [str(x) for x in [*X, *X_held]] == y + y_held
    assert sorted([*X, *X_held]) == list(range(10))
    with pytest.raises(ValueError, match="lengths must be equal"):
        datasets.split([1, 2, 3], [1, 2])
    with pytest.raises(ValueError, match="leaves one part empty"):
        datasets.split([1, 2], [1, 2], held_out=0.1)
