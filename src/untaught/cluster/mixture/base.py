"""What all mixtures share: all that follows from a likelihood."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin, clone
from sklearn.exceptions import ConvergenceWarning

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import TableEstimator
from untaught._base.iteration import Run
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_integer
from untaught._tables.alignment import check_alignment
from untaught._tables.frames import Table
from untaught._tables.suppliers import weighted_total
from untaught.cluster.mixture._em import EMPTY
from untaught.cluster.mixture._gaussian_parameters import read_array
from untaught.storage.fields import (
    FLAG,
    REAL,
    List,
    Maybe,
)
from untaught.storage.schema import State

EM_RUN = {"converged": Maybe(FLAG), "lower_bounds": List(REAL)}  # empty if built by hand
EM_PARTS = {
    "converged": lambda model: getattr(model, "converged_", None),
    "lower_bounds": lambda model: getattr(model, "lower_bounds_", []),
}


def restore_run(model: Any, state: State) -> None:
    if bounds := state["lower_bounds"]:
        model.converged_, model.n_iter_ = bool(state["converged"]), len(bounds)
        model.lower_bounds_, model.lower_bound_ = bounds, bounds[-1]


class BaseMixture(DensityMixin, TableEstimator):
    """A mixture that was fitted by EM, with the mean negative log-likelihood as its loss."""

    weights_: Editable[np.ndarray] = Editable()
    n_components: int
    max_iter: int
    tol: float
    random_state: RandomState

    def fit(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        raise NotImplementedError

    def _evaluate(self, X: Table, output: str) -> np.ndarray:
        """Each row's "labels", "posteriors" or "densities"."""
        raise NotImplementedError

    def _n_parameters(self) -> int:
        raise NotImplementedError

    @derived
    def _priors(self) -> np.ndarray:
        weights = read_array("weights_", self.weights_, (np.size(self.weights_),))
        if not (weights.any() and weights.min() >= 0):
            raise ValueError(f"weights_ must be at least 0, and not all 0: they are {weights}.")
        return weights.copy()

    def with_clusters(self, n_clusters: int) -> Self:
        """Return an unfitted copy with this many components."""
        return clone(self).set_params(n_components=n_clusters)

    def cluster_scores(self, X: Table, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """Return `bic` and `aic` by name, from one pass over the rows."""
        log_likelihood, count = self._log_likelihood(X, sample_weight)
        prices = {"bic": math.log(count), "aic": 2}
        return {
            name: price * self._n_parameters() - 2 * log_likelihood
            for name, price in prices.items()
        }

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return each component's probability given each row, shaped (n_samples, n_components)."""
        return self._evaluate(X, "posteriors")

    def predict(self, X: Table) -> np.ndarray:
        """Return each row's most probable component."""
        return self._evaluate(X, "labels")

    def fit_predict(
        self, X: Table, y: None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit the mixture, and return each row's most probable component."""
        return self.fit(X, y, sample_weight).predict(X)

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's log-likelihood."""
        return self._evaluate(X, "densities")

    def score(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-likelihood of a row; `y` is ignored."""
        log_likelihood, count = self._log_likelihood(X, sample_weight)
        return log_likelihood / count

    def bic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion; lower is better. Weights count as rows."""
        return self.cluster_scores(X, sample_weight)["bic"]

    def aic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion; lower is better. Weights count as rows."""
        return self.cluster_scores(X, sample_weight)["aic"]

    def _log_likelihood(self, X: Table, sample_weight: ArrayLike | None) -> tuple[float, float]:
        check_alignment(X, sample_weight, {})
        return weighted_total(self.score_samples(X), sample_weight)

    def _draw_components(
        self, n_samples: int, random_state: RandomState
    ) -> tuple[np.ndarray, np.random.Generator]:
        """The components of new rows, and the generator that is to draw their cells."""
        n_samples = check_integer("n_samples", n_samples, 1, 2**62)
        check_memory(16 * n_samples * (self.n_features_in_ + 1), f"n_samples={n_samples}")
        rng = as_generator(self.random_state if random_state is None else random_state)
        weights = self._priors
        return rng.choice(len(weights), n_samples, p=weights / weights.sum()), rng

    def _note_run(self, run: Run[Any]) -> None:
        self.converged_, self.n_iter_ = run.converged, run.n_iter
        self.lower_bounds_ = [-loss for loss in run.losses]
        self.lower_bound_ = self.lower_bounds_[-1]
        name = type(self).__name__
        if not run.converged and self.tol > 0:
            message = f"{name} did not converge in {run.n_iter} iterations: raise max_iter or tol."
            warn(message, ConvergenceWarning)
        if n_empty := np.count_nonzero(self.weights_ < EMPTY):
            message = f"{n_empty} of the components of {name} explain no row: lower n_components."
            warn(message, ConvergenceWarning)

    def _headline(self, title: str) -> str:
        ending = "converged" if self.converged_ else "stopped without converging"
        return f"{title}; {ending} after {self.n_iter_} iterations."
