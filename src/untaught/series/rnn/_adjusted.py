"""Many series without their seasons and their regressors' effects, as a shared network reads them.

From an origin, values are measured from the last one, in units of the series' `scale` so far: the
mean size of its changes over a season. asinh then keeps any one series from dominating.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from untaught.series.arima._estimation import estimate_each
from untaught.series.blend import SEARCH
from untaught.series.gaps import latest_known
from untaught.series.prepared import Batch
from untaught.series.smoothing import Smoothers

LEAST_SCALE = 1e-9  # times the level: a smaller one is rounding


@dataclass(frozen=True)
class Adjusted:
    """Arrays by point are for all series, end to end. A gap has the last value before it."""

    batch: Batch
    values: np.ndarray
    known: np.ndarray
    scales: np.ndarray  # 0 at points that cannot be an origin
    firsts: np.ndarray  # each series' first known point
    smoothers: Smoothers  # for their seasonal indices
    betas: np.ndarray
    usual_effects: np.ndarray  # of each series' regressors, which stay in its values

    @classmethod
    def of(cls, batch: Batch) -> Self:
        starts, lengths = batch.starts[:-1], np.diff(batch.starts)
        owners, points = np.arange(len(starts)).repeat(lengths), np.arange(len(batch.values))
        values, betas, usual = without_regressors(batch)
        positive = batch.nonnegative & ~np.logical_or.reduceat(values < 0, starts)
        plain = replace(batch, values=values, X=None, nonnegative=positive)
        smoothers = Smoothers.fit(plain, betas[:, :0])
        factors, terms = _season(smoothers, owners, points - starts[owners])
        known = ~np.isnan(values)
        values = np.nan_to_num(((values - terms) / factors)[latest_known(values)])
        firsts = np.minimum.reduceat(np.where(known, points, len(points)), starts)

        before = points - batch.periods[owners]
        counted = known & (before >= firsts[owners])
        changes = np.where(counted, np.abs(values - values[before.clip(0)]), 0)
        sizes = np.maximum.reduceat(changes, starts).clip(1e-300)[owners]  # so that sums are safe
        sums, counts = (np.cumsum(x) for x in (changes / sizes, counted))
        sums, counts = sums - sums[starts][owners], counts - counts[starts][owners]
        scales = sizes * sums / counts.clip(1)
        usable = known & (counts >= 2) & (scales > LEAST_SCALE * np.maximum(np.abs(values), sizes))
        usable &= ~smoothers.intermittent[owners]  # their medians are far below their means
        return cls(batch, values, known, scales * usable, firsts, smoothers, betas, usual)

    def past(self, owners: np.ndarray, origins: np.ndarray, size: int) -> np.ndarray:
        """The values up to each origin, with NaN before its series starts."""
        points = origins[:, None] + np.arange(1 - size, 1)
        return np.where(points >= self.firsts[owners, None], self.values[points.clip(0)], np.nan)

    def future(self, owners: np.ndarray, origins: np.ndarray, size: int) -> np.ndarray:
        """The values after each origin, with NaN at gaps and after its series ends."""
        points, ends = (
            origins[:, None] + np.arange(1, size + 1),
            self.batch.starts[owners + 1, None],
        )
        inside = np.minimum(points, ends - 1)
        return np.where((points < ends) & self.known[inside], self.values[inside], np.nan)

    def restore(self, values: np.ndarray, owners: np.ndarray, X: np.ndarray | None) -> np.ndarray:
        """Values of the next points, as ... × these series × steps, on the scale of the batch."""
        places = np.diff(self.batch.starts)[owners, None] + np.arange(values.shape[-1])
        factors, terms = _season(self.smoothers, owners[:, None], places)
        if X is not None:
            effects = np.einsum("itj,ij->it", X[owners], self.betas[owners])
            terms = terms + effects - self.usual_effects[owners, None]
        return values * factors + terms


def without_regressors(batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values at each series' usual regressors; its betas; and the usual effect of those."""
    lengths = np.diff(batch.starts)
    if batch.X is None:
        return batch.values, np.zeros((len(lengths), 0)), np.zeros(len(lengths))
    betas = estimate_each(SEARCH, batch, None).betas[:, 1:] if batch.betas is None else batch.betas
    effects = np.einsum("ij,ij->i", batch.X, betas.repeat(lengths, axis=0))
    usual = np.add.reduceat(effects, batch.starts[:-1]) / lengths
    return batch.values - effects + usual.repeat(lengths), betas, usual


def joined(batches: Sequence[Batch]) -> Batch:
    """End to end, and `without_regressors`."""
    starts = np.r_[0, np.concatenate([np.diff(batch.starts) for batch in batches]).cumsum()]
    parts = ((without_regressors(one)[0], one.periods, one.nonnegative) for one in batches)
    values, periods, nonnegative = map(np.concatenate, zip(*parts, strict=True))
    return Batch(values, starts, periods, nonnegative)


def _season(
    smoothers: Smoothers, owners: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A factor and a term at each place. A positive series has the one, and others the other."""
    indices = smoothers.indices[owners, places % smoothers.periods[owners]]
    return 1 + indices * smoothers.positive[owners], indices * ~smoothers.positive[owners]
