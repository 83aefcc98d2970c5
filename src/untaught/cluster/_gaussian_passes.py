"""Passes of a Gaussian mixture over rows: posteriors, densities and moments."""

import math

import numpy as np
from numpy.typing import DTypeLike

from untaught._core.rows import Rows
from untaught._kernels.soft import gaussians
from untaught.backend._checks import check_memory
from untaught.backend._scratch import HasScratch, shard_sums, thread_scratch
from untaught.backend._threads import shards_for, threads_for
from untaught.cluster._covariance import diagonals

BAYES_COST = 40  # multiply-adds for each row and component
FACTOR_PADDING, SUM_PADDING = 4, 16
TINY = 1e-300  # stands in for a weight of 0


class GaussianPasses(HasScratch):
    """The kernel's buffers, for passes in one type over up to `n_samples` rows."""

    def __init__(
        self, n_samples: int, n_components: int, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        """`shape` is that of the factors: (n_components or 1, d, d), or (n_components, d)."""
        n_features, full = shape[1], len(shape) == 3
        padded = -(-n_features // SUM_PADDING) * SUM_PADDING
        self._second = (shape[0], padded if full else 1, padded)
        check_memory(8 * 8 * math.prod(self._second), f"Covariances of shape {shape}")
        self.row_work = n_components * (n_features * (n_features * full + 6) + BAYES_COST)
        n_threads = threads_for(n_samples * self.row_work)
        size = (2 * n_features + n_components) * gaussians.TILE_ROWS
        size += full * (n_components + padded + SUM_PADDING) * gaussians.QUEUE_ROWS
        self._scratch = thread_scratch(n_threads, size, dtype)
        self._queues = thread_scratch(n_threads, n_components * (gaussians.QUEUE_ROWS + 1), np.intp)
        depth = -(-n_features // FACTOR_PADDING) * FACTOR_PADDING if full else 1
        self._factors = np.zeros((shape[0], depth, n_features), dtype)
        self._constants = np.zeros(n_components, dtype)
        self.means = np.zeros((n_components, n_features), dtype)

    def load(self, weights: np.ndarray, means: np.ndarray, factors: np.ndarray) -> None:
        """Make these the parameters of later passes. A factor may be one number for all columns."""
        n_features = means.shape[1]
        self.means[:] = means
        self._factors[:, :n_features] = factors if factors.ndim == 3 else factors[:, None]
        roots = (
            diagonals(self._factors[:, :n_features]) if factors.ndim == 3 else self._factors[:, 0]
        )
        self._constants[:] = (
            np.log(np.maximum(weights, TINY, dtype=np.float64))
            + np.log(roots, dtype=np.float64).sum(axis=1)
            - n_features * math.log(2 * math.pi) / 2
        )

    def evaluate(self, X: np.ndarray, **outputs: np.ndarray) -> None:
        """Fill one output, which may be of a narrower float type than the passes'."""
        ((name, out),) = outputs.items()
        dtype = self.means.dtype
        wide = out if out.dtype in (dtype, np.intp) else np.empty(out.shape, dtype)
        parameters = self.means, self._factors, self._constants
        gaussians.evaluate(X.astype(dtype, copy=False), *parameters, self._scratch, **{name: wide})
        if wide is not out:
            np.maximum(wide, np.finfo(out.dtype).min, out=out, casting="same_kind")

    def moments(self, block: Rows, labels: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """The components' weights and the log-likelihood; first moments; second moments.

        Moments are about `means`. Of a matrix, only the lower triangle is meaningful.
        """
        n_components, n_features = self.means.shape
        n_shards = shards_for(block.n_samples, self.row_work, 8 * math.prod(self._second))
        totals = shard_sums(n_shards, n_components + 1)
        first = shard_sums(n_shards, n_components, self._second[2])
        several = self._second[0] > 1  # the kernel knows a shared matrix by its being alone
        second = (
            shard_sums(n_shards, *self._second) if several else np.zeros((n_shards, *self._second))
        )
        gaussians.accumulate(
            block.values.astype(self.means.dtype, copy=False), block.weights, labels, self.means,
            self._factors, self._constants, self._scratch, self._queues, totals, first, second,
        )  # fmt: skip
        parts = (
            totals[:, : n_components + 1],
            first[:, :n_components, :n_features],
            second[:, :n_components, :n_features, :n_features],
        )
        return tuple(part.sum(axis=0) if n_shards > 1 else part[0] for part in parts)
