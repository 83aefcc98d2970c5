"""What a file keeps of every forecaster."""

import re

from untaught.series.time._calendar import Grid
from untaught.series.time._timeline import Timeline
from untaught.storage.fields import TEXT, List, Maybe, Record, as_tuple, choice, whole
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
SERIES = {
    "n_features_in_": whole(0, 2**31 - 1),
    "feature_names_in_": COLUMN_NAMES,
    "_dtype_": choice("float32", "float64"),
    "_timeline_": TIMELINE,
}
