"""What scans and plots ask of a clusterer.

One with scikit-learn's conventions will do: `fit`, `labels_` or `predict`, and a parameter
`n_clusters` or `n_components`. It may also have any of these, as ours do:

- ``with_clusters(k)``, an unfitted copy with k clusters;
- ``cluster_scores(X, sample_weight)``, its own columns of a scan, with "bic" if it is a mixture;
- ``grown(k, X, sample_weight)``, a fit with more clusters that is no worse than this one;
- ``flaw()``, the reason why a fit must not be trusted, or an empty string;
- ``cluster_centers_`` and ``predict_proba``.
"""

from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone

from untaught._tables.frames import Table

Clusterer: TypeAlias = Any  # every part of the protocol is optional but `fit`


def is_clusterer(model: object) -> bool:
    return hasattr(model, "fit") and (hasattr(model, "predict") or hasattr(model, "fit_predict"))


def with_clusters(model: Clusterer, k: int) -> Clusterer:
    if hasattr(model, "with_clusters"):
        return model.with_clusters(k)
    for name in "n_clusters", "n_components":
        if name in model.get_params():
            return clone(model).set_params(**{name: k})
    raise TypeError(f"model must have a parameter n_clusters or n_components, unlike {model!r}.")


def fitted(model: Clusterer, X: Table, weights: np.ndarray | None) -> Clusterer:
    return model.fit(X) if weights is None else model.fit(X, sample_weight=weights)


def training_labels(model: Clusterer, X: Table) -> np.ndarray:
    """The clusters of the rows that the model was fitted on."""
    return np.asarray(model.labels_ if hasattr(model, "labels_") else model.predict(X)).ravel()


def own_scores(model: Clusterer, X: Table, weights: np.ndarray | None) -> dict[str, float]:
    if hasattr(model, "cluster_scores"):
        return model.cluster_scores(X, weights)
    if hasattr(model, "bic"):
        return {"bic": model.bic(X), "aic": model.aic(X)}
    return {"inertia": model.inertia_} if hasattr(model, "inertia_") else {}
