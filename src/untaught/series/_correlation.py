"""Sample autocorrelations of a series with gaps."""

import math
from dataclasses import dataclass

import numpy as np

from untaught._kernels.series import statistics
from untaught._runtime import tuning


@dataclass(slots=True)
class Centred:
    """A series as mean + unit × z, where z is at most of a size near 1."""

    z: np.ndarray
    mean: float
    unit: float
    squares: float  # the sum of z², or 0 for a constant series
    count: int  # of the values that are not gaps


def centre(values: np.ndarray) -> Centred:
    low, high, mean, count = statistics.survey(values)
    scale = 2.0 ** min(1 - math.frexp(max(-low, high))[1], 1000)
    z = np.empty(len(values))
    squares = statistics.rescale(values, mean, scale, z)
    return Centred(z, mean, 1 / scale, squares if low < high else 0.0, count)


def _lag_products(values: np.ndarray, n_lags: int) -> np.ndarray:
    size = 1 << (len(values) + n_lags).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(values, size)) ** 2, size)[: n_lags + 1]


def autocorrelations(series: Centred, n_lags: int) -> np.ndarray:
    """From lag 0. As in R, a sum is divided by its number of pairs plus its lag."""
    z, has_gaps = series.z, series.count < len(series.z)
    if n_lags <= tuning.DIRECT_LAGS:
        correlations = np.empty(n_lags + 1)
        statistics.autocorrelations(z, has_gaps, correlations)
        return correlations
    products = _lag_products(np.nan_to_num(z), n_lags)
    if has_gaps:
        products /= _lag_products(np.isfinite(z), n_lags) + np.arange(n_lags + 1)
    return (products / products[0]).clip(-1, 1)


def partial_autocorrelations(correlations: np.ndarray) -> np.ndarray:
    """From lag 1. They are 0 from any lag at which gaps make the correlations inconsistent."""
    partials = np.zeros(len(correlations) - 1)
    if len(partials):
        statistics.partials_of(correlations, partials)
    return partials
