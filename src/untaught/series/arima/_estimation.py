"""Maximum-likelihood fits as the kernel makes them: what it is asked, and what it answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.progress import Progress
from untaught._checks.errors import warn
from untaught._kernels.series import arima
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for
from untaught.series.arima.order import Order, check_size
from untaught.series.arima.process import Processes
from untaught.series.fits import threads_for_series
from untaught.series.prepared import Batch

CRITERIA = ("aic", "aicc", "bic")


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
    must_converge: bool = True  # or else, in a batch, the fit has failed

    def n_threads(self, n_points: int) -> int:
        """For the starts or candidates of one series."""
        return threads_for(self.work(n_points) // (16 if self.search else 8))

    def work(self, n_points: int) -> int:
        return tuning.ARIMA_FIT_WORK * n_points * (self.order.n_coefs + 1)


@dataclass(slots=True)
class Estimate:
    order: Order
    coefs: list[float]
    betas: list[float]  # the mean of the differenced series, then one for each regressor
    dropped: list[int]  # regressors that add nothing, whose betas are 0
    log_likelihood: float
    deviation: float  # of the innovations, by maximum likelihood
    interval_deviation: float  # with the next, what forecasts take as uncertain
    beta_errors: list[float]  # C, by rows, for a covariance C C' of the betas; then zeros
    n_counted: int
    n_iter: int
    converged: bool
    curvature: list[float]  # see `standard_errors`; empty if the fit is perfect
    tried: list[tuple[Any, ...]]  # an order, its log-likelihood, score and penalty

    def process(self) -> Processes:
        process = Processes.of(self.order, self.coefs, self.betas, self.interval_deviation)
        process.counts[0] = self.n_counted
        process.beta_errors.ravel()[: len(self.beta_errors)] = self.beta_errors
        return process

    def standard_errors(self) -> np.ndarray:
        """Of the coefficients and the betas in use, from the observed information.

        The curvature is the Hessian H of the profile likelihood, the slopes J of all estimates
        along its axes, and a factor R of the betas' own information. The covariance is J H⁻¹ J',
        plus (R'R)⁻¹ for the betas. Along a flat direction of H the error is infinite.
        """
        k = len(self.coefs)
        n_betas = len(self.betas) - len(self.dropped) - (not self.order.constant)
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


def too_short(plan: Plan, values: np.ndarray, n_regressors: int) -> ValueError:
    order, used = plan.order, plan.order.n_differenced
    wanted = max(n_regressors, 1) if plan.search else n_regressors + order.constant + order.n_coefs
    return ValueError(
        f"y is too short for this model: it has {np.isfinite(values).sum()} observations, and "
        f"needs {used + wanted + 1} ({used} for differencing, {wanted} for the coefficients "
        "and 1 for the variance)."
    )


def estimate(plan: Plan, values: np.ndarray, X: np.ndarray | None, progress: Progress) -> Estimate:
    n_regressors = 0 if X is None else X.shape[1]
    check_size(plan.order, values, n_regressors)
    fields = arima.fit(plan, values, X, plan.n_threads(len(values)), progress.advance)
    if fields is None:
        raise too_short(plan, values, n_regressors)
    found = Estimate(Order(*fields[0]), *fields[1:])
    if not found.converged:
        message = f"The likelihood was still rising after max_iter={plan.max_iter} iterations."
        warn(message, ConvergenceWarning)
    return found


def estimate_each(plan: Plan, batch: Batch, progress: Progress | None) -> Processes:
    """As `estimate`, with each series' own period. One that would raise or warn has `failed`."""
    n_regressors, lengths = 0 if batch.X is None else batch.X.shape[1], np.diff(batch.starts)
    out = Processes.blank(len(lengths), plan.order.n_coefs, n_regressors)
    out.calibrated = plan.search
    queue = np.argsort(-lengths * batch.periods)  # so that no thread is left with a long one
    seasonal = plan.order.D > 0 or (not plan.search and plan.order.P + plan.order.Q > 0)
    queue = queue[batch.periods[queue] > int(seasonal)]
    if len(queue):
        longest = lengths.argmax()
        values = batch.values[batch.starts[longest] : batch.starts[longest + 1]]
        check_size(plan.order._replace(period=int(batch.periods.max())), values, n_regressors)
        n_threads = threads_for_series(len(queue), plan.work(len(batch.values)))
        n_threads = plan.n_threads(len(values)) if len(queue) == 1 else n_threads
        series = batch.values, batch.starts, batch.periods, batch.X
        arima.fit_each(plan, *series, queue, out, n_threads, progress.advance if progress else None)
    return out
