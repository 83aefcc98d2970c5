"""How far a row lies from the training rows, as a reducer sees them.

    score = |residual|² / noise + |whitening @ (code - center)|²

Residuals are in the units of the fit. For PCA this is the squared Mahalanobis distance under
probabilistic PCA, and its terms are the Q and T² statistics of process control.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught._tables.arrays import FLOAT32
from untaught._tables.units import Units, rounding_of
from untaught.decompose.affine import Affine
from untaught.storage.fields import FINITE, Added, Array, Maybe, Record

MENDED_CELLS = 3  # in a row, when its score is shared among its columns


def least_variance(units: Units, total_variance: float, dtype: np.dtype) -> float:
    """The variance, in these units, that rounding alone can give to a residual or a code."""
    center, inverse = units.terms(np.float64)[:2]
    of_data = np.square(4 * rounding_of(center, dtype).clip(max=1e140) * inverse).mean()
    return float(of_data + total_variance * (1e-12 if dtype == FLOAT32 else 1e-26)) or 1.0


@dataclass(frozen=True)
class Spread:
    noise: float  # the variance of the residuals in each direction that the code leaves
    center: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of_sample(cls, codes: np.ndarray, noise: float) -> Self:
        """A little shrinkage keeps directions in which few codes vary from counting too much."""
        center = codes.mean(axis=0)
        variances, axes = np.linalg.eigh((codes - center).T @ (codes - center) / len(codes))
        variances += variances.mean() / len(codes) or 1
        return cls(noise, center, axes / np.sqrt(variances) @ axes.T)

    def whiten(self, codes: np.ndarray) -> np.ndarray:
        size = len(self.center)
        return Affine(Units(size, self.center), self.whitening, Units(size)).apply(codes)

    def mend(self, encoder: Affine, decoder: Affine, X: np.ndarray) -> np.ndarray:
        """Change the few cells that lower a linear model's scores most, and return the drops.

        A wrong cell drags the code away, and so spoils the reconstruction of the other columns.
        Asking which change would remove the most avoids blaming them (Alcala and Qin 2009).
        """
        units, to_codes = encoder.source, encoder.target.terms(np.float64)[3, :, None]
        down, up = encoder.matrix * np.sign(to_codes), decoder.matrix.astype(np.float64)
        white = self.whitening @ (encoder.matrix * to_codes)
        # A score is z' A z for a row z in the units of the fit. This is the diagonal of A.
        weights = 1 + np.einsum("ij,ij->j", up.T @ up @ down - 2 * up.T, down)
        weights = weights.clip(0) / self.noise + np.square(white).sum(axis=0)
        weights[weights == 0] = np.inf
        drops, rows = np.zeros(X.shape), np.arange(len(X))
        for _ in range(MENDED_CELLS):
            Z = units.standardize_exactly(X)
            residuals = (Z - Z @ down.T @ up.T) / self.noise
            slopes = residuals - residuals @ up @ down + Z @ white.T @ white
            worst = np.argmax(np.abs(slopes) / np.sqrt(weights), axis=1)
            steps = slopes[rows, worst] / weights[worst]
            drops[rows, worst] += steps * slopes[rows, worst]
            X[rows, worst] -= steps * units.terms(np.float64)[3, worst]
        return drops


SAVED_SPREAD = Added(
    Maybe(
        Record(
            Spread,
            noise=FINITE.where(lambda noise, _: noise > 0, "must be positive."),
            center=Array("f8", "k"),
            whitening=Array("f8", "k", "k"),
        )
    )
)
