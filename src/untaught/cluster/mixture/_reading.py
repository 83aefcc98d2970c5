"""A table's columns sorted into numbers and categories, and read into the rows that EM works on."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from untaught._checks.errors import ParameterError
from untaught._tables import frames
from untaught._tables.arrays import FLOAT64, as_matrix, as_weights, listed
from untaught._tables.frames import Table, column_names
from untaught._tables.levels import Column, column_kinds, read_table
from untaught._tables.rows import Block, Rows
from untaught._tables.suppliers import is_streamed, open_stream
from untaught.cluster.mixture._categorical_kind import PackedTable
from untaught.cluster.mixture._level_counts import LevelCount, count_levels, levels_of, merged
from untaught.cluster.mixture._passes import Place, joined

HEAD = 256  # rows that are enough to tell most columns from those of two values, and from ids
ID_REPEATS = 7  # whole numbers that never repeat, where chance would repeat so many, are an id
DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d\b")

Positions = np.ndarray | None  # of some columns; None for all


def columns_at(table: Table, positions: Positions) -> Table:
    if frames.is_sparse(table):
        table = table.toarray()
    if positions is None or (frames.is_frame(table) and len(positions) == table.shape[1]):
        return table
    cells = table if frames.is_frame(table) and column_names(table) else frames.cells_of(table)
    return frames.take_rows(cells, slice(None), positions)


def read_numbers(table: Table, positions: np.ndarray) -> np.ndarray:
    return as_matrix(columns_at(table, positions), "X", FLOAT64, gaps=True, any_order=True)


def stored_table(X: Table) -> Table:
    """A table in memory that has a shape, with its cells as the user stores them."""
    table = X if frames.is_sparse(X) or column_names(X) else frames.cells_of(X)
    if len(table.shape) != 2 or not min(table.shape):
        read_table(columns_at(X, None))  # for its explanation
    return table


def stored_rows(X: Table, sample_weight: ArrayLike | None) -> Rows:
    if is_streamed(X):
        return open_stream(X, sample_weight)
    return Block(table := stored_table(X), as_weights(sample_weight, table.shape[0]))


def sort_columns(
    X: Table, stored: Rows, names: list[Hashable], declared: list[int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the numeric columns, and of the categorical ones, some so `declared`."""
    kinds = np.array(column_kinds(X if stored.resident is None else stored.resident.values), object)
    kinds[declared or []] = "category"
    if dates := [names[j] for j in np.flatnonzero(kinds == "time")]:
        raise ValueError(_about_dates(dates))
    is_numeric = kinds == "number"
    if len(numeric := np.flatnonzero(is_numeric)):
        surveys = list(stored.each(partial(_survey, numeric)))
        ends = np.vstack([survey.ends for survey in surveys])
        varied = _has_third_value(ends) | np.any([survey.varied for survey in surveys], axis=0)
        if empty := [names[j] for j in numeric[~varied & np.isnan(ends).all(axis=0)]]:
            raise ValueError(_about_empty(empty))
        if ids := [names[j] for j in numeric[surveys[0].ids]]:
            raise ValueError(
                f"Every row has a whole number of its own in {listed(ids)}, as with an id. Drop an "
                "id, or make it the index. Rescale a measurement, and it will be accepted."
            )
        is_numeric[numeric] = varied | (declared is not None)
    return np.flatnonzero(is_numeric), np.flatnonzero(~is_numeric)


def listed_positions(categorical: Iterable[Hashable], names: list[Hashable]) -> list[int]:
    if isinstance(categorical, str) or not isinstance(categorical, Iterable):
        raise ParameterError(f"categorical must be a list of columns, not {categorical!r}.")
    positions = []
    for column in categorical:
        is_flag = isinstance(column, bool | np.bool_)
        if not is_flag and column in names:
            positions.append(names.index(column))
        elif not is_flag and isinstance(column, Integral) and -len(names) <= column < len(names):
            positions.append(int(column) % len(names))
        else:
            raise ValueError(
                f"categorical lists {column!r}, which is no column's name or position."
            )
    return positions


def _about_empty(names: Sequence[Hashable]) -> str:
    return f"X has only missing values in {listed(names)}: drop what is empty."


def _about_dates(names: Sequence[Hashable]) -> str:
    return (
        f"X has dates or times in {listed(names)}. Drop them, turn them into numbers such as an "
        "age, or list them in `categorical`."
    )


