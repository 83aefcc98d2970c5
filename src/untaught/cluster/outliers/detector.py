"""The detector: a threshold on the scores, and the columns that are responsible."""

from functools import partial, reduce
from typing import Any, Self, cast

import numpy as np
from sklearn.base import OutlierMixin, clone
from sklearn.utils import Tags

from untaught._base.estimator import TableEstimator, by_rows, fresh_fit
from untaught._base.randomness import RandomState, as_generator, kernel_seed
from untaught._base.report import Report, table
from untaught._checks.errors import ParameterError, holding_warnings
from untaught._checks.parameters import auto_or, check_integer, check_real
from untaught._runtime import tuning
from untaught._runtime.tasks import side_by_side
from untaught._tables import frames
from untaught._tables.arrays import check_table_shape, is_finite
from untaught._tables.errors import CellError
from untaught._tables.frames import Table
from untaught._tables.gaps import describe_gaps
from untaught._tables.sampling import even_positions
from untaught._tables.suppliers import count_rows, rows_at
from untaught._tables.units import Units, column_moments, is_constant
from untaught.cluster.kmeans.model import KMeans
from untaught.cluster.outliers.scores import (
    cell_scores,
    fit_usual,
    has_density,
    scores_of,
    surprises,
)
from untaught.decompose.reducer import SAVED_UNITS
from untaught.storage.fields import REAL, SIZE, Array, List, Maybe
from untaught.storage.models import Model
from untaught.storage.schema import TABLE, D, Schema

# The default is several fits of k-means, each on a sample: one fit's scores depend on its start.
N_MEMBERS, MEMBER_ROWS, N_CLUSTERS, ROWS_PER_CLUSTER = 5, 1000, 8, 10
CLUSTERS_PER_COLUMN = 3  # more would fit one column's bulk so closely that all else seemed far
# A fence is two quantiles of strangeness, and how far beyond the upper one it lies, in units of
# their distance. About one score in 1,000 of an exponential tail passes the second.
FIRST_FENCE, NEXT_FENCE = (0.5, 0.8, 4.5), (0.9, 0.97, 3)
MOST_FENCES, FEW_BEYOND = 50, 0.01  # a fence with no larger share of the rows beyond it stays
SAMPLE_ROWS, SAMPLE_CELLS = 50_000, 2**23  # a larger table is fitted on a sample
FARTHEST = 1e15  # standard deviations, whose square float32 can hold
BASELINE_ROWS = 500  # from which a mixture's usual surprise in each column is taken
# For a column's scale, a cell counts as at most three ranges beyond the middle 98% of its column.
WILD_SHARE, WILD_RANGES = 0.01, 3


