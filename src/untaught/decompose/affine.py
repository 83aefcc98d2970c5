"""A matrix between two changes of units, applied to an array that is never copied."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from untaught._kernels.decompose import affine
from untaught._runtime import tuning
from untaught._runtime.threads import shards_for, threads_for
from untaught._tables.arrays import FLOAT32, FLOAT64, aligned_empty


class NotFiniteError(ValueError):
    """A pass met a NaN or an infinity, or its result overflowed."""

    @classmethod
    def unless(cls, finite: bool, result: np.ndarray) -> np.ndarray:
        if not finite:
            raise cls(f"The result is too large for {result.dtype}: rescale the data.")
        return result


@dataclass(frozen=True)
class Units:
    """x = center + scale * z for each column, in float64. Where the scale is 0, z is 0."""

    size: int
    center: np.ndarray | None = None
    scale: np.ndarray | None = None

    def terms(self, dtype: DTypeLike) -> np.ndarray:
        """Rows for the kernels: the rounded centre, 1 / scale, what rounding lost, the scale."""
        terms = np.zeros((4, self.size), dtype)
        if self.scale is None:
            terms[1::2] = 1
        else:
            terms[3] = self.scale
            np.divide(1, self.scale, out=terms[1], where=self.scale != 0)
        if self.center is not None:
            terms[0] = self.center
            if terms.dtype != self.center.dtype:
                terms[2] = (terms[0] - self.center) * terms[1]
        return terms

    def of_columns(self, which: slice | np.ndarray) -> "Units":
        center, scale = (None if x is None else x[which] for x in (self.center, self.scale))
        return Units(len(np.empty(self.size)[which]), center, scale)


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
        matrix = self.matrix.astype(X.dtype, copy=False)
        if matrix.shape != (self.target.size, X.shape[1]) or X.shape[1] != self.source.size:
            raise ValueError("The shape of the model's components was changed: fit it again.")
        return X.T, self.source.terms(X.dtype), matrix

    def _scratch(self, X: np.ndarray) -> np.ndarray:
        return aligned_empty((threads_for(len(X) * self.row_work), affine.SCRATCH), X.dtype)
