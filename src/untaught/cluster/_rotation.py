"""The rotation of optimised product quantization (Ge, He, Ke and Sun 2013)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from untaught._base.progress import Progress
from untaught._runtime.blas import blas_threads_for
from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Block
from untaught._tables.units import Units
from untaught.cluster._codebook import Codebook, subspaces
from untaught.cluster.kmeans.nearest import cluster_means
from untaught.decompose.affine import Affine

# Each start gets a few steps, and the better one some more. Further steps gain under one percent.
TRIAL_STEPS, FINAL_STEPS = 3, 8


class Fit(NamedTuple):
    rotation: np.ndarray
    words: np.ndarray
    distortion: float = np.inf


def turning(rotation: np.ndarray, mean: np.ndarray | None = None) -> Affine:
    """The map from x to (x - mean) @ rotation."""
    return Affine(
        Units(len(rotation), mean), np.ascontiguousarray(rotation.T), Units(len(rotation))
    )


def learn_rotation(
    rows: Block, edges: np.ndarray, train: Callable[[Block], np.ndarray], progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a mean, a rotation about it, and words for the rotated rows.

    It starts both from the columns as they are and from their principal axes. ``train(rows)``
    gives the first words of each.
    """
    shares = rows.row_weights() / rows.total_weight
    values = rows.values - rows.values[0]
    offset = np.einsum("i,ij", shares, values)
    values -= offset
    exponent = np.frexp(abs(values).max())[1]
    values = np.ldexp(values, -exponent)
    weighted = values * shares.astype(rows.dtype)[:, None]

    def improved(fit: Fit, n_steps: int) -> Fit:
        for _ in range(n_steps):
            fit = _step(values, shares, weighted, edges, fit)
            progress.advance()
        return fit

    fits = []
    for rotation in np.eye(rows.n_features), _balanced_axes(values, weighted, edges):
        words = train(Block(turning(rotation).apply(values), rows.weights))
        fits.append(improved(Fit(rotation, words), TRIAL_STEPS))
    best = improved(min(fits, key=lambda fit: fit.distortion), FINAL_STEPS)
    return rows.values[0] + offset, best.rotation, np.ldexp(best.words, exponent)


def _balanced_axes(values: np.ndarray, weighted: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The principal axes, dealt out so that the subspaces get about equal products of variances."""
    with blas_threads_for(values.shape[1]):
        variances, axes = np.linalg.eigh((weighted.T @ values).astype(FLOAT64))
    logs, sizes = np.log(variances.clip(1e-12 * variances[-1] + 1e-300)), np.diff(edges)
    owners, totals, n_left = np.empty(len(logs), np.intp), np.zeros(len(sizes)), len(logs)
    for turn in range(sizes.max()):  # the poorest subspace gets the largest axis that is left
        takers = np.flatnonzero(sizes > turn)
        takers = takers[np.argsort(-totals[takers], kind="stable")]
        dealt = slice(n_left - len(takers), n_left)
        owners[dealt], n_left = takers, dealt.start
        totals[takers] += logs[dealt]
    return axes[:, np.argsort(owners, kind="stable")]


def _step(
    values: np.ndarray, shares: np.ndarray, weighted: np.ndarray, edges: np.ndarray, fit: Fit
) -> Fit:
    """A step of k-means, and then the rotation that brings the rows nearest to their decodings."""
    rotated, words = turning(fit.rotation).apply(values), fit.words.copy()
    codes = Codebook(words, edges).encode(rotated)
    for s, columns in enumerate(subspaces(edges)):
        means, totals = cluster_means(rotated[:, columns], codes[:, s], len(words), shares)
        words[totals > 0, columns] = means[totals > 0]
    decoded = Codebook(words, edges).decode(codes)
    with blas_threads_for(values.shape[1]):
        left, _, right = np.linalg.svd((weighted.T @ decoded).astype(FLOAT64))
        rotation = left @ right
    rotated -= decoded
    return Fit(rotation, words, np.average(np.einsum("ij,ij->i", rotated, rotated), weights=shares))
