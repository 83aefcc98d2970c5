"""The rows that a reducer finds most unusual, and the columns responsible."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from untaught._base.report import table
from untaught._checks.parameters import check_integer, check_real
from untaught._tables.frames import Table, new_frame, row_labels

BLAME = 0.8  # the columns responsible are the fewest that hold this share of a row's score
SHOWN_COLUMNS = 3


def worst_rows(scores: np.ndarray, top: int | float) -> np.ndarray:
    """The positions of the largest scores, from the worst down. In a tie the earlier row wins."""
    scores = np.fmax(scores, -1)  # a row without values comes last
    if isinstance(top, float | np.floating):
        share = check_real("top, as a share of the rows,", top, above=0, at_most=1)
        top = max(1, math.ceil(round(share * len(scores), 9)))
    count = min(check_integer("top", top, 1, 2**63), len(scores))
    rows = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return rows[np.argsort(-scores[rows], kind="stable")[:count]]


@dataclass(frozen=True, repr=False, eq=False)
class Anomalies:
    """What `anomalies` returns. Every attribute has an entry for each row, from the worst down.

    Attributes
    ----------
    rows : ndarray of int
        Positions in the data, counted from 0.
    labels : list
        Their labels in a pandas index; otherwise the positions again.
    scores : ndarray
        What the rows are ranked by.
    errors : ndarray
        The mean squared error of each row: its ``reconstruction_error(X, scaled=True)``.
    columns : list of list of str
        The fewest columns that hold 80% of the row's score, from the worst down.
    shares : list of ndarray
        The share of the row's score in each of those columns.
    """

    rows: np.ndarray
    labels: list[Any]
    scores: np.ndarray
    errors: np.ndarray
    columns: list[list[str]]
    shares: list[np.ndarray]

    @classmethod
    def of(
        cls,
        X: Table,
        rows: np.ndarray,
        scores: np.ndarray,
        errors: np.ndarray,
        cells: np.ndarray,
        names: list[str],
    ) -> Self:
        """Apportion each row's score among its `cells`."""
        labels = row_labels(X, rows)
        order = np.argsort(-cells, axis=1, kind="stable")
        ranked = np.take_along_axis(cells, order, axis=1).astype(np.float64)
        totals = ranked.sum(axis=1, keepdims=True)
        counts = (ranked.cumsum(axis=1) - ranked < BLAME * totals).sum(axis=1)
        columns = [[names[j] for j in row[:n]] for row, n in zip(order, counts, strict=True)]
        shares = [row[:n] / total for row, n, total in zip(ranked, counts, totals, strict=True)]
        return cls(rows, labels.tolist(), scores, errors, columns, shares)

    def __len__(self) -> int:
        return len(self.rows)

    def to_frame(self) -> Table:
        """Return a pandas DataFrame with the `labels` as its index."""
        fields = {"row": self.rows, "score": self.scores, "error": self.errors}
        return new_frame(
            {**fields, "columns": self.columns, "shares": self.shares}, index=self.labels
        )

    def __repr__(self) -> str:
        causes = map(_cause, self.columns, self.shares)
        lines = zip(map(str, self.labels), self.scores, self.errors, causes, strict=True)
        return table(["row", "score", "error", "columns responsible"], lines)


def _cause(columns: list[str], shares: np.ndarray) -> str:
    parts = [f"{name} {share:.0%}" for name, share in zip(columns, shares, strict=True)]
    more = [f"{len(parts) - SHOWN_COLUMNS} more"] if len(parts) > SHOWN_COLUMNS else []
    return ", ".join(parts[:SHOWN_COLUMNS] + more)
