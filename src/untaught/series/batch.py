"""Many series through one preparation, and through a model's batch kernel if it has one."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from untaught._base.progress import Progress
from untaught._checks.errors import ParameterError, holding_warnings, warn
from untaught._kernels.series import outliers
from untaught._runtime import tuning
from untaught._runtime.tasks import side_by_side
from untaught._runtime.threads import threads_for
from untaught.series.coefficients import warn_of_dropped
from untaught.series.distribution import Distribution, Prediction
from untaught.series.forecaster import Forecaster
from untaught.series.preparation import UNSETTLED
from untaught.series.prepared import Adjust, Batch, Fits
from untaught.series.reading import Observations
from untaught.series.regressors import Columns
from untaught.series.seasons import FEWEST_CYCLES, Seasons, as_periods, find_periods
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
            line.grid and (type(line.grid), line.cycles, line.opening, line.changes_clock)
            for line in self.timelines
        ]
        for kind in dict.fromkeys(kinds):
            is_same = np.array([other == kind for other in kinds])
            yield self.timelines[kinds.index(kind)], np.flatnonzero(is_same[self.which])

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

    def restore(self, found: Distribution) -> Prediction:
        """From a model's forecasts of the batch, to the scale of the series."""
        if self.seasons:
            found = replace(found, mean=found.mean.copy())
            ahead = (np.diff(self.batch.starts) - self.n_fitted)[:, None] + np.arange(
                found.mean.shape[1]
            )
            for rows, seasons in self.seasons:
                found.mean[rows] += seasons.at(np.arange(len(rows))[:, None], ahead[rows])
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
        if (given := model._given_periods(timeline)) is None:
            found = find_periods(batch.values, batch.starts, rows, timeline)
            keys = found @ np.pi ** np.arange(found.shape[1])  # the same only for the same periods
        else:
            keys = np.searchsorted(FEWEST_CYCLES * np.array(given), lengths[rows])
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


def prepare_again(
    model: Forecaster, old: PreparedBatch, before: Collection, collection: Collection
) -> PreparedBatch:
    """For the same series, which may be longer or revised. Their seasons stay as they are."""
    wild, alone = _set_aside(model, collection)
    lengths = np.diff(collection.starts)
    owners = np.repeat(np.arange(len(collection)), lengths)
    places = np.arange(len(owners)) - collection.starts[owners]
    ahead = places - np.diff(before.starts)[owners]
    was_seen = ahead < 0
    settled = (ahead[was_seen] < -UNSETTLED) & (collection.values[was_seen] == before.values)
    wild[was_seen] = np.where(settled, old.wild, wild[was_seen])
    batch = as_batch(collection, wild, old.batch.periods)
    floored, seasonal = old.floored & batch.nonnegative, None
    batch.nonnegative &= old.batch.nonnegative
    if old.seasonal is not None:
        seasonal = np.zeros(len(owners))
        seasonal[was_seen] = old.seasonal
        for rows, seasons in old.seasons:
            new = ~was_seen & np.isin(owners, rows)
            since_fit = places[new] - old.n_fitted[owners[new]]
            seasonal[new] = seasons.at(rows.searchsorted(owners[new]), since_fit)
        batch.values = batch.values - seasonal
    return replace(
        old, batch=batch, alone=old.alone | alone, wild=wild, floored=floored, seasonal=seasonal
    )


@dataclass(slots=True)
class Outcome:
    """The forecasts of a collection. Arrays are series × steps, and NaN for the `failures`."""

    shape: tuple[int, int]
    together: Prediction | None = None
    alone: dict[int, Prediction] = field(default_factory=dict)
    failures: dict[int, Exception] = field(default_factory=dict)

    def __getitem__(self, i: int) -> Prediction:
        return self.alone[i] if self.together is None or i in self.alone else self.together[i]

    def _gather(self, take: Callable[[Prediction], np.ndarray], *shape: int) -> np.ndarray:
        result = take(self.together) if self.together else np.empty((*shape, *self.shape))
        for i, prediction in self.alone.items():
            result[..., i, :] = take(prediction)
        if self.failures:
            result[..., list(self.failures), :] = np.nan
        return result

    def table(self, level: float) -> np.ndarray:
        """Mean, std, lower and upper."""
        return self._gather(lambda prediction: prediction.table(level), 4)

    def quantile(self, q: float) -> np.ndarray:
        return self._gather(lambda prediction: prediction.quantile(q))


