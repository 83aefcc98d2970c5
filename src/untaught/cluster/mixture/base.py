"""What all mixtures share: the outline of a fit, and all that follows from a likelihood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin, clone
from sklearn.exceptions import ConvergenceWarning

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import TableEstimator, by_rows
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report
from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_integer, check_real
from untaught._runtime.blas import blas_threads_for
from untaught._tables.alignment import check_alignment
from untaught._tables.arrays import FLOAT64, as_weights
from untaught._tables.frames import Table, library_of, new_frame
from untaught._tables.gaps import describe_gaps
from untaught._tables.rows import Block, Rows
from untaught._tables.suppliers import count_rows, is_streamed, rows_at, weighted_total
from untaught.cluster.mixture._bootstrap import estimates, standard_errors
from untaught.cluster.mixture._em import CONVERGED, EM, EMPTY, Kind, State
from untaught.cluster.mixture._gaussian_parameters import read_array
from untaught.cluster.mixture._passes import evaluate, joined
from untaught.cluster.mixture._search import Found, Search, Starts
from untaught.storage.fields import FLAG, REAL, SIZE, Added, List, Maybe, Tuple

Saved = dict[str, Any]  # fields of a file, by name
Label = tuple[str, str | None, Any]  # of a parameter: its name, column and level

FIGURES = "log_likelihood_", "entropy_", "n_starts_", "n_agreeing_starts_", "_n_rows_"
RUN_FIELDS = {
    "converged": Maybe(FLAG),  # null if the model was built by hand
    "lower_bounds": List(REAL),
    "figures": Added(Maybe(Tuple(REAL, REAL, SIZE, SIZE, REAL))),
}
RUN_PARTS = {
    "converged": lambda model: getattr(model, "converged_", None),
    "lower_bounds": lambda model: getattr(model, "lower_bounds_", []),
    "figures": lambda model: (
        [vars(model)[n] for n in FIGURES] if "entropy_" in vars(model) else None
    ),
}


class Part(NamedTuple):
    """One kind's cells of new rows, with the fitted parameters that are to score them."""

    kind: Kind[Any]
    parameters: Any
    cells: np.ndarray
    dtype: np.dtype = FLOAT64  # of the pass
    shown: np.dtype = FLOAT64  # of its results
    penalties: np.ndarray | None = None  # what each row's log-likelihood gains besides


class Settings(NamedTuple):
    n_components: int
    n_init: int | None
    max_iter: int
    tol: float | None
    rng: np.random.Generator


