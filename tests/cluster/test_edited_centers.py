"""Centres and codebooks that the user assigns or edits are honoured, or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from untaught import FuzzyCMeans, SelfOrganizingMap, VectorQuantizer

MODELS = [
    (FuzzyCMeans(3, random_state=0), "cluster_centers_", "predict_proba"),
    (SelfOrganizingMap((2, 2)), "cluster_centers_", "transform"),
    (VectorQuantizer(4, n_subspaces=2, random_state=0), "codebook_", "transform"),
]


@pytest.mark.parametrize(("model", "name", "method"), MODELS)
def test_moved_centres_serve_moved_rows(iris, model, name, method):
    model = clone(model).fit(iris)
    answer = getattr(model, method)
    expected = answer(iris)
    getattr(model, name)[:] += 100
    assert_allclose(answer(iris + 100), expected, atol=1e-9)
    setattr(model, name, (getattr(model, name) - 100).tolist())
    assert_allclose(answer(iris), expected, atol=1e-9)


@pytest.mark.parametrize(("model", "name", "method"), MODELS)
def test_unusable_centres_are_refused(iris, model, name, method):
    fitted, unfitted = clone(model).fit(iris), clone(model)
    setattr(unfitted, name, getattr(fitted, name))
    with pytest.raises(NotFittedError, match=name):
        getattr(unfitted, method)(iris)
    for bad in getattr(fitted, name)[:, :2], getattr(fitted, name) * np.nan:
        setattr(fitted, name, bad)
        with pytest.raises(ValueError, match=name):
            getattr(fitted, method)(iris)


def test_a_maps_u_matrix_follows_its_centres(iris):
    model = SelfOrganizingMap((2, 3)).fit(iris)
    before = model.u_matrix_
    model.cluster_centers_ = 2 * model.cluster_centers_
    model.predict(iris)
    assert_array_equal(model.u_matrix_, 2 * before)
