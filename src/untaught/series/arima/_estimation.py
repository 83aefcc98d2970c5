"""Maximum-likelihood fits as the kernel makes them: what it is asked, and what it answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.progress import Progress
from untaught._checks.errors import warn
from untaught._kernels.series import arima
from untaught._runtime.threads import threads_for
from untaught.backend._arma import Order, check_size

CRITERIA = ("aic", "aicc", "bic")
FIT_WORK = 4_000  # multiply-adds, as it were, for each point and each coefficient of a fit


@dataclass(slots=True)
class Plan:
    """An order to fit; or to `search`, the limits, with d and D at -1 where they are open."""

    order: Order
    max_iter: int = 1
    tol: float = 0.0
    search: bool = False
    stepwise: bool = True
    constant: int = -1  # in a search: 0, 1, or -1 where it is open
    max_d: int = 0
    max_order: int = 0
    criterion: int = 0  # in CRITERIA

    def work(self, n_points: int) -> int:
        p, _, q, P, _, Q, _, _ = self.order
        return FIT_WORK * n_points * (p + q + P + Q + 1)


@dataclass(slots=True)
class Estimate:
    order: Order
    coefs: list[float]
    betas: list[float]  # the mean of the differenced series, then one for each regressor
    dropped: list[int]  # regressors that add nothing, whose betas are 0
    log_likelihood: float
    deviation: float  # of the innovations, by maximum likelihood
    interval_deviation: float  # with the next, what forecasts take as uncertain
    drift_error: float
    n_counted: int
    n_iter: int
    converged: bool
    curvature: list[float]  # see `standard_errors`; empty if the fit is perfect
    tried: list[tuple[Any, ...]]  # an order, its log-likelihood, score and penalty

    def standard_errors(self) -> np.ndarray:
        """Of the coefficients and the betas in use, from the observed information.

        The curvature is the Hessian H of the profile likelihood, the slopes J of all estimates
        along its axes, and a factor R of the betas' own information. The covariance is J H⁻¹ J',
        plus (R'R)⁻¹ for the betas. Along a flat direction of H the error is infinite.
        """
        k, n_betas = len(self.coefs), len(self.betas) - len(self.dropped) - (not self.order[7])
        if not self.curvature:
            return np.zeros(k + n_betas)
        hessian, slopes, factor = np.split(self.curvature, [k * k, k * (2 * k + n_betas)])
        if not np.isfinite(self.curvature).all():
            return np.full(k + n_betas, np.inf)
        sizes, axes = np.linalg.eigh(hessian.reshape(k, k))
        along = slopes.reshape(k + n_betas, k) @ axes
        own = np.pad(np.linalg.inv(factor.reshape(n_betas, n_betas)), [(k, 0), (0, 0)])
        curved = sizes > 0
        errors = np.hypot.reduce(np.hstack([along[:, curved] / np.sqrt(sizes[curved]), own]), 1)
        return np.where((np.abs(along[:, ~curved]) > 0.01 * errors[:, None]).any(1), np.inf, errors)


def estimate(plan: Plan, values: np.ndarray, X: np.ndarray | None, progress: Progress) -> Estimate:
    n_regressors = 0 if X is None else X.shape[1]
    check_size(plan.order, values, n_regressors)
    n_threads = threads_for(plan.work(len(values)) // (16 if plan.search else 8))
    fields = arima.fit(plan, values, X, n_threads, progress.advance)
    if fields is None:
        p, d, q, P, D, Q, period, constant = plan.order
        used = max(d, 0) + max(D, 0) * period
        wanted = n_regressors + constant + (0 if plan.search else p + q + P + Q)
        if plan.search:
            wanted = max(wanted, 1)
        raise ValueError(
            f"y is too short for this model: it has {np.isfinite(values).sum()} observations, and "
            f"needs {used + wanted + 1} ({used} for differencing, {wanted} for the coefficients "
            "and 1 for the variance)."
        )
    found = Estimate(*fields)
    if not found.converged:
        message = f"The likelihood was still rising after max_iter={plan.max_iter} iterations."
        warn(message, ConvergenceWarning)
    return found
