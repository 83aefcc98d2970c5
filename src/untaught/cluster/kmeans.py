"""k-means: Lloyd's algorithm, with restarts and a local search."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from untaught._core.estimator import TableEstimator, fresh_fit
from untaught._core.progress import Progress, Verbose
from untaught._core.randomness import RandomState, as_generator, kernel_seed
from untaught._core.report import Report, scale_note, table
from untaught._core.rows import Rows
from untaught._kernels.kmeans import distances, lloyd
from untaught.backend._arrays import FLOAT64, as_weights, check_finite, column_names
from untaught.backend._checks import check_choice, check_integer, check_real
from untaught.backend._kmeans import (
    MAX_CLUSTERS,
    choose_route,
    distances_to,
    nearest_centers,
    pass_work,
    refuse_non_finite,
)
from untaught.backend._threads import READ_COST, threads_for
from untaught.cluster._seeding import seeder

# What "auto" spends on better optima: a few milliseconds' worth of multiply-adds, shared between
# restarts and swaps. A table so large that one more run would exceed it gets a single run.
SEARCH_WORK = 2**28
PASSES_PER_RUN = 10
MAX_STARTS = 4
SWAPS_PER_CLUSTER = 15
FORCED_SWAPS_PER_CLUSTER = 3  # with refine=True, whatever the size

MEMORY_FLOOR = 512e6  # a fit may use this many bytes, or twice the size of X


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, TableEstimator):
    """k-means clustering: centres that minimise the sum of squared distances to the nearest one.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random", "random-partition"} or array-like, default="k-means++"
        Greedy k-means++, random rows, the means of a random partition, or given centres.
    n_init : int or "auto", default="auto"
        The number of starts; the best is kept. "auto" makes up to four on small data and one on
        large. Given centres are one start.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by direction alone, centres have unit length, and distances and
        inertias are in terms of 1 - cos.
    refine : bool or "auto", default="auto"
        Whether to search on from the best start, by moving one centre to a badly served row and
        iterating again. "auto" spends a small amount of work that is fixed by the data's shape,
        and none if the centres are given. True searches at any size.
    max_iter : int, default=300
        The most iterations of one run.
    tol : float, default=1e-4
        A run stops when the centres' squared movements add up to at most this share of the
        columns' mean variance. With 0 it stops only when no label changes.
    random_state : int, Generator, RandomState or None, default=None
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one for long fits in a terminal or notebook.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
        Always equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The number of rows in each cluster, or their total weight if they had weights.
    cluster_inertia_ : ndarray of shape (n_clusters,)
    n_iter_ : int
        The iterations of the best start.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from untaught import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0], [1], [10], [11]])
    >>> sorted(model.cluster_centers_.ravel().tolist()), model.inertia_
    ([0.5, 10.5], 1.0)
    """

    cluster_centers_: np.ndarray

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        metric: str = "euclidean",
        refine: bool | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.metric = metric
        self.refine = refine
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters. A row of weight 0 gets a label but has no influence."""
        self._cosine_ = check_choice("metric", self.metric, ("euclidean", "cosine")) == "cosine"
        values = self._in_metric(self._read_training(X))
        rows = Rows(values, as_weights(sample_weight, len(values)))
        if rows.weights is not None and not rows.weights.all():
            rows = rows.take(np.flatnonzero(rows.weights))
        with Progress(self.verbose, "KMeans") as progress:
            solver = self._solve(rows, progress)
        self._keep_results(solver, rows)
        if rows.values is not values:
            self.labels_ = nearest_centers(values, self.cluster_centers_)
        return self

    def _solve(self, rows: Rows, progress: Progress) -> Any:
        """Return the compiled solver, left at the best optimum that it found."""
        n_clusters = check_integer("n_clusters", self.n_clusters, 1, MAX_CLUSTERS)
        shape = rows.n_samples, rows.n_features, n_clusters
        n_starts, n_swaps = self._effort(*shape)
        rng, draw = as_generator(self.random_state), seeder(self.init, rows, n_clusters)
        starts = (self._in_metric(draw(rng).astype(FLOAT64), "init") for _ in range(n_starts))

        best = start = next(starts)
        solver = lloyd.Lloyd(
            rows.values,
            rows.weights,
            start,
            self._cosine_,
            check_integer("max_iter", self.max_iter, 1, 2**62),
            check_real("tol", self.tol, at_least=0),
            choose_route(*shape),
            self._spare_bytes(rows, n_clusters),
            threads_for(pass_work(*shape)),
            progress,
        )
        least, self.n_iter_ = solver.run(start)
        for start in starts:
            inertia, n_iter = solver.run(start)
            if inertia < least * (1 - 1e-9):
                best, least, self.n_iter_ = start, inertia, n_iter
        if best is not start:
            solver.run(best)
        if n_swaps:
            solver.search(n_swaps, kernel_seed(rng))
        return solver

    def _effort(self, n_samples: int, n_features: int, n_clusters: int) -> tuple[int, int]:
        """The numbers of starts and of swaps."""
        refine = check_choice("refine", self.refine, ("auto", True, False))
        spare_runs = SEARCH_WORK // (PASSES_PER_RUN * pass_work(n_samples, n_features, n_clusters))
        if isinstance(self.n_init, str) and self.n_init == "auto":
            n_starts = min(1 + spare_runs // 4, MAX_STARTS)
        else:
            n_starts = check_integer("n_init", self.n_init)
        n_swaps = min(spare_runs, SWAPS_PER_CLUSTER * n_clusters) if refine else 0
        if n_clusters == 1:
            return 1, 0
        if not isinstance(self.init, str):
            n_starts, n_swaps = 1, n_swaps if refine is True else 0
        if refine is True:
            n_swaps = max(n_swaps, FORCED_SWAPS_PER_CLUSTER * (n_clusters + 10))
        return n_starts, n_swaps

    def _spare_bytes(self, rows: Rows, n_clusters: int) -> int:
        """The memory that is left for bounds, beside the rows' and the centres' own state."""
        copies = self._cosine_ + (rows.weights is not None)
        taken = copies * rows.values.nbytes + 48 * rows.n_samples
        taken += 96 * n_clusters * (rows.n_features + 64)
        return int(0.9 * max(MEMORY_FLOOR, 2 * rows.values.nbytes)) - taken

    def _keep_results(self, solver: Any, rows: Rows) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            centers, self.labels_, weights, counts, squares = solver.results()
            self.cluster_centers_ = centers.astype(rows.values.dtype)
            self.cluster_sizes_ = (
                counts.astype(np.int64) if rows.weights is None else weights.copy()
            )
            self._column_inertia_ = squares.sum(axis=0)
            self.cluster_inertia_ = squares.sum(axis=1) / (2 if self._cosine_ else 1)
            self.inertia_ = float(self.cluster_inertia_.sum())
        if not self.inertia_ < np.inf:
            refuse_non_finite(rows.values)
        if (found := np.count_nonzero(counts)) < len(counts):
            cause = "X has no more distinct rows" if self.inertia_ == 0 else "raise max_iter"
            message = f"Only {found} of the {len(counts)} clusters have rows: {cause}."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _in_metric(self, values: np.ndarray, name: str = "X") -> np.ndarray:
        """Rows between which Euclidean distance orders as the metric does."""
        if not self._cosine_:
            return values
        units = np.empty_like(values)
        distances.unit_rows(values, units, threads_for(4 * READ_COST * values.size))
        if (undefined := np.isnan(units[:, 0])).any():
            raise ValueError(
                f"Row {undefined.argmax()} of {name} is all zeros, so it has no direction for "
                "metric='cosine'."
            )
        return units

    def _read_new(self, X: Any) -> tuple[np.ndarray, list[Any] | None]:
        values = self._read(X, finite=False)
        columns = None if values is X else column_names(X)
        if self._cosine_:
            check_finite(values, "X", columns)
        return self._in_metric(values), columns

    def predict(self, X: Any) -> np.ndarray:
        """Return the index of each row's nearest centre."""
        values, columns = self._read_new(X)
        return nearest_centers(values, self.cluster_centers_, None, columns)

    def transform(self, X: Any) -> np.ndarray:
        """Return the distance from each row to each centre."""
        values, columns = self._read_new(X)
        result = distances_to(values, self.cluster_centers_, columns)
        if self._cosine_:
            result *= result
            result /= 2
        return result

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of these rows, so that higher is better."""
        values, columns = self._read_new(X)
        weights, squares = as_weights(sample_weight, len(values)), np.empty(len(values))
        nearest_centers(values, self.cluster_centers_, squares, columns)
        inertia = squares.sum() if weights is None else (squares * weights).sum()
        return -float(inertia) / (2 if self._cosine_ else 1)

    def summary(self) -> Report:
        """Report each cluster's size, inertia and centre, and the share of variance explained."""
        self._check_fitted()
        centers, sizes = self.cluster_centers_, self.cluster_sizes_
        offsets = centers.astype(FLOAT64) - np.average(centers, axis=0, weights=sizes)
        between = sizes @ offsets**2
        total = between + self._column_inertia_
        heading = f"k-means with {len(centers)} clusters: inertia {self.inertia_:.6g}"
        if self._cosine_:
            heading += " (the sum of 1 - cos)"
        elif total.any():
            heading += f"; the centres explain {between.sum() / total.sum():.1%} of the variance"
        clusters = zip(range(len(centers)), sizes, self.cluster_inertia_, *centers.T, strict=True)
        columns = self._column_labels()
        remedy = "Standardise the columns first if each should count."
        return Report.of(
            heading,
            table(["cluster", "size", "inertia", *columns], clusters),
            scale_note(total, columns, remedy),
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
