"""Outlier scores (see spread.py) of a reducer's rows, their parts by column, and the worst rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from untaught._runtime import tuning
from untaught._runtime.tasks import side_by_side
from untaught._tables.arrays import FLOAT64, is_finite
from untaught._tables.frames import Table
from untaught._tables.rows import Fill, Rows
from untaught._tables.sampling import even_sample
from untaught._tables.units import Units
from untaught.decompose.affine import Affine
from untaught.decompose.anomalies import Anomalies, worst_rows
from untaught.decompose.reconstruction import cell_errors, changes, errors_with_gaps, row_errors

if TYPE_CHECKING:
    from untaught.decompose.reducer import Reducer

CODE_SAMPLE, USUAL_SHARE, NEIGHBORS = 100, 0.9, 4  # see `UsualCodes`


def in_pieces(fill: Fill, width: int) -> Fill:
    """Share the rows among threads, for work that is partly NumPy's on arrays of this `width`."""
    size = max(tuning.PIECE_VALUES // width, 256)

    def fill_all(X: np.ndarray, out: np.ndarray) -> None:
        calls = [partial(fill, X[i : i + size], out[i : i + size]) for i in range(0, len(X), size)]
        list(side_by_side(calls, min(len(calls) // 2, tuning.PIECES_VALUES // (size * width))))

    return fill_all


class Judged:
    """Some rows, with their gaps filled, their white codes and their scores, all in float64."""

    def __init__(self, model: "Reducer", X: np.ndarray) -> None:
        self.model, constant, errors = model, model._constant_, np.empty(len(X))
        self.gaps = np.zeros((1, 1), bool) if is_finite(X) else np.isnan(X)
        self.rows = rows = (
            model._filled(X.astype(FLOAT64)) if self.gaps.any() else X.astype(FLOAT64)
        )
        if len(constant):  # float32 may have rounded them
            usual = model._units_.terms(FLOAT64)[0, constant]
            rows[:, constant] = np.where(changes(model, X), rows[:, constant], usual)
        codes, spread = model._encode(rows), model._spread
        row_errors(model, rows, errors, scaled=True, codes=codes)
        self.codes = spread.whiten(codes)
        self.scores = errors * (X.shape[1] / spread.noise) + np.square(self.codes).sum(axis=1)
        self.scores += np.where(self.gaps.all(axis=1), np.nan, 0)

    def parts(self) -> np.ndarray:
        """The scores, shared among the known cells."""
        model, rows, cells = self.model, self.rows.copy(), np.empty(self.rows.shape)
        spread, drops = model._spread, np.zeros(1)
        if model._is_linear:
            drops = spread.mend(model._encoder, model._decoder, rows)
        codes = model._encode(rows)
        cell_errors(model, rows, cells, scaled=True)
        distances = np.square(spread.whiten(codes)).sum(axis=1)
        of_codes = self.shared(distances, np.square(model._standard_rows(codes)))
        return self.shared(self.scores, drops + cells / spread.noise + of_codes)

    def shared(self, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each total in proportion to the weights of its known cells, or evenly if those are 0."""
        weights = weights * ~self.gaps
        weights += ~weights.any(axis=1, keepdims=True) & ~self.gaps
        return weights / weights.sum(axis=1, keepdims=True).clip(1e-300) * totals[:, None]


def find_anomalies(model: "Reducer", X: Table, table: Rows, top: int | float) -> Anomalies:
    sample = Judged(model, even_sample(table, CODE_SAMPLE).values)
    usual = UsualCodes.among(sample)

    def fill(block: np.ndarray, out: np.ndarray) -> None:
        judged = Judged(model, block)
        out[:] = judged.scores + usual.measure(judged)[0]

    width = max(table.n_features, CODE_SAMPLE)
    scores = table.map(in_pieces(fill, width), 0, (), FLOAT64)
    rows = worst_rows(scores, top)
    values = table.take(rows).values
    worst, errors = Judged(model, values), np.empty(len(rows))
    errors_of = errors_with_gaps if worst.gaps.any() else row_errors
    errors_of(model, np.where(worst.gaps, np.nan, worst.rows), errors, scaled=True)
    added, nearest = usual.measure(worst)
    differences = (worst.rows - sample.rows[nearest]) * model._units_.terms(FLOAT64)[1]
    cells = worst.parts() + worst.shared(added, np.square(differences))
    return Anomalies.of(X, rows, scores[rows], errors, cells, model._column_labels())


@dataclass(frozen=True)
class UsualCodes:
    """Most of the codes of a table, beside which a code can be odder than a model thinks.

    A far value in the training rows widens the spread of the codes, and so hides itself. It does
    not widen a quantile. And a code between groups is near the centre, but far from any usual one.
    Whitening can blur groups that the columns' own units show, and the reverse, so both are tried.
    """

    robust: Units
    white: "Voids"
    plain: "Voids"

    @classmethod
    def among(cls, sample: Judged) -> Self:
        model, codes = sample.model, sample.codes
        size, center = codes.shape[1], np.median(codes, axis=0)
        reach = np.quantile(np.abs(codes - center), USUAL_SHARE, axis=0, method="higher")
        robust = Units(size, center, reach / ndtri((1 + USUAL_SHARE) / 2))
        images = model._standard_rows(model._encode(sample.rows))
        middle = images.mean(axis=0)
        about_middle = replace(model._units_, center=model._units_.restore(middle))
        plain = Voids.among(images - middle, about_middle, size)
        return cls(robust, Voids.among(codes, Units(size), size), plain)

    def measure(self, judged: Judged) -> tuple[np.ndarray, np.ndarray]:
        """What is added to each row's score, and the position of its nearest usual code."""
        hidden = np.square(self.robust.standardize_exactly(judged.codes)) - np.square(judged.codes)
        white, nearest = self.white.measure(judged.codes)
        plain, _ = self.plain.measure(judged.rows)
        return hidden.clip(0).sum(axis=1) + np.maximum(white, plain), nearest


@dataclass(frozen=True)
class Voids:
    """How much further a point z is from every usual point c than from the centre.

    That is about 0 throughout a single cloud, its tails included.
    """

    positions: np.ndarray  # of the usual points
    excess: Affine  # |z - c|² - |z|², over a neighbourhood's variance in one direction

    @classmethod
    def among(cls, points: np.ndarray, units: Units, n_directions: int) -> Self:
        squares = np.sort(cdist(points, points, "sqeuclidean"))[:, : NEIGHBORS + 1][:, -1]
        usual = np.flatnonzero(squares <= np.quantile(squares, USUAL_SHARE))
        points, variance = points[usual], squares.mean() / n_directions or np.inf
        target = Units(len(usual), np.square(points).sum(axis=1) / variance)
        return cls(usual, Affine(units, -2 * points / variance, target))

    def measure(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least excess of each point, and the position of the usual point that has it."""
        excess = self.excess.apply(points)
        nearest = excess.argmin(axis=1)
        return excess[np.arange(len(points)), nearest].clip(0), self.positions[nearest]
