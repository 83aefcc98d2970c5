"""Many series at once through the steps that `Preparer` takes with one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from untaught._kernels.series import outliers
from untaught._runtime import tuning
from untaught.series.fits import threads_for_series
from untaught.series.forecaster import Forecaster
from untaught.series.gaps import has_gaps, interpolate
from untaught.series.holidays import holiday_columns
from untaught.series.outliers import NONE, find_outliers
from untaught.series.panel.panel import Collection, Panel
from untaught.series.panel.points import offsets, ranges
from untaught.series.preparation import RECENT, UNSETTLED, Choice
from untaught.series.prepared import Batch
from untaught.series.seasons import (
    Seasons,
    as_periods,
    find_periods,
    regression_effects,
)
from untaught.series.transform import Transform, box_cox_each, outside_domain

ROW = 2**32  # a point's key is its series' row times this, plus its position


def holiday_rows(
    model: Forecaster, series: Collection, names: Sequence[str] | None, steps: int = 0
) -> dict[str, np.ndarray]:
    """The holidays of these names, or of all, at each point; or at each series' next `steps`."""
    counts = np.full(len(series), steps) if steps else series.points.lengths
    used, which = np.unique(series.which, return_inverse=True)
    most = np.ones(len(used), np.int64)
    np.maximum.at(most, which, counts)
    tables = [
        holiday_columns(model.holidays, line, line.length + np.arange(steps - count, steps))
        for line, count in zip(map(series.timelines.__getitem__, used), most, strict=True)
    ]
    rows = ranges(most.cumsum()[which] - counts, counts)
    return {
        name: np.concatenate(
            [table.get(name, np.zeros(count)) for table, count in zip(tables, most, strict=True)]
        )[rows]
        for name in (tables[-1] if names is None else names)
    }


def alike(model: Forecaster, series: Collection) -> tuple[np.ndarray, tuple[str, ...]]:
    """The rows of the series that can share a batch, and the holidays that those have seen.

    A series whose seasons follow a clock that changes cannot, nor can one with other holidays.
    """
    can = np.ones(len(series), bool)
    for timeline, rows in series.by_calendar():
        can[rows] = not (timeline.changes_clock and model._given_periods(timeline) != ())
        if model.holidays is not None and (
            not timeline.has_calendar or timeline.kind == "timedelta"
        ):
            return NONE, ()
    if model.holidays is None or not (columns := holiday_rows(model, series, None)):
        return can.nonzero()[0], ()
    counts = np.column_stack(list(columns.values()))
    counts[np.isnan(series.values)] = np.nan
    firsts = series.points.starts[:-1]
    varies = np.fmax.reduceat(counts, firsts) > np.fmin.reduceat(counts, firsts)
    kinds, n_series = np.unique(varies, axis=0, return_counts=True)
    usual = kinds[n_series.argmax()]
    can &= (varies == usual).all(axis=1)
    return can.nonzero()[0], tuple(np.array(list(columns))[usual].tolist())


def _bridge(column: np.ndarray, starts: np.ndarray) -> None:
    """As `interpolate` does for each series, in place."""
    (known,), starts = (column == column).nonzero(), np.unique(starts)
    first, last = known.searchsorted(starts[:-1]), known.searchsorted(starts[1:]) - 1
    cells = np.append(column[known], 0)
    column[starts[:-1]], column[starts[1:] - 1] = cells[np.where(first <= last, [first, last], -1)]
    column[:] = interpolate(column)


