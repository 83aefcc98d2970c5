"""The mixture of Gaussians."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from untaught._base.estimator import continued_fit
from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState
from untaught._checks.parameters import check_choice, check_flag
from untaught._tables.arrays import FLOAT64, as_matrix
from untaught._tables.frames import Table
from untaught._tables.rows import Rows
from untaught._tables.sampling import even_sample
from untaught.cluster.mixture._covariance import STEP_ROWS, Spreads
from untaught.cluster.mixture._em import State
from untaught.cluster.mixture._gaussian_kind import GaussianKind, Gaussians
from untaught.cluster.mixture._gaussian_parameters import read_array, read_factors, read_weights
from untaught.cluster.mixture._gaussian_start import SEEDINGS, Partitions
from untaught.cluster.mixture._has_gaussians import HasGaussians, gaussian_fields
from untaught.cluster.mixture.base import RUN_FIELDS, RUN_PARTS, Label, Part, Saved
from untaught.storage.schema import TABLE, D, Schema


class GaussianMixture(HasGaussians):
    """A mixture of Gaussians, fitted by EM, with scikit-learn's names.

    Rows may have gaps: each counts by the exact likelihood of its known cells.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a variance for each component and column,
        or one variance for each component.
    tol : float or "auto", default="auto"
        Stop when the mean log-likelihood of a row changes by no more than this. "auto" runs to
        convergence (1e-7), with momentum; a number gives plain EM.
    reg_covar : float or "auto", default="auto"
        "auto" keeps variances above a floor that follows the columns' units and rounding, and
        leaves all others exact. A number is added to every variance.
    max_iter : int, default=1000
        With 0, the fit is the first start.
    n_init : int or "auto", default="auto"
        The number of starts. "auto" tries up to ten briefly, on raw, standardised and whitened
        columns, and runs the best to the end. A start gets no credit for a collapsed component.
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
    log_likelihood_ : float
        The total over the rows of the fit.
    n_parameters_ : int
    entropy_ : float
        The relative entropy of the rows' posteriors: 1 if all are crisp, and 0 if all are even.
    n_starts_, n_agreeing_starts_ : int
        The starts that were tried, and those that reached the best likelihood.
    n_missing_ : int
        The missing cells of the fit.
    lower_bounds_ : list of float
        The mean log-likelihood of a row before each iteration.
    lower_bound_ : float
        The last of them.
    n_iter_ : int
        The iterations of the winning start, not counting its trial.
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

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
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
        if check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__():
            return continued_fit(type(self)._fit)(self, X, sample_weight)
        return super().fit(X, y, sample_weight)

    fit.__doc__ = HasGaussians.fit.__doc__

    def _fit(self, X: Table, sample_weight: ArrayLike | None) -> Self:
        settings, _ = self._settings(), self._covariance_settings()
        check_choice("init_params", self.init_params, SEEDINGS)
        self.__dict__.pop("n_missing_", None)
        return self._fit_numbers(settings, X, sample_weight)

    def _partitions(self, kind: GaussianKind, varied: bool, rows: Rows) -> Partitions:
        k, d, weights, factors = kind.n_components, rows.n_features, None, None
        if self.weights_init is not None:
            weights = read_weights("weights_init", self.weights_init, k)
        if self.precisions_init is not None:
            factors = read_factors("precisions_init", self.precisions_init, kind.form, k, d)
        return Partitions(kind, self.init_params, varied, rows, weights, factors)

    def _start(self, kind: GaussianKind, rows: Rows) -> State | None:
        if "weights_" in vars(self):
            return self._last_fit(kind)
        if self.means_init is None:
            return None
        means = read_array("means_init", self.means_init, (kind.n_components, rows.n_features))
        if self.weights_init is not None and self.precisions_init is not None:
            rows = even_sample(rows, STEP_ROWS)  # they only set the floor
        weights, start = self._partitions(kind, False, rows).at(means)
        return State(weights, (start,))

    def _last_fit(self, kind: GaussianKind) -> State:
        last, (means, spreads, _) = self._gaussians
        if (kind.n_components, kind.form) != (last.n_components, last.form):
            raise ValueError(
                "warm_start needs the n_components and covariance_type of the last fit."
            )
        floor = np.maximum(spreads.floor, kind.least)
        spreads = Spreads.of_factors(spreads.factors.astype(FLOAT64), floor)
        start = Gaussians(means.astype(FLOAT64), spreads, FLOAT64)
        return State(self._priors, (start,), -getattr(self, "lower_bound_", -np.inf))

    def _adopt(self, names: list[str]) -> None:
        super()._adopt(names)
        if "means_" in names:
            self.n_features_in_ = as_matrix(self.means_, "means_").shape[1]
            for name in ("feature_names_in_", "_other_labels_", "_floor_"):
                if (old := vars(self).get(name)) is not None and len(old) != self.n_features_in_:
                    delattr(self, name)

    def _parts(self, X: Table) -> list[Part]:
        return [self._numeric_part(X)]

    def impute(self, X: Table) -> Table:
        """Return a copy of `X`, of the same kind, with each gap's expected value given its row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            As in `fit`. A row with no values gets the mixture's mean.
        """
        return self._imputed(X, type(self)._estimate_cells)

    @property
    def cluster_centers_(self) -> np.ndarray:
        """`means_`, by the name that it has in other clusterers."""
        return self.means_

    def _n_free(self) -> int:
        return self._n_gaussian_parameters()

    def _labels(self) -> list[Label]:
        return self._gaussian_labels(self._column_labels())

    def _draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._draw_numbers(components, rng)

    def _paragraphs(self) -> list[str]:
        body = self._describe_gaussians(self._column_labels())
        return [f"{len(self._priors)} Gaussians with {self._form_} covariance", *body]

    def _restore(self, state: Saved) -> None:
        self._restore_gaussians(state)
        self._restore_run(state)

    _saved = Schema(
        {**TABLE, **gaussian_fields(D), **RUN_FIELDS},
        {
            name: lambda model, name=name: model._saved_gaussians()[name]
            for name in gaussian_fields(D)
        }
        | RUN_PARTS,
        _restore,
    )
