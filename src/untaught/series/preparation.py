"""The way from observations to the series that a model sees, and from its answers back.

1. Holidays become regressors.
2. With a time zone and a season, points are laid out on the local clock.
3. Outliers, and rows with a missing regressor, become gaps.
4. The series is transformed.
5. Seasons that the model does not handle are taken out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from untaught._base.estimator import Estimator
from untaught._checks.parameters import check_choice
from untaught._kernels.series import statistics
from untaught.series import outliers
from untaught.series.distribution import Distribution
from untaught.series.gaps import has_gaps, interpolate
from untaught.series.holidays import Holidays, holiday_columns
from untaught.series.prepared import Prepared, appended
from untaught.series.reading import Observations
from untaught.series.regressors import Columns
from untaught.series.seasons import (
    FEWEST_CYCLES,
    Periods,
    Seasons,
    check_periods,
    periods_of,
    pull_to_level,
    regression_effects,
)
from untaught.series.time.timeline import LONGEST_USUAL_PERIOD, Timeline, usual_period
from untaught.series.transform import Transform, choose_box_cox

RECENT = 256  # points among which an update first looks for outliers
UNSETTLED = 2  # last points, which the next ones can show to be outliers, or a new level


@dataclass(slots=True)
class History:
    """What was observed at each point of the prepared series, and what was done with it."""

    values: np.ndarray
    X: np.ndarray | None  # with its gaps, and with the holidays
    outliers: np.ndarray
    floored: bool  # whether forecasts stay above zero
    local: bool  # whether the points follow the local clock
    holidays: tuple[str, ...]
    seasons: Seasons | None
    seasonal: np.ndarray | None  # what they took out
    n_fitted: int


class Choice(NamedTuple):
    periods: Periods
    period: int  # for the model
    removed: bool  # whether the seasons are taken out


class Ahead(NamedTuple):
    """The next points, as a model has to forecast them."""

    steps: int
    X: np.ndarray | None
    seasonal: np.ndarray | None
    shown: np.ndarray | None  # its point for each of the timeline's, if they differ


class Preparer(Estimator):
    """The part of `Forecaster` that prepares series. That class documents it."""

    period: object = "auto"
    outliers: str = "auto"
    holidays: Holidays = None
    box_cox: object = None
    longest_period: int | None = None
    exact: bool = False

    periods_: Periods
    outliers_: np.ndarray
    transform_: Transform | None
    series_: Prepared | None  # these two are None in a model from a version 1 file
    _history_: History | None
    _timeline_: Timeline
    _columns_: Columns | None

    def choose_transform(self, values: np.ndarray, period: int) -> Transform | None:
        """Return a transform for `values` with this `period`: by default, that of `box_cox`."""
        if self.box_cox is None:
            return None
        return choose_box_cox(self.box_cox, values, period, self._absorbs_shift(period))

    def _absorbs_shift(self, period: int) -> bool:
        """Whether a transform may add a constant to the series, as one with a pivot does."""
        return True

    def _sets_aside(self) -> bool:
        return check_choice("outliers", self.outliers, ("auto", "keep")) != "keep"

    def _given_periods(self, timeline: Timeline) -> Periods | None:
        """None if they are to be found. A day, a week or a year may count its closed points."""
        given = check_periods(self.period)
        if given is None and self.exact:
            usual = timeline.period
            return (usual,) * (1 < usual <= (self.longest_period or usual))
        return tuple(map(timeline.open_period, given)) if given and timeline.opening else given

    def _telling_lengths(self, timeline: Timeline) -> list[int]:
        """The numbers of points from which `_choose` may answer otherwise than for one less."""
        periods = self._given_periods(timeline) or timeline.cycles
        return sorted(n for p in periods for n in (int(FEWEST_CYCLES * p) + 1, int(2 * p)))

    def _has_too_few(self, period: float, n_points: int) -> bool:
        """Whether a season has cycles enough to be taken out, but too few for the model."""
        may_take_out = not self.exact and (self.longest_period or inf) <= LONGEST_USUAL_PERIOD
        return may_take_out and FEWEST_CYCLES * period < n_points < int(2 * period)

    def _choose(self, periods: Periods, timeline: Timeline, n_points: int) -> Choice:
        if not periods:
            usual = timeline.period if check_periods(self.period) is None else 1
            if usual == 1 or not self._has_too_few(timeline.cycles[0], n_points):
                return Choice((), usual, False)
            periods = timeline.cycles[:1]  # too short to test; if it is noise, it is shrunk
        longest = self.longest_period or periods[-1] + 1
        is_own = len(periods) == 1 and periods[0] % 1 == 0 and periods[0] <= longest
        if self.longest_period is None or (is_own and not self._has_too_few(periods[0], n_points)):
            return Choice(periods, usual_period(periods[0], longest), False)
        if (usable := tuple(p for p in periods if FEWEST_CYCLES * p < n_points)) != periods:
            return self._choose(usable, timeline, n_points)
        # A model that takes any season has been told to have seasonal terms.
        period = usual_period(periods[0], longest) if longest > LONGEST_USUAL_PERIOD else 1
        return Choice(periods, period, True)

    def _prepare(self, series: Observations) -> Prepared:
        timeline, X = series.timeline, series.X
        self._timeline_, self._columns_ = timeline, series.columns
        names = series.columns.encoded if series.columns else []
        holidays: tuple[str, ...] = ()
        if self.holidays is not None:
            counts = holiday_columns(self.holidays, timeline, np.arange(timeline.length))
            known = ~np.isnan(series.values)
            holidays = tuple(name for name in counts if np.ptp(counts[name][known]))
            X = self._with_holidays(X, holidays, timeline, np.arange(timeline.length))
        given = self._given_periods(timeline)
        for local in (True, False) if given != () and timeline.changes_clock else (False,):
            observed, rows = _laid_out(series.values, X, timeline, local)[1:]
            wild = outliers.NONE
            if self._sets_aside():
                wild = outliers.find_outliers(observed, rows, timeline.cycles + (given or ()))
            values = _without(observed, rows, wild)
            periods = periods_of(values, timeline) if given is None else given
            choice = self._choose(periods, timeline, len(values))
            if choice.periods or choice.period > 1:
                break
        nonnegative = statistics.survey(values)[0] >= 0
        self.periods_ = choice.periods
        self.transform_ = self.choose_transform(values, choice.period)
        if self.transform_:
            values = self.transform_.apply(values)
        filled, seasons, seasonal = _filled(rows, wild), None, None
        if choice.removed:
            lag, out = round(choice.periods[0]), np.zeros((1, len(values)))
            own = values if filled is None else values - regression_effects(values, filled, lag)
            seasons, seasonal = Seasons.of(own, choice.periods, out), out[0]
            values = values - seasonal
        floored = nonnegative and not self.exact
        self._note(
            History(observed, rows, wild, floored, local, holidays, seasons, seasonal, len(values))
        )
        nonnegative &= not (self.transform_ or seasons)
        values.flags.writeable = False
        names = [*names, *holidays]
        self.series_ = Prepared(values, filled, names, choice.period, choice.periods, nonnegative)
        return self.series_

    def _prepare_next(self, new: Observations) -> tuple[np.ndarray, np.ndarray | None, int]:
        """Take in later points. Returns the prepared ones from the first that is new or changed."""
        old, series, n_seen = self._history_, self.series_, self._timeline_.length
        first = new.timeline.length - len(new.values)
        self._timeline_ = new.timeline if new.timeline.length > n_seen else self._timeline_
        if old is None or series is None:
            if first < n_seen:
                raise ValueError(
                    "The rows of y overlap the fitted series, which this model's file did not "
                    "keep. Pass only the new ones, or fit the model again."
                )
            values = _without(new.values, new.X, outliers.NONE)
            values = self.transform_.apply(values) if self.transform_ else values
            return values, _filled(new.X, outliers.NONE), first
        X, n = new.X, len(old.values)
        if old.holidays:
            positions = first + np.arange(len(new.values))
            X = self._with_holidays(X, old.holidays, new.timeline, positions)
        start, values, X = _merged(old, *_laid_out(new.values, X, new.timeline, old.local))
        observed, wild, seasonal = appended(old.values, start, values), old.outliers, None
        rows = None if old.X is None or X is None else appended(old.X, start, X)
        if self.outliers != "keep" and len(values):
            wild, start = self._reconsider(observed, rows, wild, start)
        recent = wild[wild >= start] - start if len(wild) else wild
        X = None if rows is None else rows[start:]
        values = _without(observed[start:], X, recent)
        positive = not (len(values) and statistics.survey(values)[0] < 0)
        values = self.transform_.apply(values) if self.transform_ else values
        if old.seasons and old.seasonal is not None:
            ahead = np.arange(n, len(observed)) - old.n_fitted
            seasonal = appended(old.seasonal, n, old.seasons.at(0, ahead))
            values = values - seasonal[start:]
        floored, settled = old.floored and positive, (old.local, old.holidays, old.seasons)
        self._note(History(observed, rows, wild, floored, *settled, seasonal, old.n_fitted))
        X = None if series.X is None else _filled(X, recent, series.X[start - 1])
        self.series_ = Prepared(
            appended(series.values, start, values),
            None if series.X is None or X is None else appended(series.X, start, X),
            series.names,
            series.period,
            series.periods,
            series.nonnegative and positive,
        )
        return values, X, start

    def _reconsider(
        self, values: np.ndarray, X: np.ndarray | None, before: np.ndarray, start: int
    ) -> tuple[np.ndarray, int]:
        """The outliers after a change from `start` on, and the first point that has changed."""
        first, unsettled = max(start - RECENT, 0), max(start - UNSETTLED, 0)
        # Without the cycles more may be found, which only leads to the search of the whole series.
        found = outliers.find_outliers(values[first:], None if X is None else X[first:], ())
        is_calm = not len(found) or first + found[-1] < unsettled
        if is_calm and (not len(before) or before[-1] < unsettled):
            return before, start
        found = outliers.find_outliers(values, X, self._timeline_.cycles + self.periods_)
        after = np.r_[before[before < unsettled], found[found >= unsettled]]
        return after, int(np.setxor1d(before, after).min(initial=start))

    def _note(self, history: History) -> None:
        self._history_, self.outliers_ = history, history.outliers
        if history.local and len(history.outliers):
            points = self._timeline_.on_clock(np.arange(self._timeline_.length))
            self.outliers_ = np.maximum.accumulate(points).searchsorted(history.outliers)

    def _with_holidays(
        self,
        X: np.ndarray | None,
        names: tuple[str, ...],
        timeline: Timeline,
        positions: np.ndarray,
    ) -> np.ndarray | None:
        if not names or not len(positions):
            return X
        counts = holiday_columns(self.holidays, timeline, positions)
        columns = [counts.get(name, np.zeros(len(positions))) for name in names]
        return np.column_stack(columns if X is None else [X, *columns])

    def _ahead(self, steps: int, X: np.ndarray | None) -> Ahead:
        """For the timeline's next points, and the regressors there."""
        history, timeline, shown, seasonal = self._history_, self._timeline_, None, None
        if history and (history.holidays or history.local or history.seasons):
            positions, n = timeline.length + np.arange(steps), len(history.values)
            X = self._with_holidays(X, history.holidays, timeline, positions)
            if history.local:
                shown = np.maximum(timeline.on_clock(positions) - n, 0)
                steps, X = int(shown.max()) + 1, None if X is None else _placed(X, shown)
            if history.seasons:
                seasonal = history.seasons.at(0, n - history.n_fitted + np.arange(steps))
        return Ahead(steps, X if X is None else interpolate(X), seasonal, shown)

    def _pulls(self, periods: Periods, has_regressors: bool) -> bool:
        """Whether forecasts under these seasons, which are taken out, get `pull_to_level`."""
        return not (self.exact or has_regressors) and round(periods[0]) > LONGEST_USUAL_PERIOD

    def _shift(self, ahead: Ahead, predict: Callable[[], Distribution]) -> np.ndarray | None:
        """What is added to the model's forecasts."""
        if ahead.seasonal is None or not self._pulls(self.periods_, ahead.X is not None):
            return ahead.seasonal
        assert self.series_ is not None
        values = self.series_.values
        ends = np.array([len(values)])
        return (
            ahead.seasonal + pull_to_level(values, 0 * ends, ends, self.periods_[0], predict())[0]
        )

    def _on_timeline(self, values: np.ndarray) -> np.ndarray:
        """From the prepared points to the timeline's."""
        if self._history_ and self._history_.local:
            return values[self._timeline_.on_clock(np.arange(self._timeline_.length))]
        return values

    def _restored(self, values: np.ndarray, seasonal: np.ndarray | None) -> np.ndarray:
        """From the prepared scale to the series'."""
        values = values if seasonal is None else values + seasonal
        values = self.transform_.invert(values) if self.transform_ else values
        return np.maximum(values, 0) if self._history_ and self._history_.floored else values


