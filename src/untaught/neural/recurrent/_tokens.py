"""Features that hold tokens, and the row of the embedding that stands for each token."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np

from untaught._checks.errors import ParameterError, warn
from untaught._tables import frames
from untaught._tables.arrays import as_floats
from untaught._tables.levels import level_array, read_table
from untaught.neural.recurrent.sequences import Sequences, SequencesLike, as_items, read_sequences
from untaught.storage.fields import Labels, List, Record, positions
from untaught.storage.schema import D

Categorical = bool | Sequence[Hashable] | None

MOST_TOKENS = 2**24  # their rows are numbered in float32
FEWEST_TO_DOUBT = 50  # tokens: in a short text, most words may well be new


@dataclass(frozen=True)
class Vocabulary:
    """Row 0 of the embedding is for unseen and missing tokens. Each feature's own rows follow."""

    columns: np.ndarray
    tokens: list[np.ndarray]

    @classmethod
    def of(cls, X: SequencesLike, categorical: Categorical) -> Self | None:
        """None if all features are numbers."""
        first: frames.Table = next(filter(len, items), []) if (items := as_items(X)) else X
        typed = [] if categorical is not None else _categories_by_type(first)
        if not (categorical or typed or (categorical is None and _has_text(first))):
            return None
        data = cls.read(X, may_be_empty=True)
        n_features = data.rows.shape[1]
        if categorical is None:
            typed = typed if data.listed else [0] * bool(typed)
            columns = [j for j in range(n_features) if j in typed or _is_text(data.rows[:, j])]
        else:
            columns = _declared(categorical, frames.column_names(data.named) or [], n_features)
        if not columns:
            return None
        found = read_table(data.rows[:, columns])
        vocabulary = cls(np.array(columns), [level_array(column.levels()) for column in found])
        if vocabulary.size > MOST_TOKENS:
            raise ValueError(f"X has over {MOST_TOKENS:,} different tokens.")
        return vocabulary

    @property
    def size(self) -> int:
        return 1 + sum(map(len, self.tokens))

    @property
    def sizes(self) -> dict[str, Any]:
        """For a `Layout`."""
        return {"n_token_inputs": len(self.columns), "n_tokens": self.size}

    @cached_property
    def _rows(self) -> list[dict[Hashable, int]]:
        starts = np.cumsum([1, *map(len, self.tokens)]).tolist()
        return [
            {token: row for row, token in enumerate(tokens.tolist(), start)}
            for tokens, start in zip(self.tokens, starts, strict=False)
        ]

    @cached_property
    def _tables(self) -> list[np.ndarray | None]:
        """For features of small whole ids, the row of id i at position i + 1, between two zeros."""
        tables: list[np.ndarray | None] = []
        for ids, index in zip(self.tokens, self._rows, strict=True):
            if (
                ids.dtype.kind == "i"
                and len(ids)
                and 0 <= ids.min() <= ids.max() < 16 * len(ids) + 2**16
            ):
                tables.append(table := np.zeros(ids.max() + 3, np.float32))
                table[ids + 1] = list(index.values())
            else:
                tables.append(None)
        return tables

    @staticmethod
    def read(X: SequencesLike, may_be_empty: bool) -> Sequences:
        """An empty sequence, such as a text of stop words, is read as one missing token."""

        def read_cells(item: frames.Table, _: str) -> np.ndarray:
            cells = _as_cells(item)
            is_empty = may_be_empty and cells.shape[-1:] == (0,)
            return np.full((*cells.shape[:-1], 1), None) if is_empty else cells

        return read_sequences(X, "X", read_cells)

    def encode(self, data: Sequences) -> Sequences:
        """From what `read` gave, finite steps of the numbers and then the tokens' rows."""
        cells, columns = data.rows, self.columns.tolist()
        others = [j for j in range(cells.shape[1]) if j not in columns]
        if others:
            numbers = cells.copy()
            numbers[:, columns] = 0
            data.rows = as_floats(numbers, "The steps of X", float)
        else:
            data.rows = np.empty(cells.shape)
        for k, j in enumerate(columns):
            data.rows[:, j] = self._look_up(k, cells[:, j])
        if others or cells.dtype.kind not in "iuU":
            if not others:
                data.rows[data.starts] = np.fmax(data.rows[data.starts], 0)
            data = data.trimmed()
            data.rows[:, columns] = np.fmax(data.rows[:, columns], 0)
            data.check_finite("X")
            data.rows = data.rows.take(others + columns, axis=1)
        return data

    def _look_up(self, k: int, cells: np.ndarray) -> np.ndarray:
        """The rows of the k-th feature's tokens, with NaN for a missing one."""
        if cells.dtype.kind == "i" and (table := self._tables[k]) is not None:
            rows = table.take(np.add(cells, 1, dtype=np.intp), mode="clip")
        else:
            rows = np.fromiter(map(self._rows[k].get, cells.tolist(), repeat(0)), "f4", len(cells))
        if cells.dtype.kind not in "iuU" and not rows.all():
            unknown = np.flatnonzero(rows == 0)
            rows[unknown[read_table(cells[unknown, None])[0].missing()]] = np.nan
        if len(rows) - np.count_nonzero(rows) > max(FEWEST_TO_DOUBT, len(rows) / 2):
            warn(f"Most tokens of X were not seen in the fit, such as {cells[rows == 0][0]!s:.40}.")
        return rows


VOCABULARY = Record(
    Vocabulary, columns=positions(D, "n_columns"), tokens=List(Labels(), "n_columns")
).where(lambda own, _: (np.diff(own.columns) > 0).all(), "must have distinct columns.")


def _as_cells(item: frames.Table) -> np.ndarray:
    """A string is a sequence of characters."""
    if type(item) is np.ndarray:
        return item
    if isinstance(item, str | list | tuple):
        return np.array(list(item), object)
    if frames.is_frame(item):
        return np.column_stack([frames.cells_of(c).astype(object) for c in frames.columns_of(item)])
    return frames.cells_of(item)


def _categories_by_type(item: frames.Table) -> list[int]:
    """The text and categorical columns of a DataFrame or series. Booleans are numbers."""
    columns = frames.columns_of(item) if frames.is_frame(item) else [item] * frames.is_series(item)
    return [
        j
        for j, column in enumerate(columns)
        if frames.declared_kind(column) == "category"
        and not any(isinstance(cell, bool | np.bool_) for cell in frames.cells_of(column))
    ]


def _has_text(item: frames.Table) -> bool:
    cells = _as_cells(item)
    return cells.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in cells.flat)


def _is_text(cells: np.ndarray) -> bool:
    """Whether most known cells are not numbers. A few such among numbers are a mistake."""
    (column,) = read_table(cells[:, None])
    counts = np.bincount(column.codes, minlength=len(column.cells))
    votes = [0 if cell is None else -1 if _is_number(cell) else 1 for cell in column.cells]
    return bool(counts @ votes > 0)


def _is_number(cell: object) -> bool:
    try:
        float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


def _declared(categorical: Categorical, names: list[Hashable], n_features: int) -> list[int]:
    if categorical is True:
        return list(range(n_features))
    places = {j: j for j in range(n_features)} | {name: j for j, name in enumerate(names)}
    if not isinstance(categorical, list | tuple) or any(c not in places for c in categorical):
        raise ParameterError(
            "categorical must be True, False, None or a list of features among "
            f"{names or list(places)}, not {categorical!r}."
        )
    return sorted({places[column] for column in categorical})
