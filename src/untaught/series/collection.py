"""Many series, end to end, through the preparation that one series gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from untaught._kernels.series import outliers
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for
from untaught.series.distribution import Distribution, Prediction
from untaught.series.forecaster import Forecaster
from untaught.series.preparation import UNSETTLED
from untaught.series.prepared import Batch
from untaught.series.reading import Observations
from untaught.series.regressors import Columns
from untaught.series.seasons import Seasons, as_periods, find_periods, pull_to_level
from untaught.series.time.timeline import Timeline


@dataclass(slots=True)
class Collection:
    """Series as they were observed, end to end, with NaN at gaps. None is empty.

    Series i is ``values[starts[i]:starts[i + 1]]``, and ends where ``timelines[which[i]]`` does.
    """

    values: np.ndarray
    starts: np.ndarray
    timelines: Sequence[Timeline]
    which: np.ndarray
    X: np.ndarray | None = None  # a row for each of the values
    columns: Columns | None = None

    @classmethod
    def of(cls, histories: Sequence[Observations]) -> "Collection":
        """The series must have the same regressors."""
        values, first = [one.values for one in histories], histories[0]
        X = None if first.X is None else np.concatenate([one.X for one in histories])
        numbers: dict[int, int] = {}
        which = [numbers.setdefault(id(one.timeline), len(numbers)) for one in histories]
        timelines = list({id(one.timeline): one.timeline for one in histories}.values())
        starts = np.cumsum([0, *map(len, values)])
        return cls(np.concatenate(values), starts, timelines, np.array(which), X, first.columns)

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, i: int) -> Observations:
        rows = slice(self.starts[i], self.starts[i + 1])
        timeline = self.timelines[self.which[i]].latest(int(rows.stop - rows.start))
        X = None if self.X is None else self.X[rows]
        return Observations(self.values[rows], X, timeline, self.columns)

    def by_calendar(self) -> Iterator[tuple[Timeline, np.ndarray]]:
        """The series whose timelines have the same cycles, with one of those timelines."""
        kinds = [
            line.grid and (line.has_calendar, line.cycles, line.opening, line.changes_clock)
            for line in self.timelines
        ]
        for kind in dict.fromkeys(kinds):
            is_same = np.array([other == kind for other in kinds])
            yield self.timelines[kinds.index(kind)], np.flatnonzero(is_same[self.which])

    def heads(self, counts: np.ndarray) -> "Collection":
        """The values and regressors of the first so many points of each series."""
        starts = np.r_[0, counts.cumsum()]
        rows = added(starts, self.starts)[1]
        X = None if self.X is None else self.X[rows]
        return replace(self, values=self.values[rows], starts=starts, X=X)

    def any_of(self, points: np.ndarray) -> np.ndarray:
        """For each series, whether a mask selects any of its points."""
        return np.logical_or.reduceat(points, self.starts[:-1])


@dataclass(slots=True)
class PreparedBatch:
    """A collection as a model receives it. The series marked `alone` are not fully prepared."""

    batch: Batch
    alone: np.ndarray  # they follow a clock that changes, or their regressors need attention
    wild: np.ndarray  # a mask of the outliers among the values
    floored: np.ndarray
    seasons: list[tuple[np.ndarray, Seasons]]  # of some series, and their numbers
    seasonal: np.ndarray | None  # what those took out
    n_fitted: np.ndarray

    def restore(self, found: Distribution, model: Forecaster) -> Prediction:
        """From the model's forecasts of the batch, to the scale of the series."""
        values, starts = self.batch.values, self.batch.starts
        mean = found.mean.copy() if self.seasons else found.mean
        for rows, seasons in self.seasons:
            first, end = starts[rows], starts[rows + 1]
            ahead = (end - first - self.n_fitted[rows])[:, None] + np.arange(mean.shape[1])
            shift = seasons.at(np.arange(len(rows))[:, None], ahead)
            if model._pulls(seasons.periods, self.batch.X is not None):
                shift += pull_to_level(values, first, end, seasons.periods[0], found[rows])
            mean[rows] += shift
        found = replace(found, mean=mean)
        return Prediction(found, None, np.where(self.floored, 0, -np.inf)[:, None])


