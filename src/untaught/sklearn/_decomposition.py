"""PCA and its relatives with scikit-learn's parameters."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from untaught._base.assignment import derived
from untaught._base.randomness import RandomState
from untaught._checks.errors import warn
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer, check_real
from untaught._tables.frames import Table
from untaught._tables.suppliers import read_rows
from untaught.decompose import ica, pca
from untaught.decompose.normal import Normal
from untaught.decompose.spread import Spread
from untaught.sklearn._translation import Translated


def _check_solver(model: "PCA | TruncatedSVD") -> None:
    check_real("tol", model.tol, at_least=0)
    check_integer("n_oversamples", model.n_oversamples)
    normalizers = "auto", "QR", "OR", "LU", "none"
    check_choice("power_iteration_normalizer", model.power_iteration_normalizer, normalizers)


class _Axes(Translated, pca.PCA):
    center, scale, whiten = True, False, False
    random_state: RandomState = None

    def fit(self, X: Table, y: object = None) -> Self:
        """Find the components. The arguments are those of `untaught.PCA.fit`."""
        return self._run(pca.PCA.fit, X)

    def fit_transform(self, X: Table, y: object = None) -> np.ndarray:
        """Fit, and return the rows' codes. The arguments are those of `fit`."""
        return self.fit(X).transform(X)

    @property
    def _noise(self) -> float:
        return self.noise_variance_


class PCA(_Axes):
    """``sklearn.decomposition.PCA``. Every `svd_solver` gives the exact answer.

    Examples
    --------
    >>> from untaught.sklearn import PCA
    >>> PCA(1, svd_solver="randomized").fit([[0, 0], [2, 0], [4, 0]]).explained_variance_
    array([4.])
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def _translation(self) -> dict[str, Any]:
        solvers = "auto", "full", "covariance_eigh", "arpack", "randomized"
        check_choice("svd_solver", self.svd_solver, solvers)
        auto_or(check_integer, "iterated_power", self.iterated_power, 0)
        check_flag("copy", self.copy)
        _check_solver(self)
        return {}


class IncrementalPCA(_Axes):
    """``sklearn.decomposition.IncrementalPCA``. The answer is exact, whatever the batches.

    Examples
    --------
    >>> from untaught.sklearn import IncrementalPCA
    >>> model = IncrementalPCA(1).partial_fit([[0, 0], [2, 0]]).partial_fit([[4, 0]])
    >>> model.explained_variance_, model.n_samples_seen_
    (array([4.]), 3)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size

    def _translation(self) -> dict[str, Any]:
        check_flag("copy", self.copy)
        for name in "n_components", "batch_size":
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))
        return {}

    def partial_fit(self, X: Table, y: object = None, check_input: bool = True) -> Self:
        """Take in more rows, a table as in `fit`. They are checked whatever `check_input` is."""
        return self._run(pca.PCA.partial_fit, X, resume=True)

    @property
    def n_samples_seen_(self) -> int:
        return self.n_samples_

    @property
    def var_(self) -> np.ndarray:
        return self._variances_ * (1 - 1 / self.n_samples_)

    @property
    def batch_size_(self) -> int:
        return self.batch_size or 5 * self.n_features_in_


class TruncatedSVD(_Axes):
    """``sklearn.decomposition.TruncatedSVD``. Either `algorithm` gives the exact answer.

    Examples
    --------
    >>> from untaught.sklearn import TruncatedSVD
    >>> TruncatedSVD(1).fit([[3, 0], [4, 0], [0, 1]]).singular_values_
    array([5.])
    """

    center = False

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: RandomState = None,
        tol: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol

    def _translation(self) -> dict[str, Any]:
        check_integer("n_components", self.n_components)
        check_choice("algorithm", self.algorithm, ("arpack", "randomized"))
        check_integer("n_iter", self.n_iter, 0)
        _check_solver(self)
        return {}

    def fit(self, X: Table, y: object = None) -> Self:
        """Find the components. The arguments are those of `untaught.PCA.fit`."""
        return self._run(TruncatedSVD._fit, X)

    def _fit(self, X: Table) -> None:
        """scikit-learn's variances are about the mean, though the components are not."""
        pca.PCA.fit(self, X)
        values = read_rows(X, dtype=np.float64, sparse=True, gaps=True).gathered().values
        columns = mean_variance_axis(values, 0)[1] if issparse(values) else np.nanvar(values, 0)
        variances = np.asarray(self.transform(X)).var(axis=0)
        self.explained_variance_ = variances
        self.explained_variance_ratio_ = variances / float(columns.sum() or 1)

    @derived
    def _normal(self) -> Normal:
        about_zero = self.singular_values_**2 / (self.n_samples_ - 1)
        plain = object.__new__(pca.PCA)
        plain.__dict__.update(vars(self), explained_variance_=about_zero)
        return plain._normal


class FastICA(Translated, ica.ICA):
    """``sklearn.decomposition.FastICA``. The sources come in order of the variance they explain.

    Examples
    --------
    >>> import numpy as np
    >>> from untaught.sklearn import FastICA
    >>> X = np.random.default_rng(0).uniform(size=(500, 2)) @ [[3, 2], [1, 2]]
    >>> FastICA(random_state=0).fit_transform(X).var(axis=0).round(9)
    array([1., 1.])
    """

    verbose = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: str | bool = "unit-variance",
        fun: str | Callable[..., Any] = "logcosh",
        fun_args: dict[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: ArrayLike | None = None,
        whiten_solver: str = "svd",
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten  # type: ignore[assignment]
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.whiten_solver = whiten_solver
        self.random_state = random_state

    def _translation(self) -> dict[str, Any]:
        check_choice("whiten_solver", self.whiten_solver, ("svd", "eigh"))
        if check_choice("whiten", self.whiten, ("unit-variance", "arbitrary-variance", False)):
            return {"whiten": True}
        if self.n_components is not None:
            warn("With whiten=False there is a source for every column, whatever n_components is.")
        return {"n_components": None}

    def fit(self, X: Table, y: object = None) -> Self:
        """Find the sources. The arguments are those of `untaught.ICA.fit`."""
        return self._run(FastICA._fit, X, self.whiten)

    def _fit(self, X: Table, whiten: str | bool) -> None:
        """scikit-learn's sources have a mean square of 1, or else a sum of squares of 1."""
        ica.ICA.fit(self, X)
        if whiten:
            size, n = self.n_components_, self.n_samples_
            factor = ((n if whiten == "unit-variance" else 1) / (n - 1)) ** 0.5
            self.components_, self.mixing_ = self.components_ * factor, self.mixing_ / factor
            self.whitening_ = (self.whitening_ / (n - 1) ** 0.5).astype(self.mean_.dtype)
            self._spread_ = Spread(self._spread.noise, np.zeros(size), np.eye(size) / factor)

    def transform(self, X: Table, copy: bool = True) -> np.ndarray:
        """Return the sources of the table X, which is never modified, whatever `copy` is."""
        return super().transform(X)

    def inverse_transform(self, X: Table, copy: bool = True) -> np.ndarray:
        """Return the mixtures of the sources X, which are never modified, whatever `copy` is."""
        return super().inverse_transform(X)
