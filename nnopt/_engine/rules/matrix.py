"""Rules that see a layer's weights as a matrix, and so are not tied to the coordinate axes."""

import math
from typing import Annotated

import numpy as np

from nnopt._base.errors import LimitError
from nnopt._engine.optimizer import Optimizer, Step, Value
from nnopt._engine.settings import Fraction, Range, Size

_LONGEST_SIDE = 10_000


def orthogonalize(G: Value, steps: int = 5, eps: Value = 1e-7) -> Value:
    """A matrix with the singular vectors of G, and singular values near 1.

    Parameters
    ----------
    G : array
        With more than two axes it counts as a matrix with one row for each index of the first.
        A vector counts as a single row.
    steps : int
        How many Newton-Schulz iterations to take. Five bring all but the smallest singular values
        to between 0.68 and 1.14.
    eps : float
        The least norm by which G is divided at first.

    Returns
    -------
    array
        It has the shape of G.
    """
    rows, columns = _sides(G)
    U = G.reshape(rows, columns)
    U = U.T if rows > columns else U  # so that A is the smaller of the two products
    U = U / np.maximum(np.sqrt((U**2).sum()), eps)
    for _ in range(steps):
        A = U @ U.T
        U = 3.4445 * U + (-4.775 * A + 2.0315 * A @ A) @ U
    U = U.T if rows > columns else U
    return U.reshape(G.shape)


def _sides(a: Value) -> tuple[int, int]:
    rows = a.shape[0] if a.ndim > 1 and a.size else 1
    return rows, a.size // rows


class Muon(Optimizer):
    """Momentum made nearly orthogonal, so that all directions move alike (Jordan et al., 2024).

    It is meant for matrices. A parameter with more axes, such as a convolution's, counts as a
    matrix with one row for each index of its first axis. A vector or a scalar counts as a single
    row, so its step is its momentum scaled to a length near `lr`.
    """

    momentum: Fraction = 0.95
    ns_steps: Annotated[int, Range(0, 100)] = 5
    eps: Size = 1e-7
    weight_decay = 0.1
    decay = "decoupled"

    def update(self, x: Value, g: Value, b: Value, t: Value) -> Step:
        b = self.momentum * b + (1 - self.momentum) * g
        ahead = (1 - self.momentum) * g + self.momentum * b
        U = orthogonalize(ahead, self.ns_steps, self.eps)
        rows, columns = _sides(x)
        return x - self.lr * max(1, rows / max(columns, 1)) ** 0.5 * U, b


class NorMuon(Optimizer):
    """Muon with a second moment for each row, so that all neurons move alike (Li et al., 2025).

    The step keeps the length that Muon's has.
    """

    lr: float = 0.02
    momentum: Fraction = 0.95
    beta2: Fraction = 0.95
    ns_steps: Annotated[int, Range(0, 100)] = 5
    eps: Size = 1e-10
    decay = "decoupled"

    def init(self, x: Value) -> dict[str, Value]:
        return {"v": np.zeros((_sides(x)[0], 1))}

    def update(self, x: Value, g: Value, b: Value, v: Value, t: Value) -> Step:
        b = self.momentum * b + (1 - self.momentum) * g
        ahead = (1 - self.momentum) * g + self.momentum * b
        rows, columns = _sides(x)
        U = orthogonalize(ahead, self.ns_steps).reshape(rows, columns)
        v = self.beta2 * v + (1 - self.beta2) * np.mean(U**2, axis=1, keepdims=True)
        N = U / (np.sqrt(v) + self.eps)
        N = N * np.sqrt(np.sum(U**2)) / (np.sqrt(np.sum(N**2)) + self.eps)
        return x - self.lr * max(1, rows / max(columns, 1)) ** 0.5 * N.reshape(x.shape), b, v


def as_matrix(a: Value) -> Value:
    """With a row for each index of the first axis. A vector becomes a column."""
    return a if a.ndim == 2 else a.reshape(math.prod(a.shape[:1]), math.prod(a.shape[1:]))


def power(A: Value, p: float, floor: Value) -> Value:
    """Of a symmetric matrix whose eigenvalues, but for rounding, are at least `floor`."""
    e, Q = np.linalg.eigh(A)
    return (Q * np.maximum(e, floor) ** p) @ Q.T


