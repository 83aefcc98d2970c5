"""k-means: Lloyd's algorithm, with restarts and a local search."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import TableEstimator, by_rows, continued_fit, fresh_fit
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, scale_note, table
from untaught._checks.errors import warn
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer, check_real
from untaught._tables.arrays import FLOAT64, as_matrix
from untaught._tables.frames import Table, column_names
from untaught._tables.rows import Block, Rows
from untaught._tables.suppliers import for_each_row, weighted_total
from untaught.cluster.kmeans._lloyd import Search
from untaught.cluster.kmeans._mini_batch import PARTS, Groups, absorb, parts_of
from untaught.cluster.kmeans._seeding import given_centers
from untaught.cluster.kmeans.nearest import MAX_CLUSTERS, directions, distances_to, nearest_centers
from untaught.cluster.kmeans.passes import farthest_rows, sums_about
from untaught.storage.fields import COUNT, FLAG, REAL, Array, Maybe, positions
from untaught.storage.schema import FLOAT, TABLE, D, Schema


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
        The most iterations of one run. A fit that needs more gives a warning, unless `tol` is 0.
    tol : float, default=1e-4
        A run stops when the centres' squared movements add up to at most this share of the
        columns' mean variance. With 0 it stops only when no label changes.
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
    _parts_: tuple[np.ndarray, ...] | None  # two means for each cluster, kept by partial_fit

    _saved = Schema(
        {
            **TABLE,
            "_cosine_": FLAG,
            "cluster_centers_": Array(FLOAT, "k", D),
            "labels_": positions("k", None),
            "cluster_sizes_": Array("i8 f8", "k", finite=False),
            "cluster_inertia_": Array("f8", "k", finite=False),
            "_column_inertia_": Array("f8", D, finite=False),
            "_parts_": Maybe(PARTS),
            "inertia_": REAL,
            "n_iter_": COUNT,
        }
    )

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike = "k-means++",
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
            An array, a DataFrame, a memory-mapped array or a Dask collection.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies. With 0 it gets a label but has no influence.
        """
        search = self._search()
        self._cosine_ = search.spherical
        everyone = self._read_rows(X, sample_weight)
        rows = self._directed(everyone)
        with Progress(self.verbose, "KMeans") as progress:
            found = search.run(rows, as_generator(self.random_state), progress)
        inertias = found.squares.sum(axis=1), found.squares.sum(axis=0)
        self._keep(Groups(found.weights, found.centers, *inertias), rows.dtype, rows.weighted)
        self.n_iter_, self._parts_ = found.n_iter, None
        if (n_used := np.count_nonzero(found.weights)) < search.n_clusters:
            cause = "raise max_iter" if self.inertia_ else "X has no more distinct rows"
            message = f"Only {n_used} of the {search.n_clusters} clusters have rows: {cause}."
            warn(message, ConvergenceWarning)
        elif not found.converged and search.tol > 0:
            message = (
                f"KMeans did not converge in {self.max_iter} iterations: raise max_iter or tol."
            )
            warn(message, ConvergenceWarning)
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
        The arguments are those of `fit`.
        """
        search, fitted = self._search(), self.__sklearn_is_fitted__()
        if not fitted and isinstance(search.init, str):
            return self.fit(X, sample_weight=sample_weight)
        k, cosine = search.n_clusters, search.spherical
        if fitted and (k, cosine) != (len(self.cluster_centers_), self._cosine_):
            raise ValueError("partial_fit needs the n_clusters and metric of the earlier batches.")
        self._cosine_ = cosine
        dtype = self.cluster_centers_.dtype if fitted else None
        everyone = self._read_rows(X, sample_weight, dtype=dtype)
        if not fitted:
            self._start_from(search.prepared(given_centers(search.init, everyone, k)))
        centers, sizes = np.ascontiguousarray(self.cluster_centers_, FLOAT64), self.cluster_sizes_
        inertias = self._square_unit * self.cluster_inertia_, self._column_inertia_
        old, rows = Groups(sizes, centers, *inertias), self._directed(everyone)
        parts = Groups(*self._parts_) if self._parts_ else parts_of(old, cosine)
        self._parts_, new, labels = absorb(parts, old, rows, search, self.random_state)
        self._keep(new, rows.dtype, rows.weighted or sizes.dtype == FLOAT64)
        self.n_iter_ += 1
        self.labels_ = self._labels(X, everyone, labels)
        return self

    def _start_from(self, centers: np.ndarray) -> None:
        """Have these centres, and no rows."""
        k, n_features = centers.shape
        self._keep(
            Groups(np.zeros(k), centers, np.zeros(k), np.zeros(n_features)), centers.dtype, False
        )
        self.n_iter_, self._parts_ = 0, None
        vars(self).pop("labels_", None)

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
    def _centers(self) -> np.ndarray:
        """A copy that nobody else can edit."""
        return np.array(vars(self)["cluster_centers_"])

    def _directed(self, rows: Rows) -> Rows:
        """The rows that count, at unit length if only their direction does."""
        if self._cosine_:
            rows = rows.apply(lambda b: Block(_directions(b.values, b.weights), b.weights)).kept()
        return rows.present()

    def _labels(self, X: Table, rows: Rows, known: np.ndarray | None) -> Any:
        if known is not None and rows.resident and len(known) == rows.n_samples:
            return known
        centers, cosine = self.cluster_centers_, self._cosine_

        def label(table: Any) -> np.ndarray:
            values = as_matrix(table, finite=False)
            # Any row of zeros has weight 0, since the fit has passed.
            return nearest_centers(_directions(values, 0) if cosine else values, centers)

        return for_each_row(label, X)

    def _search(self) -> Search:
        return Search(
            check_integer("n_clusters", self.n_clusters, 1, MAX_CLUSTERS),
            self.init,
            auto_or(check_integer, "n_init", self.n_init),
            auto_or(check_flag, "refine", self.refine),
            check_integer("max_iter", self.max_iter, 1, 2**62),
            check_real("tol", self.tol, at_least=0),
            check_choice("metric", self.metric, ("euclidean", "cosine")) == "cosine",
        )

    @property
    def _square_unit(self) -> int:
        """Between unit rows, a squared distance is twice 1 - cos."""
        return 2 if self._cosine_ else 1

    def _keep(self, clusters: Groups, dtype: np.dtype, weighted: bool) -> None:
        weights, centers, inertias, self._column_inertia_ = clusters
        self.cluster_centers_ = centers.astype(dtype, copy=False)
        self.cluster_sizes_ = weights.astype(FLOAT64 if weighted else np.int64)
        self.cluster_inertia_ = inertias / self._square_unit
        self.inertia_ = float(self.cluster_inertia_.sum())

    def _read_new(self, X: Table) -> np.ndarray:
        """Rows between which Euclidean distance orders as the metric does."""
        self._check_fitted()
        if self._cosine_:
            return directions(self._read(X))
        return self._read(X, finite=False, any_order=True)

    @by_rows
    def predict(self, X: Table) -> np.ndarray:
        """Return the index of each row's nearest centre. X is any table that `fit` takes."""
        return nearest_centers(self._read_new(X), self._centers, source=X)

    @by_rows
    def transform(self, X: Table) -> np.ndarray:
        """Return the distance from each row to each centre. X is any table that `fit` takes."""
        result = distances_to(self._read_new(X), self._centers, X)
        if self._cosine_:
            result *= result
            result /= 2
        return result

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of these rows, so that higher is better. See `fit`."""
        if sample_weight is None:
            inertia = weighted_total(self._squares(X), None)[0]
        else:
            self._check_fitted()
            rows = self._directed(self._read_rows(X, sample_weight))
            inertia = float(sums_about(rows, self._centers).squares.sum())
        return -inertia / self._square_unit

    @by_rows
    def _squares(self, X: Table) -> np.ndarray:
        values = self._read_new(X)
        squares = np.empty(len(values))
        nearest_centers(values, self._centers, squares, X)
        return squares

    def cluster_scores(self, X: Table, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """Return the columns that `scan_clusters` shows for this model. See `fit`."""
        return {"inertia": -self.score(X, sample_weight=sample_weight)}

    def with_clusters(self, n_clusters: int) -> Self:
        """Return an unfitted copy with so many clusters."""
        if not isinstance(self.init, str):
            raise ValueError("The number of clusters cannot change while init gives the centres.")
        return clone(self).set_params(n_clusters=n_clusters)

    def grown(self, n_clusters: int, X: Table, sample_weight: ArrayLike | None = None) -> Self:
        """Return a fit with more clusters and no more inertia. X is as in `fit`.

        It starts from these centres and from the rows that they serve worst.
        """
        self._check_fitted()
        count = check_integer("n_clusters", n_clusters, len(self._centers) + 1) - len(self._centers)
        rows = self._directed(self._read_rows(X, sample_weight))
        start = np.vstack([self._centers, farthest_rows(rows, self._centers, count).values])
        start = np.resize(start, (n_clusters, rows.n_features))  # if rows ran out, some repeat
        model = clone(self).set_params(n_clusters=n_clusters, init=start)
        return model.fit(X, sample_weight=sample_weight).set_params(init=self.init)

    def summary(self) -> Report:
        """Report each cluster's size, inertia and centre, and the share of variance explained."""
        self._check_fitted()
        centers, sizes = self._centers, self.cluster_sizes_
        offsets = centers - sizes / (sizes.sum() or 1) @ centers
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
        return len(self.cluster_sizes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _directions(values: np.ndarray, weights: Any) -> np.ndarray:
    """Unit rows. A row of zeros has no direction, which is harmless only if its weight is 0."""
    if weights is not None and (blank := (weights == 0) & ~values.any(axis=1)).any():
        values = values + blank[:, None]
    return directions(values)
