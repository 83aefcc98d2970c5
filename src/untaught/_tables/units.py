"""Units do not matter: standardised columns, the test for a constant one, and safe scales."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from untaught._kernels.common import standardizing
from untaught._tables.arrays import FLOAT32, FLOAT64

ORDINARY = {FLOAT32: 2.0**20, FLOAT64: 2.0**200}  # magnitudes whose squares have room to spare


def rounding_of(mean: ArrayLike, dtype: DTypeLike = FLOAT64) -> np.ndarray:
    """The largest standard deviation that rounding to `dtype` gives to values of this size."""
    return (2.0**-24 if dtype == FLOAT32 else 2.0**-53) * np.abs(mean)


def is_constant(deviation: ArrayLike, mean: ArrayLike, dtype: DTypeLike = FLOAT64) -> np.ndarray:
    """Whether columns that are stored as `dtype` vary by no more than rounding."""
    return rounding_of(mean, dtype) >= deviation


def column_moments(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The float64 mean and standard deviation of each column of a finite, C-ordered table."""
    means, deviations = np.empty((2, X.shape[1]))
    standardizing.moments(X, means, deviations)
    return means, deviations


@dataclass(frozen=True)
class Units:
    """x = center + scale * z for each column, in float64. Where the scale is 0, z is 0."""

    size: int
    center: np.ndarray | None = None
    scale: np.ndarray | None = None

    @classmethod
    def of(cls, X: np.ndarray) -> Self:
        """The units in which columns have mean 0 and variance 1. A constant one has scale 0."""
        means, deviations = column_moments(X)
        deviations[is_constant(deviations, means, X.dtype)] = 0
        return cls(len(means), means, deviations)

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

    def standardize(self, X: np.ndarray) -> np.ndarray:
        """z for a C-ordered table, in float32 and clipped so that its square is finite."""
        out = np.empty(X.shape, np.float32)
        standardizing.apply(X, *self.spelled_out(), out)
        return out

    def standardize_exactly(self, X: np.ndarray) -> np.ndarray:
        """z in float64, for an array of any shape that ends in the columns."""
        center, scale = self.spelled_out()
        centred = X - center
        return np.divide(centred, np.where(scale > 0, scale, np.inf), out=centred)

    def restore(self, Z: np.ndarray) -> np.ndarray:
        """x in float64."""
        center, scale = self.spelled_out()
        return Z * scale + center

    def spelled_out(self) -> tuple[np.ndarray, np.ndarray]:
        center = np.zeros(self.size) if self.center is None else self.center
        return center, np.ones(self.size) if self.scale is None else self.scale


def safe_units(values: np.ndarray) -> tuple[np.dtype, float]:
    """A float type and a power of two with which the squares of differences stay in range.

    Values are never scaled down to fit float32: beside a few huge ones, such as a code for
    "no data", the squares of all the others would underflow.
    """
    largest = max(float(values.max()), -float(values.min()))
    exponent = math.frexp(largest)[1]
    if values.dtype == FLOAT32 and abs(exponent) <= 50:
        return FLOAT32, math.ldexp(1, max(-exponent, 0))
    if exponent > 600 and np.median(np.abs(values[values != 0])) < math.ldexp(largest, -600):
        raise ValueError(
            f"A value of size {largest:.3g} is too far from the rest for float64 to hold the "
            "squares of their distances. If it stands for a missing value, drop its row."
        )
    return FLOAT64, math.ldexp(1, min(max(-exponent, 0), 480 - exponent, 1000))


def working_units(points: np.ndarray) -> tuple[np.dtype, float]:
    """`safe_units`, but with a scale of 1 where that will do, since any other costs a copy."""
    limit = ORDINARY[points.dtype]
    return (points.dtype, 1.0) if 1 / limit < abs(points).max() < limit else safe_units(points)


def in_units(values: np.ndarray, dtype: np.dtype, scale: float) -> np.ndarray:
    if scale == 1:
        return values.astype(dtype, copy=False)
    with np.errstate(over="ignore"):  # an infinite row is equally far from all centres
        return np.multiply(values, scale, dtype=dtype)
