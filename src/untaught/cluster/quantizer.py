"""Vector quantization and product quantization."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from untaught._base.assignment import Editable, ReadOnly, derived
from untaught._base.estimator import TableEstimator, by_rows, fresh_fit
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_flag, check_integer, check_real
from untaught._runtime import tuning
from untaught._tables.arrays import FLOAT64, as_matrix
from untaught._tables.errors import CellError
from untaught._tables.frames import Table, is_dask
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_sample
from untaught._tables.suppliers import count_rows, for_each_row, rows_at, weighted_total
from untaught.cluster._centers import edited_points
from untaught.cluster._codebook import Codebook, nearest_of
from untaught.cluster._rotation import learn_rotation, turning
from untaught.cluster._words import learn_words
from untaught.cluster.kmeans._lloyd import Search
from untaught.cluster.kmeans._seeding import representative, rough_centers
from untaught.cluster.kmeans.nearest import MAX_CLUSTERS
from untaught.decompose.affine import Affine
from untaught.storage.fields import COUNT, REAL, Added, Array, Maybe
from untaught.storage.schema import FLOAT, TABLE, D, Schema

ROWS_PER_CODE, LEAST_ROWS = 256, 16_384  # more rows lower the distortion by under one percent
ROUGH_CODES = 16  # enough to tell which rows lie far from the rest
# A rotation is learned from LEAST_ROWS, or as many as fit in these bytes, and some for each code.
ROTATION_BYTES, ROTATION_ROWS_PER_CODE = 2**26, 16
ROTATION_ITERATIONS = 3  # for the codebooks that it starts from
NOT_CLUSTERS = "With n_subspaces above 1, a quantizer's codes are not clusters."


class VectorQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """Lossy compression: each row becomes the index of the nearest word of a k-means codebook.

    With several subspaces, each run of columns has its own codebook and code (product
    quantization), so that m codes describe one of ``n_codes ** m`` points.

    Parameters
    ----------
    n_codes : int, default=256
        The words in each codebook. Up to 256 take one byte a code, and up to 65,536 two.
    n_subspaces : int, default=1
        The columns are cut into this many runs, of equal length to within one.
    rotate : bool, default=False
        Whether to learn a rotation of the rows that suits the subspaces (optimised product
        quantization). It lowers the distortion where columns are correlated, as in embeddings.
    max_samples : int, "auto" or None, default="auto"
        Learn from a weighted sample of this many rows, which favours distant ones. "auto" is 256
        for each code and at least 16,384. None uses every row.
    max_iter : int, default=13
    tol : float, default=1e-4
    random_state : int, Generator, RandomState or None, default=None
    verbose : bool or None, default=None
        These four are as for `KMeans`.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_codes, n_features)
        Row c holds word c of every subspace, side by side. It may be assigned or edited.
    rotation_ : ndarray of shape (n_features, n_features) or None
    mean_ : ndarray of shape (n_features,) or None
        With `rotate`, it is ``(X - mean_) @ rotation_`` that is cut into subspaces and encoded.
    subspace_edges_ : ndarray of shape (n_subspaces + 1,)
        Subspace s has the columns from ``subspace_edges_[s]`` up to the next edge.
    distortion_ : float
        The mean squared distance from a row to its decoding, over the rows learned from.
    compression_ratio_ : float
        The bytes of a row in the codebook's float type over those of its codes.
    n_iter_ : int
        The most iterations that a subspace took.

    Examples
    --------
    >>> from untaught import VectorQuantizer
    >>> X = [[0, 5], [1, 5], [10, 7], [11, 7]]
    >>> quantizer = VectorQuantizer(2, random_state=0).fit(X)
    >>> codes = quantizer.transform(X)
    >>> codes.dtype, quantizer.inverse_transform(codes)[0], quantizer.distortion_
    (dtype('uint8'), array([0.5, 5. ]), 0.25)
    >>> quantizer.search([[12.5, 7]], codes, n_neighbors=3)
    (array([[  4.,   4., 148.]]), array([[2, 3, 0]]))
    """

    codebook_ = Editable[np.ndarray]()
    subspace_edges_ = ReadOnly[np.ndarray]()
    rotation_ = ReadOnly[np.ndarray | None]()
    mean_ = ReadOnly[np.ndarray | None]()

    _saved = Schema(
        {
            **TABLE,
            "codebook_": Array(FLOAT, "k", D),
            "subspace_edges_": Array("i8", "n_edges").where(
                lambda edges, known: (
                    (edges[0], edges[-1]) == (0, known[D]) and (edges[1:] > edges[:-1]).all()
                ),
                "must rise from 0 to the number of columns.",
            ),
            "rotation_": Added(Maybe(Array("f8", D, D))),
            "mean_": Added(
                Maybe(Array("f8", D)).where(
                    lambda mean, known: (mean is None) == (known["rotation"] is None),
                    "must come with a rotation.",
                )
            ),
            "distortion_": REAL,
            "compression_ratio_": REAL,
            "n_iter_": COUNT,
        }
    )

    def __init__(
        self,
        n_codes: int = 256,
        *,
        n_subspaces: int = 1,
        rotate: bool = False,
        max_samples: int | str | None = "auto",
        max_iter: int = 13,
        tol: float = 1e-4,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_codes = n_codes
        self.n_subspaces = n_subspaces
        self.rotate = rotate
        self.max_samples = max_samples
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the codebook.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies.
        """
        rows = self._read_rows(X, sample_weight, sparse=True).present()
        n_codes = check_integer("n_codes", self.n_codes, 1, MAX_CLUSTERS)
        n_subspaces = check_integer("n_subspaces", self.n_subspaces)
        if n_subspaces > rows.n_features:
            raise ValueError(f"n_features={rows.n_features} should be >= {n_subspaces=}.")
        if n_codes > rows.n_samples:
            raise ValueError(f"n_samples={rows.n_samples} should be >= {n_codes=}.")
        max_iter = check_integer("max_iter", self.max_iter)
        search = Search(n_codes, max_iter=max_iter, tol=check_real("tol", self.tol, at_least=0))
        if rotate := check_flag("rotate", self.rotate):
            check_memory(64 * rows.n_features**2, f"rotate=True on {rows.n_features} columns")
        rng = as_generator(self.random_state)
        sample = self._sample(rows, n_codes, rng)

        edges = self.subspace_edges_ = np.arange(n_subspaces + 1) * rows.n_features // n_subspaces
        self.mean_ = self.rotation_ = start = None
        with Progress(self.verbose, type(self).__name__) as progress:
            if rotate:
                most = min(ROTATION_BYTES // (rows.n_features * rows.dtype.itemsize), LEAST_ROWS)
                sample = sample.dense()
                some = even_sample(sample, max(most, ROTATION_ROWS_PER_CODE * n_codes), rng)
                brief = replace(search, refine=False, n_init=1, max_iter=ROTATION_ITERATIONS)
                self.mean_, self.rotation_, start = learn_rotation(
                    some, edges, lambda block: learn_words(block, edges, brief, rng)[0], progress
                )
                sample = sample.apply(partial(_rotated, self._rotations[0])).kept()
            words, self.distortion_, self.n_iter_ = learn_words(
                sample, edges, search, rng, start, progress
            )
        self.codebook_ = words
        self._note_compression()
        return self

    def _adopt(self, names: list[str]) -> None:
        self.codebook_ = edited_points(self, "codebook_", None)
        self._note_compression()

    def _note_compression(self) -> None:
        code_bytes = self._packed.n_subspaces * self._packed.code_type.itemsize
        self.compression_ratio_ = self._packed.words[0].nbytes / code_bytes

    @derived
    def _packed(self) -> Codebook:
        return Codebook(self.codebook_, self.subspace_edges_)

    @derived
    def _rotations(self) -> tuple[Affine, ...]:
        """The maps into the codebook's space and back out of it, or none."""
        if self.rotation_ is None:
            return ()
        there = turning(self.rotation_, self.mean_)
        return there, Affine(there.target, self.rotation_, there.source)

    def _sample(self, rows: Rows, n_codes: int, rng: np.random.Generator) -> Rows:
        if self.max_samples is None:
            return rows
        size = auto_or(check_integer, "max_samples", self.max_samples, n_codes, 2**62)
        size = size or max(ROWS_PER_CODE * n_codes, LEAST_ROWS)
        if size >= rows.n_samples:
            return rows
        return representative(rows, rough_centers(rows, min(n_codes, ROUGH_CODES), rng), rng, size)

    def _read_rotated(self, X: Table, dtype: np.dtype | None = None) -> np.ndarray:
        self._check_fitted()
        if self._rotations:
            return self._rotations[0].apply(self._read(X, dtype, any_order=True))
        return self._read(X, dtype)

    def transform(self, X: Table) -> np.ndarray:
        """Return codes of shape (n_samples, n_subspaces), in the smallest unsigned type.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        """
        return self._encoded(X)

    @by_rows
    def _encoded(self, X: Table) -> np.ndarray:
        is_plain = vars(self).get("rotation_") is None
        values = self._read(X, finite=False) if is_plain else self._read_rotated(X)
        return self._packed.encode(values, X)

    def inverse_transform(self, X: Table) -> Any:
        """Return the rows that the codes `X` stand for.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_subspaces)
        """
        self._check_fitted()
        if not is_dask(X):
            return self._decoded(X)
        if X.ndim == 1:
            X = X.to_frame() if hasattr(X, "to_frame") else X[:, None]
        return for_each_row(self._decoded, X, trial_cell=0)

    def _decoded(self, X: Table) -> np.ndarray:
        decoded = self._packed.decode(self._read_codes(X))
        return self._rotations[1].apply(decoded) if self._rotations else decoded

    def _read_codes(self, X: Table, first_row: int = 0) -> np.ndarray:
        codes, n_codes, n_subspaces = np.asarray(X), self._packed.n_codes, self._packed.n_subspaces
        if codes.ndim == 1 and n_subspaces == 1:
            codes = codes[:, None]
        if codes.dtype.kind not in "iu" or codes.ndim != 2 or not codes.size:
            codes = as_matrix(codes, "The codes", FLOAT64)
        if codes.shape[1] != n_subspaces:
            raise ValueError(f"Each row must have {n_subspaces} codes, not {codes.shape[1]}.")
        if codes.dtype.kind != "u" or codes.max() >= n_codes:
            invalid = (codes < 0) | (codes >= n_codes) | (codes % 1 != 0)
            if invalid.any():
                row, column = np.argwhere(invalid)[0].tolist()
                rule = f"Codes must be integers from 0 to {n_codes - 1}"
                found = f"{rule}, but there is {codes[row, column]} at "
                raise CellError.at(found, (first_row + row, column), None)
        return np.require(codes, self._packed.code_type, ["C", "A"])

    def search(
        self, queries: Table, codes: Table, n_neighbors: int = 5
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the coded rows that are nearest to each query, without decoding them.

        The result is that of an exhaustive search over ``inverse_transform(codes)`` in float64.
        The lowest row wins a tie.

        Parameters
        ----------
        queries : array-like or DataFrame of shape (n_queries, n_features)
        codes : array-like or DataFrame of shape (n_samples, n_subspaces)
            As `transform` returns them. A memory-mapped or Dask array is read block by block.
        n_neighbors : int, default=5
            At most `n_samples`.

        Returns
        -------
        squared_distances : ndarray of shape (n_queries, n_neighbors)
            In float64, nearest first.
        rows : ndarray of shape (n_queries, n_neighbors)
            Positions in `codes`.
        """
        values, n_samples = self._read_rotated(queries, FLOAT64), count_rows(codes)
        if check_integer("n_neighbors", n_neighbors) > n_samples:
            raise ValueError(f"{n_neighbors=} is more than the {n_samples} rows of codes.")
        size, parts = max(tuning.BLOCK_BYTES // self._packed.n_subspaces, n_neighbors), []
        for start in range(0, n_samples, size):
            stop = min(start + size, n_samples)
            block = codes if n_samples <= size else _rows_from(codes, start, stop)
            parts.append(self._packed.search(values, self._read_codes(block, start), n_neighbors))
            parts[-1][..., 1] += start
            parts = [nearest_of(parts)]
        squares, rows = parts[0].transpose(2, 0, 1)
        if squares.max() == np.inf:
            raise ValueError("The distances from the queries overflow float64: rescale the data.")
        return squares.copy(), rows.astype(np.intp)

    def distortion(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean squared distance from a row to its decoding.

        Parameters
        ----------
        X, sample_weight
            As in `fit`.
        """
        total, weight = weighted_total(self._squares(X), sample_weight)
        return total / weight

    @by_rows
    def _squares(self, X: Table) -> np.ndarray:
        values = self._read_rotated(X)
        return self._packed.squares(values)

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the distortion, so that higher is better.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        return -self.distortion(X, sample_weight)

    def _codes_are_clusters(self) -> bool:
        if self.n_subspaces != 1:
            raise AttributeError(NOT_CLUSTERS)
        return True

    @property
    def cluster_centers_(self) -> np.ndarray:
        """The row that each code stands for, if there is one subspace."""
        self._codes_are_clusters()
        self._check_fitted()
        return self._decoded(np.arange(self._packed.n_codes))

    @available_if(_codes_are_clusters)
    def predict(self, X: Table) -> np.ndarray:
        """Return each row's code as a label, if there is one subspace. `X` is as in `fit`."""
        return self._encoded(X)[:, 0].astype(np.int32)

    def cluster_scores(self, X: Table, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """Return the columns that `scan_clusters` shows. `X` and `sample_weight`: see `fit`."""
        return {"distortion": self.distortion(X, sample_weight)}

    def with_clusters(self, n_clusters: int) -> Self:
        """Return an unfitted copy with `n_clusters` codes, a positive integer."""
        if self.n_subspaces != 1:
            raise ValueError(NOT_CLUSTERS)
        return clone(self).set_params(n_codes=n_clusters)

    def summary(self) -> Report:
        """Report the size of the codes, the compression and the distortion."""
        self._check_fitted()
        packed, rotated = self._packed, " rotated" if self._rotations else ""
        return Report.of(
            f"{self.n_features_in_}{rotated} columns in {packed.n_subspaces} x {packed.code_type}, "
            f"with {packed.n_codes} words each: compression {self.compression_ratio_:.4g} to 1, "
            f"distortion {self.distortion_:.6g}"
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.subspace_edges_) - 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


def _rows_from(table: Table, start: int, stop: int) -> Table:
    is_array = isinstance(table, np.ndarray)
    return table[start:stop] if is_array else rows_at(table, np.arange(start, stop))


def _rotated(rotation: Affine, block: Block) -> Block:
    return Block(rotation.apply(block.values), block.weights)
