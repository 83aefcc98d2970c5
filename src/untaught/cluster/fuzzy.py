"""Fuzzy c-means (Dunn 1973, Bezdek 1981)."""

import math
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from untaught._base.estimator import by_rows, fresh_fit
from untaught._base.iteration import best_run, converge
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, table
from untaught._checks.errors import warn
from untaught._checks.parameters import auto_or, check_integer, check_real
from untaught._kernels.soft import cmeans
from untaught._runtime.threads import row_blocks
from untaught._tables.arrays import FLOAT64, is_finite
from untaught._tables.frames import Table, column_names
from untaught._tables.gaps import count_gaps, describe_gaps
from untaught._tables.rows import Rows
from untaught._tables.units import in_units, working_units
from untaught.cluster._centers import CenterModel, edited_points
from untaught.cluster._starts import kmeans_centers, weighted_rows
from untaught.cluster.kmeans._seeding import seeder
from untaught.cluster.kmeans.passes import farthest_rows
from untaught.cluster.memberships import FuzzyPasses, memberships
from untaught.storage.fields import COUNT, FINITE, FLAG, REAL, Array, positions
from untaught.storage.schema import FLOAT, TABLE, D, Schema

MERGED = 0.05  # centres that are closer than this share of their clusters' radii count as one
COARSE = 1e-5  # float32 centres could stall if rounding moves them by this share of their radius


