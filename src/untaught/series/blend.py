"""A blend of an automatic ARIMA model and two smoothers, for each series of a batch.

Each step has its own weights, in inverse proportion to the members' variances at that step, so a
short forecast is the start of a long one.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from untaught._base.progress import Progress
from untaught.series.arima._estimation import CRITERIA, Plan, estimate_each
from untaught.series.arima.autoregressions import fit_autoregressions
from untaught.series.arima.order import Order
from untaught.series.arima.process import Processes
from untaught.series.distribution import Distribution
from untaught.series.fits import BySeries
from untaught.series.intervals import Outlooks
from untaught.series.prepared import Batch
from untaught.series.smoothing import Smoothers
from untaught.storage.fields import Array, Field, Record

# AutoARIMA's search, which stops polishing where the forecasts no longer change.
SEARCH = Plan(
    Order(5, -1, 5, 2, -1, 2),
    max_iter=100,
    tol=1e-3,
    search=True,
    max_d=2,
    criterion=CRITERIA.index("aicc"),
    must_converge=False,
)
ARIMA_POINTS = 60  # ARIMA's prior weight is the length over this, and the drift member's is 1
LEAST_ARIMA_WEIGHT = 0.7
# ARIMA models the square roots of a positive series, which makes it differ usefully from the other
# members. On a long series it has most of the weight, and the series' own scale is safer.
LONG_SERIES = 400
# The KPSS test has nearly every long series differenced, even one that keeps returning to its mean.
# If it is worth this many independent values, where a random walk is worth 3, an autoregression
# about the mean joins the blend.
MANY_RETURNS = 20
DAMPED_WEIGHT = 1.5
INTERMITTENT_ARIMA_WEIGHT = 0.25


def _with_roots(batch: Batch, roots: np.ndarray) -> Batch:
    """A later value below 0 counts as 0."""
    if not roots.any():
        return batch
    chosen, values = np.repeat(roots, batch.starts[1:] - batch.starts[:-1]), batch.values.copy()
    np.sqrt(np.maximum(values, 0), out=values, where=chosen)
    return replace(batch, values=values)


def _reverting(batch: Batch, processes: Processes) -> Processes:
    wanted = (processes.counts >= LONG_SERIES) & (processes.orders[:, Order._fields.index("d")] > 0)
    if not wanted.any():
        return Processes.blank(len(wanted), 0, processes.betas.shape[1] - 1)
    fits, *_, n_independent = fit_autoregressions(batch, processes)
    fits.deviations[~wanted | (n_independent < MANY_RETURNS)] = np.nan
    return fits.replay(batch)


@dataclass(slots=True, eq=False)
class Blends(BySeries):
    """The members are ARIMA, the smoothers with a drift and with a damped trend, and perhaps AR."""

    processes: Processes
    smoothers: Smoothers
    reverting: Processes  # the autoregressions, which have `failed` where they take no part
    roots: np.ndarray  # whether ARIMA models the square roots

    saved: ClassVar[Field]

    @property
    def dropped(self) -> np.ndarray:
        return self.processes.dropped

    @classmethod
    def fit(cls, batch: Batch, progress: Progress | None) -> Self:
        """ARIMA estimates the regressors' effects for all the members."""
        lengths = batch.starts[1:] - batch.starts[:-1]
        least = np.fmin.reduceat(np.append(batch.values, np.nan), batch.starts[:-1])
        roots = batch.nonnegative & (least > 0) & (lengths < LONG_SERIES) & (batch.X is None)
        rooted = _with_roots(batch, roots)
        processes = estimate_each(SEARCH, rooted, progress).replay(rooted)
        smoothers = Smoothers.fit(batch, processes.betas[:, 1:])
        return cls(processes, smoothers, _reverting(batch, processes), roots)

    @property
    def failed(self) -> np.ndarray:
        return self.processes.failed

    def update(self, batch: Batch) -> Self:
        processes = self.processes.update(_with_roots(batch, self.roots))
        return type(self)(
            processes, self.smoothers.update(batch), self.reverting.update(batch), self.roots
        )

    def replay(self, batch: Batch) -> Self:
        processes = self.processes.replay(_with_roots(batch, self.roots))
        return type(self)(
            processes, self.smoothers.replay(batch), self.reverting.replay(batch), self.roots
        )

    def _priors(self) -> np.ndarray:
        """Series × members.

        A smoother whose errors persist has missed a cycle or a bend in the trend, and its variance
        is too small. It loses weight by a tempered likelihood ratio against AR(1) errors.
        """
        counts = self.processes.counts
        arima = np.maximum(counts / ARIMA_POINTS, LEAST_ARIMA_WEIGHT)
        arima[self.smoothers.intermittent] *= INTERMITTENT_ARIMA_WEIGHT
        drift, damped = (1 - self.smoothers.persistence.clip(0, 0.99).T ** 2) ** np.sqrt(counts)
        return np.column_stack([arima, np.sqrt(drift), DAMPED_WEIGHT * damped, arima])

    def outlooks(self, steps: int, X: np.ndarray | None) -> Outlooks:
        counts, smoothers = self.processes.counts, self.smoothers
        found = Outlooks.empty(4 if any(self.reverting.states) else 3, counts, steps)
        self.processes.write_outlook(X, found.rows[0], found.recent[0])
        smoothers.write_outlooks(X, found.rows[1:3], found.recent[1:3])
        if len(found.rows) == 4:
            self.reverting.write_outlook(X, found.rows[3], found.recent[3])
            found.recent[3] = found.recent[0]
        found.priors, found.roots, found.has_regressors = self._priors(), self.roots, X is not None
        found.skew = 1.0 * smoothers.positive[:, None]
        return found

    def predict(self, steps: int, X: np.ndarray | None = None) -> Distribution:
        return self.outlooks(steps, X).distribution()

    def simulate(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Futures of a single series."""
        errors = [self.processes.draw_errors(steps, X, n_paths, rng)]
        errors += self.smoothers.draw_errors(steps, n_paths, rng)
        if not self.reverting.failed[0]:
            errors.append(self.reverting.draw_errors(steps, X, n_paths, rng))
        return self.outlooks(steps, X).paths(errors, rng)

    def one_step_errors(self, batch: Batch) -> np.ndarray:
        """Each member's, over the whole of a single series, as points × members."""
        rooted, smoothed = _with_roots(batch, self.roots), np.full((len(batch.values), 2), np.nan)
        errors = self.processes.innovations(rooted)[0]
        if self.roots[0]:
            errors = batch.values - np.maximum(rooted.values - errors, 0) ** 2
        self.smoothers.replay(batch, smoothed)
        reverting = [] if self.reverting.failed[0] else self.reverting.innovations(batch)[:1]
        return np.column_stack([errors, smoothed, *reverting])


Blends.saved = Record(
    Blends,
    processes=Processes.saved,
    smoothers=Smoothers.saved,
    reverting=Processes.saved,
    roots=Array("b1", None),
).where(
    lambda fits, _: (
        fits.smoothers.betas.shape == fits.processes.betas[:, 1:].shape
        and fits.reverting.betas.shape == fits.processes.betas.shape
        and len(fits.roots) == len(fits.failed)
    ),
    "has members of different series.",
)
