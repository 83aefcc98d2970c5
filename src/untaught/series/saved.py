"""What a file keeps of every forecaster."""

import re
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np

from untaught.series.preparation import History
from untaught.series.prepared import Prepared
from untaught.series.regressors import Columns
from untaught.series.seasons import Seasons, as_periods
from untaught.series.time.calendar import Grid
from untaught.series.time.ruler import Ruler
from untaught.series.time.timeline import Timeline
from untaught.series.transform import TRANSFORM
from untaught.storage.fields import (
    FINITE,
    FLAG,
    SIZE,
    TEXT,
    Added,
    Array,
    Converted,
    Field,
    Known,
    List,
    Maybe,
    Record,
    Tuple,
    as_tuple,
    choice,
    require,
    whole,
)
from untaught.storage.schema import COLUMN_NAMES, D

LONGEST_SERIES = 2**40
INTEGER = whole(1 - 2**63)


class GridOrRuler(Field):
    GRID = Record(
        Grid,
        unit=choice("month", "day", "tick", "clock", "offset"),
        origin=INTEGER,
        tick=choice("s", "ms", "us", "ns"),
        step=whole(1),
        day=whole(1, 31),
        weekdays=TEXT.where(lambda mask, _: re.fullmatch("(?=.*1)[01]{7}", mask), "is not a week."),
        roll=choice("forward", "backward"),
        holidays=as_tuple(List(whole(-(2**31), 2**31))),
        offset=TEXT,
    )

    @classmethod
    def _record(cls, step: object, is_grid: bool) -> Field:
        number = FINITE if type(step) is float else INTEGER
        ruler = Record(
            Ruler,
            origin=number,
            step=number.where(lambda step, _: step > 0, "must be positive."),
            base=whole(0, 2**31),
            low=whole(0, 2**31),
            size=whole(0, 2**31).where(lambda size, known: size or not known["base"], "is zero."),
            names=as_tuple(List(Maybe(TEXT))).where(lambda n, _: len(n) in (0, 2), "is no pair."),
        )
        return cls.GRID if is_grid else ruler

    def dump(self, value: Grid | Ruler) -> object:
        return self._record(value.step, isinstance(value, Grid)).dump(value)

    def load(self, tree: dict[str, object], known: Known) -> Grid | Ruler:
        require(type(tree) is dict, "its fields must be given by name.")
        return self._record(tree.get("step"), "unit" in tree).load(tree, known)


def _checked(timeline: Timeline, _: Known) -> Timeline:
    """Version 1 held whole numbers as ticks of a clock."""
    grid, kind, zone = timeline.grid, timeline.kind, timeline.zone
    if kind == "count" and isinstance(grid, Grid):
        return replace(timeline, grid=Ruler(grid.origin, grid.step))
    is_dated = re.fullmatch(
        r"datetime|date|timedelta|\d*([YAQMWDBHhTSs]|min|[mun]s)(-\w{3})?", kind
    )
    require(is_dated if isinstance(grid, Grid) else kind == "count" * bool(grid), "it has no kind.")
    if zone is not None and not re.fullmatch(r"UTC([+-]\d\d:\d\d)?", zone):
        ZoneInfo(zone)
    return timeline


TIMELINE = Converted(
    Record(
        Timeline,
        length=whole(1, LONGEST_SERIES),
        library=choice("numpy", "pandas", "polars"),
        name=Maybe(TEXT),
        grid=Maybe(GridOrRuler()),
        kind=TEXT,
        zone=Maybe(TEXT),
        opening=Added(TEXT.where(lambda o, _: re.fullmatch("|0*1[01]*", o), "is no cycle."), ""),
        winter=Added(
            as_tuple(List(whole(0, 372))).where(
                lambda days, _: not days or (len(days) == 2 and days[1] < 365), "is no season."
            ),
            [],
        ),
        first=Added(whole(0, LONGEST_SERIES), 0),
        offsets=Added(as_tuple(List(Tuple(INTEGER, INTEGER))), []),
    ),
    lambda timeline: timeline,
    _checked,
)
PERIODS = Converted(
    List(FINITE.where(lambda period, _: 2 <= period < 2**31, "is not a period.")),
    list,
    lambda periods, _: as_periods(periods),
)


def _columns(columns: Columns | None, known: Known) -> Columns | None:
    """Version 1 had only numbers."""
    if known[D] == 0:
        return None
    require(known[D] < 2**20, "there are too many.")
    names = () if known["feature_names_in"] is None else tuple(known["feature_names_in"])
    columns = columns or Columns(names, ((),) * known[D])
    require(len(columns.levels) == known[D] and columns.names == names, "they are not the same.")
    return columns


def _points(*shape: object) -> Field:
    return Array("f8", "n_points", *shape, finite=False).where(  # type: ignore[arg-type]
        lambda values, _: not np.isinf(values).any(), "must not be infinite."
    )


def _fits(history: History | None, known: Known) -> bool:
    series, columns = known["series"], known["columns"]
    if history is None or series is None:
        return history is series
    n, width = len(series.values), len(columns.encoded if columns else ()) + len(history.holidays)
    shapes = [None if X is None else X.shape for X in (series.X, history.X)]
    return (
        len(history.values) == n >= history.n_fitted
        and (known["timeline"].changes_clock if history.local else n == known["timeline"].length)
        and len(series.names) == width
        and shapes == [(n, width) if width else None] * 2
        and (history.seasons is None) == (history.seasonal is None)
        and all(0 <= t < n for t in history.outliers)
        and len(history.outliers) == len(known["outliers"])
        and all(0 <= t < known["timeline"].length for t in known["outliers"])
    )


WORDS = as_tuple(List(TEXT))
PREPARED = Record(
    Prepared,
    values=_points(),
    X=Maybe(Array("f8", "n_points", None)),
    names=List(TEXT),
    period=SIZE,
    periods=PERIODS,
    nonnegative=FLAG,
)
HISTORY = Record(
    History,
    values=_points(),
    X=Maybe(_points(None)),
    outliers=Array("i8", None),
    floored=FLAG,
    local=FLAG,
    holidays=WORDS,
    seasons=Maybe(
        Record(
            Seasons,
            periods=PERIODS,
            profiles=Array("f8", 1, lambda known: Seasons.edges(known["periods"])[-1]),
        )
    ),
    seasonal=Maybe(Array("f8", "n_points")),
    n_fitted=SIZE,
)
SERIES = {
    "n_features_in_": whole(0, 2**31 - 1),
    "feature_names_in_": COLUMN_NAMES,
    "_dtype_": choice("float32", "float64"),
    "_timeline_": TIMELINE,
    "periods_": Added(PERIODS, []),
    "outliers_": Added(Array("i8", None), np.arange(0)),
    "transform_": Added(Maybe(TRANSFORM)),
    "_columns_": Added(
        Converted(
            Maybe(Record(Columns, names=WORDS, levels=as_tuple(List(WORDS)))),
            lambda columns: columns,
            _columns,
        )
    ),
    "series_": Added(Maybe(PREPARED)),
    "_history_": Added(Maybe(HISTORY).where(_fits, "it does not fit the series.")),
}