def _attempt(work: Callable[[int], object], i: int) -> tuple[object, list[Warning]]:
    with holding_warnings() as held:
        try:
            return work(i), held
        except ParameterError:
            raise
        except ValueError as error:
            return error, []


def _each(
    work: Callable[[int], object], rows: list[int], result: "CollectionFit | Outcome"
) -> Iterator[int]:
    """Note each series' result, or its error, and its warnings; and yield its number."""
    found = side_by_side([partial(_attempt, work, i) for i in rows], len(rows)) if rows else ()
    for i, (one, held) in zip(rows, found, strict=True):
        (result.failures if isinstance(one, Exception) else result.alone)[i] = one  # type: ignore[assignment]
        if held and isinstance(result, CollectionFit):
            result.warnings[i] = held
        yield i


@dataclass(slots=True)
class CollectionFit:
    """A model fitted to each series: together where it can be, and otherwise `alone`."""

    forecaster: Forecaster
    collection: Collection
    prepared: PreparedBatch | None = None
    fits: Fits | None = None
    alone: dict[int, Forecaster] = field(default_factory=dict)
    failures: dict[int, Exception] = field(default_factory=dict)
    warnings: dict[int, list[Warning]] = field(default_factory=dict)  # of the last fit or update
    first: Collection | None = None  # the values that were fitted, once some have been revised

    def outliers(self) -> dict[int, np.ndarray]:
        """Their positions, for each series that has any."""
        found, starts = {}, self.collection.starts
        if self.prepared and self.prepared.wild.any():
            for i in np.flatnonzero(self.collection.any_of(self.prepared.wild)).tolist():
                found[i] = np.flatnonzero(self.prepared.wild[starts[i] : starts[i + 1]])
        found |= {i: model.outliers_ for i, model in self.alone.items()}
        return {i: found[i] for i in sorted(found) if len(found[i]) and i not in self.failures}

    def model(self, i: int) -> Forecaster:
        """The fitted model of one series."""
        if i in self.failures:
            raise self.failures[i]
        if i in self.alone or self.prepared is None:
            return self.alone[i]
        series = self.collection[i]
        first = series.part(0, int(self.prepared.n_fitted[i]))
        if self.first:
            first.values, first.X = self.first[i].values, self.first[i].X
        model = self.forecaster._fitted_copy(first)
        model._update_observed(series)
        return model

    def as_prepared(self, i: int) -> Batch:
        """One series that has a fit, as its model received it."""
        if i in self.alone or self.prepared is None:
            return Batch.of(self.alone[i]._series())
        return self.prepared.batch.one(i)

    def forecast(
        self, steps: int, future: np.ndarray | None = None, adjust: Adjust | None = None
    ) -> Outcome:
        """The next `steps` points of each timeline. `future` is series × steps × regressors."""
        outcome = Outcome((len(self.collection), steps), failures=dict(self.failures))
        rows = list(self.alone)
        if self.fits and self.prepared:
            found = self.fits.predict(
                steps, X := future if future is None else np.nan_to_num(future)
            )
            found = adjust(self.prepared.batch, found, X) if adjust else found
            outcome.together = self.prepared.restore(found)
            lost = np.flatnonzero(~np.isfinite(found.mean + found.scale).all(axis=1)).tolist()
            rows += [i for i in lost if i not in self.alone and i not in self.failures]

        def predict(i: int) -> Prediction:
            return self.model(i)._prediction(steps, None if future is None else future[i], adjust)

        list(_each(predict, rows, outcome))
        return outcome

    def update(self, collection: Collection) -> "CollectionFit":
        """The same coefficients, on the same series: whole, and perhaps longer or revised."""
        result, rows = CollectionFit(self.forecaster, collection), {*self.alone, *self.failures}
        if self.fits and self.prepared:
            result.prepared = prepare_again(
                self.forecaster, self.prepared, self.collection, collection
            )
            result.fits = _continued(self.fits, self.prepared.batch, result.prepared.batch)
            rows.update(np.flatnonzero(result.prepared.alone).tolist())
            result.first = self.first or _if_revised(
                self.collection, collection, self.prepared.n_fitted
            )

        def update(i: int) -> Forecaster:
            if i in self.failures:
                return self.forecaster._fitted_copy(collection[i])
            model = copy(self.model(i))
            model._update_observed(collection[i])
            return model

        list(_each(update, sorted(rows), result))
        return result


