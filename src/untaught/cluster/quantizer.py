"""Vector quantization and product quantization."""

from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from untaught._base.assignment import Editable, ReadOnly, derived
from untaught._base.estimator import TableEstimator, by_rows, fresh_fit
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_integer, check_real
from untaught._runtime import tuning
from untaught._tables.arrays import FLOAT64, as_matrix, describe_cell
from untaught._tables.frames import Table, is_dask
from untaught._tables.rows import Block, Rows
from untaught._tables.suppliers import for_each_row, weighted_total
from untaught.cluster._centers import edited_points
from untaught.cluster.kmeans._lloyd import Search
from untaught.cluster.kmeans._seeding import representative, rough_centers
from untaught.cluster.kmeans.nearest import MAX_CLUSTERS, nearest_centers, squares_to
from untaught.storage.fields import COUNT, REAL, Array
from untaught.storage.schema import FLOAT, TABLE, D, Schema

ROWS_PER_CODE, LEAST_ROWS = 256, 16_384  # more rows lower the distortion by under one percent
ROUGH_CODES = 16  # enough to tell which rows lie far from the rest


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
    """

    codebook_ = Editable[np.ndarray]()
    subspace_edges_ = ReadOnly[np.ndarray]()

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
        max_samples: int | str | None = "auto",
        max_iter: int = 13,
        tol: float = 1e-4,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_codes = n_codes
        self.n_subspaces = n_subspaces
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
        X : array-like or DataFrame of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies.
        """
        rows = self._read_rows(X, sample_weight).present()
        n_codes = check_integer("n_codes", self.n_codes, 1, MAX_CLUSTERS)
        n_subspaces = check_integer("n_subspaces", self.n_subspaces)
        if n_subspaces > rows.n_features:
            raise ValueError(f"n_features={rows.n_features} should be >= {n_subspaces=}.")
        if n_codes > rows.n_samples:
            raise ValueError(f"n_samples={rows.n_samples} should be >= {n_codes=}.")
        max_iter = check_integer("max_iter", self.max_iter)
        search = Search(n_codes, max_iter=max_iter, tol=check_real("tol", self.tol, at_least=0))
        rng = as_generator(self.random_state)
        sample = self._sample(rows, n_codes, rng)

        self.subspace_edges_ = np.arange(n_subspaces + 1) * rows.n_features // n_subspaces
        self.codebook_ = np.empty((n_codes, rows.n_features), rows.dtype)
        self.distortion_, self.n_iter_ = 0.0, 0
        with Progress(self.verbose, type(self).__name__) as progress:
            for columns in self._subspaces():
                found = search.run(sample.apply(partial(_subspace, columns)), rng, progress)
                self.codebook_[:, columns] = found.centers
                self.distortion_ += float(found.squares.sum() / found.weights.sum())
                self.n_iter_ = max(self.n_iter_, found.n_iter)
        self.compression_ratio_ = self.codebook_[0].nbytes / (
            n_subspaces * self._code_type.itemsize
        )
        return self

    def _adopt(self, names: list[str]) -> None:
        self.codebook_ = edited_points(self, "codebook_", None)

    @derived
    def _words(self) -> np.ndarray:
        return self.codebook_.copy()

    def _sample(self, rows: Rows, n_codes: int, rng: np.random.Generator) -> Rows:
        if self.max_samples is None:
            return rows
        size = auto_or(check_integer, "max_samples", self.max_samples, n_codes, 2**62)
        size = size or max(ROWS_PER_CODE * n_codes, LEAST_ROWS)
        if size >= rows.n_samples:
            return rows
        return representative(rows, rough_centers(rows, min(n_codes, ROUGH_CODES), rng), rng, size)

    def _subspaces(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.subspace_edges_.tolist())]

    @property
    def _code_type(self) -> np.dtype:
        return np.min_scalar_type(len(self._words) - 1)

    def _block_work(self, values: np.ndarray) -> float:
        return tuning.WORK_PER_BLOCK / max(
            tuning.BLOCK_BYTES / values[0].nbytes, 16 * len(self._words)
        )

    @by_rows
    def transform(self, X: Table) -> np.ndarray:
        """Return codes of shape (n_samples, n_subspaces), in the smallest unsigned type.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
        """
        values = self._read(X, any_order=True)
        subspaces = self._subspaces()

        def encode(block: np.ndarray, out: np.ndarray) -> None:
            for s, columns in enumerate(subspaces):
                out[:, s] = nearest_centers(block[:, columns], self._words[:, columns])

        return Block(values).map(
            encode, self._block_work(values), (len(subspaces),), self._code_type
        )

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
        codes, subspaces = self._read_codes(X), self._subspaces()
        check_memory(len(codes) * self._words[0].nbytes, f"Decoding {len(codes)} rows")
        decoded = np.empty((len(codes), self.n_features_in_), self._words.dtype)
        for s, columns in enumerate(subspaces):
            decoded[:, columns] = self._words[:, columns].take(codes[:, s], axis=0)
        return decoded

    def _read_codes(self, X: Table) -> np.ndarray:
        codes, n_codes = np.asarray(X), len(self._words)
        if codes.ndim == 1 and self._n_features_out == 1:
            codes = codes[:, None]
        if codes.dtype.kind not in "iu" or codes.ndim != 2 or not codes.size:
            codes = as_matrix(codes, "The codes", FLOAT64)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(
                f"Each row must have {self._n_features_out} codes, not {codes.shape[1]}."
            )
        invalid = (codes < 0) | (codes >= n_codes)
        if codes.dtype.kind == "f":
            invalid |= codes % 1 != 0
        if invalid.any():
            cell = np.argwhere(invalid)[0]
            raise ValueError(
                f"Codes must be integers from 0 to {n_codes - 1}, but there is "
                f"{codes[tuple(cell)]} at {describe_cell(cell)}."
            )
        return codes.astype(self._code_type, copy=False)

    def distortion(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean squared distance from a row to its decoding.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies.
        """
        total, weight = weighted_total(self._squares(X), sample_weight)
        return total / weight

    @by_rows
    def _squares(self, X: Table) -> np.ndarray:
        values, squares = self._read(X, any_order=True), 0.0
        for columns in self._subspaces():
            squares = squares + squares_to(values[:, columns], self._words[:, columns])
        return np.asarray(squares)

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the distortion, so that higher is better.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies.
        """
        return -self.distortion(X, sample_weight)

    def summary(self) -> Report:
        """Report the size of the codes, the compression and the distortion."""
        self._check_fitted()
        return Report.of(
            f"{self.n_features_in_} columns in {self._n_features_out} x {self._code_type}, with "
            f"{len(self._words)} words each: compression {self.compression_ratio_:.4g} to 1, "
            f"distortion {self.distortion_:.6g}"
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.subspace_edges_) - 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


def _subspace(columns: slice, block: Block) -> Block:
    return Block(np.ascontiguousarray(block.values[:, columns]), block.weights)