def _placed(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Rows at their points, with NaN between. Of two at one point, the later known one is kept."""
    result = np.full((points.max() + 1, *rows.shape[1:]), np.nan)
    known = np.flatnonzero(~np.isnan(rows).reshape(len(rows), -1).all(axis=1))[::-1]
    kept = known[np.unique(points[known], return_index=True)[1]]
    result[points[kept]] = rows[kept]
    return result


def _laid_out(
    values: np.ndarray, X: np.ndarray | None, timeline: Timeline, local: bool
) -> tuple[int, np.ndarray, np.ndarray | None]:
    """Copies of a timeline's last points, perhaps on the local clock, and where they start."""
    start = timeline.length - len(values)
    if not local or not len(values):
        return start, values.copy(), None if X is None else X.copy()
    points = timeline.on_clock(start + np.arange(len(values)))
    start = int(points.min())
    return start, _placed(values, points - start), None if X is None else _placed(X, points - start)


def _merged(
    old: History, start: int, values: np.ndarray, X: np.ndarray | None
) -> tuple[int, np.ndarray, np.ndarray | None]:
    """The points from the first that is new or revised to the end. A gap revises nothing."""
    n = len(old.values)
    if start == n and len(values):
        return start, values, X
    first, stop = min(start, n), max(start + len(values), n) if len(values) else n
    before = np.column_stack([part[first:] for part in (old.values, old.X) if part is not None])
    rows = np.pad(before, [(0, stop - n), (0, 0)], constant_values=np.nan)
    if len(values):
        given = np.column_stack([values] if X is None else [values, X])
        np.copyto(rows[start - first :][: len(given)], given, where=given == given)
    same = ((rows[: n - first] == before) | np.isnan(rows[: n - first])).all(axis=1)
    n_same = int(np.append(same, False).argmin())
    X = None if old.X is None else np.ascontiguousarray(rows[n_same:, 1:])
    return first + n_same, rows[n_same:, 0].copy(), X


def _without(values: np.ndarray, X: np.ndarray | None, wild: np.ndarray) -> np.ndarray:
    """With gaps at the outliers and where a regressor is missing."""
    if len(wild) or (X is not None and has_gaps(X)):
        values = values.copy() if X is None else np.where(np.isnan(X).any(axis=1), np.nan, values)
        values[wild] = np.nan
    return values


def _filled(
    X: np.ndarray | None, wild: np.ndarray, before: np.ndarray | None = None
) -> np.ndarray | None:
    """Regressors without gaps or outliers, as a line from the row `before`."""
    if X is None or not (len(wild) or has_gaps(X)):
        return X
    rows = np.vstack([np.full(X.shape[1], np.nan) if before is None else before, X])
    rows[1 + wild] = np.nan
    return interpolate(rows)[1:]
