"""A blend of an automatic ARIMA model and two smoothers, for each series of a batch.

Each step has its own weights, in inverse proportion to the members' variances at that step, so a
short forecast is the start of a long one.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from untaught._base.progress import Progress
from untaught.series.arima._estimation import CRITERIA, Plan, estimate_each
from untaught.series.arima.order import Order
from untaught.series.arima.process import Processes
from untaught.series.distribution import Distribution
from untaught.series.fits import BySeries
from untaught.series.intervals import Outlook, Spread, calibrate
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
ARIMA_POINTS = 100  # on a longer series, ARIMA's weight grows in proportion to the length
# ARIMA models the square roots of a positive series, which makes it differ usefully from the other
# members. From this length on it has most of the weight, and the series' own scale is safer.
ROOTS_BELOW = 400
DAMPED_WEIGHT = 1.5
INTERMITTENT_ARIMA_WEIGHT = 0.25
# A fixed drift is wrong for a series whose trend bends, which shows in errors that persist. Between
# these autocorrelations, its weight fades out.
PERSISTENT = 0.55, 0.8


def _with_roots(batch: Batch, roots: np.ndarray) -> Batch:
    """A later value below 0 counts as 0."""
    if not roots.any():
        return batch
    chosen, values = np.repeat(roots, batch.starts[1:] - batch.starts[:-1]), batch.values.copy()
    np.sqrt(np.maximum(values, 0), out=values, where=chosen)
    return replace(batch, values=values)


def _squared(outlook: Outlook) -> Outlook:
    """From the scale of square roots."""
    mean, std, extrapolation, recent = outlook
    mean, start = np.maximum(mean, 0), np.maximum(mean - extrapolation, 0)
    return Outlook(mean**2, std * np.hypot(2 * mean, 2**0.5 * std), mean**2 - start**2, recent)


@dataclass(slots=True, eq=False)
class Blends(BySeries):
    """The members are ARIMA, the smoother with a drift, and the one with a damped trend."""

    processes: Processes
    smoothers: Smoothers
    roots: np.ndarray  # whether ARIMA models the square roots

    saved: ClassVar[Field]

    @classmethod
    def fit(cls, batch: Batch, progress: Progress | None) -> Self:
        """ARIMA estimates the regressors' effects for all three."""
        lengths = batch.starts[1:] - batch.starts[:-1]
        least = np.fmin.reduceat(np.append(batch.values, np.nan), batch.starts[:-1])
        roots = batch.nonnegative & (least > 0) & (lengths < ROOTS_BELOW) & (batch.X is None)
        rooted = _with_roots(batch, roots)
        processes = estimate_each(SEARCH, rooted, progress).replay(rooted)
        return cls(processes, Smoothers.fit(batch, processes.betas[:, 1:]), roots)

    @property
    def failed(self) -> np.ndarray:
        return self.processes.failed

    def update(self, batch: Batch) -> Self:
        processes = self.processes.update(_with_roots(batch, self.roots))
        return type(self)(processes, self.smoothers.update(batch), self.roots)

    def replay(self, batch: Batch) -> Self:
        processes = self.processes.replay(_with_roots(batch, self.roots))
        return type(self)(processes, self.smoothers.replay(batch), self.roots)

    def members(self, steps: int, X: np.ndarray | None) -> tuple[Outlook, np.ndarray]:
        """Their outlooks and weights, as members × series × steps."""
        (first, estimation), rest = (
            self.processes.outlook(steps, X),
            self.smoothers.outlooks(steps, X),
        )
        if self.roots.any():
            rooted = _squared(Outlook(*(part[self.roots] for part in first)))
            for part, squared in zip(first, rooted, strict=True):
                part[self.roots] = squared
        if X is not None:
            np.hypot(rest.std, estimation, out=rest.std)
        each = Outlook(*(np.concatenate([a[None], b]) for a, b in zip(first, rest, strict=True)))
        sizes = each.std * each.recent
        least = np.fmin.reduce(sizes)
        weights = np.divide(least, sizes, out=1.0 * (sizes == least), where=sizes > least) ** 2
        np.nan_to_num(each.std, copy=False)
        low, high = PERSISTENT
        weights[0] *= np.maximum(self.processes.counts[:, None] / ARIMA_POINTS, 1)
        weights[1] *= ((high - self.smoothers.persistence[:, None]) / (high - low)).clip(
            1e-3, 1
        ) ** 2
        weights[0, self.smoothers.intermittent] *= INTERMITTENT_ARIMA_WEIGHT
        weights[2] *= DAMPED_WEIGHT
        return each, weights / np.maximum(weights.sum(axis=0), 1e-300)

    def spread(self, each: Outlook, weights: np.ndarray) -> Spread:
        blend = Outlook(*((weights * part).sum(axis=0) for part in each))
        disagreement = np.hypot.reduce(np.sqrt(weights) * (each.mean - blend.mean))
        spread = calibrate(blend, self.processes.counts[:, None], disagreement)
        return spread._replace(skew=1.0 * self.smoothers.positive[:, None])

    def predict(self, steps: int, X: np.ndarray | None = None) -> Distribution:
        return self.spread(*self.members(steps, X)).distribution()

    def simulate(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Futures of a single series. A shock lasts as ARIMA and simple smoothing say it does."""
        each, weights = self.members(steps, X)
        errors = self.processes.draw_errors(steps, X, n_paths, rng)
        shocks, alpha = rng.standard_normal(errors.shape), self.smoothers.parameters()[0, 0]
        smoothed = (1 - alpha) * shocks + alpha * shocks.cumsum(axis=1)
        smoothed /= np.sqrt(1 + alpha**2 * np.arange(steps))
        errors = np.sqrt(weights[0]) * errors + np.sqrt(weights[1:].sum(axis=0)) * smoothed
        return self.spread(each, weights).paths(errors, rng)

    def one_step_errors(self, batch: Batch) -> np.ndarray:
        """Each member's, over the whole of a single series, as points × members."""
        rooted, smoothed = _with_roots(batch, self.roots), np.full((len(batch.values), 2), np.nan)
        errors = self.processes.innovations(rooted)[0]
        if self.roots[0]:
            errors = batch.values - np.maximum(rooted.values - errors, 0) ** 2
        self.smoothers.replay(batch, smoothed)
        return np.column_stack([errors, smoothed])


Blends.saved = Record(
    Blends, processes=Processes.saved, smoothers=Smoothers.saved, roots=Array("b1", None)
).where(
    lambda fits, _: (
        fits.smoothers.betas.shape == fits.processes.betas[:, 1:].shape
        and len(fits.roots) == len(fits.failed)
    ),
    "has members of different series.",
)
