"""Sequences as users bring them, turned into one table of steps and the place of each in it."""

from collections.abc import Callable, Iterator, ValuesView
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np

from untaught._tables.arrays import as_floats, check_finite
from untaught._tables.frames import Table, column_names, is_series

SequencesLike: TypeAlias = Any  # an array or table of them, or any container of them one by one
Reader = Callable[[Table, str], np.ndarray]


@dataclass(slots=True)
class Sequences:
    """Sequence e is `lengths[e]` rows from `starts[e]` on. They may overlap."""

    rows: np.ndarray  # (steps of all sequences, features)
    table: np.ndarray  # int64 rows: the sequences' numbers, longest first; starts; lengths
    longest: int
    listed: bool = False  # they came one by one, and per-step results go back that way
    named: Table = None  # the first of them that is a table with named columns
    padded_lengths: np.ndarray | None = None  # those that they came with, if they were cut since

    @classmethod
    def at(cls, rows: np.ndarray, starts: np.ndarray, lengths: np.ndarray | int) -> Self:
        table = np.empty((3, len(starts)), np.int64)
        table[1], table[2] = starts, lengths
        table[0] = np.argsort(-table[2], kind="stable")
        return cls(rows, table, int(table[2, table[0, 0]]))

    @classmethod
    def joined(cls, rows: np.ndarray, lengths: np.ndarray) -> Self:
        """Sequences that follow one another, as the methods that change them assume."""
        return cls.at(rows, np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return self.table.shape[1]

    @property
    def starts(self) -> np.ndarray:
        return self.table[1]

    @property
    def lengths(self) -> np.ndarray:
        return self.table[2]

    def fits(self, lengths: np.ndarray | int) -> np.ndarray:
        """Whether each sequence has that length, with its padding or without."""
        return (self.lengths == lengths) | (self.padded_lengths == lengths)

    def cut(self, lengths: np.ndarray) -> "Sequences":
        """The first so many steps of each. Those that keep none are left out."""
        if (lengths == self.lengths).all():
            return self
        rows = self.rows[_places(self.lengths) < np.repeat(lengths, self.lengths)]
        shorter = Sequences.joined(rows, lengths[lengths > 0])
        return replace(shorter, listed=self.listed, named=self.named, padded_lengths=self.lengths)

    def trimmed(self) -> "Sequences":
        """Without their padding: the steps at the end that are all NaN."""
        if not np.isnan(self.rows[self.starts + self.lengths - 1, 0]).any():
            return self
        ends = np.where(np.isnan(self.rows).all(axis=1), 0, _places(self.lengths) + 1)
        lengths = np.maximum.reduceat(ends, self.starts)
        if not lengths.all():
            raise ValueError(f"Sequence {lengths.argmin()} of X is empty: all of it is NaN.")
        return self.cut(lengths)

    def checked(self, name: str) -> "Sequences":
        """Trimmed, and then known to be finite."""
        (trimmed := self.trimmed()).check_finite(name)
        return trimmed

    def grouped(self, size: int) -> "Sequences":
        """With `size` points in each step. The first point is repeated to fill the first step."""
        if size == 1:
            return self
        counts = -(-self.lengths // size)
        spare, padded = counts * size - self.lengths, counts * size
        places = np.maximum(_places(padded) - np.repeat(spare, padded), 0)
        rows = self.rows.take(np.repeat(self.starts, padded) + places, axis=0)
        return Sequences.joined(rows.reshape(len(rows) // size, -1), counts)

    def warped(self, shifts: np.ndarray) -> "Sequences":
        """A copy of all for each shift, which moves its middle so many points but not its ends."""
        places = _places(self.lengths)
        room = np.minimum(places, np.repeat(self.lengths - 1, self.lengths) - places) // 3
        moves = np.clip(shifts[:, None], -room, room)
        rows = self.rows.take((np.arange(len(places)) + moves).ravel(), axis=0)
        return Sequences.joined(rows, np.tile(self.lengths, len(shifts)))

    def check_finite(self, name: str) -> None:
        try:
            check_finite(self.rows, name)
        except ValueError:
            row = np.isfinite(self.rows).all(axis=1).argmin()
            e = np.searchsorted(self.starts, row, "right") - 1
            steps = self.rows[self.starts[e] :][: self.lengths[e]]
            check_finite(steps, f"Sequence {e} of {name}", column_names(self.named))

    def arrange(self, per_step: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """Cut a result for each row into sequences, in the form in which these came.

        Their padding gets NaN, or if the results are not floats is masked.
        """
        if (given := self.padded_lengths) is not None:
            kind = np.full if per_step.dtype.kind == "f" else _masked
            whole = kind((given.sum(), *per_step.shape[1:]), np.nan, per_step.dtype)
            whole[_places(given) < np.repeat(self.lengths, given)] = per_step
            return replace(Sequences.joined(whole, given), listed=self.listed).arrange(whole)
        if self.listed:
            return [per_step[a:b] for a, b in pairwise([*self.starts.tolist(), None])]
        return per_step.reshape(len(self), self.longest, *per_step.shape[1:])

    def windows(self, size: int) -> "Sequences":
        """Cover each longer sequence by windows of `size` steps, with up to `size` before each."""
        if self.longest <= size:
            return self
        counts = -(-self.lengths // size)
        owner = np.repeat(np.arange(len(self)), counts)
        rank = _places(counts)
        whole = self.lengths[owner]
        ends = np.minimum(whole, size) + rank * (whole - size) // np.maximum(counts[owner] - 1, 1)
        lengths = np.minimum(ends, 2 * size)
        return Sequences.at(self.rows, self.starts[owner] + ends - lengths, lengths)


def _places(lengths: np.ndarray) -> np.ndarray:
    """Each step's position within its own sequence."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _masked(shape: tuple[int, ...], _: float, dtype: np.dtype) -> np.ndarray:
    return np.ma.masked_array(np.zeros(shape, dtype), True)


def even_table(n_sequences: int, n_steps: int) -> np.ndarray:
    """The `table` of sequences of one length."""
    table = np.empty((3, n_sequences), np.int64)
    table[0], table[2] = np.arange(n_sequences), n_steps
    np.multiply(table[0], n_steps, out=table[1])
    return table


_small_table = lru_cache(maxsize=8)(even_table)  # making one is a fifth of a small prediction


def _is_array_like(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or len(getattr(item, "shape", ())) > 0


def _are_plain(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether all are NumPy's own arrays, with one or with two axes."""
    return set(map(type, items)) == {np.ndarray} and {item.ndim for item in items} in ({1}, {2})


def gathered(data: SequencesLike) -> SequencesLike:
    """A generator or the values of a dictionary as a list; anything else as it is."""
    return list(data) if isinstance(data, Iterator | ValuesView) else data


def as_items(data: SequencesLike) -> list[Any] | None:
    """The sequences of a container that holds them one by one; None for a block of numbers."""
    if isinstance(data, list | tuple):
        if _are_plain(data):
            return list(data)
        if not all(map(_is_array_like, data)):
            return list(data) if all(isinstance(item, str) for item in data) else None
        nested = all(type(item) in (list, tuple) and len(item) == len(data[0]) for item in data)
        return None if nested else list(data)
    cells = np.asarray(data) if is_series(data) else data
    if type(cells) is np.ndarray and cells.ndim == 1 and cells.dtype.kind in "OUT":
        return as_items([_unnested(item) for item in cells])
    return None


def _unnested(item: Any) -> Any:
    """A list, or the array of rows that polars and Arrow make of one, as a plain array."""
    of_objects = type(item) is np.ndarray and item.dtype == object and item.ndim == 1
    if of_objects and len(item) and type(item[0]) is np.ndarray:
        return np.stack(list(item))
    return np.asarray(item) if type(item) is list else item


def read_sequences(data: SequencesLike, name: str, read: Reader = as_floats) -> Sequences:
    """Their values are yet to be checked."""
    if (type(data) is np.ndarray and data.ndim > 1) or not (
        items := as_items(data := gathered(data))
    ):
        return _read_block(data, name, read)
    rows, named = _joined_at_once(items) if read is as_floats else None, None
    if rows is None:
        named = next(filter(_has_names, items), None)
        rows = np.concatenate(items := _read_items(items, name, column_names(named), read))
    if len(items) == 1:
        return Sequences(rows, _small_table(1, len(rows)), len(rows), True, named)
    sequences = Sequences.joined(rows, np.fromiter(map(len, items), np.int64, len(items)))
    sequences.listed, sequences.named = True, named
    return sequences


def _joined_at_once(items: list[Any]) -> np.ndarray | None:
    """The rows of plain arrays of numbers that fit together. Others need a look at each."""
    if not _are_plain(items) or not all(map(len, items)):
        return None
    with suppress(TypeError, ValueError):
        rows = np.concatenate(items) if len(items) > 1 else items[0]
        if rows.dtype.kind in "biuf" and rows.size:
            return as_floats(rows, "X").reshape(len(rows), -1)
    return None


def _has_names(item: Any) -> bool:
    return type(item) is not np.ndarray and bool(column_names(item))


def _read_block(data: Table, name: str, read: Reader) -> Sequences:
    values = read(data, name)
    if values.ndim not in (2, 3) or values.size == 0:
        raise ValueError(
            f"{name} must be sequences: an array (sequences, steps, features) or (sequences, "
            f"steps), or a list of arrays, and not empty. Its shape is {values.shape}. For one "
            f"sequence pass [{name}]; to continue a series use RNNForecaster."
        )
    n_sequences, n_steps = values.shape[0], values.shape[1]
    table = (_small_table if n_sequences <= 64 else even_table)(n_sequences, n_steps)
    named = data[0] if values.ndim == 3 and values is not data and _has_names(data[0]) else None
    return Sequences(values.reshape(n_sequences * n_steps, -1), table, n_steps, False, named)


def _read_items(
    items: list[Any], name: str, columns: list[Any] | None, read: Reader
) -> list[np.ndarray]:
    parts = []
    for e, item in enumerate(items):
        values = read(item, f"Sequence {e} of {name}")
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
    return parts
