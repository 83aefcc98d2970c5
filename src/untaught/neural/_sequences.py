"""Sequences as users bring them, turned into one table of steps and the place of each in it."""

from collections.abc import Iterator, ValuesView
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from untaught.backend._arrays import as_floats, check_finite, column_names, is_from
from untaught.backend._rnn_layout import even_table


@dataclass(slots=True)
class Sequences:
    """Sequence e is `lengths[e]` rows from `starts[e]` on. They may overlap."""

    rows: np.ndarray  # (steps of all sequences, features)
    table: np.ndarray  # int64 rows: the sequences' numbers, longest first; starts; lengths
    longest: int
    listed: bool = False  # they came one by one, and per-step results go back that way

    @classmethod
    def at(cls, rows: np.ndarray, starts: np.ndarray, lengths: np.ndarray | int) -> Self:
        table = np.empty((3, len(starts)), np.int64)
        table[1], table[2] = starts, lengths
        table[0] = np.argsort(-table[2], kind="stable")
        return cls(rows, table, int(table[2, table[0, 0]]))

    def __len__(self) -> int:
        return self.table.shape[1]

    @property
    def starts(self) -> np.ndarray:
        return self.table[1]

    @property
    def lengths(self) -> np.ndarray:
        return self.table[2]

    def arrange(self, per_step: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """Cut a result for each row into sequences, in the form in which these came."""
        if self.listed:
            return np.split(per_step, self.starts[1:])
        return per_step.reshape(len(self), self.longest, *per_step.shape[1:])

    def windows(self, size: int) -> "Sequences":
        """Cover each longer sequence by windows of `size` steps, with up to `size` before each."""
        if self.longest <= size:
            return self
        counts = -(-self.lengths // size)
        owner = np.repeat(np.arange(len(self)), counts)
        rank = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        whole = self.lengths[owner]
        ends = np.minimum(whole, size) + rank * (whole - size) // np.maximum(counts[owner] - 1, 1)
        lengths = np.minimum(ends, 2 * size)
        return Sequences.at(self.rows, self.starts[owner] + ends - lengths, lengths)


_small_table = lru_cache(maxsize=8)(even_table)  # making one is a fifth of a small prediction


def _is_array_like(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or len(getattr(item, "shape", ())) > 0


def gathered(data: Any) -> Any:
    """A generator or the values of a dictionary as a list; anything else as it is."""
    return list(data) if isinstance(data, Iterator | ValuesView) else data


def as_items(data: Any) -> list[Any] | None:
    """The sequences of a container that holds them one by one; None for a block of numbers."""
    if isinstance(data, list | tuple):
        if not all(map(_is_array_like, data)):
            return None
        nested = all(type(item) in (list, tuple) and len(item) == len(data[0]) for item in data)
        return None if nested else list(data)
    if is_from(data, "polars", "Series"):
        return [item.to_numpy() for item in data] if data.dtype.is_nested() else None
    if getattr(data, "ndim", 0) == 1 and data.dtype == object:
        return as_items([np.asarray(item) if type(item) is list else item for item in data])
    return None


def read_sequences(data: Any, name: str) -> tuple[Sequences, Any]:
    """Return finite sequences, and the first one if it is a table with named columns."""
    is_block = type(data) is np.ndarray and data.ndim > 1
    items = None if is_block else as_items(data := gathered(data))
    named = next(filter(_has_names, items), None) if items else None
    sequences = _read_block(data, name) if items is None else _read_items(items, name, named)
    try:
        check_finite(sequences.rows, name)
    except ValueError:
        row = np.isfinite(sequences.rows).all(axis=1).argmin()
        e = np.searchsorted(sequences.starts, row, "right") - 1
        steps = sequences.rows[sequences.starts[e] :][: sequences.lengths[e]]
        check_finite(steps, f"Sequence {e} of {name}", column_names(named))
    return sequences, named


def _has_names(item: Any) -> bool:
    return type(item) is not np.ndarray and bool(column_names(item))


def _read_block(data: Any, name: str) -> Sequences:
    values = as_floats(data, name)
    if values.ndim not in (2, 3) or values.size == 0:
        raise ValueError(
            f"{name} must be sequences: an array (sequences, steps, features) or (sequences, "
            f"steps), or a list of arrays, and not empty. Its shape is {values.shape}. For one "
            f"sequence pass [{name}]; to continue a series use RNNForecaster."
        )
    n_sequences, n_steps = values.shape[:2]
    table = (_small_table if n_sequences <= 64 else even_table)(n_sequences, n_steps)
    return Sequences(values.reshape(n_sequences * n_steps, -1), table, n_steps)


def _bare(item: Any) -> Any:
    """A pandas table of plain numbers as an array: asking for its types costs ten times more."""
    if type(item) is not np.ndarray and is_from(item, "pandas", "DataFrame"):
        values = item.to_numpy()
        return values if values.dtype.kind in "biuf" else item
    return item


def _read_items(items: list[Any], name: str, named: Any) -> Sequences:
    columns, parts = column_names(named), []
    for e, item in enumerate(items):
        values = as_floats(_bare(item), f"Sequence {e} of {name}")
        if values.ndim not in (1, 2) or values.size == 0:
            raise ValueError(
                f"Sequence {e} of {name} must have the shape (steps,) or (steps, features), and "
                f"not be empty, but its shape is {values.shape}."
            )
        parts.append(values.reshape(len(values), -1))
        if parts[-1].shape[1] != parts[0].shape[1]:
            raise ValueError(
                f"Sequence {e} of {name} has {parts[-1].shape[1]} features, but sequence 0 has "
                f"{parts[0].shape[1]}. Steps go along the first axis."
            )
        if columns and (own := column_names(item)) not in (None, columns):
            raise ValueError(
                f"Sequence {e} of {name} has the columns {own}, but an earlier one has {columns}."
            )
    if len(parts) == 1:
        sequences = Sequences(parts[0], _small_table(1, len(parts[0])), len(parts[0]))
    else:
        lengths = np.array([len(part) for part in parts])
        sequences = Sequences.at(np.concatenate(parts), np.cumsum(lengths) - lengths, lengths)
    sequences.listed = True
    return sequences
