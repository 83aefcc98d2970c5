"""What fuzzy clusters and maps share: a centre for each cluster, which the user may edit."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import TableEstimator, by_rows
from untaught._tables.arrays import as_matrix
from untaught._tables.frames import Table
from untaught.cluster.kmeans.nearest import nearest_centers


def edited_points(model: TableEstimator, name: str, n_points: int | None) -> np.ndarray:
    """The value of an edited attribute that holds a row for each point, as a checked array."""
    if not hasattr(model, "n_features_in_"):
        raise NotFittedError(f"{name} can be assigned only on a fitted model: call fit first.")
    points = as_matrix(getattr(model, name), name)
    if points.shape != (shape := (n_points or len(points), model.n_features_in_)):
        raise ValueError(f"{name} must have shape {shape}, not {points.shape}.")
    return points


class CenterModel(TableEstimator):
    """A model in which each row belongs most to its nearest centre."""

    cluster_centers_ = Editable[np.ndarray]()
    labels_: np.ndarray

    @derived
    def _centers(self) -> np.ndarray:
        return self.cluster_centers_.copy()

    def _copy_with(self, **size: object) -> Self:
        if not isinstance(self.init, str):
            raise ValueError("The number of clusters cannot change while init gives the centres.")
        return clone(self).set_params(**size)

    def fit_predict(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit the model, with the arguments of `fit`, and return `labels_`."""
        return self.fit(X, y, sample_weight).labels_

    @by_rows
    def predict(self, X: Table) -> np.ndarray:
        """Return the index of each row's nearest centre.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
        """
        values = self._read(X, finite=False, any_order=True)
        return nearest_centers(values, self._centers, source=X)
