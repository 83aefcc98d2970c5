"""Autoregressions of the series of a batch, or of what a regression leaves of them."""

import math
from typing import NamedTuple

import numpy as np

from untaught._base.progress import Progress
from untaught._kernels.series import autoregression
from untaught._runtime import tuning
from untaught.series.arima.process import Processes
from untaught.series.fits import threads_for_series
from untaught.series.prepared import Batch

METHODS = {"yule-walker": "Yule-Walker", "burg": "Burg's method", "ols": "least squares"}


class Autoregressions(NamedTuple):
    processes: Processes  # which have not been given their series
    deviations: np.ndarray  # the method's own estimates
    scores: np.ndarray  # each order's AIC less the lowest, or NaN
    n_independent: np.ndarray  # values that would estimate the mean as well as the series does


def less_regression(batch: Batch, betas: np.ndarray) -> np.ndarray:
    if batch.X is None:
        return batch.values
    each = np.repeat(betas[:, 1:], np.diff(batch.starts), axis=0)
    return batch.values - np.multiply(each, batch.X, out=each).sum(axis=1)


def fit_autoregressions(
    batch: Batch,
    regression: Processes | None,
    method: str = "yule-walker",
    order: int | None = None,
    max_order: int | None = None,
    progress: Progress | None = None,
) -> Autoregressions:
    """An `order` of None is chosen by AIC."""
    n, longest = len(batch.periods), int((batch.starts[1:] - batch.starts[:-1]).max(initial=1))
    width = int(10 * math.log10(longest)) + 1 if max_order is None else min(max_order, longest)
    width = width if order is None else order
    n_regressors = 0 if batch.X is None else batch.X.shape[1]
    fits, exact = Processes.blank(n, width, n_regressors), np.zeros(n, bool)
    if regression:
        fits.betas[:], exact = regression.betas, regression.deviations == 0
    scores, out = np.full((n, width + 1), np.nan), np.full((n, 6), [0, 0, 0, 0, np.nan, 0])
    autoregression.fit_each(
        less_regression(batch, fits.betas),
        batch.starts,
        exact,
        list(METHODS).index(method),
        -1 if order is None else order,
        -1 if max_order is None else max_order,
        fits.coefs,
        scores,
        out,
        threads_for_series(n, tuning.AR_FIT_WORK * len(batch.values) * (width + 1)),
        progress.advance if progress else None,
    )
    p, counts, fits.conditional[:], fits.betas[:, 0], deviations, n_independent = out.T
    fits.orders[:, 0], fits.orders[:, -1], fits.counts[:] = p, True, counts
    widening = np.sqrt(counts / (counts - p - 1)) if method == "yule-walker" else 1
    fits.deviations[:] = deviations * widening  # as in R
    if regression:
        fits.deviations[regression.failed] = np.nan
    return Autoregressions(fits, deviations, scores, n_independent)
