"""Principal component analysis."""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from untaught._base.assignment import Editable, ReadOnly, derived
from untaught._base.estimator import by_rows, continued_fit, fresh_fit
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import MAX_COLUMNS, MAX_ROWS, Report, scale_note, table
from untaught._checks.parameters import check_choice, check_flag
from untaught._runtime import tuning
from untaught._runtime.blas import blas_threads_for
from untaught._tables.arrays import FLOAT64, is_finite
from untaught._tables.frames import Table, is_sparse
from untaught._tables.gaps import describe_gaps
from untaught._tables.rows import Block
from untaught._tables.suppliers import weighted_total
from untaught._tables.units import Units
from untaught.decompose._judge import Judged, in_pieces
from untaught.decompose._moments import SAVED_MOMENTS, Moments, measure_root, merge
from untaught.decompose._sparse import SparseProjection
from untaught.decompose.affine import Affine
from untaught.decompose.axes import Axes, axes_of_root, check_wanted
from untaught.decompose.normal import Normal, likeliest_rank
from untaught.decompose.reducer import SAVED_REDUCER, SAVED_UNITS, ImputingReducer, K
from untaught.decompose.spread import Spread, least_variance
from untaught.storage.fields import COUNT, REAL, SIZE, Array, Maybe
from untaught.storage.schema import FLOAT, D, Schema

RESUMABLE_COLUMNS = 1024  # up to here `fit` keeps the columns' products, of at most 8 MB


