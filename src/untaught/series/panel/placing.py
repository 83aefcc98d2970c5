"""Observations placed in a panel: those of a table on one grid, and of a list each on its own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from untaught._tables import frames
from untaught._tables.arrays import FLOAT32
from untaught.series.panel.entries import Entries
from untaught.series.panel.grid import find_grid, positions_on, reaching_back
from untaught.series.panel.panel import Extract, Panel
from untaught.series.panel.points import padded, ranges, ranks
from untaught.series.reading import read_next, read_series
from untaught.series.time.labels import read_labels
from untaught.series.time.timeline import Timeline, plain_timeline

# With a larger share of rows absent, a table without zeros may have left its zeros out. Counts are
# the likelier to be such a table.
ABSENT_COUNTS, ABSENT_AMOUNTS = 0.05, 0.2


def _check_nothing_left_out(extract: Extract, before: np.ndarray) -> None:
    """`before` has the lengths of the series without the extract."""
    values, n_points = extract.values, int(extract.lengths.sum())
    n_new = (
        np.count_nonzero(extract.positions >= before[extract.series])
        if before.any()
        else len(values)
    )
    n_absent = n_points - before.sum() - n_new
    share = n_absent / max(n_points, 1)
    if share <= ABSENT_COUNTS or np.count_nonzero(values == 0) > n_absent / 10:
        return
    known = values[~np.isnan(values)]
    if np.count_nonzero(known > 0) > 0.9 * len(known) and (
        share > ABSENT_AMOUNTS or not (known % 1).any()
    ):
        raise ValueError(
            f"{share:.0%} of the series' times have no row, and the values are positive and hardly "
            "ever 0. Say what a missing row means: absent=0, as in sums of sales, or absent='gap' "
            "for a value that is not known."
        )


def place_entries(panel: Panel, entries: Entries, library: str, absent: Any) -> Extract:
    """Dated series all end together. Numbered ones in a long table do if `absent` is given."""
    names, numbers = panel.with_names(entries.names)
    series = numbers[entries.series] if len(panel) else entries.series
    values, is_wide = np.asarray(entries.values), not entries.ids
    lengths, ends = padded(panel.lengths, len(names)), padded(panel.ends, len(names))
    base = panel.timelines[0] if len(panel) else plain_timeline(1, library)
    if entries.times is None:
        points = (ends.max() if is_wide else ends[series]) + ranks(series)
    elif len(panel):
        points = positions_on(base, read_labels(entries.times))[entries.moments]
    else:
        base, points = find_grid(entries)
        points = points[entries.moments]

    last = max(ends.max(), points.max() + 1)
    if is_wide and absent == 0:  # an empty cell is what a pivot makes of an absent row
        series, points, values = (part[~np.isnan(values)] for part in (series, points, values))
    firsts = np.full(len(names), last)
    np.minimum.at(firsts, series, points)
    early = np.where(lengths > 0, ends - lengths - firsts, 0).clip(0)
    if early.any():
        panel = replace(panel, points=panel.points.backdated(early, 0 if absent == 0 else np.nan))
        lengths += early
    firsts = np.where(lengths > 0, ends - lengths, firsts)
    if is_wide or (base.grid is not None and (base.kind != "count" or absent is not None)):
        ends = np.full(len(names), last)
    else:
        np.maximum.at(ends, series, points + 1)
    points -= firsts[series]

    distinct, which = np.unique(ends, return_inverse=True)
    longer = reaching_back(base, -int(firsts.min()))
    timelines = [longer.extended(end - base.length) for end in distinct.tolist()]
    is_float32 = np.full(len(names), values.dtype == FLOAT32 and panel.is_float32.all())
    grown = replace(panel, names=names, timelines=timelines, which=which, is_float32=is_float32)
    extract = Extract(grown, np.maximum(ends - firsts, 0), series, points, values, entries.others)
    extract.backdated = np.flatnonzero(early).tolist()
    _set_faults_aside(extract)
    if absent is None and not is_wide:
        _check_nothing_left_out(extract, lengths)
    return extract


def _set_faults_aside(extract: Extract) -> None:
    """A repeated time or an infinity costs only its own series."""
    series, positions, panel = extract.series, extract.positions, extract.panel
    places, taken = extract.places(), np.zeros((extract.lengths - extract.firsts).sum(), bool)
    taken[places] = True
    is_bad = is_infinite = np.isinf(extract.values)
    if np.count_nonzero(taken) < len(places):
        is_bad = is_bad | (np.bincount(places)[places] > 1)
    bad = np.flatnonzero(is_bad)
    for row in bad[np.unique(series[bad], return_index=True)[1]].tolist():
        i, point = int(series[row]), int(positions[row])
        line = panel.timelines[panel.which[i]].latest(int(extract.lengths[i]))
        when = line.labels(point, point + 1)[0]
        extract.faults[i] = (
            f"It has an infinity at {when}. A gap is written NaN."
            if is_infinite[row]
            else f"It has a repeated (duplicate) time, {when}. Sum such rows; or if other columns "
            "tell them apart, name all of those in id_column."
        )
    if extract.faults:
        kept = np.flatnonzero(~np.isin(series, list(extract.faults)))
        extract.lengths[list(extract.faults)] = 0
        extract.series, extract.positions, extract.values = (
            series[kept],
            positions[kept],
            extract.values[kept],
        )
        extract.columns = {
            k: frames.series_rows(column, kept) for k, column in extract.columns.items()
        }


def as_items(series: Any) -> dict[Any, Any]:
    """The series of a dict by name, or of a list by position."""
    if isinstance(series, Mapping):
        return dict(series)
    if not isinstance(series, Iterable) or isinstance(series, str | bytes):
        raise TypeError(f"series must be a list, a dict or a DataFrame, not {series!r:.60}.")
    items = dict(enumerate(series))
    if items and all(isinstance(item, Real) for item in items.values()):
        raise TypeError("series holds numbers, not series. For one, use model.fit(y).forecast.")
    return items


def _place_arrays(panel: Panel, items: dict[Any, Any]) -> Extract | None:
    """Plain arrays of numbers for a panel without times, all at once; None for anything else."""
    arrays = list(items.values())
    if set(map(type, arrays)) != {np.ndarray} or any(line.grid for line in panel.timelines):
        return None
    if not all(
        kind.kind in "fiu" and ndim == 1 for kind, ndim in {(y.dtype, y.ndim) for y in arrays}
    ):
        return None
    counts, values = np.array(list(map(len, arrays))), np.concatenate(arrays, dtype=float)
    if (
        not counts.all()
        or np.isinf(values).any()
        or any(line.library != "numpy" for line in panel.timelines)
    ):
        return None
    names, numbers = panel.with_names(list(items))
    lengths, is_float32 = padded(panel.lengths, len(names)), padded(panel.is_float32, len(names))
    known = lengths[numbers]
    is_float32[numbers] |= (known == 0) & [y.dtype == FLOAT32 for y in arrays]
    lengths[numbers] += counts
    distinct = sorted(set(lengths.tolist()))
    timelines, which = (
        [plain_timeline(max(n, 1)) for n in distinct],
        np.searchsorted(distinct, lengths),
    )
    grown = replace(panel, names=names, timelines=timelines, which=which, is_float32=is_float32)
    return Extract(grown, lengths, numbers.repeat(counts), ranges(known, counts), values)


def place_items(panel: Panel, items: dict[Any, Any], period: object) -> Extract:
    """Each series has a timeline of its own."""
    if extract := _place_arrays(panel, items):
        return extract
    names, numbers = panel.with_names(list(items))
    lengths, is_float32 = padded(panel.lengths, len(names)), padded(panel.is_float32, len(names))
    lines = [panel.timelines[t] for t in panel.which] + [plain_timeline(1)] * (
        len(names) - len(panel)
    )
    parts = [(np.zeros(0), np.arange(0))]
    faults: dict[int, str] = {}
    counts = np.zeros(len(numbers), np.int64)
    for place, (i, item) in enumerate(zip(numbers.tolist(), items.values(), strict=True)):
        if lengths[i] and (item is None or not np.size(item)):
            continue
        try:
            if lengths[i]:
                seen = panel.points.take(np.r_[i]).cells[:, 0] if lines[i].kind == "count" else None
                observed = read_next(item, None, lines[i], None, seen)
                values, stop = observed.values, observed.timeline.length
                positions = np.arange(stop - len(values), stop)
                lines[i] = observed.timeline if stop > lines[i].length else lines[i]
            else:
                observed = read_series(item, period=period)
                values, positions = observed.values, np.arange(len(observed.values))
                lines[i], is_float32[i] = observed.timeline, observed.dtype == "float32"
        except (TypeError, ValueError) as error:
            faults[i] = str(error)
            continue
        parts.append((values, positions))
        lengths[i], counts[place] = lines[i].length, len(values)
    distinct: dict[Timeline, int] = {}
    which = np.array([distinct.setdefault(line, len(distinct)) for line in lines], np.int64)
    values, positions = map(np.concatenate, zip(*parts, strict=True))
    grown = replace(
        panel, names=names, timelines=list(distinct), which=which, is_float32=is_float32
    )
    return Extract(grown, lengths, numbers.repeat(counts), positions, values, faults=faults)