def _if_revised(old: Collection, new: Collection, counts: np.ndarray) -> Collection | None:
    """The first so many points of each `old` series, unless the `new` ones begin with them."""
    starts = np.r_[0, counts.cumsum()]
    before, now = (
        np.repeat(one.starts[:-1] - starts[:-1], counts) + np.arange(starts[-1])
        for one in (old, new)
    )
    pairs = [(old.values, new.values)] + [(old.X, new.X)] * (old.X is not None)
    if all(np.array_equal(a[before], b[now], equal_nan=True) for a, b in pairs):
        return None
    return replace(
        old, values=old.values[before], starts=starts, X=None if old.X is None else old.X[before]
    )


def _continued(fits: Fits, old: Batch, batch: Batch) -> Fits:
    """Only the new points are filtered, unless an old one has changed."""
    counts = np.diff(batch.starts) - np.diff(old.starts)
    starts = np.r_[0, counts.cumsum()]
    is_old = np.ones(len(batch.values), bool)
    is_old[np.repeat(old.starts[1:], counts) + np.arange(starts[-1])] = False
    pairs = [(batch.values, old.values)] + [(batch.X, old.X)] * (old.X is not None)
    if not all(np.array_equal(now[is_old], before, equal_nan=True) for now, before in pairs):
        return fits.replay(batch)
    X = None if batch.X is None else batch.X[~is_old]
    return fits.update(replace(batch, values=batch.values[~is_old], starts=starts, X=X))


def fit_collection(model: Forecaster, collection: Collection, progress: Progress) -> CollectionFit:
    result, left = CollectionFit(model, collection), np.ones(len(collection), bool)
    has_kernel = type(model).fit_batch is not Forecaster.fit_batch
    if has_kernel and model.box_cox is None and model.holidays is None:
        prepared = prepare_batch(model, collection)
        if not prepared.alone.all() and (fits := model.fit_batch(prepared.batch, progress)):
            result.prepared, result.fits, left = prepared, fits, prepared.alone | fits.failed
            dropped = fits.dropped if collection.columns else np.zeros((1, 0))
            for i in np.flatnonzero(dropped.any(axis=1) & ~left).tolist():
                with holding_warnings() as result.warnings[i]:
                    warn_of_dropped(np.flatnonzero(dropped[i]), collection.columns.encoded)
    rows = np.flatnonzero(left).tolist()
    for _ in _each(lambda i: model._fitted_copy(collection[i]), rows, result):
        progress.advance(result.fits is None)
    return result


def forecast_collection(
    model: Forecaster,
    collection: Collection,
    steps: int,
    progress: Progress,
    future: np.ndarray | None = None,
) -> Outcome:
    fit = fit_collection(model, collection, progress)
    for kind, text in dict.fromkeys(
        (type(w), str(w)) for held in fit.warnings.values() for w in held
    ):
        warn(text, kind)
    return fit.forecast(steps, future)
