"""Sample autocorrelations of a series with gaps."""

import math
from dataclasses import dataclass

import numpy as np

from untaught._kernels.series import arima

DIRECT_LAGS = 2000  # with more, a Fourier transform is quicker than a product for each lag


@dataclass(slots=True)
class Centred:
    """A series as mean + unit × z, where z is at most of a size near 1."""

    z: np.ndarray
    mean: float
    unit: float
    squares: float  # the sum of z², or 0 for a constant series
    count: int  # of the values that are not gaps


def centre(values: np.ndarray) -> Centred:
    low, high, mean, count = arima.survey(values)
    scale = 2.0 ** min(1 - math.frexp(max(-low, high))[1], 1000)
    z = np.empty(len(values))
    squares = arima.rescale(values, mean, scale, z)
    return Centred(z, mean, 1 / scale, squares if low < high else 0.0, count)


def lag_products(values: np.ndarray, n_lags: int) -> np.ndarray:
    if n_lags > DIRECT_LAGS:
        size = 1 << (len(values) + n_lags).bit_length()
        return np.fft.irfft(np.abs(np.fft.rfft(values, size)) ** 2, size)[: n_lags + 1]
    products = np.zeros(n_lags + 1)
    arima.lag_products(values, products)
    return products


def autocorrelations(z: np.ndarray, n_lags: int) -> np.ndarray:
    """From lag 0. As in R, a sum is divided by its number of pairs plus its lag."""
    products = lag_products(z, n_lags)
    if products[0] != products[0]:
        known = ~np.isnan(z)
        pairs = lag_products(known.astype(float), n_lags) + np.arange(n_lags + 1)
        products = lag_products(np.where(known, z, 0), n_lags) / pairs
        products = products.clip(-products[0], products[0])
    return products / products[0]


def partial_autocorrelations(correlations: np.ndarray) -> np.ndarray:
    """From lag 1. They are 0 from any lag at which gaps make the correlations inconsistent."""
    partials = np.zeros(len(correlations) - 1)
    if len(partials):
        arima.partials_of(correlations, partials)
    return partials
