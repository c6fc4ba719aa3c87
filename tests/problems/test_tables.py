"""Data frames, labels and matrices as a problem's data and start."""

import io

import numpy as np
import pandas as pd
import pytest

import nnopt
from nnopt import problems

X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["a", "b", "c"])
Y = pd.DataFrame({"u": X.a - 2 * X.c, "v": X.b})


@pytest.mark.parametrize(
    ("make", "y", "turned"),
    [
        (problems.least_squares, Y.u, Y.u),
        (problems.least_squares, Y, Y[["v", "u"]]),
        (problems.logistic, Y.u > 0, Y.u > 0),
    ],
)
def test_validation_columns_go_by_name(make, y, turned):
    problem = make(X, y, intercept=True, validation=(X[["c", "a", "b"]], turned))
    run = nnopt.run(problem, nnopt.SGD(0.3), steps=5)
    np.testing.assert_allclose(run.metrics["validation_loss"], run.loss)
    with pytest.raises(nnopt.Error, match=r"validation X has the columns \('a', 'b', 'd'\)"):
        make(X, y, validation=(X.rename(columns={"c": "d"}), y))


def test_logistic_regression_refuses_measurements_at_once():
    y = np.random.default_rng(0).random(40_000)
    with pytest.raises(nnopt.Error, match=r"40,000 different numbers.*least_squares"):
        problems.logistic(y[:, None], y)


def test_a_frame_in_a_tuple_keeps_its_names():
    def loss(w, batch):
        frame, y = batch
        return np.mean((w[0] * frame["a"] + w[1] * frame["c"] - y) ** 2)

    held = X[["c", "b", "a"]], Y.u
    problem = nnopt.Problem(loss, [0.0, 0], data=(X, Y.u), batch_size=10, validation=held)
    nnopt.save(file := io.BytesIO(), problem)
    for one in problem, nnopt.load(io.BytesIO(file.getvalue()), code=[loss]):
        run = nnopt.run(one, nnopt.SGD(0.2), steps=150)
        np.testing.assert_allclose(run.final, [1, -2], 1e-6)
        np.testing.assert_allclose(run.metrics["validation_loss"], run.loss)
    with pytest.raises(nnopt.Error, match="two columns of the same name"):
        nnopt.Problem(loss, [0.0, 0], data=(X[["a", "a", "c"]], Y.u))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_as_the_start_is_refused():
    A, start = np.matrix(np.eye(2)), np.matrix([[1.0, 2.0]])
    with pytest.raises(nnopt.Error, match=r"start is an np\.matrix"):
        nnopt.run(lambda theta: np.sum(A * theta.T), "sgd", start)
    with pytest.raises(nnopt.Error, match=r"start\['w'\] is an np\.matrix"):
        nnopt.Problem(lambda p: np.sum(A * p["w"].T), {"w": start})
