"""The rows that a reducer finds most unusual, and the columns responsible."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from untaught._base.report import table
from untaught._checks.parameters import check_integer, check_real
from untaught._tables.frames import Table, new_frame, row_labels
from untaught._tables.units import Units
from untaught.decompose.affine import Affine

BLAME = 0.8  # the columns responsible are the fewest that hold this share of a row's score
SHOWN_COLUMNS = 3
CODE_SAMPLE, USUAL_SHARE, NEIGHBORS = 100, 0.9, 4  # see `UsualCodes`


def worst_rows(scores: np.ndarray, top: int | float) -> np.ndarray:
    """The positions of the largest scores, from the worst down. In a tie the earlier row wins."""
    if isinstance(top, float | np.floating):
        share = check_real("top, as a share of the rows,", top, above=0, at_most=1)
        top = max(1, math.ceil(round(share * len(scores), 9)))
    count = min(check_integer("top", top, 1, 2**63), len(scores))
    rows = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return rows[np.argsort(-scores[rows], kind="stable")[:count]]


def shared_out(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each total in proportion to its row of weights, or evenly if those are all 0."""
    weights = weights + ~weights.any(axis=1, keepdims=True)
    return weights / weights.sum(axis=1, keepdims=True) * totals[:, None]


@dataclass(frozen=True)
class UsualCodes:
    """Most of the white codes of a table, beside which a code can be odder than a model thinks.

    A far value in the training rows widens the spread of the codes, and so hides itself. It does
    not widen a quantile. And a code between groups is near the centre, but far from any usual
    code: the excess of that distance is about 0 throughout a single cloud, its tails included.
    """

    robust: Units
    positions: np.ndarray  # in the sample
    excess: Affine  # |z - c|² - |z|² for each usual code c, over the variance of a neighbourhood

    @classmethod
    def among(cls, codes: np.ndarray) -> Self:
        size, center = codes.shape[1], np.median(codes, axis=0)
        reach = np.quantile(np.abs(codes - center), USUAL_SHARE, axis=0, method="higher")
        robust = Units(size, center, reach / ndtri((1 + USUAL_SHARE) / 2))
        squares = np.sort(cdist(codes, codes, "sqeuclidean"))[:, : NEIGHBORS + 1][:, -1]
        usual = np.flatnonzero(squares <= np.quantile(squares, USUAL_SHARE))
        points, variance = codes[usual], squares.mean() / size or np.inf
        target = Units(len(usual), np.square(points).sum(axis=1) / variance)
        return cls(robust, usual, Affine(Units(size), -2 * points / variance, target))

    def measure(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each code adds to its row's score, and the position of the nearest usual code."""
        hidden = np.square(self.robust.standardize_exactly(codes)) - np.square(codes)
        excess = self.excess.apply(codes)
        nearest = excess.argmin(axis=1)
        voids = excess[np.arange(len(codes)), nearest].clip(0)
        return hidden.clip(0).sum(axis=1) + voids, self.positions[nearest]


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
