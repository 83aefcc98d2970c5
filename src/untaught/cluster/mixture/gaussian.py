"""The mixture of Gaussians."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular
from sklearn.exceptions import NotFittedError

from untaught._base.estimator import continued_fit, fresh_fit
from untaught._base.iteration import best_run, converge
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, table
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer, check_real
from untaught._runtime.blas import blas_threads_for
from untaught._tables.arrays import FLOAT64, as_floats, as_matrix
from untaught._tables.rows import Rows
from untaught.cluster._starts import weighted_rows
from untaught.cluster.mixture import _gaussian_parameters as parameters
from untaught.cluster.mixture import _gaussian_start as starting
from untaught.cluster.mixture._covariance import diagonals
from untaught.cluster.mixture._gaussian_em import RANGES, Components, GaussianEM
from untaught.cluster.mixture._gaussian_passes import GaussianPasses
from untaught.cluster.mixture._mixture import EM_PARTS, EM_RUN, Mixture, Scorer, restore_run
from untaught.storage.fields import (
    COUNT,
    Array,
    Depending,
    Field,
    Known,
    Maybe,
    choice,
    shares,
)
from untaught.storage.schema import FLOAT, TABLE, D, Schema, State

Arrays = tuple[np.ndarray, ...]
GAUSSIAN_ARRAYS = "weights", "means", "covariances", "precisions_cholesky"


def _spreads(known: Known) -> Field:
    """Covariances, or triangular roots of precisions, in the type of the means."""
    shapes = {"full": ("k", D, D), "tied": (D, D), "diag": ("k", D), "spherical": ("k",)}
    square = known["kind"] in ("full", "tied")
    return Array(known["means"].dtype.str[1:], *shapes[known["kind"]]).where(
        lambda array, _: ((array.diagonal(0, -2, -1) if square else array) > 0).all(),
        "must have a positive diagonal.",
    )


def _gaussian_array(position: int) -> Callable[[Any], np.ndarray]:
    return lambda model: model._arrays()[position]


def _rebuild_gaussians(model: Any, state: State) -> None:
    model._keep(state["kind"], state["dtype"], *(state[name] for name in GAUSSIAN_ARRAYS))
    restore_run(model, state)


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

    Notes
    -----
    To build or change a mixture by hand, assign `weights_`, `means_` and any one of `covariances_`,
    `precisions_` and `precisions_cholesky_`. Of those three, the last to be assigned counts.

    Examples
    --------
    >>> from untaught import GaussianMixture
    >>> X = [[-1], [1], [99_998], [100_002]]
    >>> model = GaussianMixture(2, means_init=[[0], [1e5]]).fit(X)
    >>> model.covariances_.ravel()
    array([1., 4.])
    """

    means_: np.ndarray
    _assigned_ = ""  # the spreads that count, once the user has assigned any parameter
    _floor_: np.ndarray | None = None
    _n_collapsed_ = 0

    _saved = Schema(
        {
            **TABLE,
            "kind": choice("full", "tied", "diag", "spherical"),
            "dtype": choice("float32", "float64"),  # of the attributes; the arrays may be wider
            "weights": shares("k", types=FLOAT),
            "means": Array(FLOAT, "k", D),
            "covariances": Depending(_spreads),
            "precisions_cholesky": Depending(_spreads),
            "_floor_": Maybe(Array("f8", D).where(lambda a, _: a.min() > 0, "must be positive.")),
            "_n_collapsed_": COUNT,
            **EM_RUN,
        },
        {
            "kind": lambda model: model._kind,
            "dtype": lambda model: model._dtype.name,
            **{name: _gaussian_array(i) for i, name in enumerate(GAUSSIAN_ARRAYS)},
            "_floor_": lambda model: model._floor_,
            "_n_collapsed_": lambda model: model._n_collapsed_,
            **EM_PARTS,
        },
        _rebuild_gaussians,
    )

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

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in parameters.SPREADS:
            self._assigned_, self._floor_, self._kind_ = name, None, ""
        elif name in ("weights_", "means_"):
            self._assigned_ = self._assigned_ or "precisions_cholesky_"
        if name == "means_":
            self.n_features_in_ = as_matrix(value, name).shape[1]
            if len(vars(self).get("feature_names_in_", ())) not in (0, self.n_features_in_):
                del self.feature_names_in_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the components. A row of weight w counts as w copies; `y` is ignored."""
        warm = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        return (continued_fit if warm else fresh_fit)(type(self)._fit)(self, X, sample_weight, warm)

    def _fit(self, X: Any, sample_weight: Any, warm: bool) -> Self:
        n_components = check_integer("n_components", self.n_components)
        kind = check_choice("covariance_type", self.covariance_type, parameters.KINDS)
        tol = check_real("tol", self.tol, at_least=0)
        ridge = auto_or(check_real, "reg_covar", self.reg_covar, at_least=0) or 0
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
            self._keep_fit(run.state, kind, rows.dtype)
        self._note_run(run)
        return self

    def _start(
        self, em: GaussianEM, method: str, alone: bool, rng: np.random.Generator
    ) -> Components:
        k, d = em.n_components, em.rows.n_features
        if self.means_init is None:
            start = starting.seeded_start(em, method, alone, rng)
        else:
            start = starting.start_at(em, self.means_init)
        if self.weights_init is not None:
            weights = parameters.read_weights("weights_init", self.weights_init, k)
            start = start._replace(weights=weights / weights.sum())
        if self.precisions_init is not None:
            given = parameters.read_factors("precisions_init", self.precisions_init, em.kind, k, d)
            start = starting.with_factors(start, given)
        return start

    def _last_fit(self, em: GaussianEM) -> Components:
        weights, means, factors = (array.astype(FLOAT64) for array in self._parameters())
        if (em.n_components, em.kind) != (len(weights), self._kind):
            raise ValueError(
                "warm_start needs the n_components and covariance_type of the last fit."
            )
        loss = -getattr(self, "lower_bound_", -np.inf)
        start = starting.with_factors(em.start(means), factors, self._floor_)
        return start._replace(weights=weights, means=means, loss=loss)

    def _keep_fit(self, fit: Components, kind: str, dtype: np.dtype) -> None:
        """Show the fit in the data's type, unless its variances are beyond that type's range."""
        covariances, factors, precisions, self._floor_, n_raised = fit.spreads
        self._n_collapsed_ = int(np.count_nonzero(n_raised)) * len(fit.weights) // len(n_raised)
        if dtype != fit.dtype and max(precisions.max(), covariances.max()) >= RANGES[dtype]:
            dtype = FLOAT64
        spreads = (parameters.for_users(kind, array, fit.dtype) for array in (covariances, factors))
        self._keep(
            kind, dtype, fit.weights.astype(fit.dtype), fit.means.astype(fit.dtype), *spreads
        )

    def _keep(self, kind: str, dtype: DTypeLike, *arrays: np.ndarray) -> None:
        """Set the attributes from weights, means, covariances and the precisions' roots."""
        weights, means, covariances, roots = (array.astype(dtype, copy=False) for array in arrays)
        factors = parameters.for_kernels(kind, arrays[3], means.shape[1])
        self.__dict__.update(
            weights_=weights,
            means_=means,
            covariances_=covariances,
            precisions_=parameters.for_users(kind, parameters.precisions_of(factors), dtype),
            precisions_cholesky_=roots,
            _unrounded_=() if means is arrays[1] else arrays,  # float32 blurs a thin component
            _kind_=kind,
            _assigned_="",
        )

    @property
    def _kind(self) -> str:
        return vars(self).get("_kind_") or check_choice(
            "covariance_type", self.covariance_type, parameters.KINDS
        )

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if self._assigned_ and not vars(self).keys() >= {"weights_", "means_", self._assigned_}:
            raise NotFittedError("Call fit, or assign all of weights_, means_ and covariances_.")

    def _arrays(self) -> Arrays:
        """What `_keep` takes: the attributes, made consistent if assigned, or else unrounded."""
        if self._assigned_:
            weights, means, factors = self._parameters()
            spreads = parameters.covariances_of(factors), factors
            return weights, means, *(parameters.for_users(self._kind, a, FLOAT64) for a in spreads)
        state = vars(self)
        shown = self.weights_, self.means_, state["covariances_"], state["precisions_cholesky_"]
        pairs = zip(shown, state["_unrounded_"], strict=False)
        untouched = all(np.array_equal(a, b.astype(a.dtype)) for a, b in pairs)
        return (untouched and state["_unrounded_"]) or shown

    def _parameters(self) -> Arrays:
        """The weights, means and factors, as the kernels take them."""
        self._check_fitted()
        if name := self._assigned_:
            means = as_matrix(self.means_, "means_", FLOAT64)
            factors = parameters.read_factors(name, getattr(self, name), self._kind, *means.shape)
            return parameters.read_weights("weights_", self.weights_, len(means)), means, factors
        weights, means, _, roots = self._arrays()
        return weights, means, parameters.for_kernels(self._kind, roots, means.shape[1])

    def _scorer(self, X: Any) -> Scorer:
        values = self._read(X)
        weights, means, factors = self._parameters()
        if means.shape[1] != values.shape[1]:
            raise ValueError("n_features_in_ must be the number of columns of means_.")
        dtype = np.promote_types(values.dtype, means.dtype)
        passes = GaussianPasses(len(values), len(means), factors.shape, dtype)
        passes.load(weights, means, factors)
        shown = np.promote_types(values.dtype, self._dtype)
        return Scorer(Rows(values), passes.evaluate, passes.row_work, shown)

    @property
    def _dtype(self) -> np.dtype:
        return as_floats(self.means_, "means_").dtype

    def _n_parameters(self) -> int:
        k, d = len(self.weights_), self.n_features_in_
        triangle = d * (d + 1) // 2
        spread = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
        return spread[self._kind] + k * d + k - 1

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw new rows, and return them with their components.

        `random_state` defaults to the model's.
        """
        weights, means, factors = self._parameters()
        components, rng = self._draw_components(weights, n_samples, random_state)
        X = rng.standard_normal((len(components), self.n_features_in_), self._dtype)
        for c, mean in enumerate(means):
            rows, factor = np.flatnonzero(components == c), factors[min(c, len(factors) - 1)]
            if len(factor) > 1:
                X[rows] = mean + solve_triangular(factor, X[rows].T, lower=True).T
            else:
                X[rows] = mean + X[rows] / factor
        return X, components

    def summary(self) -> Report:
        """Report each component's weight, means and standard deviations."""
        self._check_fitted()
        weights, means, covariances, _ = self._arrays()
        (k, d), columns = means.shape, self._column_labels()
        deviations = np.sqrt(diagonals(parameters.for_kernels(self._kind, covariances, d)))
        title = f"{k} Gaussians with {self._kind} covariance"
        return Report.of(
            f"{self._headline(title)}\nMean log-likelihood {self.lower_bound_:.6g}."
            if hasattr(self, "lower_bound_")
            else f"{title}.",
            table(
                ["means", "weight", *columns],
                ([c, f"{weights[c]:.1%}", *mean] for c, mean in enumerate(means)),
            ),
            table(
                ["deviations", *columns],
                ([c, *row] for c, row in enumerate(np.broadcast_to(deviations, means.shape))),
            ),
            f"Note: {self._n_collapsed_} of the components have no spread in some direction. The "
            "floor on variances then sets their likelihood, so bic and aic mean little."
            if self._n_collapsed_
            else "",
        )
