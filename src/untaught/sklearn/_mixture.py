"""The Gaussian mixture with scikit-learn's parameters."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from untaught._base.randomness import RandomState
from untaught._checks.parameters import check_flag, check_integer
from untaught._tables.frames import Table
from untaught.cluster.mixture import gaussian
from untaught.sklearn._translation import Translated


class GaussianMixture(Translated, gaussian.GaussianMixture):
    """``sklearn.mixture.GaussianMixture``: plain EM from one start, with its early stop.

    `untaught.GaussianMixture` has defaults that find better optima.

    Examples
    --------
    >>> from untaught.sklearn import GaussianMixture
    >>> GaussianMixture(reg_covar=0.5).fit([[-1], [1]]).covariances_
    array([[[1.5]]])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: RandomState = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        super().__init__(
            n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weights_init=weights_init,
            means_init=means_init,
            precisions_init=precisions_init,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
        )
        self.verbose_interval = verbose_interval

    def _translation(self) -> dict[str, Any]:
        check_integer("verbose_interval", self.verbose_interval)
        return {}

    def fit(self, X: Table, y: None = None) -> Self:  # type: ignore[override]
        """Learn the components of X, a table as in `untaught.GaussianMixture.fit`."""
        resume = check_flag("warm_start", self.warm_start)
        return self._run(gaussian.GaussianMixture.fit, X, resume=resume)

    def fit_predict(self, X: Table, y: None = None) -> np.ndarray:  # type: ignore[override]
        """Fit, and return each row's likeliest component. X is as in `fit`."""
        return self.fit(X).predict(X)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:  # type: ignore[override]
        """Return `n_samples` random rows in the order of their components, and those components."""
        rows, components = super().sample(
            n_samples, random_state=check_random_state(self.random_state)
        )
        order = np.argsort(components, kind="stable")
        return np.asarray(rows)[order], components[order]