def _set_aside(model: Forecaster, collection: Collection) -> tuple[np.ndarray, np.ndarray]:
    """The outliers, and the series that must be prepared alone."""
    values, starts, X = collection.values, collection.starts, collection.X
    wild, odd = np.zeros((2, len(values)), bool)
    alone = np.zeros(len(collection), bool)
    n_threads = min(threads_for(tuning.OUTLIER_WORK * len(values)), len(collection))
    for timeline, rows in collection.by_calendar():
        given = model._given_periods(timeline)
        alone[rows] = timeline.changes_clock and given != ()
        if model._sets_aside():
            cycles = timeline.cycles + (given or ())
            outliers.find_each(values, starts, rows, cycles, wild.view(np.uint8), n_threads)
            for column in () if X is None else np.ascontiguousarray(X.T):
                outliers.find_each(column, starts, rows, cycles, odd.view(np.uint8), n_threads)
    if X is not None:
        alone |= collection.any_of(wild | odd | np.isnan(X).any(axis=1))
    return wild, alone


def as_batch(collection: Collection, wild: np.ndarray, periods: np.ndarray) -> Batch:
    values = np.where(wild, np.nan, collection.values) if wild.any() else collection.values
    X = None if collection.X is None else np.nan_to_num(collection.X)
    return Batch(values, collection.starts, periods, ~collection.any_of(values < 0), X)


def prepare_batch(model: Forecaster, collection: Collection) -> PreparedBatch:
    """As `Preparer` does for one series, but for transforms and holidays."""
    wild, alone = _set_aside(model, collection)
    batch = as_batch(collection, wild, np.ones(len(collection), np.int64))
    lengths, floored = np.diff(batch.starts), batch.nonnegative & (not model.exact)
    prepared = PreparedBatch(batch, alone, wild, floored, [], None, lengths)
    out = None
    for timeline, rows in collection.by_calendar():
        given = model._given_periods(timeline)
        keys = np.searchsorted(model._telling_lengths(timeline), lengths[rows], "right")
        if given is None:
            found = find_periods(batch.values, batch.starts, rows, timeline)
            keys = keys + found @ np.pi ** np.arange(1, 4)  # the same only for the same periods
        for key in np.unique(keys) if np.ptp(keys) else keys[:1]:
            (same,) = np.nonzero(keys == key)
            periods = as_periods(found[same[0]].tolist()) if given is None else given
            group = rows[same]
            choice = model._choose(periods, timeline, lengths[group[0]])
            batch.periods[group] = choice.period
            if choice.removed:
                out = np.zeros((1, len(batch.values))) if out is None else out
                seasons = Seasons.estimate(batch.values, batch.starts, group, choice.periods, out)
                prepared.seasons.append((group, seasons))
                batch.nonnegative[group] = False
                alone[group] |= batch.X is not None
    if out is not None:
        batch.values, prepared.seasonal = batch.values - out[0], out[0]
    return prepared


def added(before: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the starts of series that have grown: their new points, and a mask of the old ones."""
    new = np.repeat(before[1:], np.diff(starts - before)) + np.arange(starts[-1] - before[-1])
    was_seen = np.ones(starts[-1], bool)
    was_seen[new] = False
    return new, was_seen


def prepare_again(
    model: Forecaster, old: PreparedBatch, before: Collection, collection: Collection
) -> PreparedBatch:
    """For the same series, which may be longer or revised. Their seasons stay as they are."""
    wild, alone = _set_aside(model, collection)
    new, was_seen = added(before.starts, collection.starts)
    settled = collection.values[was_seen] == before.values
    last = before.starts[1:, None] - 1 - np.arange(UNSETTLED)
    settled[np.maximum(last, before.starts[:-1, None])] = False
    wild[was_seen] = np.where(settled, old.wild, wild[was_seen])
    batch = as_batch(collection, wild, old.batch.periods)
    floored, seasonal = old.floored & batch.nonnegative, None
    batch.nonnegative &= old.batch.nonnegative
    if old.seasonal is not None:
        seasonal = np.zeros(len(was_seen))
        seasonal[was_seen] = old.seasonal
        owners = collection.starts.searchsorted(new, "right") - 1
        since_fit = new - (collection.starts[:-1] + old.n_fitted)[owners]
        for rows, seasons in old.seasons:
            own = np.isin(owners, rows)
            seasonal[new[own]] = seasons.at(rows.searchsorted(owners[own]), since_fit[own])
        batch.values = batch.values - seasonal
    return replace(
        old, batch=batch, alone=old.alone | alone, wild=wild, floored=floored, seasonal=seasonal
    )
