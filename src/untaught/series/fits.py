"""The base of the fits of a batch, which hold a row of each of their arrays for each series."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from untaught._runtime.threads import threads_for


def threads_for_series(n_series: int, work: float) -> int:
    """Threads take whole series."""
    return 1 if n_series == 1 else min(threads_for(work), n_series)


def _take(part: Any, rows: np.ndarray) -> Any:
    if isinstance(part, list):
        return [part[i] for i in rows.tolist()]
    if isinstance(part, np.ndarray):
        return part[rows]
    return part.take(rows) if isinstance(part, BySeries) else part


def _join(parts: list[Any]) -> Any:
    if isinstance(first := parts[0], list):
        return [item for part in parts for item in part]
    if isinstance(first, np.ndarray):
        shape = np.max([part.shape for part in parts], axis=0)
        pads = [[(0, 0), *((0, short) for short in (shape - part.shape)[1:])] for part in parts]
        return np.concatenate(list(map(np.pad, parts, pads)))
    return first.join(parts) if isinstance(first, BySeries) else first


@dataclass(slots=True, eq=False)
class BySeries:
    """Arrays and lists are by series, with rows padded by zeros. Other fields hold for all."""

    def take(self, rows: np.ndarray) -> Self:
        """The fits of the series at these positions."""
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(self, **{f.name: _take(getattr(self, f.name), rows) for f in fields(self)})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The fits of several batches of the same model, end to end."""
        return cls(**{f.name: _join([getattr(one, f.name) for one in parts]) for f in fields(cls)})
