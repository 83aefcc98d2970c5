"""Networks see standardised float32 numbers, whatever the units of the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught._kernels.neural import standardize

ROUNDING = 2.0**-52  # a column that varies by less than this share of its size is constant


def column_moments(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The float64 mean and standard deviation of each finite column; exactly 0 if constant."""
    means, deviations = np.empty((2, X.shape[1]))
    standardize.moments(X, means, deviations)
    return means, deviations


@dataclass(frozen=True)
class Scaler:
    """z = (x - mean) / scale, for each column of a C-ordered float table."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> Self:
        """Bring columns to mean 0 and variance 1. A constant one is 0, now and in new data."""
        means, deviations = column_moments(X)
        deviations[deviations <= ROUNDING * np.abs(means)] = 0
        return cls(means, deviations)

    @classmethod
    def neutral(cls, n_features: int) -> Self:
        return cls(np.zeros(n_features), np.ones(n_features))

    def apply(self, X: np.ndarray) -> np.ndarray:
        out = np.empty(X.shape, np.float32)
        standardize.apply(X, self.mean, self.scale, out)
        return out

    def apply_exactly(self, X: np.ndarray) -> np.ndarray:
        """Like `apply`, in float64 and for an array of any shape that ends in the columns."""
        centred = X - self.mean
        return np.divide(centred, np.where(self.scale > 0, self.scale, np.inf), out=centred)

    def undo(self, Z: np.ndarray) -> np.ndarray:
        """Return float64 values in the data's units."""
        return Z * self.scale + self.mean
