"""A panel in any form, or its next extract, added to the points that are known."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from untaught.series.panel.entries import is_table, read_indexed, read_table
from untaught.series.panel.layout import Layout
from untaught.series.panel.panel import Extract, Panel
from untaught.series.panel.placing import as_items, place_entries, place_items
from untaught.series.panel.points import Points, padded, ranges
from untaught.series.panel.regressors import encode, names_in, read_parts, rows_for
from untaught.series.panel.roles import Roles
from untaught.series.regressors import Columns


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
    return Columns(*(tuple(part[j] for j in kept) for part in (columns.names, columns.levels)))


def with_extract(extract: Extract, X: Any, roles: Roles, absent: Any, spare: int = 0) -> Panel:
    """The panel with the extract's points. A gap revises nothing. See `rows_for` on `spare`."""
    panel, fitted = extract.panel, extract.panel.columns
    _check_regressors(panel, list(extract.columns), X)
    own_names = set(map(str, extract.columns))
    own = parts = None
    found: list[Columns] = []
    if extract.columns:
        own, columns = encode(extract.columns, _only(fitted, own_names, True))
        found.append(columns)
    if X is not None:
        parts, columns = read_parts(X, panel, roles, _only(fitted, own_names, False))
        found.append(columns)
    if found and not fitted:
        names = tuple(name for one in found for name in one.labels) if found[0].names else ()
        fitted = Columns(names, tuple(levels for one in found for levels in one.levels))
    slots = [[1 + fitted.encoded.index(name) for name in one.encoded] for one in found if fitted]

    known = padded(panel.lengths, len(panel))
    points = panel.points.extended(extract.lengths, 1 + len(fitted.encoded) if fitted else 1)
    places = points.starts[extract.series]
    places += extract.positions
    is_absent = np.ones(len(points.cells), bool)
    is_absent[places] = is_absent[ranges(points.starts[:-1], known)] = False
    _write(points.cells[:, 0], places, extract.values, known.any())
    if absent == 0:
        points.cells[is_absent, 0] = 0
    if own is not None:
        latest = points.latest(~is_absent)[is_absent]
        for slot, column in zip(slots[0], own.T, strict=True):
            _write(points.cells[:, slot], places, column, known.any())
            points.cells[is_absent, slot] = points.cells[latest, slot]
    if parts is not None:
        is_absent[places] = True  # now every point that is new or given again
        _write_regressors(points, np.flatnonzero(is_absent), parts, panel, slots[-1], spare)
    return replace(panel, points=points, columns=fitted)


def _write(column: np.ndarray, places: np.ndarray, cells: np.ndarray, revises: bool) -> None:
    column[places] = np.where(np.isnan(cells), column[places], cells) if revises else cells


def _write_regressors(
    points: Points, places: np.ndarray, parts: list[Any], panel: Panel, slots: list[int], spare: int
) -> None:
    series = np.searchsorted(points.starts, places, "right") - 1
    on_timelines = places + (panel.ends - points.starts[1:])[series]
    rows = rows_for(parts, panel, series, on_timelines, len(slots), spare)
    for slot, column in zip(slots, rows.T, strict=True):
        _write(points.cells[:, slot], places, column, True)


def _check_regressors(panel: Panel, own: list[Any], X: Any) -> None:
    """A later extract must bring the regressors of the fit, and no others."""
    if not len(panel.lengths):
        return
    fitted = panel.columns.labels if panel.columns else []
    if unknown := [name for name in own if str(name) not in fitted] or ["X"] * (
        X is not None and not fitted
    ):
        raise ValueError(f"The panel was fitted without the regressors {unknown}.")
    if X is None and (lacking := [name for name in fitted if name not in map(str, own)]):
        raise ValueError(f"The regressors {lacking} of the fit must come with the new rows.")
