"""A panel's regressors, in any form, matched with the points of its series."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from untaught._tables import frames
from untaught.series.panel.entries import is_table, read_long
from untaught.series.panel.panel import Panel
from untaught.series.panel.points import ranges, ranks
from untaught.series.panel.roles import Columns as TableColumns
from untaught.series.panel.roles import Roles
from untaught.series.regressors import Columns, as_regressors
from untaught.series.time.labels import NO_LABELS, Labels, read_labels
from untaught.series.time.timeline import Timeline


@dataclass
class Part:
    """Rows of regressors, which serve all of the `members` or each their own `series`."""

    rows: np.ndarray
    labels: Labels  # of each row, or if there are `moments`, of the distinct times
    members: np.ndarray
    series: np.ndarray | None = None  # -1 for a name that the panel does not have
    moments: np.ndarray | None = None

    def positions(self, timeline: Timeline) -> np.ndarray | None:
        """Of each row on a timeline, or far before it if off the grid. None without times."""
        if timeline.grid is None or not self.labels.kind:
            return None
        positions, near = timeline.locate(timeline.comparable(self.labels, "X"))
        positions = np.where(near, positions, -(2**30))
        return positions if self.moments is None else positions[self.moments]


def encode(columns: dict[Hashable, Any], fitted: Columns | None) -> tuple[np.ndarray, Columns]:
    """Some columns of a long table as numbers."""
    table = frames.frame_of(columns)
    if dates := [n for n, kind in TableColumns(table).kinds.items() if kind == "time"]:
        raise ValueError(
            f"Other columns of a long table are regressors, but {dates[0]!r} holds dates. Drop it."
        )
    return as_regressors(table, fitted)[:2]


def names_in(X: Any) -> list[Hashable]:
    """The columns of a table of regressors."""
    return TableColumns(frames.in_memory(X)).names if is_table(X) else []


def _each_series(X: Any, panel: Panel) -> Iterator[tuple[int, Any]]:
    if isinstance(X, Mapping):
        return ((i, X[name]) for i, name in enumerate(panel.names) if X.get(name) is not None)
    if len(X) != len(panel):
        raise ValueError(
            f"As a list, X must hold regressors for each of the {len(panel)} series, not {len(X)}. "
            "Pass an array or a DataFrame to give them all the same ones."
        )
    return ((i, own) for i, own in enumerate(X) if own is not None)


def read_parts(
    X: Any, panel: Panel, roles: Roles, fitted: Columns | None
) -> tuple[list[Part], Columns]:
    """From a dict, a list or a 3-D array; from a long table; or from one table for all series."""
    everyone = np.arange(len(panel))
    if isinstance(X, Mapping | list | tuple) or len(getattr(X, "shape", ())) == 3:
        parts = []
        for i, own in _each_series(X, panel):
            rows, fitted, labels = as_regressors(own, fitted)
            parts.append(Part(rows, labels, everyone[i : i + 1]))
        if fitted is None:
            raise ValueError("X has no regressors for any of the series.")
        return parts, fitted
    table = TableColumns(frames.in_memory(X)) if is_table(X) else None
    names = table.names if table else []
    own = Roles(
        tuple(n for n in roles.ids if n in names), roles.time if roles.time in names else None
    )
    if not table or own == Roles():
        rows, fitted, labels = as_regressors(X, fitted)
        return [Part(rows, labels, everyone)], fitted
    if own.ids not in ((), roles.ids):
        raise ValueError(f"X must have all of the columns {list(roles.ids)}, or none of them.")
    if own.time is None and len(dates := [n for n in names if table.kinds[n] == "time"]) == 1:
        own = replace(own, time=dates[0])
    entries = read_long(table, own)
    entries.others.pop(roles.value, None)
    if not entries.others:
        raise ValueError(f"X has no columns of regressors, only {names}.")
    rows, fitted = encode(entries.others, fitted)
    labels = NO_LABELS if entries.times is None else read_labels(entries.times).as_times()
    series = (
        np.array([panel.numbers.get(name, -1) for name in entries.names])[entries.series]
        if own.ids
        else None
    )
    return [Part(rows, labels, everyone, series, entries.moments)], fitted


def with_holidays(panel: Panel, parts: list[Part], steps: int) -> Panel:
    """Working days that the regressors skip among the next `steps` are holidays."""
    timelines = list(panel.timelines)
    for part in parts:
        for t, _ in panel.by_timeline(part.members) if part.labels.kind else ():
            if timelines[t].grid:
                labels = timelines[t].comparable(part.labels, "X")
                timelines[t] = timelines[t].open_on(
                    labels.take(np.argsort(np.asarray(labels.keys))), steps
                )
    return replace(panel, timelines=timelines)


def rows_for(
    parts: list[Part],
    panel: Panel,
    series: np.ndarray,
    points: np.ndarray,
    width: int,
    spare: int | None = 0,
) -> np.ndarray:
    """The regressors at some points of the series' timelines, with NaN where there is no row.

    The points come series by series, in order. Rows without times are taken in that order too. Each
    series must then have `spare` more of them than it wants, or if that is None, its last are used.
    """
    found = np.full((len(series), width), np.nan)
    starts = np.searchsorted(series, np.arange(len(panel) + 1))
    counts = np.diff(starts)
    for part in parts:
        for t, places in panel.by_timeline(part.members):
            members = part.members[places]
            wanted = ranges(starts[members], counts[members])
            owners, at = series[wanted], points[wanted]
            if (given := part.positions(panel.timelines[t])) is None:
                given, n_given = _in_order(part, len(panel))
                if spare is not None:
                    _check_counts(panel, members, n_given, counts + spare * (counts > 0))
                at = (
                    wanted
                    - starts[owners]
                    + (0 if spare is not None else (n_given - counts)[owners])
                )
            if part.series is not None:  # one key for a series and a point
                given, at = (
                    given + (part.series.astype(np.int64) << 32),
                    at + (owners.astype(np.int64) << 32),
                )
            order = np.argsort(given, kind="stable")
            keys = np.append(given[order], np.full(2, 2**62))
            places = keys.searchsorted(at)
            if (keys[places + 1] == at).any():
                raise ValueError("X has a repeated (duplicate) time for one series.")
            is_found = keys[places] == at
            found[wanted[is_found]] = part.rows[order[places[is_found]]]
    return found


def _in_order(part: Part, n_series: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among those of its series, and how many each series has."""
    if part.series is None:
        return np.arange(len(part.rows)), np.broadcast_to(len(part.rows), n_series)
    return ranks(part.series + 1), np.bincount(part.series + 1, minlength=n_series + 1)[1:]


def _check_counts(panel: Panel, members: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> None:
    if len(wrong := members[(given[members] != wanted[members]) & (wanted[members] > 0)]):
        i = wrong[0]
        raise ValueError(
            f"X has no times, so it must have {wanted[i]} rows for series {panel.names[i]!r}, one "
            f"for each point, but it has {given[i]}."
        )
