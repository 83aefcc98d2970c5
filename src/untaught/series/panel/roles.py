"""Which columns of a table name its series, and which hold times, values and regressors."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from untaught._tables import frames
from untaught._tables.frames import Table
from untaught._tables.levels import column_kinds
from untaught.series.time.labels import looks_like_times, read_labels
from untaught.series.time.text import YEARS

CONVENTION = ("unique_id", "ds", "y")
MOST_KEY_COLUMNS = 6  # of integers, among which a key is looked for
# The share of all pairs of a series and a time that have a row, if integers are to be a key. Two
# columns of counts in a wide table seldom come near the first; the second is for repeated dates.
UNDATED_FILL, DATED_FILL = 0.5, 0.1

Numbering = tuple[np.ndarray, np.ndarray]  # each row's number, and the first row of each number


@dataclass(frozen=True)
class Roles:
    """Labels of columns. A wide table has no `ids`, and no `value`."""

    ids: tuple[Hashable, ...] = ()
    time: Hashable = None
    value: Hashable = None


class Columns:
    """A table's columns by name, with the levels of a pandas index among them."""

    def __init__(self, table: Table) -> None:
        if frames.is_series(table):
            table = table.to_frame("value" if table.name is None else table.name)
        self.table, self.library = table, frames.library_of(table)
        self.levels = frames.index_levels(table)
        self.names = [*self.levels, *(frames.column_names(table) or [])]
        if len(set(self.names)) < len(self.names):
            raise ValueError("The table's columns and index levels must have different names.")
        self._numberings: dict[tuple[Hashable, ...], Numbering] = {}
        self._gaps: dict[Hashable, int] = {}  # the first row without a value

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: Hashable) -> Any:
        return self.levels[name] if name in self.levels else self.table[name]

    @cached_property
    def kinds(self) -> dict[Hashable, str]:
        """Each column's: "number", "time", "flag" or "text"."""
        kinds = ["category"] * len(self.levels) + column_kinds(
            frames.take_rows(self.table, np.s_[:99])
        )
        return {
            name: kind if kind == "number" else self._kind(name)
            for name, kind in zip(self.names, kinds, strict=True)
        }

    def _kind(self, name: Hashable) -> str:
        head = self[name][:1]
        if name in self.levels and head.dtype.kind in "iuf":
            return "number"
        if read_labels(head).clock is not None:
            return "time"
        return "flag" if "bool" in str(frames.type_of(head)).lower() else "text"

    def require(self, roles: Roles) -> None:
        given = [("id_column", name) for name in roles.ids]
        for role, name in [*given, ("time_column", roles.time), ("value_column", roles.value)]:
            if name is not None and name not in self.names:
                raise ValueError(f"The table has no {role} {name!r}, only {self.names!r:.500}.")

    def numbering(self, *names: Hashable) -> Numbering:
        """Numbers for the distinct rows of these columns, in order of appearance."""
        if names not in self._numberings:
            if len(names) == 1:
                codes, firsts = frames.numbered(self[names[0]])
                if codes.min() < 0:
                    self._gaps[names[0]] = int(codes.argmin())
                numbering = renumbered(codes + 1) if names[0] in self._gaps else (codes, firsts)
            else:
                (left, _), (right, firsts) = self.numbering(*names[:-1]), self.numbering(names[-1])
                numbering = renumbered(left.astype(np.int64) * len(firsts) + right)
            self._numberings[names] = numbering
        return self._numberings[names]

    def gaps(self, name: Hashable) -> np.ndarray | None:
        """A mask of the rows in which a column has no value, if there are any."""
        codes = self.numbering(name)[0]
        return codes == codes[self._gaps[name]] if name in self._gaps else None

    def key(self, *names: Hashable) -> Numbering:
        """The `numbering` of columns that must be complete."""
        numbering = self.numbering(*names)
        for name in self._gaps.keys() & names:
            raise ValueError(f"Column {name!r} has a missing value at row {self._gaps[name]}.")
        return numbering

    def count(self, *names: Hashable) -> int:
        """The distinct rows of these columns."""
        return len(self.numbering(*names)[1]) if names else 1

    def is_whole(self, name: Hashable) -> bool:
        """Whether a column holds whole numbers that repeat, as one of a key does."""
        if self.kinds[name] != "number" or (frames.to_array(self[name][:999], "") % 1 != 0).any():
            return False
        return self.count(name) < len(self)


def renumbered(keys: np.ndarray) -> Numbering:
    """Numbers for integers that are not negative, in order of appearance."""
    if keys.max() >= 4 * len(keys):
        keys = np.unique(keys, return_inverse=True)[1]
    firsts = np.full(keys.max() + 1, len(keys))
    np.minimum.at(firsts, keys, np.arange(len(keys)))
    firsts = np.sort(firsts[firsts < len(keys)])
    numbers = np.empty(keys.max() + 1, np.int32)
    numbers[keys[firsts]] = np.arange(len(firsts))
    return numbers[keys], firsts


def _the_one(role: str, found: Sequence[Hashable], columns: Columns) -> Hashable:
    if len(found) != 1:
        raise ValueError(
            f"Cannot tell the {role} of this long table, whose columns are {columns.names!r:.500}. "
            "Name them with id_column, time_column and value_column."
        )
    return found[0]


