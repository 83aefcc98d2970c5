"""A long or wide table, taken apart into entries: a series, a time and a value for each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from untaught._tables import frames
from untaught._tables.arrays import as_floats
from untaught._tables.frames import Table
from untaught.series.panel.roles import Columns, Roles, find_roles
from untaught.series.time.labels import read_labels


@dataclass
class Entries:
    """Names and times are held once each, and the entries have their numbers."""

    ids: dict[Hashable, Any]  # the id columns, with a row for each name; none in a wide table
    names: list[Any]
    series: np.ndarray
    times: Any  # a column, or None
    moments: np.ndarray | None
    values: np.ndarray | None  # None in a table of regressors
    others: dict[Hashable, Any]  # the remaining columns, with a row for each entry


def is_table(data: Table) -> bool:
    """Whether a panel is in a DataFrame, or in a pandas Series with an index of several levels."""
    if frames.is_from(data, "polars", "LazyFrame"):
        frames.to_array(data, "series")  # for its error
    if frames.is_from(data, "pandas", "Series"):
        return data.index.nlevels > 1
    return frames.is_frame(data) or frames.is_from(data, "dask.dataframe", "DataFrame")


def read_long(columns: Columns, roles: Roles) -> Entries:
    """Without `ids`, the rows are those of one series. A row with no name or value is blank."""
    if roles.value is not None and (is_nameless := columns.gaps(roles.ids[0])) is not None:
        is_blank = is_nameless & np.isnan(as_floats(columns[roles.value], "The values"))
        columns = Columns(frames.take_rows(columns.table, np.flatnonzero(~is_blank)))
    series, firsts = columns.key(*roles.ids) if roles.ids else (np.zeros(len(columns), int), [0])
    ids = {name: frames.series_rows(columns[name], np.asarray(firsts)) for name in roles.ids}
    parts = list(map(frames.to_list, ids.values()))
    names = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    times = moments = values = None
    if roles.time is not None:
        moments, firsts = columns.key(roles.time)
        times = frames.series_rows(columns[roles.time], firsts)
    if roles.value is not None:
        values = as_floats(columns[roles.value], f"Column {roles.value!r}")
    taken = {*roles.ids, roles.time, roles.value}
    others = {name: columns[name] for name in columns.names if name not in taken}
    return Entries(ids, names, series, times, moments, values, others)


def _read_wide(columns: Columns, roles: Roles) -> Entries:
    names = [name for name in columns.names if name != roles.time]
    if stray := [name for name in columns.levels if name != roles.time]:
        raise ValueError(f"The index {stray[0]!r} is neither the times nor the series' names.")
    table = columns.table
    if roles.time is not None and roles.time not in columns.levels:
        others = np.flatnonzero([name != roles.time for name in columns.names])
        table = frames.take_rows(table, np.s_[:], others)
    values = as_floats(table, "The wide table", any_order=True).T.ravel()
    series = np.arange(len(names), dtype=np.int32).repeat(len(columns))
    if roles.time is None:
        return Entries({}, names, series, None, None, values, {})
    moments, firsts = columns.key(roles.time)
    if len(firsts) < len(columns):
        raise ValueError(f"The wide table has a repeated (duplicate) time in {roles.time!r}.")
    return Entries({}, names, series, columns[roles.time], np.tile(moments, len(names)), values, {})


def read_indexed(items: dict[Any, Any]) -> Entries | None:
    """The entries of pandas Series that are all indexed by times; None for any others."""
    if not all(
        frames.is_from(y, "pandas", "Series") and read_labels(y.index[:1]).kind
        for y in items.values()
    ):
        return None
    import pandas as pd

    names, parts = zip(*((name, y) for name, y in items.items() if len(y)), strict=True)
    table = pd.concat(parts, keys=range(len(parts)), names=["series", "time"]).rename("value")
    entries = read_long(Columns(table), Roles(("series",), "time", "value"))
    return replace(entries, names=list(names), times=entries.times.rename(parts[0].index.name))


def read_table(
    table: Table, given: Roles, regressors: Sequence[Hashable] | None
) -> tuple[Entries, Roles, Columns]:
    """The entries of a table, its roles, and the columns of some or all of its rows.

    The roles are as `given` if `regressors` is None, and are otherwise found (see `find_roles`).
    """
    parts = table.to_delayed() if frames.is_dask(table) else None
    heads = (part.compute() for part in parts) if parts else [table]
    if (head := next((head for head in heads if len(head)), None)) is None:
        raise ValueError("The table of series has no rows.")
    columns = Columns(head)
    columns.require(given)
    roles = given if regressors is None else find_roles(columns, given, regressors)
    if not parts:
        return (read_long if roles.ids else _read_wide)(columns, roles), roles, columns
    if roles.ids:
        return _read_on_workers(parts, roles), roles, columns
    return read_table(table.compute(), given, regressors)


def _read_partition(roles: Roles, partition: Table) -> Entries | None:
    return read_long(Columns(partition), roles) if len(partition) else None


def _read_on_workers(partitions: list[Any], roles: Roles) -> Entries:
    """Only numbers come back, beside each partition's distinct names and times."""
    import dask
    import pandas as pd

    read = dask.delayed(partial(_read_partition, roles))
    parts = [part for part in dask.compute(*map(read, partitions)) if part is not None]

    def stacked(columns: list[Any]) -> Any:
        return pd.concat(map(pd.Series, columns), ignore_index=True)

    def merged(tables: list[dict[Hashable, Any]], own: list[Any]) -> tuple[Entries, np.ndarray]:
        """The distinct rows of the tables, and their numbers for each partition's `own` numbers."""
        table = pd.DataFrame({name: stacked([t[name] for t in tables]) for name in tables[0]})
        distinct = read_long(Columns(table), Roles(tuple(table.columns)))
        sizes = np.cumsum([len(next(iter(t.values()))) for t in tables])
        numbers = np.split(distinct.series, sizes[:-1])
        return distinct, np.concatenate([new[old] for new, old in zip(numbers, own, strict=True)])

    entries, series = merged([part.ids for part in parts], [part.series for part in parts])
    if roles.time is not None:
        times = [{roles.time: part.times} for part in parts]
        distinct, entries.moments = merged(times, [part.moments for part in parts])
        entries.times = distinct.ids[roles.time]
    values = np.concatenate([part.values for part in parts])
    others = {name: stacked([part.others[name] for part in parts]) for name in parts[0].others}
    return replace(entries, series=series, values=values, others=others)