class FuzzyCMeans(ClusterMixin, CenterModel):
    """Clusters to which every row belongs by degrees.

    It minimises the sum, over rows and clusters, of ``weight * u ** m * d ** 2``, where ``d`` is
    the row's distance to the centre and its memberships ``u`` sum to 1.

    Parameters
    ----------
    n_clusters : int, default=8
    m : float, default=2.0
        The fuzzifier, above 1. Near 1 this is k-means; larger values share rows more evenly.
    init : {"k-means++", "random", "random-partition"} or array-like, default="k-means++"
        The seeding of a brief k-means, whose centres are the start. An array of shape
        (n_clusters, n_features) is itself the start.
    n_init : int or "auto", default="auto"
        The number of starts; the lowest objective wins. "auto" makes one, for which k-means
        uses its own restarts and search.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when no centre moves by more than this share of its cluster's radius.
    random_state : int, Generator or RandomState, optional
    verbose : bool, optional
        Whether to show progress. By default, a long fit shows it in a terminal or notebook.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        It may be assigned or edited. The other attributes go on describing the fit.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest centre, in which it has its greatest membership.
    objective_ : float
        The objective at those centres.
    partition_coefficient_ : float
        The mean sum of a row's squared memberships: 1 for crisp clusters, 1 / n_clusters for none.
    n_iter_ : int
    converged_ : bool

    Warns
    -----
    ConvergenceWarning
        If centres merge, as they can with many columns. A lower `m` keeps them apart. Also if
        `max_iter` ends a fit whose `tol` is not 0.

    Examples
    --------
    >>> from untaught import FuzzyCMeans
    >>> model = FuzzyCMeans(2, init=[[0], [9]]).fit([[0], [1], [10], [11]])
    >>> model.predict_proba([[3], [5.5]]).round(2)
    array([[0.9, 0.1],
           [0.5, 0.5]])
    """

    _saved = Schema(
        {
            **TABLE,
            "_m_": FINITE.where(lambda m, _: m > 1, "must be above 1."),
            "cluster_centers_": Array(FLOAT, "k", D),
            "labels_": positions("k", None),
            "_shares_": Array("i8 f8", "k", finite=False),
            "_radii_": Array("f8", "k", finite=False),
            "objective_": REAL,
            "partition_coefficient_": REAL,
            "n_iter_": COUNT,
            "converged_": FLAG,
        }
    )

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        m: float = 2.0,
        init: str | ArrayLike = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            It may have gaps. A row with no values has no effect.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies.
        """
        m = self._m_ = check_real("m", self.m, above=1)
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol, at_least=0)
        everyone, counted = self._read_counted(X, sample_weight)
        rows, unit = weighted_rows(counted)

        starts, rows = self._starts(rows), rows.dense()
        first = rows.take(slice(1)).values[0]
        dtype, scale = working_units(np.append(starts[0], first[first == first]))  # without gaps
        passes = FuzzyPasses(rows.n_samples, starts[0].shape, m, scale, rows.missing is not None)
        step = partial(_step, passes, rows)
        with Progress(self.verbose, type(self).__name__) as progress:
            scaled = (in_units(start, dtype, scale) for start in starts)
            run = best_run(converge(step, start, max_iter, tol, progress) for start in scaled)

        centers = self.cluster_centers_ = (run.state / scale).astype(rows.dtype)
        self.n_iter_, self.converged_ = run.n_iter, run.converged
        self._label_rows(X, everyone, counted)
        sums = _sums(passes, rows, in_units(centers, run.state.dtype, scale))
        self.objective_ = passes.objective(sums[:, 1]) * unit
        self.partition_coefficient_ = float(sums[:, 2].sum()) / rows.total_weight
        self._radii_ = passes.radii(sums)
        if note := self._merger_note():
            warn(note, ConvergenceWarning)
        elif tol and not run.converged:
            warn(f"The centres still moved after {max_iter=} iterations.", ConvergenceWarning)
        return self

    fit_predict = CenterModel.fit_predict  # the mixin's takes weights only by name

    def _sizes(self) -> np.ndarray:
        return self._shares_

    def _keep_sizes(self, sizes: np.ndarray) -> None:
        self._shares_ = sizes

    def _adopt(self, names: list[str]) -> None:
        n_clusters = len(vars(self).get("_radii_", ()))
        self.cluster_centers_ = edited_points(self, "cluster_centers_", n_clusters)

    def _starts(self, rows: Rows) -> list[np.ndarray]:
        """Seeds are moved by a brief k-means, since a fuzzy centre is slow to leave a row."""
        n_clusters = check_integer("n_clusters", self.n_clusters)
        n_init = auto_or(check_integer, "n_init", self.n_init)
        rng = as_generator(self.random_state)
        if not isinstance(self.init, str):
            return [seeder(self.init, rows, n_clusters)(rng)]
        n_starts = n_init or 1
        return [
            kmeans_centers(rows, n_clusters, self.init, not n_init, rng) for _ in range(n_starts)
        ]

    def _merger_note(self) -> str:
        _, unit = working_units(self.cluster_centers_)
        centers, radii = self.cluster_centers_.astype(FLOAT64) * unit, self._radii_ * unit
        merged = np.empty(len(centers), bool)
        for block in row_blocks(len(centers), 16 * (centers.size + 16 * len(centers))):
            near = cdist(centers[block], centers) <= MERGED * np.minimum(radii[block, None], radii)
            merged[block] = near.sum(axis=1) > 1
        if not merged.any():
            return ""
        if not radii.any():
            return f"X has fewer distinct rows than n_clusters={len(centers)}, so centres coincide."
        return (
            f"{merged.sum()} of the {len(centers)} centres have merged with another, as they can "
            f"with many columns. Try a lower m, such as m={1 + (self._m_ - 1) / 4:.4g}, or fewer "
            "clusters."
        )

    @by_rows
    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the memberships, shaped (n_samples, n_clusters). Each row sums to 1.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Distances are over its known cells. A row with none gets the clusters' shares.
        """
        values = self._read(X, finite=False)
        if is_finite(values):
            return memberships(values, self._packed.centers, self._m_)
        is_blank = count_gaps(values, column_names(X))[0] == values.shape[1]
        result = memberships(values, self._packed.centers, self._m_, gaps=True)
        result[is_blank] = self._shares_ / self._shares_.sum()
        return result

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the objective on these rows, negated so that higher is better.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        return -self.cluster_scores(X, sample_weight)["objective"]

    def cluster_scores(self, X: Table, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """Return the columns that `scan_clusters` shows. `X` and `sample_weight`: see `fit`."""
        self._check_fitted()
        rows, unit = weighted_rows(self._read_counted(X, sample_weight)[1].dense())
        _, scale = working_units(self._packed.centers.astype(FLOAT64))
        centers = in_units(self._packed.centers, FLOAT64, scale)
        passes = FuzzyPasses(
            rows.n_samples, centers.shape, self._m_, scale, rows.missing is not None
        )
        _, spreads, crispness = _sums(passes, rows, centers).T[:3]
        return {
            "objective": passes.objective(spreads) * unit,
            "partition_coefficient": float(crispness.sum()) / rows.total_weight,
        }

    def with_clusters(self, n_clusters: int) -> Self:
        """Return an unfitted copy with `n_clusters` clusters, a positive integer."""
        return self._copy_with(n_clusters=n_clusters)

    def summary(self) -> Report:
        """Report the objective, and each cluster's share of the rows, radius and centre."""
        self._check_fitted()
        n_clusters = len(self.cluster_centers_)
        ending = "converged" if self.converged_ else "stopped without converging"
        rows = zip(
            self._shares_ / self._shares_.sum(), self._radii_, self.cluster_centers_, strict=True
        )
        return Report.of(
            f"Fuzzy c-means with {n_clusters} clusters and m = {self._m_:g}; {ending} after "
            f"{self.n_iter_} iterations.\nObjective {self.objective_:.6g}. Partition coefficient "
            f"{self.partition_coefficient_:.3f} ({1 / n_clusters:.3g} if even, 1 if crisp).",
            table(
                ["cluster", "share", "radius", *self._column_labels()],
                (
                    [c, f"{share:.1%}", radius, *center]
                    for c, (share, radius, center) in enumerate(rows)
                ),
            ),
            describe_gaps(self.n_missing_),
            self._merger_note(),
        )


def _sums(passes: FuzzyPasses, rows: Rows, centers: np.ndarray) -> np.ndarray:
    work = passes.block_work(rows.dtype, centers.dtype)
    return rows.sum(lambda block: (passes.sums(block.values, block.weights, centers),), work)[0]


def _step(passes: FuzzyPasses, rows: Rows, centers: np.ndarray) -> tuple[np.ndarray, float, float]:
    """One iteration. Once float32 proves too coarse or too narrow, the centres are float64."""
    moved = np.empty_like(centers)
    sums = _sums(passes, rows, centers)
    loss, change, rounding, starved = cmeans.move(sums, passes.gaps, centers, moved)
    if rounding > COARSE and centers.dtype != FLOAT64:
        return _step(passes, rows, centers.astype(FLOAT64))
    if not math.isfinite(change):
        raise ValueError("The distances in X overflow float64: rescale the data.")
    if starved is not None and loss > 0:
        # Near m = 1 all of a centre's memberships can underflow. It moves to the farthest row.
        if (farthest := farthest_rows(rows, moved / passes.scale, 1)).n_samples:
            moved[starved] = in_units(farthest.values[0], moved.dtype, passes.scale)
        change = math.inf
    return moved, loss, change
