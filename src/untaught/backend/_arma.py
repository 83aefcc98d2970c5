"""The exact likelihood of an ARMA model."""

import math

import numpy as np
from numpy.typing import ArrayLike

from untaught._kernels.series import arima
from untaught._tables.arrays import FLOAT64, as_floats, check_finite
from untaught.series.arima.order import Order, check_size


def _as_vector(data: ArrayLike | None, name: str) -> np.ndarray:
    values = as_floats(() if data is None else data, name, FLOAT64)
    if values.ndim > 1:
        raise ValueError(f"{name} must have one dimension, but its shape is {values.shape}.")
    return values if values.ndim else values.reshape(1)


def arma_loglik(y: ArrayLike, ar: ArrayLike = (), ma: ArrayLike = ()) -> float:
    """The exact Gaussian log-likelihood of a zero-mean ARMA model, at its best variance.

    The model is ``y[t] = ar[0] y[t-1] + ... + e[t] + ma[0] e[t-1] + ...``, with R's signs.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        NaN marks a gap.
    ar : array-like of shape (p,)
        Must be stationary.
    ma : array-like of shape (q,)
        Need not be invertible.

    Returns
    -------
    float

    Examples
    --------
    >>> from untaught import backend
    >>> round(backend.arma_loglik([0.5, 1.0, 0.2, -0.7], ar=[0.5], ma=[0.3]), 4)
    -3.6521
    """
    values, ar, ma = _as_vector(y, "y"), _as_vector(ar, "ar"), _as_vector(ma, "ma")
    order, coefs = Order(len(ar), 0, len(ma)), np.concatenate([ar, ma])
    check_size(order, values)
    result, n_terms = arima.log_likelihood_of(order, coefs, 0, False, values)
    if math.isfinite(result):
        return result
    check_finite(ar, "ar")
    check_finite(ma, "ma")
    check_finite(np.where(np.isnan(values), 0, values), "y")
    if n_terms == 0:
        raise ValueError("y has no observations.")
    if math.isnan(result):
        raise ValueError(
            "ar is not stationary, or ar and ma are so extreme that the likelihood cannot be "
            "computed: all roots of the AR polynomial must lie outside the unit circle."
        )
    return result
