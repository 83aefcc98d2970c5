"""Feature selection without labels: the columns from which the rest are best predicted."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr, solve_triangular
from sklearn.feature_selection import SelectorMixin

from untaught._base.assignment import ReadOnly, derived
from untaught._base.estimator import by_rows, fresh_fit
from untaught._base.report import Report, scale_note, table
from untaught._runtime.blas import blas_threads_for
from untaught._tables.frames import Table
from untaught.decompose._subset import best_columns
from untaught.decompose.affine import Affine
from untaught.decompose.axes import check_wanted
from untaught.decompose.reducer import SAVED_REDUCER, SAVED_UNITS, Reducer
from untaught.decompose.spread import SAVED_SPREAD, Spread
from untaught.storage.fields import Array, positions
from untaught.storage.schema import FLOAT, D, Schema


class FeatureSelector(Reducer, SelectorMixin):
    """Pick the existing columns that best reconstruct the whole table by linear regression.

    Columns are added one at a time, each the one that explains the most of what is left. Then a
    chosen column is exchanged for another as long as that explains more.

    Parameters
    ----------
    n_features : int or float, default 0.95
        The number of columns, or the share of the variance (between 0 and 1) to explain.
    scale : bool, default False
        Count every column's variance as 1. Use it when columns differ in units.

    Attributes
    ----------
    selected_ : ndarray of int
        The chosen columns, most informative first. `transform` keeps the table's own order.
    explained_variance_, explained_variance_ratio_ : ndarray
        The variance of the table that each adds to those before it, and its share of the total.
    n_features_, n_samples_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import FeatureSelector
    >>> selector = FeatureSelector(2).fit(load_iris(as_frame=True).data)
    >>> selector.get_feature_names_out().tolist()
    ['sepal length (cm)', 'petal length (cm)']
    >>> selector.explained_variance_ratio_.round(3)
    array([0.921, 0.048])
    """

    selected_: ReadOnly[np.ndarray] = ReadOnly()
    _saved = Schema(
        {
            **SAVED_REDUCER,
            "selected_": positions(D, "k").where(
                lambda columns, _: len(set(columns)) == len(columns), "a column is there twice."
            ),
            "_regression_": Array(FLOAT, D, "k"),
            "_units_": SAVED_UNITS,
            "explained_variance_": Array(FLOAT, "k"),
            "explained_variance_ratio_": Array(FLOAT, "k"),
            "_variances_": Array("f8", D),
            "_spread_": SAVED_SPREAD,
        }
    )

    def __init__(self, n_features: int | float = 0.95, *, scale: bool = False) -> None:
        self.n_features = n_features
        self.scale = scale

    @fresh_fit
    def fit(self, X: Table, y: object = None) -> Self:
        """Choose the columns.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a DataFrame or a sparse matrix, without gaps.
        y : ignored
        """
        rows, axes = self._principal_axes(X, "n_features", None, self.scale)
        size, dtype, units = rows.n_features, rows.dtype, axes.units
        wanted = check_wanted("n_features", self.n_features, size, f"{size} feature(s)")
        variances = axes.variances[axes.is_real]
        root = np.sqrt(variances)[:, None] * axes.vectors[axes.is_real]
        with blas_threads_for(len(root)):
            selected, gains = best_columns(root, variances, wanted)

        self.selected_ = selected
        self.explained_variance_ = gains
        self.explained_variance_ratio_ = gains / (axes.total_variance or 1)
        self._variances_ = axes.moments.variances

        useful, kept = selected[gains > 0], np.sort(selected)
        regression, places = np.zeros((size, len(kept))), kept.searchsorted(useful)
        whitening = np.zeros((len(kept), len(kept)))
        if len(useful):
            basis, triangle = qr(root[:, useful], mode="economic")
            inverse = solve_triangular(triangle, np.eye(len(useful))).T
            regression[:, places], whitening[: len(useful), places] = (
                root.T @ basis @ inverse,
                inverse,
            )
        regression[kept] = np.eye(len(kept))
        self._regression_, self._units_ = regression.astype(dtype), units
        whitening *= units.terms(np.float64)[1, kept]
        noise = axes.noise(gains.sum(), len(useful), dtype)
        self._spread_ = Spread(noise, axes.moments.mean[kept], whitening)
        return self

    @property
    def n_features_(self) -> int:
        return len(self.selected_)

    @derived
    def _kept(self) -> np.ndarray:
        return np.sort(self.selected_)

    @derived
    def _encoder(self) -> Affine:
        picks = self._kept[:, None] == np.arange(self.n_features_in_)
        return Affine(self._units_, picks.astype(np.float64), self._decoder.source)

    @derived
    def _decoder(self) -> Affine:
        kept = self._units_.of_columns(self._kept)
        return Affine(kept, self._regression_, self._units_)

    def summary(self) -> Report:
        """Return a report of the chosen columns and the variance that each adds."""
        self._check_fitted()
        columns, shares = self._column_labels(), self.explained_variance_ratio_
        names = [columns[j] for j in self.selected_]
        lines = zip(names, self.explained_variance_, shares, np.cumsum(shares), strict=True)
        return Report.of(
            f"{self.n_features_} of {len(columns)} columns: {shares.sum():.1%} of the variance",
            table(["column", "variance added", "share", "cumulative share"], lines),
            "" if self.scaled_ else scale_note(self._variances_, columns, "Consider scale=True."),
        )

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the chosen columns, in the table's order.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of all columns. They must be those of the fit, if it had any.
        """
        return SelectorMixin.get_feature_names_out(self, input_features)

    @by_rows
    def transform(self, X: Table) -> np.ndarray:
        """Return the chosen columns, in the table's order.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        """
        return self._encode(self._read(X, any_order=True))

    def _encode(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return X.take(self._kept, axis=1) if X.flags.c_contiguous else X.T[self._kept].T

    @property
    def _n_features_out(self) -> int:
        return self.n_features_

    def _get_support_mask(self) -> np.ndarray:
        return np.isin(np.arange(self.n_features_in_), self.selected_)
