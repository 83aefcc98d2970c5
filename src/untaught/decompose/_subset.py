"""The subset of a matrix's columns whose span comes nearest to all of them.

The matrix is a root R of a covariance, with orthogonal rows: R R' = diag(strengths). If e is what
is left of a column outside the span so far, adding it explains |R' e|² / |e|² more of the
variance, and |R' e|² = sum of strengths * e² needs no product of columns with columns.
"""

import numpy as np

from untaught._kernels.decompose import projections
from untaught._runtime import tuning
from untaught._runtime.scratch import in_lines
from untaught._runtime.threads import threads_for
from untaught._tables.arrays import FLOAT64
from untaught.decompose._routes import Wanted

SPENT = 1e-18  # a column with less than this share of its variance left adds only rounding
TIE = 1e-9  # gains that differ by less than this share are equal, and the earlier column wins
WORTHWHILE = 1e-6  # the share of the unexplained variance that an exchange must gain
MOST_ROUNDS = 100  # of exchanges


def best_columns(
    root: np.ndarray, strengths: np.ndarray, wanted: Wanted
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen columns, most informative first, and the variance that each adds."""
    total, n_columns = float(strengths.sum()), root.shape[1]
    count, share = (wanted, np.inf) if isinstance(wanted, int) else (n_columns, wanted * (1 - TIE))
    if not total:
        count = count if isinstance(wanted, int) else 1
        return np.arange(count), np.zeros(count)
    columns, strengths = in_lines(root.T / np.sqrt(total), FLOAT64), strengths / total
    span = _Span(columns, strengths)
    greedy, greedy_gains = span.grow(count, share)
    span.exchange()
    chosen = span.shrink(share)
    order, gains = _Span(columns[chosen], strengths, reversible=False).grow(len(chosen), np.inf)
    ranked = chosen[order]
    if not gains.sum() >= min(share, greedy_gains.sum()):  # rounding has misled the exchanges
        ranked, gains = greedy, greedy_gains
    if isinstance(wanted, int):
        spare = np.setdiff1d(np.arange(n_columns), ranked)
        varies_first = np.argsort(~columns[spare].any(axis=1), kind="stable")
        ranked = np.concatenate([ranked, spare[varies_first]])[:wanted]
    return ranked, np.pad(gains * total, (0, len(ranked) - len(gains)))


class _Span:
    """Chosen columns, here as rows, with a vector for each column.

    For one that is not chosen, that is what is left of it outside the span. For one that is, it is
    the direction that it alone brings to the span, scaled so that their product is 1. Either way,
    its weighted square over its square is the variance that the column adds.
    """

    def __init__(self, columns: np.ndarray, strengths: np.ndarray, reversible: bool = True) -> None:
        self.columns, self.strengths = columns, in_lines(strengths, FLOAT64)
        self.vectors, self.reversible = in_lines(columns, FLOAT64), reversible
        self.chosen, self.lengths = np.zeros(len(columns), bool), np.empty((2, len(columns)))
        self._update(~self.chosen, columns, *np.zeros((2, columns.shape[1])))
        self.floor = SPENT * self.lengths[0]

    @property
    def unexplained(self) -> float:
        return float(self.lengths[0] @ ~self.chosen)

    def grow(self, count: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Add the best columns, until `count` or `share` is reached or none adds anything."""
        added: list[int] = []
        gains = [0.0]
        while len(added) < count and sum(gains) < share:
            offers = _ratios(self.lengths[1], self.lengths[0] * ~self.chosen, self.floor)
            if not offers.any():
                break
            added.append(column := int(np.argmax(offers >= offers.max() * (1 - TIE))))
            gains.append(offers[column])
            left = self.vectors[column].copy()
            own = left / self.lengths[0, column]
            if self.reversible:
                self._update(self.chosen, self.vectors, self.columns[column], -own)
            self.chosen[column], self.vectors[column] = True, own
            self.lengths[:, column] /= self.lengths[0, column] ** 2
            self._update(~self.chosen, self.vectors, left, -own)
        return np.array(added, int), np.array(gains[1:])

    def drop(self, column: int) -> None:
        own = self.vectors[column].copy()
        left = own / self.lengths[0, column]
        self.chosen[column], self.vectors[column] = False, 0
        self._update(self.chosen, self.vectors, own, -left)
        self._update(~self.chosen, self.columns, own, left)

    def exchange(self) -> None:
        """Exchange a chosen column for the best other, for as long as that is worthwhile."""
        for _ in range(MOST_ROUNDS):
            before = self.unexplained
            least = WORTHWHILE * before + 1e-13
            for column in self._replaceable(least):
                self.drop(column)
                self.grow(1, np.inf)
            if not self.unexplained < before - least:
                return

    def shrink(self, share: float) -> np.ndarray:
        """Drop the least useful columns while exchanges make up for them. Return the rest."""
        chosen = np.flatnonzero(self.chosen)
        while len(chosen) > 1 and share < 1:
            self.drop(chosen[np.argmin(self.lengths[1, chosen] / self.lengths[0, chosen])])
            if 1 - self.unexplained < share:
                self.exchange()
            if 1 - self.unexplained < share or self.chosen.sum() >= len(chosen):
                break
            chosen = np.flatnonzero(self.chosen)
        return chosen

    def _replaceable(self, least: float) -> np.ndarray:
        """The chosen columns whose exchange would gain more than `least`, the most first."""
        chosen, others = np.flatnonzero(self.chosen), ~self.chosen
        if not others.any():
            return chosen[:0]
        own = self.vectors[chosen] / np.sqrt(self.lengths[0, chosen, None])
        losses = self.lengths[1, chosen, None] / self.lengths[0, chosen, None]
        freed, crossed = (
            own @ self.columns[others].T,
            own @ (self.vectors[others] * self.strengths).T,
        )
        explained = self.lengths[1, others] + freed * (2 * crossed + freed * losses)
        offers = _ratios(explained, self.lengths[0, others] + freed**2, self.floor[others])
        gains = offers.max(axis=1) - losses[:, 0]
        return chosen[np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > least)]]

    def _update(self, which: np.ndarray, source: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        rows = np.flatnonzero(which)
        n_threads = threads_for(4 * tuning.READ_COST * len(rows) * len(a))
        projections.update(
            self.vectors, source, rows, a, b, self.strengths, self.lengths, n_threads
        )


def _ratios(explained: np.ndarray, sizes: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.divide(explained, sizes, out=np.zeros_like(sizes), where=sizes > floor)