class PCA(ImputingReducer):
    """Principal component analysis: the orthogonal directions in which the data varies most.

    The route is chosen from the shape of the data and checked against its rounding errors, so that
    every variance returned is accurate, the small ones too. Variances divide by n - 1, as in R.
    Sparse tables are never made dense, and tables with gaps get probabilistic PCA by EM.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default None
        The number of components, or the share of the variance (between 0 and 1) that they must
        reach. None keeps ``min(n_samples, n_features)``. "mle" takes the number with the most
        evidence (Minka 2000), and needs at least as many rows as columns.
    center : bool, default True
        If false, variances and scales are taken about 0. On TF-IDF that is latent semantic
        analysis.
    scale : bool, default False
        Divide each column by its standard deviation first. Use it when columns differ in units.
    whiten : bool, default False
        Give the codes a variance of 1. A component without variance gives 0.
    random_state : int, Generator, RandomState or None, default None
        Accepted for scikit-learn's sake. Every route converges, so no result depends on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The directions, as unit rows. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        The variance along each, its share of the total, and the norm of the unwhitened codes.
        Variances beyond the range of float32 are float64 even for float32 data.
    noise_variance_ : float
        The mean variance along the components that were left out, as in scikit-learn.
    mean_, scale_ : ndarray of shape (n_features,)
        What each column is centred on and divided by. A constant column has a scale of 1.
    n_components_, n_samples_, n_missing_ : int
    scaled_, whitened_ : bool
    rank_ : int
        The number of components whose variance is more than the rounding of the data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import PCA
    >>> X = load_iris().data
    >>> pca = PCA(2).fit(X)
    >>> pca.explained_variance_ratio_.round(3)
    array([0.925, 0.053])
    >>> print(pca.reconstruction_error(X).mean().round(6))
    0.025341
    """

    components_: Editable[np.ndarray] = Editable()
    mean_: Editable[np.ndarray] = Editable()
    scale_: Editable[np.ndarray] = Editable()
    explained_variance_: ReadOnly[np.ndarray] = ReadOnly()
    _moments_: Moments | None
    _saved = Schema(
        {
            **SAVED_REDUCER,
            "n_components_": SIZE,
            "components_": Array(FLOAT, K, D),
            "_units_": SAVED_UNITS,
            "_whitening_": Maybe(Array("f8", K)),
            "explained_variance_": Array(FLOAT, K),
            "explained_variance_ratio_": Array(FLOAT, K),
            "singular_values_": Array(FLOAT, K, finite=False),
            "noise_variance_": REAL,
            "mean_": Array(FLOAT, D),
            "scale_": Array(FLOAT, D),
            "rank_": COUNT,
            "_variances_": Array("f8", D),
            "_moments_": Maybe(SAVED_MOMENTS),
        }
    )

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        center: bool = True,
        scale: bool = False,
        whiten: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.random_state = random_state

    @fresh_fit
    def fit(self, X: Table, y: object = None) -> Self:
        """Find the components of a table of at least two rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, DataFrame or sparse matrix, in memory, mapped or on Dask. It may have gaps.
        y : ignored
        """
        center, wanted = self._check_parameters()
        rows, axes = self._principal_axes(X, "n_components", wanted, self.scale, center)
        if isinstance(self.n_components, str) and self.n_samples_ < rows.n_features:
            raise ValueError('n_components="mle" needs at least as many rows as columns.')
        self._keep_axes(axes, rows.dtype)
        moments = axes.moments
        resumable = moments.scatter is not None or moments.root is not None
        self._moments_ = moments if resumable and rows.n_features <= RESUMABLE_COLUMNS else None
        return self

    @continued_fit
    def partial_fit(self, X: Table, y: object = None) -> Self:
        """Take in more rows. The result equals `fit` on all the rows so far.

        Until there have been `n_components` rows, there are only as many components as rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Any number of rows, without gaps.
        y : ignored
        """
        center, wanted = self._check_parameters()
        fitted = self.__sklearn_is_fitted__()
        rows = self._read_rows(X, any_order=True)
        n_features = self.n_features_in_
        wanted = check_wanted("n_components", wanted, n_features, f"{n_features=}")
        scale = check_flag("scale", self.scale)
        dtype = self.components_.dtype if fitted and rows.dtype != np.float32 else rows.dtype
        with blas_threads_for(n_features):
            moments = measure_root(rows, center)
            if fitted:
                moments = merge(self._history(), moments)
            if isinstance(wanted, int):
                wanted = min(wanted, moments.n_samples)
            self._keep_axes(axes_of_root(moments, wanted, scale, dtype), dtype)
        self._moments_ = moments
        return self

    @by_rows(sparse=True)
    def score_samples(self, X: Table) -> np.ndarray:
        """Return the log-likelihood of each row's known cells under probabilistic PCA.

        That is the Gaussian with the mean `mean_` and the covariance of `get_covariance`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if is_sparse(X):
            return self._of_sparse(X, "likelihoods", self._dense_likelihoods)
        return self._dense_likelihoods(X)

    def _dense_likelihoods(self, X: Table) -> np.ndarray:
        def fill(block: np.ndarray, out: np.ndarray) -> None:
            if is_finite(block):
                out[:] = (Judged(self, block).scores + self._normal.log_determinant) / -2
            else:
                rows, logs = self._normal.condition(block)
                out[:] = (Judged(self, rows).scores + logs) * ~np.isnan(block).all(axis=1) / -2

        values = self._read(X, any_order=True, gaps=True)
        return Block(values).map(in_pieces(fill, values.shape[1]), 0, (), values.dtype)

    def score(self, X: Table, y: object = None) -> float:
        """Return the mean of `score_samples`. On new rows it is highest at the true rank.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : ignored
        """
        total, count = weighted_total(self.score_samples(X), None)
        return total / count

    def get_covariance(self) -> np.ndarray:
        """Return the covariance of the columns under the model, in the data's units.

        It has `explained_variance_` along the components, and spreads the rest of the variance
        evenly over all other directions. That is `noise_variance_` in each, unless the table had
        more columns than rows.
        """
        return self._matrix(1)

    def get_precision(self) -> np.ndarray:
        """Return the inverse of `get_covariance`."""
        return self._matrix(-1)

    def summary(self) -> Report:
        """Return a report of each component's importance and its loadings on the named columns."""
        self._check_fitted()
        names = [f"PC{i + 1}" for i in range(self.n_components_)]
        columns, shares = self._column_labels(), self.explained_variance_ratio_
        importance = [
            ["standard deviation", *np.sqrt(self.explained_variance_)],
            ["share of variance", *shares],
            ["cumulative share", *np.cumsum(shares)],
        ]
        loadings = self.components_[:MAX_COLUMNS].T.round(4) + 0.0
        order = np.arange(len(columns))
        if len(columns) > MAX_ROWS:  # the report is cut short, so the weightiest come first
            order = np.argsort(-(np.square(loadings) @ shares[:MAX_COLUMNS]), kind="stable")
        return Report.of(
            f"PCA of {self.n_samples_} rows and {len(columns)} columns, "
            f"{'centred' if self.center else 'not centred'}{' and scaled' * self.scaled_}",
            describe_gaps(self.n_missing_, self.n_samples_ * len(columns)),
            table(["Importance", *names], importance),
            table(["Loadings", *names], ([columns[j], *loadings[j]] for j in order)),
            "" if self.scaled_ else scale_note(self._variances_, columns, "Consider scale=True."),
        )

    def _check_parameters(self) -> tuple[bool, int | float | None]:
        """Whether to centre, and what to ask the routes for."""
        wanted = self.n_components
        if self.random_state is not None:
            as_generator(self.random_state)
        if isinstance(wanted, str):
            check_choice("n_components, as text,", wanted, ["mle"])
        return check_flag("center", self.center), None if isinstance(wanted, str) else wanted

    def _matrix(self, power: int) -> np.ndarray:
        self._check_fitted()
        scales = self._units_.terms(FLOAT64)[3] ** power
        return (self._normal.matrix(power) * scales * scales[:, None]).astype(
            self.explained_variance_.dtype
        )

    def _of_sparse(
        self, X: Table, what: str, of_dense: Callable[[Table], np.ndarray]
    ) -> np.ndarray:
        self._check_fitted()
        rows = self._read_rows(X, sparse=True, gaps=True)
        if (
            not rows.sparse
            or what == "cell errors"
            or (what != "codes" and not self._is_projection)
        ):
            return super()._of_sparse(X, what, of_dense)
        projection, normal = self._sparse_projection, self._normal

        def fill(block: csr_array, out: np.ndarray) -> None:
            codes = projection.codes(block)
            if what == "codes":
                out[:] = codes * self._code_units.terms(FLOAT64)[3]
            elif what == "errors":
                out[:] = projection.residuals(block, codes) / rows.n_features
            else:
                squares = projection.residuals(block, codes) / normal.noise
                out[:] = (squares + codes**2 @ (1 / normal.variances) + normal.log_determinant) / -2

        row_work = tuning.READ_COST * self.n_components_ * X.nnz / rows.n_samples
        return rows.map(fill, row_work, (self.n_components_,) * (what == "codes"), rows.dtype)

    @derived
    def _is_projection(self) -> bool:
        """Whether a row's error is its squared length less its code's, with digits to spare."""
        vectors, left = self._encoder.matrix, 1 - self.explained_variance_ratio_.sum()
        is_orthonormal = np.allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=1e-5)
        return bool(is_orthonormal and left > 1e-2 and not self.scaled_)

    def _history(self) -> Moments:
        if self._moments_ is not None:
            return self._moments_
        raise ValueError(
            "partial_fit cannot go on from this fit, which found its components without keeping "
            "the covariance of the columns. Use partial_fit from the first rows on."
        )

    def _keep_axes(self, axes: Axes, dtype: np.dtype) -> None:
        if isinstance(self.n_components, str):
            axes = axes.first(likeliest_rank(axes.variances, axes.moments.n_samples))
        variances, units, n_samples = axes.variances, axes.units, axes.moments.n_samples
        count, total = len(variances), axes.total_variance
        fits = dtype == FLOAT64 or (variances[0] < 3e38 and not variances[variances < 2e-38].any())
        self.components_ = axes.vectors.astype(dtype, copy=not axes.vectors.flags.owndata)
        self.explained_variance_ = variances.astype(dtype) if fits else variances
        self.explained_variance_ratio_ = (variances / (total or 1)).astype(dtype)
        self.singular_values_ = np.sqrt(variances * (n_samples - 1)).astype(dtype)
        self.noise_variance_ = max(total - float(variances.sum()), 0) / (axes.n_left or np.inf)
        self.mean_ = axes.moments.mean.astype(dtype, copy=False)
        self.scale_ = (
            np.ones(units.size, dtype) if units.scale is None else units.scale.astype(dtype)
        )
        self.n_components_, self.n_samples_, self._constant_ = count, n_samples, axes.constant
        self.rank_ = int(np.count_nonzero(axes.is_real))
        self._variances_ = axes.moments.variances
        self._whitening_ = axes.whitening if check_flag("whiten", self.whiten) else None
        self._units_ = units

    @property
    def whitened_(self) -> bool:
        return self._whitening_ is not None

    @property
    def _code_units(self) -> Units:
        return Units(self.n_components_, scale=self._whitening_)

    @derived
    def _encoder(self) -> Affine:
        # Reading the attribute itself would take a snapshot of it, to watch for edits.
        return Affine(self._units_, vars(self)["components_"], self._code_units)

    @derived
    def _decoder(self) -> Affine:
        return Affine(self._code_units, self._encoder.matrix.T, self._units_)

    @derived
    def _sparse_projection(self) -> SparseProjection:
        return SparseProjection(self._units_, self._variances_, self._encoder.matrix)

    @derived
    def _normal(self) -> Normal:
        variances, vectors = self.explained_variance_.astype(FLOAT64), self._encoder.matrix
        least = least_variance(self._units_, variances.sum() + self.noise_variance_, vectors.dtype)
        noise = self._noise if len(vectors) < self.n_features_in_ else variances[-1]
        return Normal(self._units_, vectors, variances.clip(least), max(noise, least))

    @property
    def _noise(self) -> float:
        """A wide table's rows span few directions, but new rows vary in all."""
        size, count = self.n_features_in_, self.n_components_
        spanned = size if self.n_missing_ else min(size, self.n_samples_)
        return self.noise_variance_ * ((spanned - count) / (size - count))

    @derived
    def _spread(self) -> Spread:
        variances = self._normal.variances
        factors = np.ones(len(variances)) if self.whitened_ else variances**-0.5
        return Spread(self._normal.noise, np.zeros(len(factors)), np.diag(factors))
