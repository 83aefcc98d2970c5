"""Principal component analysis."""

from typing import Self

import numpy as np

from untaught._base.assignment import Editable, ReadOnly, derived
from untaught._base.estimator import continued_fit, fresh_fit
from untaught._base.report import MAX_COLUMNS, MAX_ROWS, Report, scale_note, table
from untaught._checks.parameters import check_flag
from untaught._runtime.blas import blas_threads_for
from untaught._tables.frames import Table
from untaught._tables.units import Units
from untaught.decompose._moments import SAVED_MOMENTS, Moments, measure_root, merge
from untaught.decompose.affine import Affine
from untaught.decompose.axes import Axes, axes_of_root, check_wanted
from untaught.decompose.reducer import SAVED_REDUCER, SAVED_UNITS, K, Reducer, locating_gaps
from untaught.decompose.spread import Spread, least_variance
from untaught.storage.fields import COUNT, REAL, SIZE, Array, Maybe
from untaught.storage.schema import FLOAT, D, Schema

RESUMABLE_COLUMNS = 1024  # up to here `fit` keeps the columns' products, of at most 8 MB


class PCA(Reducer):
    """Principal component analysis: the orthogonal directions in which the data varies most.

    The route is chosen from the shape of the data and checked against its rounding errors, so that
    every variance returned is accurate, the small ones too. Variances divide by n - 1, as in R.

    Parameters
    ----------
    n_components : int, float or None, default None
        The number of components, or the share of the variance (between 0 and 1) that they must
        reach. None keeps ``min(n_samples, n_features)``.
    scale : bool, default False
        Divide each column by its standard deviation first. Use it when columns differ in units.
    whiten : bool, default False
        Give the codes a variance of 1. A component without variance gives 0.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        The directions, as unit rows. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        The variance along each, its share of the total, and the norm of the unwhitened codes.
        Variances beyond the range of float32 are float64 even for float32 data.
    noise_variance_ : float
        The mean variance along the directions that were left out.
    mean_, scale_ : ndarray of shape (n_features,)
        What each column is centred on and divided by. A constant column has a scale of 1.
    n_components_, n_samples_ : int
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
        self, n_components: int | float | None = None, *, scale: bool = False, whiten: bool = False
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten

    @fresh_fit
    def fit(self, X: Table, y: object = None) -> Self:
        """Find the components of a table of at least two rows. `y` is ignored."""
        rows, axes = self._principal_axes(X, "n_components", self.n_components, self.scale)
        self._keep_axes(axes, rows.dtype)
        moments = axes.moments
        resumable = moments.scatter is not None or moments.root is not None
        self._moments_ = moments if resumable and rows.n_features <= RESUMABLE_COLUMNS else None
        return self

    @continued_fit
    def partial_fit(self, X: Table, y: object = None) -> Self:
        """Take in more rows. The result equals `fit` on all the rows so far.

        Until there have been `n_components` rows, there are only as many components as rows.
        """
        fitted = self.__sklearn_is_fitted__()
        rows = self._read_rows(X, finite=False, any_order=True)
        n_features = self.n_features_in_
        wanted = check_wanted("n_components", self.n_components, n_features, f"{n_features=}")
        scale = check_flag("scale", self.scale)
        dtype = self.components_.dtype if fitted and rows.dtype != np.float32 else rows.dtype
        with blas_threads_for(n_features):
            moments = locating_gaps(X, rows, measure_root)
            if fitted:
                moments = merge(self._history(), moments)
            if isinstance(wanted, int):
                wanted = min(wanted, moments.n_samples)
            self._keep_axes(axes_of_root(moments, wanted, scale, dtype), dtype)
        self._moments_ = moments
        return self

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
            f"centred{' and scaled' if self.scaled_ else ''}",
            table(["Importance", *names], importance),
            table(["Loadings", *names], ([columns[j], *loadings[j]] for j in order)),
            "" if self.scaled_ else scale_note(self._variances_, columns, "Consider scale=True."),
        )

    def _history(self) -> Moments:
        if self._moments_ is not None:
            return self._moments_
        raise ValueError(
            "partial_fit cannot go on from this fit, which found its components without keeping "
            "the covariance of so many columns. Use partial_fit from the first rows on."
        )

    def _keep_axes(self, axes: Axes, dtype: np.dtype) -> None:
        variances, units, n_samples = axes.variances, axes.units, axes.moments.n_samples
        count, total = len(variances), axes.total_variance
        least, most = float(np.finfo(dtype).tiny), float(np.finfo(dtype).max)
        fits = variances[0] < most and not variances[variances < least].any()
        self.components_ = np.require(axes.vectors, dtype, "O")
        self.explained_variance_ = variances.astype(dtype) if fits else variances
        self.explained_variance_ratio_ = (variances / (total or 1)).astype(dtype)
        self.singular_values_ = np.sqrt(variances * (n_samples - 1)).astype(dtype)
        n_left = min(n_samples, units.size) - count
        self.noise_variance_ = max(total - float(variances.sum()), 0) / n_left if n_left else 0.0
        self.mean_ = axes.moments.mean.astype(dtype)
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
    def _spread(self) -> Spread:  # type: ignore[override]
        variances = self.explained_variance_.astype(np.float64)
        total = variances.sum() + self.noise_variance_
        least = least_variance(self._units_, total, self._encoder.matrix.dtype)
        factors = np.ones(len(variances)) if self.whitened_ else variances.clip(least) ** -0.5
        return Spread(max(self.noise_variance_, least), np.zeros(len(factors)), np.diag(factors))
