"""Times as the labels of answers: a pandas index, a polars column or an array."""

from typing import TYPE_CHECKING

import numpy as np

from untaught._tables.frames import Table
from untaught.series.time.ruler import PAIR_BASE

if TYPE_CHECKING:
    from untaught.series.time.timeline import Timeline


def write_labels(times: np.ndarray, timeline: "Timeline") -> Table:
    if timeline.kind == "timedelta":
        times = times - np.datetime64(0, "s")
    if timeline.library == "pandas":
        return _to_pandas(times, timeline)
    is_dated = timeline.library == "polars" and timeline.kind != "count"
    return _to_polars(times, timeline) if is_dated else times


def _to_pandas(times: np.ndarray, timeline: "Timeline") -> Table:
    import pandas as pd

    if names := getattr(timeline.grid, "names", ()):
        return pd.MultiIndex.from_arrays(divmod(times, PAIR_BASE), names=names)
    index = pd.Index(times, name=timeline.name)
    if times.dtype.kind == "M" and timeline.kind != "datetime":
        return index.to_period(timeline.kind)
    if timeline.zone is None:
        return index
    if timeline.has_instants:
        return index.tz_localize("UTC").tz_convert(timeline.zone)
    return index.tz_localize(timeline.zone, np.ones(len(times), bool), "shift_forward")


def _to_polars(times: np.ndarray, timeline: "Timeline") -> Table:
    import polars as pl

    column = pl.Series(timeline.name or "time", times)
    if timeline.zone is None:
        return column.cast(pl.Date) if timeline.kind == "date" else column
    if timeline.has_instants:
        return column.dt.replace_time_zone("UTC").dt.convert_time_zone(timeline.zone)
    local, hour_later = (
        one.dt.replace_time_zone(timeline.zone, ambiguous="earliest", non_existent="null")
        for one in (column, column.dt.offset_by("1h"))
    )
    return local.fill_null(hour_later)  # where summer time skips the hour
