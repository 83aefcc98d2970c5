"""Kohonen's self-organizing map, trained in batches."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, gen_batches

from untaught._base.assignment import ReadOnly
from untaught._base.estimator import by_rows, fresh_fit
from untaught._base.iteration import converge
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, table
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_choice, check_integer, check_real
from untaught._runtime import tuning
from untaught._tables.arrays import FLOAT64, as_matrix, check_finite
from untaught._tables.frames import Table
from untaught._tables.gaps import describe_gaps
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_sample, weighted_positions
from untaught.cluster._centers import CenterModel, edited_points
from untaught.cluster._lattice import SAVED_LATTICE, Lattice
from untaught.cluster.kmeans._seeding import gap_filler
from untaught.cluster.kmeans.distances import distances_over_known
from untaught.cluster.kmeans.nearest import MAX_CLUSTERS, refuse_non_finite
from untaught.cluster.kmeans.passes import as_centers, sums_about
from untaught.decompose.axes import principal_axes
from untaught.storage.fields import COUNT, Array, positions
from untaught.storage.schema import FLOAT, TABLE, D, Schema

SHRINKING_SHARE = 0.9  # of the epochs; the rest settle at the final width
# A wide Gaussian averages over so many rows that a sample gives the same map.
WIDE_SIGMA, SAMPLE_ROWS_PER_UNIT = 1.2, 24
PLANE_ROWS, PLANE_CELLS = 4096, 2**22  # a sample no larger than this gives the principal plane
PLANE_REACH = 1.5  # the grid starts this many standard deviations to either side of the mean
LONGEST_SIDE = 2**15  # smoothing takes time with its square
GRID = (lambda known: known["lattice"].n_rows), (lambda known: known["lattice"].n_columns)


class SelfOrganizingMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CenterModel):
    """A grid of units that is fitted to the data, so that similar rows land on nearby units.

    Each epoch gives every row its nearest unit, and moves each unit to the mean of all rows,
    weighted by a Gaussian of the distance on the grid to their units. The Gaussian narrows as
    training goes on; while it is wide, a sample of a large table stands in for all the rows.
    Columns are used as given: standardise them if their units differ.

    Parameters
    ----------
    shape : (int, int), default=(10, 10)
        The rows and columns of the grid, each at most 32,768. Units are numbered row by row.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        A unit has up to 8 neighbours, or up to 6.
    init : {"pca", "random"} or array-like of shape (n_units, n_features), default="pca"
        A regular grid on the principal plane, random rows, or given centres.
    sigma : float or "auto", default="auto"
        The Gaussian's first width, in units of the grid. "auto" is a quarter of the longer side.
    final_sigma : float, default=0.64
        Its last width. A smaller one fits the rows more closely and keeps less of the order.
    max_iter : int, default=20
        The number of epochs.
    tol : float, default=1e-4
        At the final width, training stops once the units' mean squared movement is at most this
        share of the rows' mean squared distance to their units.
    random_state : int, Generator, RandomState or None, default=None
        Used by ``init="random"`` alone.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one for long fits in a terminal or notebook.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_units, n_features)
        It may be assigned or edited; `u_matrix_` is brought in line at the model's next use.
    labels_ : ndarray of shape (n_samples,)
        Each row's unit.
    hits_ : ndarray of shape `shape`
        The number of rows on each unit, or their total weight if they had weights.
    u_matrix_ : ndarray of shape `shape`
        Each unit's mean distance to its neighbours in the data's space. Ridges separate clusters.
    unit_coordinates_ : ndarray of shape (n_units, 2)
        Each unit's (x, y) in a drawing of the grid.
    neighbors_ : ndarray of shape (n_pairs, 2)
        The pairs of neighbouring units.
    topology_ : str
        The `topology` that the map was fitted with.
    n_iter_ : int

    Examples
    --------
    >>> from untaught import SelfOrganizingMap
    >>> line = [[x] for x in range(100)]
    >>> som = SelfOrganizingMap((1, 4)).fit(line)
    >>> som.predict([[0], [40], [60], [99]]).tolist(), som.topographic_error(line)
    ([0, 1, 2, 3], 0.0)
    """

    unit_coordinates_ = ReadOnly[np.ndarray]()
    neighbors_ = ReadOnly[np.ndarray]()
    topology_ = ReadOnly[str]()

    _saved = Schema(
        {
            **TABLE,
            "_lattice_": SAVED_LATTICE,
            "cluster_centers_": Array(FLOAT, "k", D).where(
                lambda centers, known: len(centers) == known["lattice"].n_units,
                "must have a row for each unit.",
            ),
            "labels_": positions("k", None),
            "hits_": Array("i8 f8", *GRID, finite=False),
            "u_matrix_": Array(FLOAT, *GRID, finite=False),
            "n_iter_": COUNT,
        },
        rebuild=lambda model, state: model._lay_out(),
    )

    def __init__(
        self,
        shape: tuple[int, int] = (10, 10),
        *,
        topology: str = "rectangular",
        init: str | ArrayLike = "pca",
        sigma: float | str = "auto",
        final_sigma: float = 0.64,
        max_iter: int = 20,
        tol: float = 1e-4,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.shape = shape
        self.topology = topology
        self.init = init
        self.sigma = sigma
        self.final_sigma = final_sigma
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train the map.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            It may have gaps. A row with no values has no effect.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies.
        """
        (everyone, rows), lattice = self._read_counted(X, sample_weight), self._checked_lattice()
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol, at_least=0)
        size = max(SAMPLE_ROWS_PER_UNIT * lattice.n_units, PLANE_ROWS)
        sample = even_sample(rows, size) if isinstance(self.init, str) else rows
        epoch = partial(_epoch, rows, sample, lattice, self._widths(lattice), max_iter)
        with Progress(self.verbose, type(self).__name__, max_iter) as progress:
            run = converge(epoch, (self._start(rows, lattice), 0), max_iter, tol, progress)

        self._lattice_, self.n_iter_ = lattice, run.n_iter
        self.cluster_centers_ = run.state[0].astype(rows.dtype)
        self._label_rows(X, everyone, rows)
        self._lay_out()
        self.u_matrix_ = lattice.u_matrix(self.cluster_centers_, self.neighbors_)
        return self

    def _sizes(self) -> np.ndarray:
        return self.hits_

    def _keep_sizes(self, sizes: np.ndarray) -> None:
        self.hits_ = sizes.reshape(self._lattice_.n_rows, self._lattice_.n_columns)

    def _adopt(self, names: list[str]) -> None:
        n_units = np.size(vars(self).get("hits_", ()))
        self.cluster_centers_ = edited_points(self, "cluster_centers_", n_units)
        self.u_matrix_ = self._lattice_.u_matrix(self.cluster_centers_, self.neighbors_)

    def _lay_out(self) -> None:
        lattice = self._lattice_
        self.unit_coordinates_, self.neighbors_ = lattice.coordinates(), lattice.neighbors()
        self.topology_ = "hexagonal" if lattice.hexagonal else "rectangular"

    def _checked_lattice(self) -> Lattice:
        if isinstance(self.shape, str) or np.shape(self.shape) != (2,):
            raise TypeError(f"shape must be a pair, (rows, columns), not {self.shape!r}.")
        n_rows, n_columns = (
            check_integer("Each side of shape", side, 1, LONGEST_SIDE) for side in self.shape
        )
        n_units = check_integer("The number of units in shape", n_rows * n_columns, 1, MAX_CLUSTERS)
        n_bytes = 128 * n_units * (self.n_features_in_ + 8)
        check_memory(n_bytes, f"A map of shape {n_rows, n_columns}")
        topology = check_choice("topology", self.topology, ("rectangular", "hexagonal"))
        return Lattice(n_rows, n_columns, topology == "hexagonal")

    def _widths(self, lattice: Lattice) -> tuple[float, float]:
        last = check_real("final_sigma", self.final_sigma, at_least=1e-3)
        first = auto_or(check_real, "sigma", self.sigma, at_least=last)
        return first or max(lattice.n_rows / 4, lattice.n_columns / 4, last), last

    def _start(self, rows: Rows, lattice: Lattice) -> np.ndarray:
        rng = as_generator(self.random_state)
        if not isinstance(self.init, str):
            centers = as_matrix(self.init, "init", FLOAT64)
            if centers.shape != (expected := (lattice.n_units, rows.n_features)):
                raise ValueError(f"init must have shape {expected}, not {centers.shape}.")
            return centers.copy()
        fill = gap_filler(rows)
        if check_choice("init", self.init, ("pca", "random")) == "random":
            drawn = rows.take(rng.permutation(weighted_positions(rows, lattice.n_units, rng)))
            return as_centers(drawn.values, fill).astype(FLOAT64)
        return _on_principal_plane(rows, fill, lattice)

    @by_rows(sparse=True)
    def grid_positions(self, X: Table) -> np.ndarray:
        """Return the (row, column) on the grid of each row's nearest unit.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        """
        return np.column_stack(np.divmod(self.predict(X), self._lattice_.n_columns))

    @by_rows(sparse=True)
    def transform(self, X: Table) -> np.ndarray:
        """Return the distance from each row to each unit.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Distances are over its known cells. They are NaN for a row with none.
        """
        values = self._read(X, finite=False, any_order=True, gaps=True, sparse=True)
        return distances_over_known(values, self._packed, X)

    def quantization_error(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean distance from a row to its nearest unit.

        Parameters
        ----------
        X, sample_weight
            As in `fit`.
        """
        return self._mean_of(SelfOrganizingMap._unit_distances, X, sample_weight)

    def _mean_of(
        self, measure: Callable[..., np.ndarray], X: Table, sample_weight: ArrayLike | None
    ) -> float:
        """The weighted mean of ``measure(model, block)``, over the rows that have values."""
        self._check_fitted()
        rows = self._read_counted(X, sample_weight)[1]
        model = self if rows.resident else self._for_travel()
        (total,) = rows.add_up(lambda block: (block.weigh(measure(model, block)).sum(),))
        return float(total / rows.total_weight)

    def _unit_distances(self, block: Block) -> np.ndarray:
        squares = np.empty(block.n_samples)
        self._packed.nearest(block.values, squares, None, self._sizes().argmax)
        check_finite(squares, "The squared distance")
        return np.sqrt(squares, out=squares)

    def topographic_error(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows whose two nearest units are not neighbours.

        Parameters
        ----------
        X, sample_weight
            As in `fit`.
        """
        return self._mean_of(SelfOrganizingMap._nearest_two_are_apart, X, sample_weight)

    def _nearest_two_are_apart(self, rows: Block) -> np.ndarray:
        units = np.empty((2, rows.n_samples), np.intp)
        for block in gen_batches(rows.n_samples, tuning.HELD_CELLS // self.hits_.size + 1):
            distances = distances_over_known(rows.values[block], self._packed)
            units[0, block] = distances.argmin(axis=1)
            distances[np.arange(len(distances)), units[0, block]] = np.inf
            units[1, block] = distances.argmin(axis=1)
        return ~self._lattice_.touch(*units)

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the quantization error, so that higher is better.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        return -self.quantization_error(X, sample_weight)

    def cluster_scores(self, X: Table, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """Return the columns that `scan_clusters` shows. `X` and `sample_weight`: see `fit`."""
        return {
            "quantization_error": self.quantization_error(X, sample_weight),
            "topographic_error": self.topographic_error(X, sample_weight),
        }

    def with_clusters(self, n_clusters: int) -> Self:
        """Return an unfitted copy with `n_clusters` units, at least 1, on the squarest grid."""
        side = next(s for s in range(math.isqrt(n_clusters), 0, -1) if n_clusters % s == 0)
        return self._copy_with(shape=(side, n_clusters // side))

    def summary(self) -> Report:
        """Report the hits on each unit, laid out as the grid."""
        self._check_fitted()
        n_rows, n_columns = self.hits_.shape
        return Report.of(
            f"A {n_rows} x {n_columns} {self.topology_} map after {self.n_iter_} epochs; "
            f"{np.count_nonzero(self.hits_)} of its {self.hits_.size} units have rows",
            describe_gaps(self.n_missing_),
            table(["hits", *range(n_columns)], ([r, *hits] for r, hits in enumerate(self.hits_))),
        )

    @property
    def _n_features_out(self) -> int:
        return self.hits_.size

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _epoch(
    rows: Rows,
    sample: Rows,
    lattice: Lattice,
    widths: tuple[float, float],
    n_epochs: int,
    state: tuple[np.ndarray, int],
) -> tuple[tuple[np.ndarray, int], float, float]:
    (centers, epoch), (first, last) = state, widths
    n_shrinking = int(SHRINKING_SHARE * (n_epochs - 1))
    shrunk = min(epoch / n_shrinking, 1) if n_shrinking else 1
    sigma, settled = first * (last / first) ** shrunk, shrunk == 1 or first == last
    if sigma >= WIDE_SIGMA and not settled:
        rows = sample

    hits, offsets, squares, known = sums_about(rows, centers)
    if not (loss := squares.sum() / hits.sum()) < np.inf:
        refuse_non_finite(centers.astype(rows.dtype))
    del squares  # on a large map, tens of megabytes
    movement = lattice.move_units(centers, known, offsets, sigma) / len(centers)
    return (centers, epoch + 1), loss, movement / loss if settled and loss else np.inf


def _on_principal_plane(rows: Rows, fill: np.ndarray | None, lattice: Lattice) -> np.ndarray:
    """A regular grid whose longer side lies along the first principal axis."""
    rows = even_sample(rows, min(PLANE_ROWS, PLANE_CELLS // rows.n_features + 16))
    rows = Block(as_centers(rows.values, fill), rows.weights)
    shares = rows.row_weights() / rows.total_weight
    offsets = rows.values - rows.values[0].astype(FLOAT64)
    mean = np.einsum("i,ij", shares, offsets)  # not by BLAS, whose idle threads would spin
    # With their mirror images, these rows have mean 0 and twice the weighted covariance as scatter.
    offsets = (offsets - mean) * np.sqrt(shares)[:, None]
    axes = principal_axes(
        Block(np.concatenate([offsets, -offsets])), min(2, rows.n_features), False
    )
    deviations = np.sqrt(axes.variances * (rows.n_samples - 0.5))
    places = lattice.coordinates()
    sides = places.max(axis=0)
    places = (2 * places - sides) / np.maximum(sides, 1)
    places = places[:, np.argsort(-sides, kind="stable")[: len(axes.variances)]]
    grid = np.einsum("ua,aj->uj", PLANE_REACH * places * deviations, axes.vectors, order="C")
    return rows.values[0] + (mean + grid)
