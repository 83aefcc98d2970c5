"""What a file keeps of every forecaster."""

import re

import numpy as np

from untaught.series.prepared import Prepared
from untaught.series.time.calendar import Grid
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
    List,
    Maybe,
    Record,
    as_tuple,
    choice,
    whole,
)
from untaught.storage.schema import COLUMN_NAMES

LONGEST_SERIES = 2**40

GRID = Record(
    Grid,
    unit=choice("month", "day", "tick", "clock", "offset"),
    origin=whole(1 - 2**63),
    tick=choice("s", "ms", "us", "ns"),
    step=whole(1),
    day=whole(1, 31),
    weekdays=TEXT.where(lambda mask, _: re.fullmatch("(?=.*1)[01]{7}", mask), "is not a week."),
    roll=choice("forward", "backward"),
    holidays=as_tuple(List(whole(-(2**31), 2**31))),
    offset=TEXT,
)
TIMELINE = Record(
    Timeline,
    length=whole(1, LONGEST_SERIES),
    library=choice("numpy", "pandas", "polars"),
    name=Maybe(TEXT),
    grid=Maybe(GRID),
    kind=TEXT,
    # pandas would take what follows this prefix for the path of a file.
    zone=Maybe(TEXT.where(lambda zone, _: not zone.startswith("dateutil/"), "is not a zone.")),
)
PERIODS = Converted(
    List(FINITE.where(lambda period, _: 2 <= period <= LONGEST_SERIES, "is not a period.")),
    list,
    lambda periods, _: tuple(int(period) if period.is_integer() else period for period in periods),
)
PREPARED = Record(
    Prepared,
    values=Array("f8", lambda known: known["timeline"].length, finite=False).where(
        lambda values, _: not np.isinf(values).any(), "must not be infinite."
    ),
    X=Maybe(Array("f8", lambda known: len(known["values"]), "n_features_in")),
    names=List(TEXT),
    period=SIZE,
    periods=PERIODS,
    nonnegative=FLAG,
)
SERIES = {
    "n_features_in_": whole(0, 2**31 - 1),
    "feature_names_in_": COLUMN_NAMES,
    "_dtype_": choice("float32", "float64"),
    "_timeline_": TIMELINE,
    "periods_": Added(PERIODS, []),
    "outliers_": Added(Array("i8", None), np.arange(0)),
    "transform_": Added(Maybe(TRANSFORM)),
    "series_": Added(Maybe(PREPARED)),
}
