"""The models that take streamed rows, and the check that a supplier changes nothing."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from tests.contract import blobs
from untaught import (
    PCA,
    CategoricalMixture,
    FuzzyCMeans,
    GaussianMixture,
    KMeans,
    SelfOrganizingMap,
    VectorQuantizer,
    load,
    save,
)

X = np.round(blobs(600, 5) * 4) + 100
MODELS = {
    "k-means": KMeans(3, init=X[[0, 3, 6]], tol=0),
    "k-means, seeded": KMeans(3, n_init=1, refine=False, random_state=0),
    "k-means, empty clusters": KMeans(3, init=[X[0], X[0] + 1000, X[0] - 1000], max_iter=3, tol=0),
    "k-means, cosine": KMeans(3, init=X[:3], metric="cosine"),
    "fuzzy": FuzzyCMeans(3, n_init=1, max_iter=3, random_state=0),
    "Gaussian": GaussianMixture(3, init_params="k-means++", random_state=0),
    "categorical": CategoricalMixture(2, n_init=1, tol=0, max_iter=3, random_state=0),
    "map": SelfOrganizingMap((2, 3), max_iter=3),
    "quantizer": VectorQuantizer(3, n_subspaces=2, max_samples=200, random_state=0),
    "PCA": PCA(3, scale=True),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def answer(model, table):
    name = next(name for name in ("predict_proba", "transform") if hasattr(model, name))
    return getattr(model, name)(table)


def assert_same_fit(model, supplied, table, weights=None, supplied_weights=None):
    def fit(data, w):
        return clone(model).fit(data, **({} if w is None else {"sample_weight": w}))

    expected = fit(table, weights)
    found = fit(supplied, weights if supplied_weights is None else supplied_weights)
    assert_allclose(np.asarray(answer(found, supplied)), answer(expected, table), atol=1e-7)
    assert_allclose(found.score(supplied), expected.score(table), rtol=1e-9)
    for name in ("labels_", "n_iter_", "inertia_", "cluster_sizes_", "hits_"):
        if hasattr(expected, name):
            assert_allclose(np.asarray(getattr(found, name)), getattr(expected, name), rtol=1e-9)
    return found


def assert_copies_agree(model):
    """A saved and a pickled copy give the model's answers, and hold its labels as an array."""
    file = io.BytesIO()
    save(model, file)
    for copy in load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model)):
        assert_allclose(answer(copy, X), answer(model, X), rtol=1e-12)
        if hasattr(model, "labels_"):
            assert type(copy.labels_) is np.ndarray
            assert copy.labels_.tolist() == model.predict(X).tolist()
