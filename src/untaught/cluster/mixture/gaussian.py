"""The mixture of Gaussians."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.linalg import solve_triangular
from sklearn.exceptions import NotFittedError

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import by_rows, continued_fit, fresh_fit
from untaught._base.iteration import best_run
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, table
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer, check_real
from untaught._runtime.blas import blas_threads_for
from untaught._tables.arrays import FLOAT64, as_floats, as_matrix
from untaught._tables.frames import Table
from untaught._tables.rows import Block, Rows
from untaught.cluster._starts import weighted_rows
from untaught.cluster.mixture import _gaussian_parameters as parameters
from untaught.cluster.mixture import _gaussian_start as starting
from untaught.cluster.mixture._covariance import diagonals
from untaught.cluster.mixture._em import EM, State
from untaught.cluster.mixture._gaussian_kind import RANGES, GaussianKind, gaussian_term
from untaught.cluster.mixture._passes import evaluate
from untaught.cluster.mixture.base import EM_PARTS, EM_RUN, BaseMixture, restore_run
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
from untaught.storage.schema import FLOAT, TABLE, D, Schema, Tree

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


def _rebuild_gaussians(model: "GaussianMixture", state: Tree) -> None:
    model._keep(state["kind"], state["dtype"], *(state[name] for name in GAUSSIAN_ARRAYS))
    restore_run(model, state)


class GaussianMixture(BaseMixture):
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

    means_: Editable[np.ndarray] = Editable()
    covariances_: Editable[np.ndarray] = Editable()
    precisions_: Editable[np.ndarray] = Editable()
    precisions_cholesky_: Editable[np.ndarray] = Editable()
    _edited_ = ""  # the one of those three that counts, once the user has changed any parameter
    _floor_: np.ndarray | None = None
    _n_collapsed_ = 0

    _saved = Schema(
        {
            **TABLE,
            "kind": choice(*parameters.FORMS),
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
            "kind": lambda model: model._form_,
            "dtype": lambda model: model._dtype.name,
            **{
                name: lambda model, i=i: model._arrays()[i]
                for i, name in enumerate(GAUSSIAN_ARRAYS)
            },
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
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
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

    def fit(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the components. A row of weight w counts as w copies; `y` is ignored."""
        warm = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        return (continued_fit if warm else fresh_fit)(type(self)._fit)(self, X, sample_weight, warm)

    def _fit(self, X: Table, sample_weight: ArrayLike | None, warm: bool) -> Self:
        n_components = check_integer("n_components", self.n_components)
        form = check_choice("covariance_type", self.covariance_type, parameters.FORMS)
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
        kind = GaussianKind(n_components, rows.n_features, rows.dtype, form, ridge)
        n_starts, em = n_init if self.means_init is None and not warm else 1, EM(rows, [kind])
        starts = (
            self._last_fit(rows, kind)
            if warm
            else self._start(rows, kind, method, n_init == 1, rng)
            for _ in range(n_starts)
        )
        blas = blas_threads_for(rows.n_features)
        with blas, Progress(self.verbose, type(self).__name__) as progress:
            run = best_run(em.run(start, max_iter, tol, False, progress) for start in starts)
            self._keep_fit(run.state, form, rows.dtype)
        self._note_run(run)
        return self

    def _start(
        self, rows: Rows, kind: GaussianKind, method: str, alone: bool, rng: np.random.Generator
    ) -> State:
        k, d = kind.n_components, rows.n_features
        if self.means_init is None:
            weights, start = starting.seeded_start(rows, kind, method, alone, rng)
        else:
            means = parameters.read_array("means_init", self.means_init, (k, d))
            weights, start = starting.start_at(rows, kind, means)
        if self.weights_init is not None:
            weights = parameters.read_weights("weights_init", self.weights_init, k)
        if self.precisions_init is not None:
            given = parameters.read_factors(
                "precisions_init", self.precisions_init, kind.form, k, d
            )
            start = starting.with_factors(start, given)
        return State(weights, (start,))

    def _last_fit(self, rows: Rows, kind: GaussianKind) -> State:
        means, factors = (array.astype(FLOAT64) for array in self._gaussians)
        if (kind.n_components, kind.form) != (len(means), self._form_):
            raise ValueError(
                "warm_start needs the n_components and covariance_type of the last fit."
            )
        start = starting.with_factors(
            starting.partition(rows, kind, means)[1], factors, self._floor_
        )
        loss = -getattr(self, "lower_bound_", -np.inf)
        return State(self._priors, (start._replace(means=means),), loss)

    def _keep_fit(self, state: State, form: str, dtype: np.dtype) -> None:
        """Show the fit in the data's type, unless its variances are beyond that type's range."""
        means, (covariances, factors, precisions, self._floor_, n_raised), exact = state.parameters[
            0
        ]
        self._n_collapsed_ = int(np.count_nonzero(n_raised)) * len(means) // len(n_raised)
        if dtype != exact and max(precisions.max(), covariances.max()) >= RANGES[dtype]:
            dtype = FLOAT64
        spreads = (parameters.for_users(form, array, exact) for array in (covariances, factors))
        self._keep(form, dtype, state.weights.astype(exact), means.astype(exact), *spreads)

    def _keep(self, form: str, dtype: DTypeLike, *arrays: np.ndarray) -> None:
        """Set the attributes from weights, means, covariances and the precisions' roots."""
        shown = (array.astype(dtype, copy=False) for array in arrays)
        self.weights_, self.means_, self.covariances_, self.precisions_cholesky_ = shown
        factors = parameters.for_kernels(form, arrays[3], self.means_.shape[1])
        self.precisions_ = parameters.for_users(form, parameters.precisions_of(factors), dtype)
        self._unrounded_ = () if self.means_ is arrays[1] else arrays  # float32 blurs thin ones
        self._form_, self._edited_ = form, ""

    def _adopt(self, names: list[str]) -> None:
        if spreads := [name for name in names if name in parameters.SPREADS]:
            self._form_ = check_choice("covariance_type", self.covariance_type, parameters.FORMS)
            self._edited_, self._floor_ = spreads[-1], None
        self._edited_, self._unrounded_ = self._edited_ or "precisions_cholesky_", ()
        if "means_" in names:
            self.n_features_in_ = as_matrix(self.means_, "means_").shape[1]
            for labels in ("feature_names_in_", "_other_labels_"):
                if len(vars(self).get(labels, ())) not in (0, self.n_features_in_):
                    delattr(self, labels)

    @derived
    def _gaussians(self) -> Arrays:
        """The means and factors, as the kernels take them."""
        if name := self._edited_:
            if not vars(self).keys() >= {"weights_", "means_", name}:
                raise NotFittedError(
                    "Call fit, or assign all of weights_, means_ and covariances_."
                )
            shape = len(self._priors), self.n_features_in_
            means = parameters.read_array("means_", self.means_, shape)
            factors = parameters.read_factors(name, getattr(self, name), self._form_, *shape)
        else:
            _, means, _, roots = self._arrays()
            factors = parameters.for_kernels(self._form_, roots, means.shape[1])
        return means.copy(), factors.copy()

    def _arrays(self) -> Arrays:
        """What `_keep` takes: the attributes, made consistent if edited, or else unrounded."""
        if not self._edited_:
            names = "weights_", "means_", "covariances_", "precisions_cholesky_"
            return self._unrounded_ or tuple(vars(self)[name] for name in names)
        means, factors = self._gaussians
        spreads = parameters.covariances_of(factors), factors
        return (
            self._priors,
            means,
            *(parameters.for_users(self._form_, a, FLOAT64) for a in spreads),
        )

    @by_rows
    def _evaluate(self, X: Table, output: str) -> np.ndarray:
        values, (means, factors) = self._read(X), self._gaussians
        if means.shape[1] != values.shape[1]:
            raise ValueError("n_features_in_ must be the number of columns of means_.")
        dtype, shown = (np.promote_types(values.dtype, t) for t in (means.dtype, self._dtype))
        terms = [gaussian_term(means, factors, dtype)]
        return evaluate(terms, self._priors, Block(values), output, dtype, shown)

    @derived
    def _dtype(self) -> np.dtype:
        return as_floats(self.means_, "means_").dtype

    @property
    def cluster_centers_(self) -> np.ndarray:
        """`means_`, by the name that it has in other clusterers."""
        return self.means_

    def _n_parameters(self) -> int:
        k, d = self._gaussians[0].shape
        triangle = d * (d + 1) // 2
        spread = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
        return spread[self._form_] + k * d + k - 1

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw new rows, and return them with their components.

        `random_state` defaults to the model's.
        """
        self._check_fitted()
        means, factors = self._gaussians
        components, rng = self._draw_components(n_samples, random_state)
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
        deviations = np.sqrt(diagonals(parameters.for_kernels(self._form_, covariances, d)))
        title = f"{k} Gaussians with {self._form_} covariance"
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