class _Survey(NamedTuple):
    """One block's numeric columns."""

    varied: np.ndarray  # whether each has three or more values
    ends: np.ndarray  # two rows: the least and the greatest value of those that do not
    ids: np.ndarray  # whether each looks like an id


def _survey(positions: np.ndarray, block: Block) -> _Survey:
    values = read_numbers(block.values, positions)
    values = values if block.weights is None else values[block.weights > 0]
    head, ids = values[:HEAD], np.zeros(len(positions), bool)
    varied, ends = _has_third_value(head), np.full((2, len(positions)), np.nan)
    if not varied.all():
        rest = values[:, ~varied]
        ends[:, ~varied], varied[~varied] = _ends(rest), _has_third_value(rest)
    if block.weights is None:  # in a table of counts, any column may have each value once
        distinct = (np.diff(np.sort(head, axis=0), axis=0) >= 1).all(axis=0)
        for j in np.flatnonzero(varied & distinct & (head % 1 == 0).all(axis=0)):
            repeats = len(values) ** 2 / 2 / np.ptp(column := values[:, j])
            ids[j] = repeats >= ID_REPEATS and len(np.unique(column)) == len(column)
    return _Survey(varied, ends, ids)


def _ends(values: np.ndarray) -> list[np.ndarray]:
    return [extreme.reduce(values, initial=np.nan) for extreme in (np.fmin, np.fmax)]


def _has_third_value(values: np.ndarray) -> np.ndarray:
    least, greatest = _ends(values)
    return np.logical_or.reduce((least < values) & (values < greatest))


class Coded(NamedTuple):
    """A table with categorical columns, whose rows hold any numbers and then the joint codes."""

    rows: Rows
    places: Sequence[Place | None]
    table: PackedTable
    levels: list[list[Any]]
    n_missing: int


def read_coded(
    stored: Rows,
    names: list[Hashable],
    categorical: Positions = None,
    numeric: Positions = None,
    declared: Sequence[int] = (),
) -> Coded:
    """If some columns are picked as `categorical`, only those `declared` so may be dates."""
    positions = range(len(names)) if categorical is None else categorical.tolist()
    if block := stored.resident:
        columns = read_table(columns_at(block.values, categorical))
        counts: Iterable[list[LevelCount]] = [count_levels(columns, block.weights)]
    else:
        counts = stored.each(partial(_count, categorical))
    totals, own_names = merged(counts), [names[j] for j in positions]
    trusted = [total.declared or j in declared for total, j in zip(totals, positions, strict=True)]
    if categorical is not None:
        _refuse_dates_and_empty(totals, own_names, trusted)
    levels = levels_of(totals, own_names, trusted)
    gaps, n_missing = [t.has_gaps for t in totals], sum(t.n_missing for t in totals)
    table = PackedTable(list(map(len, levels)), gaps, stored.n_samples)
    code = partial(_code, table, levels, categorical, numeric)
    rows = code(block, columns) if block else stored.apply(code).kept()
    parts = [np.empty((0, len(table.sizes)), np.uint16)]
    places = joined(parts if numeric is None else [np.empty((0, len(numeric))), *parts])[1]
    return Coded(rows, places, table, levels, n_missing)


def _refuse_dates_and_empty(
    totals: list[LevelCount], names: list[Hashable], trusted: list[bool]
) -> None:
    if empty := [name for name, total in zip(names, totals, strict=True) if not total.levels]:
        raise ValueError(_about_empty(empty))
    if dates := [
        name
        for name, total, known in zip(names, totals, trusted, strict=True)
        if not known and all(isinstance(level, str) and DATE.match(level) for level in total.levels)
    ]:
        raise ValueError(_about_dates(dates))


def _count(categorical: Positions, block: Block) -> list[LevelCount]:
    return count_levels(read_table(columns_at(block.values, categorical)), block.weights)


def _code(
    table: PackedTable,
    levels: list[list[Any]],
    categorical: Positions,
    numeric: Positions,
    block: Block,
    columns: list[Column] | None = None,
) -> Block:
    columns = columns or read_table(columns_at(block.values, categorical))
    codes = table.pack(columns, list(map(Column.positions, columns, levels)))
    parts = [codes] if numeric is None else [read_numbers(block.values, numeric), codes]
    return Block(joined(parts)[0], block.weights)
