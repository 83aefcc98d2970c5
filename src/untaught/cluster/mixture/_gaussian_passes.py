"""Passes of a Gaussian mixture over rows: posteriors, densities and moments."""

import numpy as np
from numpy.typing import DTypeLike

from untaught._kernels.soft import gaussians
from untaught._runtime.scratch import HasScratch, shard_sums, thread_scratch
from untaught._runtime.threads import shards_for, threads_for
from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Rows

BAYES_COST = 40  # multiply-adds for each row and component
STRIDED_ROWS = 64  # so few rows do not pay for putting the factors in row order


class GaussianPasses(HasScratch):
    """The kernel's buffers, for passes in one type over up to `n_samples` rows."""

    def __init__(
        self, n_samples: int, n_components: int, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        """`shape` is that of the factors: (n_components or 1, d, d), or (n_components, 1, d)."""
        _, depth, n_features = shape
        self.dtype, self.shape = np.dtype(dtype), shape
        self.row_work = n_components * (n_features * (depth + 5) + BAYES_COST)
        size, self._n_sums = gaussians.sizes(n_components, *shape)
        self._scratch = thread_scratch(threads_for(n_samples * self.row_work), size, dtype)
        self._strided = n_samples <= STRIDED_ROWS and depth > 1

    def load(self, weights: np.ndarray, means: np.ndarray, factors: np.ndarray) -> None:
        """Make these the parameters of later passes."""
        self.means = np.ascontiguousarray(means, self.dtype)
        factors = np.asarray(factors, self.dtype, "K" if self._strided else "C")
        self._parameters = np.ascontiguousarray(weights, FLOAT64), self.means, factors

    def evaluate(self, X: np.ndarray, **outputs: np.ndarray) -> None:
        """Fill one output, which may be of a narrower float type than the passes'."""
        ((name, out),) = outputs.items()
        wide = out if out.dtype in (self.dtype, np.intp) else np.empty(out.shape, self.dtype)
        X = X.astype(self.dtype, copy=False)
        gaussians.evaluate(X, *self._parameters, self._scratch, **{name: wide})
        if wide is not out:
            np.maximum(wide, np.finfo(out.dtype).min, out=out, casting="same_kind")

    def moments(self, block: Rows, labels: np.ndarray | None = None) -> tuple[np.ndarray]:
        """The moments about `means`, for `covariances.estimate`. Labels replace the posteriors."""
        n_shards = shards_for(block.n_samples, self.row_work, 8 * self._n_sums)
        sums = shard_sums(n_shards, self._n_sums)
        X = block.values.astype(self.dtype, copy=False)
        gaussians.accumulate(X, block.weights, labels, *self._parameters, self._scratch, sums)
        return (sums.sum(axis=0) if n_shards > 1 else sums[0],)
