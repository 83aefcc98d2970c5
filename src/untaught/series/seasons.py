"""Which seasons series have, and the estimates of those that a model leaves to the preparation."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from untaught._checks.errors import ParameterError
from untaught._checks.parameters import check_real, is_auto
from untaught._kernels.series import periods as period_kernel
from untaught._kernels.series import seasons as season_kernel
from untaught._runtime import tuning
from untaught._runtime.threads import row_blocks, threads_for
from untaught.series.distribution import Distribution
from untaught.series.time.timeline import Timeline

Periods = tuple[float, ...]
MOST_FOUND = 3
FEWEST_CYCLES = 1.5  # from which a season can be taken out. A model needs two to handle it itself
FEWEST_BINS = 32  # for a fractional period, whose phases fall between those of whole points
LEVEL_CYCLES = 16  # over which the errors of a cycle's mean are measured
FIRST = np.zeros(1, np.int64)


def as_periods(numbers: object) -> Periods:
    """In order, without those below 2, and as integers where they are whole."""
    return tuple(sorted({p if p % 1 else int(p) for p in numbers if p >= 2}))  # type: ignore[attr-defined]


def check_periods(period: object) -> Periods | None:
    """The `period` parameter; None for "auto"."""
    if type(period) is int and 0 < period < 2**31:
        return (period,) * (period > 1)
    if is_auto(period):
        return None
    each = period if isinstance(period, tuple | list | np.ndarray) else [period]
    if not all(isinstance(one, Real) for one in each):
        raise ParameterError(f'period must be "auto", a number or a tuple of them, not {period!r}.')
    numbers = [check_real("period", one, at_least=1, below=2**31) for one in each]
    if any(1 < one < 2 for one in numbers):
        raise ParameterError(f"period must be 1, for no season, or at least 2, not {period!r}.")
    return as_periods(numbers)


def find_periods(
    values: np.ndarray, starts: np.ndarray, rows: np.ndarray, timeline: Timeline
) -> np.ndarray:
    """For each series in `rows`, its periods and then zeros.

    The calendar's cycles are tested. A series is searched if it has no calendar, or is too short to
    show any of those cycles, as an hour of seconds is.
    """
    found, cycles = np.zeros((len(rows), MOST_FOUND)), timeline.cycles
    search_below = FEWEST_CYCLES * min(cycles, default=0) if timeline.has_calendar else math.inf
    work = tuning.SEASON_WORK * len(values) / (len(starts) - 1)
    for block in row_blocks(len(rows), work):
        n_threads = min(threads_for(work * len(rows[block])), len(rows))
        period_kernel.find(
            values, starts, rows[block], cycles, search_below, found[block], n_threads
        )
    return found


def periods_of(values: np.ndarray, timeline: Timeline) -> Periods:
    return as_periods(find_periods(values, np.array([0, len(values)]), FIRST, timeline)[0].tolist())


@dataclass(frozen=True)
class Seasons:
    """The cycles that come next in some series with the same periods."""

    periods: Periods
    profiles: np.ndarray  # a row for each series, with the bins of one period after another

    @staticmethod
    def edges(periods: Periods) -> np.ndarray:
        sizes = (round(p * math.ceil(FEWEST_BINS / p)) if p % 1 else int(p) for p in periods)
        return np.cumsum([0, *sizes])

    @classmethod
    def estimate(
        cls,
        values: np.ndarray,
        starts: np.ndarray,
        rows: np.ndarray,
        periods: Periods,
        out: np.ndarray,
    ) -> "Seasons":
        """Add the seasons of each series in `rows` to `out`, a row for each period or for all."""
        edges, lengths = cls.edges(periods), np.array(periods, float)
        profiles = np.zeros((len(rows), edges[-1]))
        work = tuning.SEASON_WORK * len(values) / (len(starts) - 1)
        for block in row_blocks(len(rows), work):
            n_threads = min(threads_for(work * len(rows[block])), len(rows))
            season_kernel.estimate(
                values, starts, rows[block], lengths, edges, out, profiles[block], n_threads
            )
        return cls(periods, profiles)

    @classmethod
    def of(cls, values: np.ndarray, periods: Periods, out: np.ndarray) -> "Seasons":
        return cls.estimate(values, np.array([0, len(values)]), FIRST, periods, out)

    def at(self, rows: np.ndarray | int, ahead: np.ndarray) -> np.ndarray:
        """The sum of the seasons at some points, counted from the end of the estimates' data."""
        edges, total = self.edges(self.periods), np.zeros(())
        for period, first, n_bins in zip(self.periods, edges, np.diff(edges), strict=False):
            bins = ((ahead + 0.5) * n_bins / period).astype(np.int64) % n_bins
            total = total + self.profiles[rows, first + bins]
        return total


def regression_effects(values: np.ndarray, X: np.ndarray, lag: int) -> np.ndarray:
    """What X explains of a series, judged by the changes over `lag`, which a season leaves out."""
    centred = X - X.mean(axis=0)
    centred /= np.maximum(np.abs(centred).max(axis=0), 1e-300)
    changes, targets = centred[lag:] - centred[:-lag], values[lag:] - values[:-lag]
    changes, targets = changes[targets == targets], targets[targets == targets]
    if not len(targets):
        return np.zeros(len(values))
    changes -= changes.mean(axis=0)
    # A little ridge leaves a regressor that only repeats the season to the season.
    gram = changes.T @ changes + 1e-3 * np.diag((centred**2).sum(axis=0) + 1e-9)
    return centred @ np.linalg.solve(gram, changes.T @ targets)


def pull_to_level(
    values: np.ndarray, starts: np.ndarray, ends: np.ndarray, period: float, found: Distribution
) -> np.ndarray:
    """How far to move forecasts towards the mean of the last cycle, as series × steps.

    A model that sees a few points of a long cycle takes a swing within it for a new level. So a
    forecast moves by the share of its variance that exceeds what that mean's errors have had, a
    quarter of a cycle ahead. Earlier steps move less, in proportion.
    """
    length, lead = int(period), int(period) // 4
    places = ends[:, None] - np.arange(min(LEVEL_CYCLES * length, (ends - starts).max()), 0, -1)
    recent = np.where(places >= starts[:, None], values[np.maximum(places, 0)], np.nan)
    sums, counts = (x.cumsum(axis=1) for x in (np.nan_to_num(recent), recent == recent))
    with np.errstate(all="ignore"):  # without enough data the result is NaN, which moves nothing
        levels = (sums[:, length:] - sums[:, :-length]) / (counts[:, length:] - counts[:, :-length])
        errors = recent[:, length + lead :] - levels[:, :-lead]
        errors[places[:, : errors.shape[1]] < starts[:, None]] = np.nan
        squares = np.nan_to_num(errors**2).cumsum(axis=1)[:, -1] / (errors == errors).sum(axis=1)
        cycles = np.arange(found.mean.shape[-1]) / period
        variances = squares[:, None] * np.maximum(cycles, 1)
        shares = np.maximum(1 - variances / found.std**2, 0) * np.minimum(4 * cycles, 1)
        return np.nan_to_num(shares * (levels[:, -1:] - found.mean), posinf=0, neginf=0)
