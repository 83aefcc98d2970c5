"""k-means: Lloyd's algorithm, with restarts and a local search."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import TableEstimator, by_rows, continued_fit, fresh_fit
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import MAX_COLUMNS, Report, scale_note, table
from untaught._checks.errors import warn
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer, check_real
from untaught._tables.arrays import FLOAT64, as_matrix
from untaught._tables.frames import Table, column_names
from untaught._tables.gaps import describe_gaps, without_empty
from untaught._tables.rows import Block, Rows
from untaught._tables.suppliers import weighted_total
from untaught.cluster.describe import describe_centers
from untaught.cluster.kmeans import _mini_batch
from untaught.cluster.kmeans._lloyd import Search
from untaught.cluster.kmeans._mini_batch import Groups, Parts
from untaught.cluster.kmeans._seeding import given_centers, is_drawn
from untaught.cluster.kmeans.distances import directions, distances_over_known, unit_rows
from untaught.cluster.kmeans.nearest import MAX_CLUSTERS, Matrix, PackedCenters, blank_rows
from untaught.cluster.kmeans.passes import farthest_rows, sums_about
from untaught.storage.fields import COUNT, FLAG, REAL, Array, Maybe, positions
from untaught.storage.schema import FLOAT, TABLE, D, Schema


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, TableEstimator):
    """k-means clustering: centres that minimise the sum of squared distances to the nearest one.

    Parameters
    ----------
    n_clusters : int, default=8
    init : str, callable or array-like, default="k-means++"
        "k-means++" (greedy), "hierarchical" (two levels of k-means, for many clusters), "random"
        rows, the means of a "random-partition", the centres, or a function
        ``init(X, n_clusters, random_state)`` that returns them.
    n_init : int or "auto", default="auto"
        The number of starts; the best is kept. "auto" makes up to four on small data and one on
        large. Given centres are one start.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by direction alone, centres have unit length, and distances and
        inertias are in terms of 1 - cos.
    refine : bool or "auto", default="auto"
        Whether to search for a better optimum, by moving centres that are little missed to
        clusters that need them, and to solve one column exactly. "auto" spends a small amount of
        work that is fixed by the data's shape, and none if the centres are given. True spends more.
    max_iter : int, default=300
        The most iterations of one run. A fit that needs more gives a warning, unless `tol` is 0.
        With 0, the centres are the start.
    tol : float, default=1e-4
        A run stops when the centres' squared movements add up to at most this share of the
        columns' mean variance. From a drawn start on many rows, it also stops when a step gains
        next to nothing, in proportion to `tol`. With 0 it stops only when no label changes.
    random_state : int, Generator, RandomState or None, default=None
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one for long fits in a terminal or notebook.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        They may be assigned or edited, also on a new model, which can then `predict`.
    labels_ : ndarray of shape (n_samples,)
        Always equal to ``predict(X)``, and like it lazy if X is on Dask.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The number of rows in each cluster, or their total weight if they had weights.
    cluster_inertia_ : ndarray of shape (n_clusters,)
    n_iter_ : int
        The iterations of the best start.
    n_missing_ : int
        The missing cells of the training rows.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from untaught import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0], [1], [10], [11]])
    >>> sorted(model.cluster_centers_.ravel().tolist()), model.inertia_
    ([0.5, 10.5], 1.0)
    """

    cluster_centers_ = Editable[np.ndarray]()
    cluster_sizes_: np.ndarray
    cluster_inertia_: np.ndarray
    n_iter_: int
    _column_inertia_: np.ndarray
    _parts_: Parts | None  # two means for each cluster, kept by partial_fit

    _saved = Schema(
        {
            **TABLE,
            "_cosine_": FLAG,
            "cluster_centers_": Array(FLOAT, "k", D),
            "labels_": positions("k", None),
            "cluster_sizes_": Array("i8 f8", "k", finite=False),
            "cluster_inertia_": Array("f8", "k", finite=False),
            "_column_inertia_": Array("f8", D, finite=False),
            "_parts_": Maybe(_mini_batch.SAVED_PARTS),
            "inertia_": REAL,
            "n_iter_": COUNT,
        }
    )

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Callable[..., ArrayLike] | ArrayLike = "k-means++",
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
    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, a DataFrame, a sparse matrix, a memory-mapped array or a Dask collection.
            With missing cells, distances and means are over the known ones.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies. With 0 it gets a label but has no influence.
        """
        search = self._search()
        self._cosine_ = search.spherical
        everyone, rows = self._read_counted(X, sample_weight)
        with Progress(self.verbose, "KMeans") as progress:
            found = search.run(rows, as_generator(self.random_state), progress)
        columns = found.squares.sum(axis=0)
        if rows.missing is not None:  # for the summary, as if the gaps were like the known cells
            columns /= 1 - rows.missing / everyone.n_samples
        clusters = Groups(found.weights, found.centers, found.squares.sum(axis=1), columns)
        self._keep(clusters, rows.dtype, rows.weighted)
        self.n_iter_, self._parts_ = found.n_iter, None
        n_used = np.count_nonzero(found.weights)
        if n_used < search.n_clusters and search.max_iter:
            cause = "X has no more distinct rows" if found.converged else "raise max_iter"
            message = f"Only {n_used} of the {search.n_clusters} clusters have rows: {cause}."
            warn(message, ConvergenceWarning)
        elif not found.converged and search.max_iter and search.tol > 0:
            message = f"KMeans did not converge in {self.max_iter} iterations"
            warn(f"{message}: raise max_iter or tol.", ConvergenceWarning)
        self.labels_ = self._labels(X, everyone, found.labels)
        return self

    @continued_fit
    def partial_fit(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take in a batch of a stream, by a step of mini-batch k-means.

        Unless `init` gives the centres, the first batch is clustered as by `fit`. After that, each
        centre is the running mean of the rows that it won. If the stream drifts, clusters are
        split and merged to follow it, unless ``refine=False``. `labels_` are those of the last
        batch; sizes and inertias count all the rows so far, each in the cluster that it joined.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        search, fitted = self._search(), self.__sklearn_is_fitted__()
        if not fitted and is_drawn(search.init):
            return self.fit(X, sample_weight=sample_weight)
        k, cosine = search.n_clusters, search.spherical
        if fitted and (k, cosine) != (len(self.cluster_sizes_), self._cosine_):
            raise ValueError("partial_fit needs the n_clusters and metric of the earlier batches.")
        self._cosine_ = cosine
        dtype = self.cluster_centers_.dtype if fitted else None
        everyone, rows = self._read_counted(X, sample_weight, dtype)
        if not fitted:
            start = given_centers(search.init, rows, k)
            self._start_from(directions(start, "init") if cosine else start.copy())
        self.n_iter_ += 1
        labels = self._absorb(rows, search) if rows.n_samples else None
        self.labels_ = self._labels(X, everyone, labels)
        return self

    def _absorb(self, rows: Rows, search: Search) -> np.ndarray | None:
        sizes, centers = self.cluster_sizes_, self.cluster_centers_
        inertias = 2 * self.cluster_inertia_ if self._cosine_ else self.cluster_inertia_
        old = Groups(sizes, centers, inertias, self._column_inertia_)
        parts, new = self._parts_ or _mini_batch.parts_of(old, self._cosine_), None
        if _mini_batch.is_small_batch(rows, centers):
            new = _mini_batch.absorb_small(parts, old, self._packed, rows.gathered(), search)
        new = new or _mini_batch.absorb(parts, old, rows, search, self.random_state)
        self._keep(new.clusters, centers.dtype, rows.weighted or sizes.dtype == FLOAT64)
        self._parts_ = new.parts
        if new.packed:
            self._packed = new.packed
        return new.labels

    def _start_from(self, centers: np.ndarray) -> None:
        """Have these centres, and no rows."""
        k, n_features = centers.shape
        self._keep(
            Groups(np.zeros(k), centers, np.zeros(k), np.zeros(n_features)), centers.dtype, False
        )
        self.n_iter_, self._parts_ = 0, None
        self.__dict__.pop("labels_", None)

    def _adopt(self, names: list[str]) -> None:
        given = self.cluster_centers_
        centers = as_matrix(given, "cluster_centers_")
        if not hasattr(self, "n_features_in_"):
            self._cosine_ = self._search().spherical
            self._note_columns(given, centers.shape[1])
        elif centers.shape[1] != self.n_features_in_:
            raise ValueError(
                f"cluster_centers_ must have {self.n_features_in_} columns, not {centers.shape[1]}."
            )
        elif column_names(given):
            self._match_names(given)
        centers = directions(centers, "cluster_centers_") if self._cosine_ else centers
        if len(centers) != len(getattr(self, "cluster_sizes_", ())):
            self._start_from(centers)
        self.cluster_centers_, self._parts_ = centers, None

    @derived
    def _packed(self) -> PackedCenters:
        return PackedCenters(vars(self)["cluster_centers_"])

    def _read_counted(
        self, X: Table, sample_weight: ArrayLike | None, dtype: np.dtype | None = None
    ) -> tuple[Rows, Rows]:
        """All the rows, and those that count: at unit length if only their direction does."""
        narrow = dtype is None and not self._cosine_
        rows = self._read_rows(X, sample_weight, dtype=dtype, gaps=True, sparse=True, narrow=narrow)
        if not self._cosine_:
            return rows, without_empty(rows.present())
        units = rows.apply(lambda block: Block(unit_rows(block.values), block.weights)).kept()
        return rows, units.where(_has_direction).present()

    def _labels(self, X: Table, rows: Rows, known: np.ndarray | None) -> Any:
        if (block := rows.resident) is None:
            return self.predict(X)
        if known is not None and len(known) == rows.n_samples:
            return known
        return self._nearest(unit_rows(block.values) if self._cosine_ else block.values)

    def _search(self) -> Search:
        return Search(
            check_integer("n_clusters", self.n_clusters, 1, MAX_CLUSTERS),
            self.init,
            auto_or(check_integer, "n_init", self.n_init),
            auto_or(check_flag, "refine", self.refine),
            check_integer("max_iter", self.max_iter, 0, 2**62),
            check_real("tol", self.tol, at_least=0),
            check_choice("metric", self.metric, ("euclidean", "cosine")) == "cosine",
        )

    def _keep(self, clusters: Groups, dtype: np.dtype, weighted: bool) -> None:
        """Between unit rows, a squared distance is twice 1 - cos."""
        weights, centers, inertias, self._column_inertia_ = clusters
        self.cluster_centers_ = centers.astype(dtype, copy=False)
        self.cluster_sizes_ = weights.astype(FLOAT64 if weighted else np.int64, copy=False)
        self.cluster_inertia_ = inertias / 2 if self._cosine_ else inertias
        self.inertia_ = float(np.add.reduce(self.cluster_inertia_))

    def _read_new(self, X: Table, narrow: bool = False) -> Matrix:
        """Rows between which Euclidean distance orders as the metric does."""
        as_is = not vars(self).get("_cosine_", True)  # which assigned centres set in `_read`
        values = self._read(
            X, finite=False, any_order=as_is, gaps=True, sparse=True, narrow=narrow and as_is
        )
        return unit_rows(values, X) if self._cosine_ else values

    def _nearest(
        self, values: Matrix, squares: np.ndarray | None = None, X: Table = None
    ) -> np.ndarray:
        """A row without values or without a direction joins the largest cluster, at no distance."""
        labels = self._packed.nearest(values, squares, X, self.cluster_sizes_.argmax)
        if self._cosine_ and not isinstance(values, np.ndarray):
            labels[blank := blank_rows(values)] = self.cluster_sizes_.argmax()
            if squares is not None:
                squares[blank] = 0
        return labels

    @by_rows(sparse=True, narrow=True)
    def predict(self, X: Table) -> np.ndarray:
        """Return the index of each row's nearest centre. X is any table that `fit` takes.

        A row with no values, or under the cosine metric with only zeros, gets the largest cluster.
        """
        return self._nearest(self._read_new(X, narrow=True), None, X)

    @by_rows(sparse=True)
    def transform(self, X: Table) -> np.ndarray:
        """Return the distance from each row to each centre. X is any table that `fit` takes.

        It is NaN for a row with no values, and 1 for a row with no direction.
        """
        values = self._read_new(X)
        result = distances_over_known(values, self._packed, X)
        if self._cosine_:
            result *= result
            result /= 2
            result[blank_rows(values)] = 1
        return result

    def impute(self, X: Table) -> Table:
        """Return a copy of X, of the same kind, whose gaps hold the nearest centre's values.

        X is any table that `fit` takes. Under the cosine metric the centre is first scaled to the
        length that the row's known cells suggest. A row with no values gets the model's mean.
        """
        return self._imputed(X, type(self)._estimate_cells)

    def _estimate_cells(self, values: np.ndarray) -> np.ndarray:
        centers, sizes = self._packed.centers, self.cluster_sizes_
        labels = self._nearest(unit_rows(values) if self._cosine_ else values)
        cells = centers[labels]
        if self._cosine_:  # a row is its length times cos(angle) centre + sin(angle) noise
            cosines = (1 - self.cluster_inertia_ / np.where(sizes, sizes, 1))[labels]
            known = ~np.isnan(values)
            shares = cosines**2 * np.sum(cells**2, axis=1, where=known)
            shares += (1 - cosines**2) * known.mean(axis=1)
            lengths = np.sqrt(np.nansum(values**2, axis=1) / np.where(shares, shares, np.inf))
            cells = cells * (lengths * cosines)[:, None]
        cells[blank_rows(values)] = np.average(centers, 0, sizes if sizes.any() else None)
        return cells

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of these rows, so that higher is better.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        if sample_weight is None:
            inertia = weighted_total(self._squares(X), None)[0]
        else:
            self._check_fitted()
            rows = self._read_counted(X, sample_weight)[1]
            inertia = sums_about(rows, self._packed.centers).squares.sum() if rows.n_samples else 0
        return float(-inertia / 2 if self._cosine_ else -inertia)

    @by_rows(sparse=True, narrow=True)
    def _squares(self, X: Table) -> np.ndarray:
        values = self._read_new(X, narrow=True)
        squares = np.empty(values.shape[0])
        self._nearest(values, squares, X)
        return squares

    def cluster_scores(self, X: Table, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """Return the columns that `scan_clusters` shows. `X` and `sample_weight`: see `fit`."""
        return {"inertia": -self.score(X, sample_weight=sample_weight)}

    def with_clusters(self, n_clusters: int) -> Self:
        """Return an unfitted copy with `n_clusters` clusters, a positive integer."""
        if not is_drawn(self.init):
            raise ValueError("The number of clusters cannot change while init gives the centres.")
        return clone(self).set_params(n_clusters=n_clusters)

    def grown(self, n_clusters: int, X: Table, sample_weight: ArrayLike | None = None) -> Self:
        """Return a fit with `n_clusters`, which must be more than now, and no more inertia.

        It starts from these centres and from the rows that they serve worst. `X` and
        `sample_weight` are as in `fit`.
        """
        self._check_fitted()
        centers, rows = self._packed.centers, self._read_counted(X, sample_weight)[1]
        count = check_integer("n_clusters", n_clusters, len(centers) + 1) - len(centers)
        start = np.vstack([centers, farthest_rows(rows, centers, count).values])
        start = np.resize(start, (n_clusters, rows.n_features))  # if rows ran out, some repeat
        model = clone(self).set_params(n_clusters=n_clusters, init=start)
        return model.fit(X, sample_weight=sample_weight).set_params(init=self.init)

    def summary(self) -> Report:
        """Report each cluster's size, inertia and centre, and the share of variance explained.

        With many columns, it shows the few that set each cluster apart in place of its centre.
        """
        self._check_fitted()
        centers, sizes = self._packed.centers, self.cluster_sizes_
        offsets = centers - sizes / (sizes.sum() or 1) @ centers
        between = sizes @ offsets**2
        total = between + self._column_inertia_
        heading = f"k-means with {len(centers)} clusters: inertia {self.inertia_:.6g}"
        if self._cosine_:
            heading += " (the sum of 1 - cos)"
        elif total.any():
            heading += f"; the centres explain {between.sum() / total.sum():.1%} of the variance"
        columns = self._column_labels()
        shown = len(columns) if len(columns) <= MAX_COLUMNS - 3 else 0
        figures = sizes, self.cluster_inertia_, *centers.T[:shown]
        clusters = zip(range(len(centers)), *figures, strict=True)
        remedy = "Standardise the columns first if each should count."
        return Report.of(
            heading,
            table(["cluster", "size", "inertia", *columns[:shown]], clusters),
            ""
            if shown or not sizes.any()
            else describe_centers(centers, sizes, total / sizes.sum(), columns),
            describe_gaps(self.n_missing_),
            scale_note(total, columns, remedy),
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_sizes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _has_direction(units: Block) -> np.ndarray:
    mask = np.ones(units.n_samples, bool)
    mask[blank_rows(units.values)] = False
    return mask
