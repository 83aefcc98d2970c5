"""A matrix between two changes of units, applied to an array that is never copied."""

from dataclasses import dataclass

import numpy as np

from untaught._kernels.decompose import affine
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty
from untaught._runtime.threads import shards_for, threads_for
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.units import Units


class NotFiniteError(ValueError):
    """A pass met a NaN or an infinity, or its result overflowed."""

    @classmethod
    def unless(cls, finite: bool, result: np.ndarray) -> np.ndarray:
        if not finite:
            raise cls(f"The result is too large for {result.dtype}: rescale the data.")
        return result


@dataclass(frozen=True)
class Affine:
    """Rows go from the `source` units to standard ones, through `matrix`, and into `target`."""

    source: Units
    matrix: np.ndarray  # outputs × inputs
    target: Units

    @property
    def row_work(self) -> int:
        return self.matrix.size + 2 * tuning.READ_COST * sum(self.matrix.shape)

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The image of each row, in the type of X."""
        if out is None:
            out = np.empty((len(X), len(self.matrix)), X.dtype)
        n_shards, terms = shards_for(len(X), self.row_work), self.target.terms(X.dtype)
        finite = affine.project(*self._operands(X), terms, n_shards, self._scratch(X), out)
        if not finite and self._exceeds(X.dtype):
            out[:] = self.apply(X.astype(FLOAT64))
            finite = bool(np.isfinite(out).all())
        return NotFiniteError.unless(finite, out)

    @np.errstate(over="ignore", invalid="ignore")
    def misfit(
        self, X: np.ndarray, truth: np.ndarray, weights: np.ndarray, out: np.ndarray
    ) -> np.ndarray:
        """The mean square of each image's misses of its `truth`: standardised, times `weights`."""
        terms = self.target.terms(X.dtype)
        terms[3] = weights
        finite = affine.misfit(*self._operands(X), truth.T, terms, self._scratch(X), out)
        if not finite and self._exceeds(X.dtype):
            wide = X.astype(FLOAT64), truth.astype(FLOAT64)
            out[:] = self.misfit(*wide, weights, np.empty(len(X)))
            finite = bool(np.isfinite(out).all())
        return NotFiniteError.unless(finite, out)

    def _exceeds(self, dtype: np.dtype) -> bool:
        """Whether float32 cannot hold the map's own numbers, such as a subnormal's inverse."""
        parts = self.source.terms(dtype), self.matrix.astype(dtype), self.target.terms(dtype)
        return dtype == FLOAT32 and not all(np.isfinite(part).all() for part in parts)

    def _operands(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return X.T, self.source.terms(X.dtype), self.matrix.astype(X.dtype, copy=False)

    def _scratch(self, X: np.ndarray) -> np.ndarray:
        return aligned_empty((threads_for(len(X) * self.row_work), affine.SCRATCH), X.dtype)