class Shampoo(Optimizer):
    """Adagrad with a full matrix for the rows and one for the columns (Gupta et al., 2018).

    A vector has only L, and so gets full-matrix Adagrad.
    """

    eps: Annotated[float, Range(1e-30)] = 1e-6

    def init(self, x: Value) -> dict[str, Value]:
        rows, columns = as_matrix(x).shape
        if max(rows, columns) > _LONGEST_SIDE:
            raise LimitError(
                f"Shampoo keeps a square matrix for each side of a {rows:,} × {columns:,} "
                f"parameter, and the limit is {_LONGEST_SIDE:,}. SOAP leaves such a side alone."
            )
        return {"L": self.eps * np.eye(rows), "R": self.eps * np.eye(columns)}

    def update(self, x: Value, g: Value, L: Value, R: Value, t: Value) -> Step:
        G = as_matrix(g)
        L = L + G @ G.T
        if x.ndim < 2:
            return x - self.lr * (power(L, -1 / 2, self.eps) @ G).reshape(x.shape), L, R
        R = R + G.T @ G
        U = power(L, -1 / 4, self.eps) @ G @ power(R, -1 / 4, self.eps)
        return x - self.lr * U.reshape(x.shape), L, R


def turned(A: Value, P: Value, Q: Value, back: bool = False) -> Value:
    """A in the bases P and Q, or back from them. A side with no basis stays as it is."""
    A = (P if back else P.T) @ A if np.ndim(P) else A
    return A @ (Q.T if back else Q) if np.ndim(Q) else A


def eigenbasis(L: Value, P: Value) -> Value:
    """The eigenvectors, largest first, in place of P."""
    return np.flip(np.linalg.eigh(L)[1], 1) if np.ndim(L) else P


def refreshed(L: Value, P: Value, V: Value, axis: int) -> Step:
    """The basis after one step of power iteration, and V in its new order."""
    if not np.ndim(L):
        return P, V
    LP = L @ P
    order = np.argsort(-np.sum(P * LP, axis=0))
    return np.linalg.qr(LP[:, order])[0], np.take(V, order, axis)


class SOAP(Optimizer):
    """Adam in the eigenbases of Shampoo's matrices (Vyas et al., 2024).

    The first step only finds the bases. A vector is rotated if `precondition_1d` is set, or if it
    is the only parameter, as on a surface.
    """

    lr: float = 3e-3
    beta1: Fraction = 0.95
    beta2: Fraction = 0.95
    eps: Size = 1e-8
    precondition_frequency: Annotated[int, Range(1)] = 10
    max_precondition_dim: Annotated[int, Range(0)] = _LONGEST_SIDE
    precondition_1d: bool = False
    weight_decay = 1e-2
    decay = "own"

    def init(self, x: Value) -> dict[str, Value]:
        rotates = x.ndim > 1 or self.precondition_1d or self._memory.alone
        L, R = (
            np.zeros((n, n)) if rotates and 1 < n <= self.max_precondition_dim else 0.0
            for n in as_matrix(x).shape
        )
        return {"L": L, "R": R, "P": L, "Q": R}

    def update(
        self,
        x: Value,
        g: Value,
        m: Value,
        v: Value,
        L: Value,
        R: Value,
        P: Value,
        Q: Value,
        t: Value,
    ) -> Step:
        G = as_matrix(g)
        L = self.beta2 * L + (1 - self.beta2) * (G @ G.T) if np.ndim(L) else L
        R = self.beta2 * R + (1 - self.beta2) * (G.T @ G) if np.ndim(R) else R
        if t == 1:
            return x, m, v, L, R, eigenbasis(L, P), eigenbasis(R, Q)
        m = self.beta1 * m + (1 - self.beta1) * g
        V = self.beta2 * as_matrix(v) + (1 - self.beta2) * turned(G, P, Q) ** 2
        N = turned(as_matrix(m), P, Q) / (np.sqrt(V) + self.eps)
        U = turned(N, P, Q, back=True).reshape(x.shape)
        c = (1 - self.beta2 ** (t - 1)) ** 0.5 / (1 - self.beta1 ** (t - 1))
        x = (1 - self.lr * self.weight_decay) * (x - self.lr * c * U)
        if (t - 1) % self.precondition_frequency == 0:
            P, V = refreshed(L, P, V, 0)
            Q, V = refreshed(R, Q, V, 1)
        return x, m, V.reshape(x.shape), L, R, P, Q
