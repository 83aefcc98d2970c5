"""Tables of many series, wide or long: taken apart, and their forecasts put together in kind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught._tables.arrays import as_floats, column_names, is_from
from untaught.series.forecast import COLUMNS, Forecast
from untaught.series.regressors import Regressors, as_regressors
from untaught.series.time.labels import (
    Labels,
    read_index,
    read_labels,
    time_columns,
)

# Names by which a column of numbers is known not to hold a series.
ID_NAMES = ("unique_id", "series_id", "item_id", "id")
TIME_COLUMNS = (
    "ds",
    "date",
    "time",
    "timestamp",
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "period",
)

Part = tuple[Any, Labels]  # the values of one series, and their labels


@dataclass
class Panel:
    names: list[Any]
    parts: list[Part]
    library: str
    roles: tuple[Any, Any, Any]  # the columns of names, times and values; None where there is none

    def answer(self, forecasts: list[Forecast | None]) -> Any:
        raise NotImplementedError

    def _successes(self, forecasts: list[Forecast | None]) -> tuple[list[int], list[Forecast]]:
        places = [i for i, forecast in enumerate(forecasts) if forecast is not None]
        return places, [forecast for forecast in forecasts if forecast is not None]

    def _frame(self, columns: dict[Any, Any]) -> Any:
        if self.library == "polars":
            import polars as pl

            return pl.DataFrame(columns)
        import pandas as pd

        return pd.DataFrame(columns)


class WidePanel(Panel):
    """A column for each series."""

    def answer(self, forecasts: list[Forecast | None]) -> Any:
        places, good = self._successes(forecasts)
        if not good:
            return self._frame({})
        names, index = [self.names[i] for i in places], good[0].index
        values = np.stack([forecast.values for forecast in good], axis=1).reshape(-1, len(index))
        timeline = good[0].timeline
        if self.library == "polars":
            labels = [f"{name}_{column}" for column in COLUMNS for name in names]
            frame = self._frame(dict(zip(labels, values, strict=True)))
            if timeline.grid:
                frame = self._frame({timeline.name: index}).hstack(frame)
            return frame
        import pandas as pd

        columns = pd.MultiIndex.from_product([COLUMNS, pd.Index(names, tupleize_cols=False)])
        return pd.DataFrame(values.T, pd.Index(index, name=timeline.name), columns)


@dataclass
class LongPanel(Panel):
    """A row for each observation."""

    ids: Any  # a column that holds each series' name once
    indexed: bool = False  # whether names and times were a pandas MultiIndex

    def answer(self, forecasts: list[Forecast | None]) -> Any:
        places, good = self._successes(forecasts)
        steps = len(good[0]) if good else 0
        values = np.hstack([forecast.values for forecast in good] or [np.empty((4, 0))])
        rows = np.repeat(np.array(places, int), steps)
        ids = self.ids.gather(rows) if self.library == "polars" else self.ids.array.take(rows)
        keys = {self.ids.name: ids, self.parts[0][1].name or "time": self._times(good)}
        frame = self._frame(keys | dict(zip(COLUMNS, values, strict=True)))
        return frame.set_index(list(keys)) if self.indexed else frame

    def _times(self, forecasts: list[Forecast]) -> Any:
        """One column. Among dates, a series whose own fit no grid has missing ones."""
        if not forecasts:
            return []
        steps, timelines = len(forecasts[0]), [forecast.timeline for forecast in forecasts]
        model = next((line for line in timelines if line.grid), timelines[0])
        future = {
            line: line.times(line.length + line.ahead(steps))
            if line.grid or not model.grid
            else np.full(steps, "NaT", "M8[s]")
            for line in set(timelines)
        }
        return model.as_labels(np.concatenate([future[line] for line in timelines]))


def _is_numeric(column: Any) -> bool:
    if is_from(column, "polars", "Series"):
        return bool(column.dtype.is_numeric())
    return column.dtype.kind in "biuf"


def _the_one(role: str, found: list[Any], table: Any) -> Any:
    if len(found) != 1:
        raise ValueError(
            f"Cannot tell the {role} of this long table, whose columns are {column_names(table)}. "
            "Name them with id_column, time_column and value_column."
        )
    return found[0]


def _repeats(column: Any) -> bool:
    return len(column.unique()) < len(column)


def _find_roles(
    table: Any, given: tuple[Any, Any, Any], regressors: list[Any]
) -> tuple[Any, Any, Any]:
    """The columns of names (None if it is wide), of times (None if there is none) and of values."""
    names = column_names(table) or []
    if absent := [name for name in given if name is not None and name not in names]:
        raise ValueError(f"The table has no column {absent[0]!r}. Its columns are {names}.")
    if len(set(names)) < len(names):
        raise ValueError("The table's columns must have different names.")
    id_column, time_column, value_column = given
    free = [name for name in names if name not in given]
    if time_column is None:
        times = [name for name in time_columns(table) if name in free]
        times = times or [name for name in free if str(name).lower() in TIME_COLUMNS]
        time_column = _the_one("times", times, table) if times else None
    free = [name for name in free if name != time_column]
    if id_column is None:
        is_long = value_column is not None or (
            time_column is not None and _repeats(table[time_column])
        )
        ids = [name for name in free if str(name).lower() in ID_NAMES]
        if not ids and (is_long or len(free) <= 3):
            ids = [name for name in free if not _is_numeric(table[name]) and _repeats(table[name])]
        if not ids and not is_long:
            return None, time_column, None
        id_column = _the_one("series' names", ids, table)
    if value_column is None:
        others = [name for name in free if name != id_column]
        value_column = _the_one(
            "values", [c for c in others if c not in regressors] or others, table
        )
    elif time_column is None and set(free) - {id_column} and not _read_index(table).kind:
        _the_one("times", [], table)  # another column may hold them, in any order
    return id_column, time_column, value_column


def _read_index(table: Any) -> Labels:
    return read_index(table.index) if is_from(table, "pandas", "DataFrame") else Labels("polars")


def _read_times(table: Any, time_column: Any) -> Labels:
    if time_column is not None:
        return read_labels(table[time_column]).as_times()
    labels = _read_index(table)
    return labels.as_times() if labels.kind else labels


def _without(table: Any, names: list[Any]) -> Any:
    return table.drop(names) if is_from(table, "polars", "DataFrame") else table.drop(columns=names)


def _read_wide(table: Any, time_column: Any, library: str) -> Panel:
    labels = _read_times(table, time_column)
    if time_column is not None:
        table = _without(table, [time_column])
    names = column_names(table) or []
    if {str(dtype).lower() for dtype in set(table.dtypes)} <= {"float64", "int64"}:
        columns = list(np.ascontiguousarray(as_floats(table, "series").T))
    else:
        columns = [table[name] for name in names]
    return WidePanel(
        names, [(column, labels) for column in columns], library, (None, time_column, None)
    )


def _group(
    table: Any, id_column: Any, time_column: Any
) -> tuple[Any, np.ndarray, list[slice], Labels]:
    """A long table's names, the order that sorts it, and then each series' rows and all times."""
    ids = table[id_column]
    if is_from(table, "polars", "DataFrame"):
        unique = ids.drop_nulls().unique(maintain_order=True)
        codes = ids.replace_strict(unique, range(len(unique)), default=-1).to_numpy()
    else:
        codes, unique = ids.factorize()
        unique = unique.to_series(name=id_column)
    if (codes < 0).any():
        raise ValueError(f"Column {id_column!r} lacks a series' name at row {codes.argmin()}.")
    labels = _read_times(table, time_column)
    labels = Labels(labels.library) if time_column is None and not labels.kind else labels
    order = np.lexsort([codes] if labels.keys is None else [labels.keys, codes])
    stops = np.bincount(codes).cumsum().tolist()
    return unique, order, list(map(slice, [0, *stops], stops)), labels.take(order)


def _read_long(table: Any, roles: tuple[Any, Any, Any], library: str, indexed: bool) -> Panel:
    unique, order, groups, labels = _group(table, *roles[:2])
    values = table[roles[2]]
    if library == "pandas" and not isinstance(values.dtype, np.dtype):
        values = values.astype(object).where(values.notna(), np.nan)
    values = values.to_numpy()[order]
    parts = [(values[rows], labels.take(rows)) for rows in groups]
    return LongPanel(unique.to_list(), parts, library, roles, unique, indexed)


def read_panel_regressors(X: Any, panel: Panel) -> list[Regressors | None]:
    """For each series: its rows of a long table, or all of a table without the column of names."""
    if is_from(X, "pandas", "DataFrame", "Series") and X.index.nlevels == 2:
        X = X.reset_index()
    names = column_names(X) or []
    id_column, time_column, _ = roles = [name if name in names else None for name in panel.roles]
    if id_column is None and time_column is None:
        return [as_regressors(X)] * len(panel.names)
    rows, columns, _ = as_regressors(_without(X, [name for name in roles if name is not None]))
    if id_column is None:
        return [Regressors(rows, columns, _read_times(X, time_column))] * len(panel.names)
    unique, order, groups, labels = _group(X, id_column, time_column)
    found = {
        name: Regressors(rows[order[group]], columns, labels.take(group))
        for name, group in zip(unique.to_list(), groups, strict=True)
    }
    return [found.get(name) for name in panel.names]


def read_panel(table: Any, id_column: Any, time_column: Any, value_column: Any, X: Any) -> Panel:
    """Take apart a pandas or polars table, or a pandas Series indexed by name and time."""
    library = "polars" if is_from(table, "polars", "DataFrame") else "pandas"
    if len(table) == 0:
        raise ValueError("The table of series has no rows.")
    indexed = library == "pandas" and table.index.nlevels == 2
    if indexed:
        table = table.reset_index()
        levels = list(table.columns[:2])
        dated = time_columns(table[levels]) or [c for c in levels if str(c).lower() in TIME_COLUMNS]
        if dated == levels[:1]:
            levels.reverse()
        id_column, time_column = id_column or levels[0], time_column or levels[1]
    roles = _find_roles(table, (id_column, time_column, value_column), column_names(X) or [])
    if roles[0] is None:
        return _read_wide(table, roles[1], library)
    return _read_long(table, roles, library, indexed)
