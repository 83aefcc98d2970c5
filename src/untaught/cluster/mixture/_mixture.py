"""What the Gaussian and the categorical mixture share: all that follows from a likelihood."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from untaught._base.estimator import TableEstimator, by_rows
from untaught._base.iteration import Run
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_integer
from untaught._tables.alignment import check_alignment
from untaught._tables.rows import Rows
from untaught._tables.suppliers import weighted_total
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
EMPTY = 1e-15  # a component with less of the weight than this explains no row


def restore_run(model: Any, state: State) -> None:
    if bounds := state["lower_bounds"]:
        model.converged_, model.n_iter_ = bool(state["converged"]), len(bounds)
        model.lower_bounds_, model.lower_bound_ = bounds, bounds[-1]


def gain(old_loss: float, new_loss: float, old: np.ndarray, new: np.ndarray) -> float:
    """The change that `tol` limits. Parameters can still move when the loss is too flat to tell."""
    return abs(old_loss - new_loss) or math.ulp(0) * (not np.array_equal(old, new))


class Scorer(NamedTuple):
    """New rows, the kernel that fills an output for a block, its work per row and its type."""

    rows: Rows
    fill: Callable[..., None]
    row_work: float
    dtype: DTypeLike


class Mixture(DensityMixin, TableEstimator):
    """A mixture that was fitted by EM, with the mean negative log-likelihood as its loss."""

    weights_: np.ndarray
    max_iter: int
    tol: float
    random_state: RandomState

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        raise NotImplementedError

    def _scorer(self, X: Any) -> Scorer:
        raise NotImplementedError

    def _n_parameters(self) -> int:
        raise NotImplementedError

    @by_rows
    def _evaluate(self, X: Any, output: str) -> np.ndarray:
        rows, fill, row_work, dtype = self._scorer(X)
        return rows.map(
            lambda values, out: fill(values, **{output: out}),
            row_work,
            (len(self.weights_),) if output == "posteriors" else (),
            np.intp if output == "labels" else dtype,
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each component's probability given each row, shaped (n_samples, n_components)."""
        return self._evaluate(X, "posteriors")

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable component."""
        return self._evaluate(X, "labels")

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit the mixture, and return each row's most probable component."""
        return self.fit(X, y, sample_weight).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's log-likelihood."""
        return self._evaluate(X, "densities")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of a row; `y` is ignored."""
        log_likelihood, count = self._log_likelihood(X, sample_weight)
        return log_likelihood / count

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion; lower is better. Weights count as rows."""
        log_likelihood, count = self._log_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(count) - 2 * log_likelihood

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion; lower is better. Weights count as rows."""
        log_likelihood, _ = self._log_likelihood(X, sample_weight)
        return 2 * self._n_parameters() - 2 * log_likelihood

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        check_alignment(X, sample_weight, {})
        return weighted_total(self.score_samples(X), sample_weight)

    def _draw_components(
        self, weights: np.ndarray, n_samples: int, random_state: RandomState
    ) -> tuple[np.ndarray, np.random.Generator]:
        """The components of new rows, and the generator that is to draw their cells."""
        n_samples = check_integer("n_samples", n_samples, 1, 2**62)
        check_memory(16 * n_samples * (self.n_features_in_ + 1), f"n_samples={n_samples}")
        rng = as_generator(self.random_state if random_state is None else random_state)
        weights = weights.astype(np.float64)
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