class OutlierDetector(OutlierMixin, TableEstimator):
    """Find unusual rows, and name the columns that make them so.

    A model is fitted, and then twice more without the rows that it explains worst and without
    tiny clusters, so that outliers in the training data do not hide themselves.

    Parameters
    ----------
    model : one of untaught's clusterers or reducers, optional
        It is copied. A mixture scores a row by its density, another clusterer by its squared
        distance from its centre, and a reducer by its `outlier_scores`. The default is the mean
        score of five fits of k-means, with up to 8 clusters on standardised columns. For a table
        with categories, give a `Mixture`.
    contamination : float or "auto", default="auto"
        The share of the training rows that `predict` calls outliers, at most 0.5. With "auto",
        they are the rows that lie far beyond the bulk of the scores, and there may be none.
    random_state : int, Generator or None, default=None
        It also seeds a `model` that has no seed of its own.

    Attributes
    ----------
    models_ : list
        The model, or the default's five, fitted to the usual rows.
    offset_ : float
        The threshold: a row whose `score_samples` is below it is an outlier.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import OutlierDetector
    >>> X = load_iris(as_frame=True).data
    >>> X.loc[70, "petal length (cm)"] = 48
    >>> detector = OutlierDetector(random_state=0).fit(X)
    >>> int(detector.score_samples(X).argmin()), int(detector.predict(X)[70])
    (70, -1)
    >>> detector.explain(X).to_frame()["column"].iloc[0]
    'petal length (cm)'
    """

    _saved = Schema(
        {
            **TABLE,
            "models_": List(Model(), "n_models").where(
                lambda models, known: all(m.n_features_in_ == known[D] for m in models),
                "must be fitted to the same columns.",
            ),
            "offset_": REAL,
            "_n_samples_": SIZE,
            "_units_": Maybe(SAVED_UNITS),
            "_baseline_": Maybe(Array("f8", D)),
        }
    )

    def __init__(
        self,
        model: TableEstimator | None = None,
        *,
        contamination: float | str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.model = model
        self.contamination = contamination
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @fresh_fit
    def fit(self, X: Table, y: object = None) -> Self:
        """Learn the usual rows. Of more than 50,000, a sample is used.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Whatever the model takes, with gaps or sparse.
        y : ignored
        """
        share = auto_or(check_real, "contamination", self.contamination, above=0, at_most=0.5)
        rng = as_generator(self.random_state)
        X = X if hasattr(X, "shape") else frames.cells_of(X)
        check_table_shape(shape := (count_rows(X), *X.shape[1:]), "X", X)
        positions = even_positions(shape[0], min(SAMPLE_ROWS, 1 + SAMPLE_CELLS // shape[1]), rng)
        self._n_samples_ = len(positions)
        try:
            self._fit_sample(rows_at(X, positions), rng)
        except CellError as error:
            error.move(int(positions[error.row]) - error.row)
            raise
        scores = np.asarray(self.score_samples(X))
        scores = scores[~np.isnan(scores)].astype(np.float64)
        self.offset_ = float(np.quantile(scores, share)) if share else -_threshold(-scores)
        return self

    def _fit_sample(self, X: Table, rng: np.random.Generator) -> None:
        self._units_ = self._baseline_ = None
        if self.model is None:
            values = self._read_rows(X, gaps=True).gathered().values
            self._units_ = _robust_units(values)
            self.models_ = [self._member(values, rng) for _ in range(N_MEMBERS)]
            return
        self._note_columns(X, X.shape[1])
        self.models_ = [model := fit_usual(self._template(kernel_seed(rng)), X)]
        self.n_missing_ = getattr(model, "n_missing_", 0)
        if has_density(model):
            few = rows_at(X, even_positions(self._n_samples_, BASELINE_ROWS))
            self._baseline_ = np.median(surprises(model, few), axis=0)

    def _member(self, values: np.ndarray, rng: np.random.Generator) -> KMeans:
        sample = self._standardized(values[even_positions(len(values), MEMBER_ROWS, rng)])
        if self.n_missing_:  # a column of which the sample says next to nothing stays at its mean
            sample[:, np.count_nonzero(sample == sample, axis=0) < ROWS_PER_CLUSTER] = 0
        with holding_warnings():
            return fit_usual(self._template(kernel_seed(rng)), sample)

    def _template(self, seed: int) -> Any:
        if self.model is None:
            most = min(N_CLUSTERS, CLUSTERS_PER_COLUMN * self.n_features_in_)
            n_clusters = min(most, 1 + self._n_samples_ // ROWS_PER_CLUSTER)
            return KMeans(n_clusters, n_init=1, refine=False, random_state=seed, verbose=False)
        if not any(hasattr(self.model, name) for name in ("with_clusters", "outlier_scores")):
            raise ParameterError(
                f"model must be one of untaught's clusterers or reducers, not {self.model!r}."
            )
        model = clone(self.model)
        is_unseeded = getattr(model, "random_state", 0) is None
        return model.set_params(random_state=seed) if is_unseeded else model

    def _standardized(self, values: np.ndarray) -> np.ndarray:
        units = cast(Units, self._units_)
        standard, (center, scale) = units.standardize_exactly(values), units.spelled_out()
        # A change in a constant column counts as it would have, had it been in one training row.
        constant = scale == 0
        changes = values[:, constant] - center[constant]
        changes[is_constant(np.abs(changes) / 2, center[constant], np.float32)] = 0
        standard[:, constant] = np.sign(changes) * np.sqrt(self._n_samples_)
        return standard.clip(-FARTHEST, FARTHEST, out=standard).astype(values.dtype, copy=False)

    def _default_scores(self, values: np.ndarray) -> np.ndarray:
        standard = self._standardized(values)
        return -np.mean([scores_of(model, standard) for model in self.models_], axis=0)

    @by_rows
    def score_samples(self, X: Table) -> np.ndarray:
        """Return a score for each row of X, a table as in `fit`. It is higher for usual rows."""
        self._check_fitted()
        if self._units_ is None:
            return -scores_of(self.models_[0], X)
        values = self._read(X, gaps=True)
        blocks = np.array_split(values, min(1 + values.size // tuning.SCORED_CELLS, len(values)))
        calls = [partial(self._default_scores, block) for block in blocks]
        return np.concatenate(list(side_by_side(calls, len(calls))))

    def decision_function(self, X: Table) -> np.ndarray:
        """Return `score_samples` of X less the threshold, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Table) -> np.ndarray:
        """Return -1 for each row of X that is an outlier, and 1 for the others."""
        return 1 - 2 * (self.decision_function(X) < 0)

    @by_rows
    def contributions(self, X: Table) -> np.ndarray:
        """Return each column's share in making each row of X unusual. A row's shares sum to 1."""
        self._check_fitted()
        X = X if self._units_ is None else self._standardized(self._read(X, gaps=True))
        parts = reduce(np.add, (cell_scores(model, X, self._baseline_) for model in self.models_))
        totals = parts.sum(axis=1, keepdims=True)
        return np.divide(
            parts, totals, out=np.full(parts.shape, 1 / parts.shape[1]), where=totals > 0
        )

    def explain(self, X: Table, n_rows: int = 10, n_columns: int = 3) -> Report:
        """Report the worst outliers, each with the columns that are most responsible.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        n_rows : int, default=10
            The most outliers to list. They are named by a pandas index, or else by position.
        n_columns : int, default=3
            The most columns for each. Those with under a quarter of the largest share are left out.
        """
        check_integer("n_rows", n_rows)
        check_integer("n_columns", n_columns)
        scores = np.asarray(self.score_samples(X))
        flagged = np.flatnonzero(scores < self.offset_)
        worst = flagged[np.argsort(scores[flagged], kind="stable")[:n_rows]]
        heading = f"{len(flagged)} of {len(scores)} rows score below {self.offset_:.5g}."
        lines, names = [], self._column_labels()
        for position, label in zip(worst, frames.row_labels(X, worst), strict=True):
            row = rows_at(X, position[None])
            shares = np.asarray(self.contributions(row))[0]
            cells = row.toarray() if frames.is_sparse(row) else frames.to_array(row, "X")
            for j in np.argsort(-shares, kind="stable")[:n_columns]:
                if shares[j] >= shares.max() / 4:
                    lines.append(
                        (label, scores[position], names[j], cells[0, j], round(shares[j], 2))
                    )
        header = "row", "score", "column", "value", "share"
        return Report.of(heading, table(header, lines, len(lines)))

    def summary(self) -> Report:
        """Report the threshold, and the model of the usual rows."""
        self._check_fitted()
        heading = f"Outliers score below {self.offset_:.5g}."
        if self._units_ is None:
            return Report.of(f"{heading} The model of the usual rows:", self.models_[0].summary())
        lines = zip(self._column_labels(), *self._units_.spelled_out(), strict=True)
        return Report.of(
            f"{heading} A score is minus a squared distance from a centre, in these units:",
            table(["column", "mean", "scale"], lines),
            describe_gaps(self.n_missing_),
        )


def _threshold(strangeness: np.ndarray) -> float:
    """A fence beyond the bulk, moved outwards for as long as the tail within it goes on."""

    def fence(ordered: np.ndarray, low: float, high: float, reach: float) -> float:
        near, far = ordered[[round(low * (len(ordered) - 1)), round(high * (len(ordered) - 1))]]
        return float(far + reach * (far - near))

    ordered = np.sort(strangeness)
    limit = fence(ordered, *FIRST_FENCE)
    for _ in range(MOST_FENCES):
        further = fence(within := ordered[ordered <= limit], *NEXT_FENCE)
        if len(ordered) - len(within) <= FEW_BEYOND * len(ordered) or not further > limit:
            break
        limit = further
    return limit


def _robust_units(values: np.ndarray) -> Units:
    """Means and deviations that a few wild cells cannot inflate so far as to hide the others."""
    ordered = np.asfortranarray(values[even_positions(len(values), MEMBER_ROWS)])
    ordered.sort(axis=0)  # with gaps last
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=0) - 1, 0)
    ranks = np.outer([WILD_SHARE, 1 - WILD_SHARE], last).round().astype(np.intp)
    low, high = np.nan_to_num(np.take_along_axis(ordered, ranks, 0).astype(np.float64))
    reach = np.where(high > low, WILD_RANGES * (high - low), np.inf)
    tamed = np.ascontiguousarray(values.clip(low - reach, high + reach))
    exponents = np.frexp(np.fmax.reduce(np.abs(tamed)))[1]
    np.ldexp(tamed, -exponents, out=tamed)  # so that no square overflows or vanishes
    if is_finite(tamed):
        moments = column_moments(tamed)
    else:
        moments = np.nanmean(tamed, axis=0), np.nanstd(tamed, axis=0)
    means, deviations = np.ldexp(moments, exponents)
    deviations[is_constant(deviations, means, values.dtype)] = 0
    return Units(len(means), means, deviations)
