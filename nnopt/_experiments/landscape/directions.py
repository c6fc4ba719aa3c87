"""Two directions in weight space. Snapshots are never stacked or copied whole."""

from collections.abc import Iterator

import numpy as np

from nnopt._base.checks import Array
from nnopt._base.errors import InputError
from nnopt._base.memory import require_memory
from nnopt._problems.layout import Layout

_BLOCK_VALUES = 1 << 20


def mean_of(vectors: list[Array]) -> Array:
    total = np.zeros(len(vectors[0]))
    for vector in vectors:
        total += vector
    return total / len(vectors)


def _blocks(vectors: list[Array], mean: Array) -> Iterator[tuple[slice, Array]]:
    """The centred snapshots, a few parameters at a time, in float64."""
    width = max(1, _BLOCK_VALUES // len(vectors))
    for start in range(0, len(mean), width):
        part = slice(start, start + width)
        block = np.array([vector[part] for vector in vectors], np.float64)
        block -= mean[part]
        yield part, block


def principal(vectors: list[Array], seed: int) -> Array:
    """The two leading principal components, of unit length.

    A path that is a straight line has only one; the other is then drawn from `seed`.
    """
    count, size = len(vectors), len(vectors[0])
    if all(np.array_equal(vector, vectors[0]) for vector in vectors[1:]):
        raise InputError(
            "PCA needs parameters that move, and all the snapshots are the same. "
            'Around a single point, use directions="random".'
        )
    mean, found = mean_of(vectors), np.zeros((2, size))
    require_memory(40 * count * min(count, size), f"PCA of {count:,} snapshots")
    if size <= count:
        _, spreads, rows = np.linalg.svd(np.array(vectors) - mean, full_matrices=False)
        variances, found[:] = spreads[:2] ** 2, rows[:2]
    else:
        # The snapshots' products with each other have the eigenvalues of the covariance.
        gram = np.zeros((count, count))
        for _, block in _blocks(vectors, mean):
            gram += block @ block.T
        values, weights = np.linalg.eigh(gram)
        variances = values[:-3:-1]
        for part, block in _blocks(vectors, mean):
            found[:, part] = weights[:, :-3:-1].T @ block
    if variances[1] <= 1e-14 * variances[0]:
        found[1] = np.random.default_rng(seed).standard_normal(size)
    found[0] /= np.linalg.norm(found[0])
    found[1] -= (found[1] @ found[0]) * found[0]
    found[1] /= np.linalg.norm(found[1])
    # An eigenvector's sign is arbitrary. Fix it, so that the first path starts at the lower left.
    return np.where((found @ (vectors[0] - mean) > 0)[:, None], -found, found)


def filter_normalised(layout: Layout, center: Array, seed: int) -> Array:
    """Two Gaussian directions in which each filter has the norm of the center's (Li et al., 2018).

    A filter is a slice along an array's first axis. Vectors, which are biases and normalisation
    scales, stay fixed, as does what is frozen. If there are only vectors, each is one filter.
    """
    found = np.random.default_rng(seed).standard_normal((2, layout.size))
    matrices = any(len(shape) > 1 for shape in layout.shapes)
    for name, part, shape in zip(layout.names, layout.slices, layout.shapes, strict=True):
        if (matrices and len(shape) < 2) or 0 in shape or name in layout.frozen:
            found[:, part] = 0
            continue
        filters = shape[0] if matrices else 1
        drawn = found[:, part].reshape(2, filters, -1)
        wanted = np.linalg.norm(center[part].reshape(filters, -1), axis=-1, keepdims=True)
        scaled = drawn * (wanted / np.linalg.norm(drawn, axis=-1, keepdims=True))
        found[:, part] = scaled.reshape(2, -1)
    return found


def projector(directions: Array) -> Array:
    """The matrix that gives an offset's least-squares coordinates in the plane."""
    gram = directions @ directions.T
    if not np.linalg.det(gram) > 1e-12 * gram[0, 0] * gram[1, 1]:
        raise InputError(
            "The two directions span no plane: they are parallel, zero or not finite. "
            "Random directions are zero where the weights at the center are."
        )
    return np.linalg.solve(gram, directions)


def explained(vectors: list[Array], directions: Array) -> tuple[float, float]:
    """The share of the snapshots' variance along the first direction, and what the second adds."""
    first = directions[0] / np.linalg.norm(directions[0])
    second = directions[1] - (directions[1] @ first) * first
    basis = np.array([first, second / np.linalg.norm(second)])
    total, along = 0.0, np.zeros((len(vectors), 2))
    for part, block in _blocks(vectors, mean_of(vectors)):
        total += float(np.vdot(block, block))
        along += block @ basis[:, part].T
    shares = (along**2).sum(axis=0) / total if total else np.full(2, np.nan)
    return float(shares[0]), float(shares[1])
