"""A panel in any form, or its next extract, added to the points that are known."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from untaught._tables import frames
from untaught.series.panel.entries import is_table, read_indexed, read_table
from untaught.series.panel.layout import Layout
from untaught.series.panel.panel import Extract, Panel
from untaught.series.panel.placing import as_items, place_entries, place_items
from untaught.series.panel.points import padded, ranges
from untaught.series.panel.regressors import Part, encode, names_in, read_parts, rows_for
from untaught.series.panel.roles import Roles
from untaught.series.regressors import Columns

Source = tuple[np.ndarray | list[Part], Columns]  # a row for each value, or else rows to be matched


def read_extract(
    panel: Panel,
    layout: Layout | None,
    series: Any,
    X: Any,
    given: Roles,
    absent: Any,
    period: object,
) -> tuple[Extract, Layout]:
    """`layout` is that of the fit, or None in a fit."""
    if layout and is_table(series) != (layout.kind in ("wide", "long")):
        kind = f"{layout.kind} table" if not is_table(series) else layout.kind
        raise TypeError(f"The panel was fitted on a {kind}, so its new rows must come in one.")
    if not is_table(series):
        layout = layout or Layout("dict" if isinstance(series, Mapping) else "list")
        if given != Roles():
            raise ValueError("id_column, time_column and value_column are only for tables.")
        items = as_items(series)
        if absent is None or (entries := read_indexed(items)) is None:
            return place_items(panel, items, period), layout
        return place_entries(panel, entries, "pandas", absent), layout
    if layout and not frames.is_dask(series) and not len(series):
        return place_items(panel, {}, period), layout
    elsewhere = names_in(X)
    entries, roles, columns = read_table(
        series, layout.roles if layout else given, None if layout else elsewhere
    )
    entries.others = {k: v for k, v in entries.others.items() if k not in elsewhere}
    layout = layout or Layout.of(columns, roles)
    return place_entries(panel, entries, columns.library, absent), layout


def _only(columns: Columns | None, names: set[str], inside: bool) -> Columns | None:
    """Those of the fitted columns whose names are, or are not, among these."""
    if columns is None or not columns.names:
        return None if inside else columns
    kept = [j for j, name in enumerate(columns.names) if (name in names) == inside]
    return Columns(tuple(columns.names[j] for j in kept), tuple(columns.levels[j] for j in kept))


def _read_regressors(extract: Extract, X: Any, roles: Roles) -> tuple[Columns | None, list[Source]]:
    """All the regressors, and where they come from: the table's own columns, X, or both."""
    fitted, own = extract.panel.columns, set(map(str, extract.columns))
    if len(extract.panel.lengths) and len(extract.values):
        _check_regressors(fitted.labels if fitted else [], own, X)
    sources: list[Source] = []
    if own:
        sources.append(encode(extract.columns, _only(fitted, own, True)))
    if X is not None:
        sources.append(read_parts(X, extract.panel, roles, _only(fitted, own, False)))
    if sources and not fitted:
        each = [columns for _, columns in sources]
        names = tuple(name for one in each for name in one.labels) if each[0].names else ()
        fitted = Columns(names, tuple(levels for one in each for levels in one.levels))
    return fitted, sources


def with_extract(extract: Extract, X: Any, roles: Roles, absent: Any, spare: int = 0) -> Panel:
    """The panel with the extract's points. A gap revises nothing. See `rows_for` on `spare`."""
    panel, (columns, sources) = extract.panel, _read_regressors(extract, X, roles)
    slots = ["", *columns.encoded] if columns else [""]
    firsts, given = extract.firsts, extract.places()
    points = panel.points.window(
        np.arange(len(panel)), firsts, extract.lengths - firsts, len(slots)
    )
    _write(points.cells[:, 0], given, extract.values, revises=len(panel.lengths) > 0)
    if absent != 0 and not sources:
        return replace(panel, points=panel.points.under(firsts, points))
    is_absent, n_new = (
        np.zeros(len(points.cells), bool),
        extract.lengths - padded(panel.lengths, len(panel)),
    )
    is_absent[ranges(points.starts[1:] - n_new, n_new)] = True
    is_absent[given] = False
    if absent == 0:
        points.cells[is_absent, 0] = 0
    for source, own in sources:
        if isinstance(source, np.ndarray):  # at an absent row, each keeps its last value
            places, rows, latest = given, source, points.latest(~is_absent)[is_absent]
        else:
            places, latest = np.sort(np.concatenate([given, np.flatnonzero(is_absent)])), None
            series = np.searchsorted(points.starts, places, "right") - 1
            on_timelines = places + (panel.ends - points.starts[1:])[series]
            rows = rows_for(source, panel, series, on_timelines, len(own.encoded), spare)
        for name, cells in zip(own.encoded, rows.T, strict=True):
            column = points.cells[:, slots.index(name, 1)]
            _write(column, places, cells, revises=True)
            if latest is not None:
                column[is_absent] = column[latest]
    return replace(panel, points=panel.points.under(firsts, points), columns=columns)


def _write(column: np.ndarray, places: np.ndarray, cells: np.ndarray, revises: bool) -> None:
    column[places] = np.where(np.isnan(cells), column[places], cells) if revises else cells


def _check_regressors(fitted: list[str], own: set[str], X: Any) -> None:
    """A later extract must bring the regressors of the fit, and no others."""
    if own - set(fitted) or (X is not None and not fitted):
        unknown = sorted(own - set(fitted)) or "of X"
        raise ValueError(f"The panel was fitted without the regressors {unknown}.")
    if X is None and (lacking := [name for name in fitted if name not in own]):
        raise ValueError(f"The regressors {lacking} of the fit must come with the new rows.")
