"""Large tables are read in several blocks, which must add up to the whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from tests.contract import blobs
from untaught import CategoricalMixture, FuzzyCMeans, GaussianMixture
from untaught._runtime import tuning

X = np.round(blobs(700, 6) / 3)


@pytest.mark.parametrize(
    "model",
    [
        FuzzyCMeans(3, init=X[:3]),
        GaussianMixture(3, means_init=X[:3], reg_covar=1),
        GaussianMixture(3, means_init=X[:3], reg_covar=1, covariance_type="diag"),
        CategoricalMixture(3, n_init=1, random_state=0),
    ],
)
def test_blocks_add_up_to_the_whole(model, monkeypatch, rng):
    model, weights = clone(model).set_params(tol=0, max_iter=3), rng.uniform(0, 2, len(X))
    whole = model.fit(X, sample_weight=weights).predict_proba(X)
    monkeypatch.setattr(tuning, "WORK_PER_BLOCK", 1)
    assert_allclose(model.fit(X, sample_weight=weights).predict_proba(X), whole, atol=1e-12)