@dataclass(frozen=True)
class Preparation:
    """What was decided for each series of a batch. It prepares any of their points on demand."""

    model: Forecaster
    holidays: tuple[str, ...]
    n_fitted: np.ndarray
    periods: np.ndarray  # for the model
    never_negative: np.ndarray
    wild: np.ndarray = field(default_factory=lambda: NONE)  # the keys of the outliers, in order
    transform: Transform | None = None
    seasons: Sequence[tuple[np.ndarray, Seasons]] = ()  # of the series in some rows
    seasonal: np.ndarray | None = None  # what those took out of the fitted points

    @classmethod
    def fit(
        cls, model: Forecaster, series: Collection, holidays: tuple[str, ...]
    ) -> tuple["Preparation", Batch]:
        rows, starts = np.arange(len(series)), series.points.starts
        periods, never_negative = np.ones(len(rows), np.int64), np.ones(len(rows), bool)
        self = cls(model, holidays, series.points.lengths, periods, never_negative)
        if model._sets_aside():
            self = replace(self, wild=self._outliers(series, rows, with_cycles=True))
        values, X = self.cleaned(series, rows)
        never_negative &= ~series.points.any_of(values < 0)
        choices = _choices(model, series, values)
        for group, choice in choices:
            periods[group] = choice.period
        if model.box_cox is not None:
            shifting = [p for p in np.unique(periods).tolist() if model._absorbs_shift(p)]
            shifts = np.isin(periods, shifting)
            self = replace(
                self, transform=box_cox_each(model.box_cox, values, starts, periods, shifts)
            )
        if removed := [(group, choice.periods) for group, choice in choices if choice.removed]:
            own, out = self._transformed(series, rows, values).copy(), np.zeros((1, len(values)))
            seasons = []
            for group, lengths in removed:
                for i in () if X is None else group:
                    at = slice(starts[i], starts[i + 1])
                    own[at] -= regression_effects(own[at], np.asarray(X)[at], round(lengths[0]))
                seasons.append((group, Seasons.estimate(own, starts, group, lengths, out)))
            self = replace(self, seasons=seasons, seasonal=out[0])
        return self, self.batch(series, rows, values, X)

    def regressors(
        self, series: Collection, X: np.ndarray | None, steps: int = 0
    ) -> np.ndarray | None:
        """X and then the holidays: at the points of the series, or at their next `steps`."""
        if not self.holidays:
            return X
        columns = holiday_rows(self.model, series, self.holidays, steps).values()
        return np.column_stack([*(() if X is None else [X]), *columns])

    def _outliers(self, series: Collection, rows: np.ndarray, with_cycles: bool) -> np.ndarray:
        """Their keys. Only a series with a suspect is held against its regressors."""
        values, starts, X = series.values, series.points.starts, self.regressors(series, series.X)
        wild = np.zeros(len(values), np.uint8)
        n_threads = threads_for_series(len(series), tuning.OUTLIER_WORK * len(values))
        for timeline, group in series.by_calendar():
            cycles = (timeline.cycles + (self.model._given_periods(timeline) or ())) * with_cycles
            outliers.find_each(values, starts, group, cycles, wild, n_threads)
            if X is None:
                continue
            odd = wild.copy()
            for column in X.T:
                outliers.find_each(column.copy(), starts, group, cycles, odd, n_threads)
            for i in group[series.points.any_of(odd)[group]]:
                at = slice(starts[i], starts[i + 1])
                wild[at] = 0
                wild[at][find_outliers(values[at], X[at], cycles)] = 1
        owners, positions = series.locate(wild.view(bool).nonzero()[0])
        return rows[owners] * ROW + positions

    def reconsidered(
        self, panel: Panel, members: np.ndarray, changed: np.ndarray
    ) -> tuple["Preparation", np.ndarray]:
        """With the outliers among the points from those that have `changed` on, or just before.

        Also returns each series' first point that is now prepared differently.
        """
        if not self.model._sets_aside():
            return self, changed
        recent = panel.collection(members, (changed - RECENT).clip(0))
        suspects = np.r_[self.wild, self._outliers(recent, np.arange(len(members)), False)]
        unsettled = np.where(changed < panel.lengths[members], changed - UNSETTLED, ROW)

        def is_open(keys: np.ndarray) -> np.ndarray:
            return keys % ROW >= unsettled[keys // ROW]

        if not len(rows := np.unique(suspects[is_open(suspects)] // ROW)):
            return self, changed
        found = self._outliers(panel.collection(members[rows]), rows, True)
        wild = np.union1d(self.wild[~is_open(self.wild)], found[is_open(found)])
        changed = changed.copy()
        np.minimum.at(changed, *np.divmod(np.setxor1d(self.wild, wild), ROW))
        return replace(self, wild=wild), changed

    def cleaned(self, series: Collection, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Values with gaps at outliers and at missing regressors, and regressors with no gaps."""
        values, X, places = series.values, self.regressors(series, series.X), NONE
        if len(self.wild):
            owners, positions = np.divmod(self.wild[np.isin(self.wild // ROW, rows)], ROW)
            owners = rows.searchsorted(owners)
            positions -= series.firsts[owners]
            places = (series.points.starts[owners] + positions)[positions >= 0]
        if len(places) or (X is not None and has_gaps(X)):
            values = values.copy()
            values[places] = np.nan
            if X is not None:
                values[np.isnan(X).any(axis=1)] = np.nan
                X = X.copy()
                X[places] = np.nan
                for column in X.T:
                    _bridge(column, series.points.starts)
        return values, X

    def outside(self, series: Collection, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each series, whether its transform cannot take one of the values."""
        if self.transform is None:
            return np.zeros(len(rows), bool)
        powers = self.transform.take(rows.repeat(series.points.lengths)).power
        return series.points.any_of(outside_domain(values, powers))

    def _transformed(self, series: Collection, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A series that is `outside` becomes all gaps."""
        if self.transform is None:
            return values
        lengths = series.points.lengths
        values = np.where(self.outside(series, rows, values).repeat(lengths), np.nan, values)
        return self.transform.take(rows.repeat(lengths)).apply(values)

    def batch(
        self, series: Collection, rows: np.ndarray, values: np.ndarray, X: np.ndarray | None
    ) -> Batch:
        """From the `cleaned` points, which are those of the series in these rows."""
        values = self._transformed(series, rows, values)
        nonnegative = self.never_negative & (self.transform is None)
        if self.seasonal is not None:
            owners, positions = series.locate(np.arange(len(values)))
            owners = rows[owners]
            ahead = positions - self.n_fitted[owners]
            seasonal = self.seasonal[offsets(self.n_fitted)[owners + 1] + np.minimum(ahead, -1)]
            for group, seasons in self.seasons:
                new = np.isin(owners, group) & (ahead >= 0)
                seasonal[new] = seasons.at(group.searchsorted(owners[new]), ahead[new])
                nonnegative[group] = False
            values = values - seasonal
        return Batch(values, series.points.starts, self.periods[rows], nonnegative[rows], X)


def _choices(
    model: Forecaster, series: Collection, values: np.ndarray
) -> list[tuple[np.ndarray, Choice]]:
    """The rows of the series that have the same seasons, and what is done about those."""
    choices, lengths = [], series.points.lengths
    for timeline, rows in series.by_calendar():
        keys = np.searchsorted(model._telling_lengths(timeline), lengths[rows], "right")
        if (given := model._given_periods(timeline)) is None:
            found = find_periods(values, series.points.starts, rows, timeline)
            keys = keys + found @ np.pi ** np.arange(1, 4)  # the same only for the same periods
        for key in set(keys.tolist()):
            (same,) = (keys == key).nonzero()
            periods = as_periods(found[same[0]].tolist()) if given is None else given
            choices.append((rows[same], model._choose(periods, timeline, lengths[rows[same[0]]])))
    return choices