class BaseMixture(DensityMixin, TableEstimator):
    """A mixture that is fitted by EM over one or more kinds of column."""

    weights_: Editable[np.ndarray] = Editable()
    n_components: int
    n_init: int | str
    max_iter: int
    tol: float | str
    random_state: RandomState
    verbose: Verbose

    def fit(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the components.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, DataFrame, sparse matrix or Dask collection, which may have gaps.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight w counts as w copies.
        """
        return self._revise(lambda draft: draft._fit(X, sample_weight), keep_learned=False)

    # What a subclass supplies

    def _fit(self, X: Table, sample_weight: ArrayLike | None) -> Self:
        raise NotImplementedError

    def _parts(self, X: Table) -> list[Part]:
        raise NotImplementedError

    def _labels(self) -> list[Label]:
        """What each of a component's parameters is, in the order of `Kind.listed`."""
        raise NotImplementedError

    def _n_free(self) -> int:
        """The number of free parameters, besides the weights."""
        raise NotImplementedError

    def _draw(self, components: np.ndarray, rng: np.random.Generator) -> Table:
        raise NotImplementedError

    def _paragraphs(self) -> list[str]:
        """A title, and the body of the summary."""
        raise NotImplementedError

    def _flaw(self) -> str:
        raise NotImplementedError

    # Fitting

    def _settings(self) -> Settings:
        return Settings(
            check_integer("n_components", self.n_components),
            auto_or(check_integer, "n_init", self.n_init),
            check_integer("max_iter", self.max_iter, 0),
            auto_or(check_real, "tol", self.tol, at_least=0),
            as_generator(self.random_state),
        )

    def _learn(
        self,
        settings: Settings,
        rows: Rows,
        unit: float,
        kinds: Sequence[Kind[Any]],
        starters: Sequence[Callable[[Rows], Starts[Any]]],
        start: State | None = None,
    ) -> State:
        """Search for the parameters, and note how it went. A row's weight of 1 means `unit`."""
        name, tol = type(self).__name__, CONVERGED if settings.tol is None else settings.tol
        momentum = settings.tol is None or any(kind.always_momentum for kind in kinds)
        with Progress(self.verbose, name) as progress:
            search = Search(rows, kinds, starters, settings.max_iter, tol, momentum, progress)
            found = (
                Found(search.run(start)) if start else search.best(settings.n_init, settings.rng)
            )
            run, self.n_starts_, self.n_agreeing_starts_ = found
            log_likelihood, weight, self.entropy_ = EM(rows, kinds).survey(run.state)
        self.log_likelihood_ = unit * log_likelihood
        self._n_rows_ = float(max(unit * weight, rows.n_samples))
        self._note_run(run.converged, [-loss for loss in run.losses])
        if not run.converged and tol > 0 and run.n_iter:
            message = f"{name} did not converge in {run.n_iter} iterations: raise max_iter or tol."
            warn(message, ConvergenceWarning)
        if n_empty := np.count_nonzero(run.state.weights < EMPTY):
            message = f"{n_empty} of the components of {name} explain no row: lower n_components."
            warn(message, ConvergenceWarning)
        return run.state

    def _note_run(self, converged: bool, bounds: list[float]) -> None:
        self.converged_, self.n_iter_ = converged, len(bounds)
        self.lower_bounds_, self.lower_bound_ = bounds, bounds[-1] if bounds else -math.inf

    def _restore_run(self, state: Saved) -> None:
        if state["converged"] is not None:
            self._note_run(state["converged"], state["lower_bounds"])
        self.__dict__.update(zip(FIGURES, state["figures"] or (), strict=False))

    # New rows

    @derived
    def _priors(self) -> np.ndarray:
        weights = read_array("weights_", self.weights_, (np.size(self.weights_),))
        if not (weights.any() and weights.min() >= 0):
            raise ValueError(f"weights_ must be at least 0, and not all 0: they are {weights}.")
        return weights.copy()

    @by_rows
    def _evaluate(self, X: Table, output: str) -> np.ndarray:
        return self._evaluate_parts(self._parts(X), output)

    def _evaluate_parts(self, parts: list[Part], output: str) -> np.ndarray:
        values, kinds = placed(parts)
        *_, dtype, shown, penalties = parts[-1]  # only the categories need float64, and come last
        terms = [kind.term(part.parameters, dtype) for kind, part in zip(kinds, parts, strict=True)]
        result = evaluate(terms, self._priors, values, output, dtype, shown)
        return result + penalties if output == "densities" and penalties is not None else result

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return each component's probability given each row's known cells.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            As in `fit`. A row with no values gets `weights_`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return self._evaluate(X, "posteriors")

    def predict(self, X: Table) -> np.ndarray:
        """Return each row's most probable component. `X` is as in `fit`."""
        return self._evaluate(X, "labels")

    def fit_predict(
        self, X: Table, y: None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Do `fit` with `X`, `y` and `sample_weight`, and return each row's likeliest component."""
        return self.fit(X, y, sample_weight).predict(X)

    def score_samples(self, X: Table) -> np.ndarray:
        """Return the log-likelihood of each row's known cells. `X` is as in `fit`."""
        return self._evaluate(X, "densities")

    def score(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-likelihood of a row. `X`, `y` and `sample_weight` are as in `fit`."""
        log_likelihood, count = self._log_likelihood(X, sample_weight)
        return log_likelihood / count

    def _log_likelihood(self, X: Table, sample_weight: ArrayLike | None) -> tuple[float, float]:
        check_alignment(X, sample_weight, {})
        return weighted_total(self.score_samples(X), sample_weight)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[Table, np.ndarray]:
        """Draw new rows.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, Generator or RandomState, optional
            By default, the model's.

        Returns
        -------
        X : table of shape (n_samples, n_features)
            An array, unless a model that takes categories was fitted on a DataFrame with names.
        components : ndarray of shape (n_samples,)
        """
        self._check_fitted()
        n_samples = check_integer("n_samples", n_samples, 1, 2**62)
        check_memory(16 * n_samples * (self.n_features_in_ + 1), f"n_samples={n_samples}")
        rng = as_generator(self.random_state if random_state is None else random_state)
        components = rng.choice(len(self._priors), n_samples, p=self._priors / self._priors.sum())
        return self._draw(components, rng), components

    # Comparing and reporting fits

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters."""
        self._check_fitted()
        return self._n_free() + len(self._priors) - 1

    def bic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the BIC, of which lower is better. `X` and `sample_weight` are as in `fit`."""
        return self.cluster_scores(X, sample_weight)["bic"]

    def aic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the AIC, of which lower is better. `X` and `sample_weight` are as in `fit`."""
        return self.cluster_scores(X, sample_weight)["aic"]

    def cluster_scores(self, X: Table, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """Return `bic` and `aic` by name, in one pass. `X` and `sample_weight` are as in `fit`."""
        log_likelihood, count = self._log_likelihood(X, sample_weight)
        size, misfit = self.n_parameters_, -2 * log_likelihood
        return {"bic": size * math.log(count) + misfit, "aic": 2 * size + misfit}

    def with_clusters(self, n_clusters: int) -> Self:
        """Return an unfitted copy with `n_clusters` components, a positive integer."""
        return clone(self).set_params(n_components=n_clusters)

    def flaw(self) -> str:
        """Return a phrase that says why this fit's BIC cannot be trusted, or "" if it can."""
        self._check_fitted()
        return "a component explains no row" if self._priors.min() < EMPTY else self._flaw()

    def fair_bic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return a BIC for comparing fits to numbers that have ties: flags, counts or rounding.

        A Gaussian gains without limit by sitting on one value. So here each number is blurred by
        its column's rounding, and a column with a spike at one value is left out. Without ties
        this is `bic`, and with any other `flaw` it is infinite. `X` and `sample_weight` are as in
        `fit`.
        """
        return math.inf if self.flaw() else self.bic(X, sample_weight)

    def parameter_table(
        self,
        X: Table,
        sample_weight: ArrayLike | None = None,
        *,
        n_bootstrap: int = 200,
        random_state: RandomState = None,
    ) -> Table:
        """Return every parameter with its bootstrap standard error.

        Parameters
        ----------
        X, sample_weight
            Those of the fit. The rows are resampled in memory.
        n_bootstrap : int, default=200
            The number of refits. Each starts from this fit, so components keep their numbers.
        random_state : int, Generator or RandomState, optional
            By default, the model's.

        Returns
        -------
        DataFrame
            A row for each parameter: its ``component``; the ``parameter``, which is "weight",
            "mean", "variance", "covariance" or "probability"; its ``column`` and ``level``; the
            ``estimate`` and its ``standard_error``. It is pandas', unless `X` is from polars
            or Arrow.
        """
        n_bootstrap = check_integer("n_bootstrap", n_bootstrap, 2)
        rng = as_generator(self.random_state if random_state is None else random_state)
        check_alignment(X, sample_weight, {})
        parts = self._parts(rows_at(X, np.arange(count_rows(X))) if is_streamed(X) else X)
        values, kinds = placed(parts)
        rows = Block(values, as_weights(sample_weight, len(values))).present()
        fit, labels = State(self._priors, tuple(part.parameters for part in parts)), self._labels()
        with (
            blas_threads_for(self.n_features_in_),
            Progress(self.verbose, "Bootstrap", n_bootstrap) as progress,
        ):
            errors = standard_errors(rows, kinds, fit, n_bootstrap, rng, progress)
        names = zip(*[("weight", None, None), *labels] * len(errors), strict=True)
        columns = {
            "component": np.arange(len(errors)).repeat(errors.shape[1]),
            **{
                key: np.fromiter(cells, object)
                for key, cells in zip(("parameter", "column", "level"), names, strict=True)
            },
            "estimate": estimates(kinds, fit).ravel(),
            "standard_error": errors.ravel(),
        }
        return new_frame(columns, "pandas" if library_of(X) == "numpy" else library_of(X))

    def summary(self) -> Report:
        """Report how the fit went, and each component's weight and parameters."""
        self._check_fitted()
        title, *body = self._paragraphs()
        lines = [f"{title}."]
        if hasattr(self, "converged_"):
            ending = "converged" if self.converged_ else "stopped without converging"
            lines = [f"{title}; {ending} after {self.n_iter_} iterations."]
        if hasattr(self, "entropy_"):
            lines.append(
                f"Log-likelihood {self.log_likelihood_:,.2f} with {self.n_parameters_:,} "
                f"parameters; entropy {self.entropy_:.3f}; {self.n_agreeing_starts_} of "
                f"{self.n_starts_} start{'s' * (self.n_starts_ > 1)} reached the best fit."
            )
        return Report.of("\n".join([*lines, describe_gaps(self.n_missing_)]).strip(), *body)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def placed(parts: list[Part]) -> tuple[np.ndarray, list[Kind[Any]]]:
    """The parts' cells in one array, and their kinds, each with its place in that."""
    if len(parts) == 1:
        return parts[0].cells, [parts[0].kind]
    values, places = joined([part.cells for part in parts])
    return values, [replace(part.kind, place=at) for part, at in zip(parts, places, strict=True)]
