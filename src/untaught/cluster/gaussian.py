"""The mixture of Gaussians."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular

from untaught._core.blas import blas_threads_for
from untaught._core.estimator import continued_fit, fresh_fit
from untaught._core.iteration import best_run, converge
from untaught._core.progress import Progress, Verbose
from untaught._core.randomness import RandomState, as_generator
from untaught._core.report import Report, table
from untaught._core.rows import Rows
from untaught.backend._arrays import FLOAT64, as_matrix
from untaught.backend._checks import check_choice, check_flag, check_integer, check_real
from untaught.cluster import _gaussian_start as starting
from untaught.cluster._covariance import diagonals
from untaught.cluster._gaussian_em import Components, GaussianEM, fits_in
from untaught.cluster._gaussian_passes import GaussianPasses
from untaught.cluster._mixture import Mixture
from untaught.cluster._starts import weighted_rows

KINDS = ("full", "tied", "diag", "spherical")


class GaussianMixture(Mixture):
    """A mixture of Gaussians, fitted by EM, with scikit-learn's names.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a variance for each component and column,
        or one variance for each component.
    tol : float, default=1e-3
        Stop when the mean log-likelihood of a row changes by no more than this.
    reg_covar : float or "auto", default="auto"
        "auto" keeps variances above a millionth of the spread within the tightest component, and
        leaves all others exact. A number is added to every variance.
    max_iter : int, default=100
    n_init : int, default=1
        The number of starts; the highest likelihood wins.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        A start gives each row to the nearest of some centres: those of a brief k-means, its seeds,
        the means of a random partition, or random rows.
    weights_init, means_init, precisions_init : array-like, optional
        Starting values, shaped like the attributes. What is not given comes from the partition,
        whose centres are `means_init` if there is one.
    random_state : int, Generator or RandomState, optional
    warm_start : bool, default=False
        Whether `fit` continues from the last fit.
    verbose : bool, optional
        Whether to show progress. By default, a long fit shows it in a terminal or notebook.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Shaped (n_components, n_features, n_features), (n_features, n_features), (n_components,
        n_features) or (n_components,), in the order of the covariance types.
    lower_bounds_ : list of float
        The mean log-likelihood of a row before each iteration.
    lower_bound_ : float
        The last of them.
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> from untaught import GaussianMixture
    >>> X = [[-1], [1], [99_998], [100_002]]
    >>> model = GaussianMixture(2, means_init=[[0], [1e5]]).fit(X)
    >>> model.covariances_.ravel()
    array([1., 4.])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: RandomState = None,
        warm_start: bool = False,
        verbose: Verbose = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the components. A row of weight w counts as w copies; `y` is ignored."""
        warm = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        return (continued_fit if warm else fresh_fit)(type(self)._fit)(self, X, sample_weight, warm)

    def _fit(self, X: Any, sample_weight: Any, warm: bool) -> Self:
        n_components = check_integer("n_components", self.n_components)
        kind = check_choice("covariance_type", self.covariance_type, KINDS)
        tol = check_real("tol", self.tol, at_least=0)
        auto = isinstance(self.reg_covar, str) and self.reg_covar == "auto"
        ridge = 0 if auto else check_real("reg_covar", self.reg_covar, at_least=0)
        max_iter = check_integer("max_iter", self.max_iter)
        n_init = check_integer("n_init", self.n_init)
        method = check_choice("init_params", self.init_params, starting.SEEDINGS)
        rng = as_generator(self.random_state)

        rows, _ = weighted_rows(self._read_rows(X, sample_weight))
        if n_components > rows.n_samples:
            raise ValueError(
                f"n_components={n_components} needs as many rows, but n_samples={rows.n_samples}."
            )
        em = GaussianEM(rows, n_components, kind, ridge)
        n_starts = n_init if self.means_init is None and not warm else 1
        starts = (
            self._last_fit(em) if warm else self._start(em, method, n_init == 1, rng)
            for _ in range(n_starts)
        )
        blas = blas_threads_for(rows.n_features)
        with blas, Progress(self.verbose, type(self).__name__) as progress:
            run = best_run(converge(em.step, start, max_iter, tol, progress) for start in starts)
            self._keep(run.state, kind, rows.dtype)
        self._note_run(run)
        return self

    def _start(
        self, em: GaussianEM, method: str, alone: bool, rng: np.random.Generator
    ) -> Components:
        size = em.n_components, em.rows.n_features
        if self.means_init is None:
            start = starting.seeded_start(em, method, alone, rng)
        else:
            start = starting.start_at(em, self.means_init)
        if self.weights_init is not None:
            start = starting.with_weights(start, self.weights_init)
        if self.precisions_init is not None:
            start = starting.with_precisions(start, self.precisions_init, _shape(em.kind, *size))
        return start

    def _last_fit(self, em: GaussianEM) -> Components:
        if (em.n_components, em.kind) != (len(self.weights_), self._kind_):
            raise ValueError(
                "warm_start needs the n_components and covariance_type of the last fit."
            )
        last = self._components()
        start = starting.with_factors(
            em.start(last.means), last.spreads.factors, last.spreads.floor
        )
        return replace(start, weights=last.weights, means=last.means, loss=last.loss)

    def _keep(self, fit: Components, kind: str, dtype: np.dtype) -> None:
        """Set the attributes, in the data's type unless variances are beyond its range."""
        spreads, shape = fit.spreads, _shape(kind, *fit.means.shape)
        dtype = dtype if fits_in(dtype, spreads) else FLOAT64
        upper, precisions = spreads.factors, spreads.precisions
        if upper.ndim == 3:
            upper = upper.transpose(0, 2, 1)
            precisions = upper @ spreads.factors
        self.weights_, self.means_ = fit.weights.astype(dtype), fit.means.astype(dtype)
        self.covariances_, self.precisions_, self.precisions_cholesky_ = (
            array.astype(dtype, order="C").reshape(shape)
            for array in (spreads.covariances, precisions, upper)
        )
        self._kind_, self._fit_ = kind, fit  # unrounded, as float32 can blur a thin component

    def _components(self) -> Components:
        """The unrounded fit, unless the user has since changed the attributes, as by sorting."""
        fit, cholesky = self._fit_, np.asarray(self.precisions_cholesky_)
        factors = cholesky.swapaxes(-1, -2) if self._kind_ in ("full", "tied") else cholesky
        shown = np.asarray(self.weights_), np.asarray(self.means_), factors
        kept = fit.weights, fit.means, fit.spreads.factors
        if all(
            np.array_equal(a.ravel(), b.astype(a.dtype).ravel())
            for a, b in zip(shown, kept, strict=True)
        ):
            return fit
        if any(a.size != b.size for a, b in zip(shown, kept, strict=True)):
            raise ValueError("weights_, means_ and precisions_cholesky_ must keep their shapes.")
        weights, means, factors = (
            as_matrix(a.reshape(1, -1), "A changed attribute", FLOAT64).reshape(b.shape)
            for a, b in zip(shown, kept, strict=True)
        )
        covariances = np.array(self.covariances_, FLOAT64).reshape(fit.spreads.covariances.shape)
        spreads = replace(fit.spreads, factors=factors, covariances=covariances)
        return replace(fit, weights=weights, means=means, spreads=spreads, dtype="float64")

    def _scorer(self, X: Any) -> tuple[Rows, Callable[..., None], float, DTypeLike]:
        values, fit = self._read(X), self._components()
        shape = fit.spreads.factors.shape
        shape = shape if len(shape) == 3 else fit.means.shape
        dtype = np.promote_types(values.dtype, fit.dtype)
        passes = GaussianPasses(len(values), len(fit.weights), shape, dtype)
        passes.load(fit.weights, fit.means, fit.spreads.factors)
        return Rows(values), passes.evaluate, passes.row_work, np.result_type(values, self.means_)

    def _n_parameters(self) -> int:
        k, d = self.means_.shape
        triangle = d * (d + 1) // 2
        spread = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
        return spread[self._kind_] + k * d + k - 1

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw new rows, and return them with their components.

        `random_state` defaults to the model's.
        """
        components, rng = self._draw_components(n_samples, random_state)
        X = rng.standard_normal((len(components), self.n_features_in_), self.means_.dtype)
        fit = self._components()
        factors = fit.spreads.factors
        for c, mean in enumerate(fit.means):
            rows, factor = np.flatnonzero(components == c), factors[min(c, len(factors) - 1)]
            if factor.ndim == 2:
                X[rows] = mean + solve_triangular(factor, X[rows].T, lower=True).T
            else:
                X[rows] = mean + X[rows] / factor
        return X, components

    def summary(self) -> Report:
        """Report each component's weight, means and standard deviations."""
        self._check_fitted()
        k, columns = len(self.weights_), self._column_labels()
        deviations = np.sqrt(diagonals(self._components().spreads.covariances))
        collapsed = np.flatnonzero(np.broadcast_to(self._fit_.spreads.n_raised, k))
        return Report.of(
            self._headline(f"{k} Gaussians with {self._kind_} covariance")
            + f"\nMean log-likelihood {self.lower_bound_:.6g}.",
            table(
                ["means", "weight", *columns],
                ([c, f"{self.weights_[c]:.1%}", *mean] for c, mean in enumerate(self.means_)),
            ),
            table(
                ["deviations", *columns],
                ([c, *row] for c, row in enumerate(np.broadcast_to(deviations, self.means_.shape))),
            ),
            f"Note: {len(collapsed)} of the components have no spread in some direction. The floor "
            "on variances then sets their likelihood, so bic and aic mean little."
            if len(collapsed)
            else "",
        )


def _shape(kind: str, k: int, d: int) -> tuple[int, ...]:
    """The shape of the covariances that users see."""
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]
