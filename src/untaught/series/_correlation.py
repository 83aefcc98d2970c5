"""Sample autocorrelations of a centred series with gaps."""

import numpy as np

from untaught._kernels.series import arima

DIRECT_LAGS = 600  # with more, a Fourier transform is quicker than a product for each lag


def _lag_products(values: np.ndarray, n_lags: int) -> np.ndarray:
    if n_lags > DIRECT_LAGS:
        size = 1 << (len(values) + n_lags).bit_length()
        return np.fft.irfft(np.abs(np.fft.rfft(values, size)) ** 2, size)[: n_lags + 1]
    products = np.zeros(n_lags + 1)
    arima.lag_products(values, products)
    return products


def autocorrelations(z: np.ndarray, n_lags: int) -> np.ndarray:
    """From lag 0. As in R, a sum is divided by its number of pairs plus its lag."""
    products = _lag_products(z, n_lags)
    if products[0] != products[0]:
        known = ~np.isnan(z)
        pairs = _lag_products(known.astype(float), n_lags) + np.arange(n_lags + 1)
        products = _lag_products(np.where(known, z, 0), n_lags) / pairs
        products = products.clip(-products[0], products[0])
    return products / products[0]


def partial_autocorrelations(correlations: np.ndarray) -> np.ndarray:
    """From lag 1. They are 0 from any lag at which gaps make the correlations inconsistent."""
    partials = np.zeros(len(correlations) - 1)
    if len(partials):
        arima.partials_of(correlations, partials)
    return partials