def _says_id(name: Hashable) -> bool:
    return str(name).lower().rpartition("_")[2] == "id"


def _integer_key(columns: Columns, free: list[Hashable], time: Hashable) -> list[Hashable]:
    """The integer columns that, with the time if it is known, tell the rows apart; or none."""
    known, least = ([], UNDATED_FILL) if time is None else ([time], DATED_FILL)
    whole = [name for name in free[:MOST_KEY_COLUMNS] if columns.is_whole(name)]
    for size in range(2 - len(known), min(4 - len(known), len(free))):
        fills = {
            names: len(columns) / columns.count(*names[:-1], *known) / columns.count(names[-1])
            for names in combinations(whole, size)
            if columns.count(*names, *known) == len(columns)
        }
        if fills and max(fills.values()) >= least:
            return list(max(fills, key=fills.__getitem__))
    return []


def _without_regressors(columns: Columns, ids: list[Hashable], time: Hashable) -> list[Hashable]:
    """Text that changes within a series is a regressor. Text that does not is part of its name."""
    for name in ids[::-1] if len(ids) > 1 and time is not None else ():
        others = [other for other in ids if other != name]
        splits = others and columns.count(*others) < columns.count(*ids)
        if splits and columns.count(*others, time) == len(columns):
            ids = others
    return ids


def _text_key(columns: Columns, free: list[Hashable], time: Hashable) -> list[Hashable]:
    """Text and columns that are called ids, unless each row is different and the times are too."""
    keys = [n for n in free if columns.kinds[n] == "text" or (_says_id(n) and columns.is_whole(n))]
    repeating = [name for name in keys if columns.count(name) < len(columns)]
    if repeating or time is None or columns.count(time) == len(columns):
        return _without_regressors(columns, repeating, time)
    return keys


def _counts_time(columns: Columns, ids: list[Hashable], name: Hashable) -> bool:
    return columns.count(*ids, name) == len(columns) and looks_like_times(columns[name])


def _is_year(columns: Columns, name: Hashable) -> bool:
    """Whether text holds years, as the labels of a melted table's columns do."""
    texts = frames.to_list(frames.series_rows(columns[name], columns.numbering(name)[1]))
    return all(str(text).isdecimal() and int(text) in YEARS for text in texts)


def _last_level(columns: Columns, levels: list[Hashable]) -> Hashable:
    """The times in an index with these levels of numbers, unless years come before the last."""
    if len(levels) > 1 and all(int(n) in YEARS for n in columns[levels[-2]].dropna().unique()):
        raise ValueError(
            f"The index levels {levels[-2:]} may together be the time. If so, make dates of them; "
            f"and if not, pass time_column={levels[-1]!r}."
        )
    return _the_one("time_column", levels[-1:], columns)


def find_roles(columns: Columns, given: Roles, regressors: Sequence[Hashable] = ()) -> Roles:
    """Complete the `given` roles. `regressors` are names that cannot be the values'."""
    ids, time, value = list(given.ids), given.time, given.value

    def free(*kinds: str) -> list[Hashable]:
        taken = {*ids, time, value}
        return [n for n in columns.names if n not in taken and columns.kinds[n] in kinds]

    if set(CONVENTION[:2]) <= set(columns.names):
        ids, time = ids or [CONVENTION[0]], CONVENTION[1] if time is None else time
        value = CONVENTION[2] if value is None and CONVENTION[2] in columns.names else value
    if time is None and (dated := free("time")):
        time = _the_one("time_column", [n for n in dated if n in columns.levels] or dated, columns)
    if len(columns.levels) > 1:
        if time is None:
            time = _last_level(columns, [name for name in free("number") if name in columns.levels])
        ids = ids or [name for name in columns.levels if name != time]
    ids = ids or _text_key(columns, free("text", "number"), time)
    if time is None and not given.ids and len(ids) > 1 and columns.count(*ids) == len(columns):
        time = _the_one("time_column", [n for n in ids if _is_year(columns, n)], columns)
        ids.remove(time)
    if not ids and (time is None or columns.count(time) < len(columns)):
        key = _integer_key(columns, free("number"), time)
        if key and time is None:
            counting = [name for name in key if looks_like_times(columns[name])]
            time = _the_one("time_column", counting, columns)
        ids = [name for name in key if name != time]
    if not ids and value is None and (time is None or columns.count(time) == len(columns)):
        return Roles(time=_wide_time(columns) if time is None else time)
    ids = ids or [_the_one("id_column", [], columns)]
    if time is None and len(others := free("number", "text")) > (value is None):
        first = next((name for name in others if _counts_time(columns, ids, name)), None)
        time = _the_one("time_column", [] if first is None else [first], columns)
    if value is None:
        numbers = free("number") or free("text", "flag")
        value = _the_one(
            "value_column", [n for n in numbers if n not in regressors] or numbers, columns
        )
    return Roles(tuple(ids), time, value)


def _wide_time(columns: Columns) -> Hashable:
    """A wide table's times are its index, or a first column of integers that count along a grid."""
    if (first := columns.names[0]) in columns.levels:
        return first
    if len(columns.names) == 1 or columns.kinds[first] != "number":
        return None
    counts = frames.to_array(columns[first], "")
    is_rising = (np.diff(counts) > 0).all() and not (counts % 1).any()
    return first if is_rising and looks_like_times(columns[first]) else None
