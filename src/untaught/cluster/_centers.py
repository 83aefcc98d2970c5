"""What fuzzy clusters and maps share: a centre for each cluster, which the user may edit."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import TableEstimator, by_rows
from untaught._tables.arrays import as_matrix
from untaught._tables.frames import Table
from untaught._tables.gaps import without_empty
from untaught._tables.rows import Rows
from untaught.cluster.kmeans.nearest import PackedCenters, nearest_centers
from untaught.cluster.kmeans.passes import sums_about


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
    def _packed(self) -> PackedCenters:
        return PackedCenters(self.cluster_centers_)

    def _sizes(self) -> np.ndarray:
        """The training rows, or their weight, nearest to each centre."""
        raise NotImplementedError

    def _keep_sizes(self, sizes: np.ndarray) -> None:
        raise NotImplementedError

    def _read_counted(self, X: Table, sample_weight: ArrayLike | None) -> tuple[Rows, Rows]:
        """All the rows, and those that have both weight and values."""
        rows = self._read_rows(X, sample_weight, gaps=True, sparse=True)
        if not (counted := without_empty(rows.present())).n_samples:
            raise ValueError("X has no row with both a value and weight.")
        return rows, counted

    def _label_rows(self, X: Table, everyone: Rows, counted: Rows) -> None:
        """Set `labels_`, and the sizes."""
        centers = self.cluster_centers_
        if (block := counted.resident) is None:
            sizes = sums_about(counted, centers).weights
            self._keep_sizes(sizes if counted.weighted else sizes.astype(np.int64))
        else:
            labels = self.labels_ = nearest_centers(
                block.values, centers, gaps=block.missing is not None
            )
            self._keep_sizes(np.bincount(labels, block.weights, len(centers)))
        if block is None or counted.n_samples < everyone.n_samples:
            self.labels_ = self.predict(X)

    def _copy_with(self, **size: object) -> Self:
        if not isinstance(self.init, str):
            raise ValueError("The number of clusters cannot change while init gives the centres.")
        return clone(self).set_params(**size)

    def fit_predict(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit the model and return `labels_`. `X`, `y` and `sample_weight` are as in `fit`."""
        return self.fit(X, y, sample_weight).labels_

    @by_rows(sparse=True)
    def predict(self, X: Table) -> np.ndarray:
        """Return the index of each row's nearest centre.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Distances are over its known cells. A row with none gets the largest cluster.
        """
        values = self._read(X, finite=False, any_order=True, gaps=True, sparse=True)
        return self._packed.nearest(values, None, X, self._sizes().argmax)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
