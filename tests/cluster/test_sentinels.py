"""A huge code for "no data" in one row, or a high level, must not change what the others get."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from untaught import FuzzyCMeans, KMeans, backend, silhouette_samples

SENTINELS = [1e20, 1e30, 9.97e36, -3.4e38]


@pytest.mark.parametrize("huge", SENTINELS)
def test_float32_distances(isa, huge):
    model = KMeans(2, init=[[0], [10]]).fit(np.float32([[0], [10]]))
    assert_array_equal(model.transform(np.float32([[huge], [1], [9]]))[1:], [[1, 9], [9, 1]])
    X = np.float32([[0], [1], [10], [11], [huge], [huge / 2]])
    for seed in range(5):
        model = KMeans(4, random_state=seed).fit(X)
        assert_array_equal(np.sort(model.transform(X[:1]))[0, :2], [0.5, 10.5])


@pytest.mark.parametrize("huge", SENTINELS)
def test_float32_silhouettes(huge):
    found = silhouette_samples(np.float32([[0], [2], [10], [12], [huge]]), [0, 0, 1, 1, 2])
    assert_allclose(found, [9 / 11, 7 / 9, 7 / 9, 9 / 11, 0], rtol=1e-6)


@pytest.mark.parametrize("huge", SENTINELS)
def test_float32_memberships(huge):
    centers = np.float32([[0], [4], [huge], [huge / 2]])
    X = np.float32([[1], [3], [0.9 * huge]])
    found = backend.fuzzy_memberships(X, centers)
    assert_allclose(found[:2, :2], [[0.9, 0.1], [0.1, 0.9]], rtol=1e-6)
    assert_allclose(found, backend.fuzzy_memberships(X.astype(float), centers), atol=1e-6)
    X = np.float32([[0], [1], [10], [11], [huge], [huge / 2]])
    assert FuzzyCMeans(4, random_state=0).fit(X).predict_proba(X).max(axis=1).min() > 0.99


@pytest.mark.parametrize("huge", [1e100, 1e200, np.finfo(float).min])
def test_float64_labels_are_right_or_refused(isa, huge):
    labels, squares = backend.assign([[1], [9]], [[huge], [0], [10]])
    assert (labels.tolist(), squares.tolist()) == ([1, 2], [1, 1])
    model = KMeans(2, init=[[0], [10]]).fit([[0], [10]])
    for X in ([[huge], [1], [9]], [[huge]] * 30 + [[1], [9]]):
        try:
            assert model.predict(X)[-2:].tolist() == [0, 1]
        except ValueError as error:
            assert abs(huge) > 1e154 and "overflow" in str(error)


def test_a_float64_sentinel_beyond_any_square_is_refused_by_size():
    with pytest.raises(ValueError, match=r"1\.8e\+308"):
        KMeans(3).fit([[np.finfo(float).min], [0], [1], [10], [11]])


def test_a_distant_row_of_negligible_weight():
    centers, _ = backend.update_centers([[1e17], [1], [2]], [0, 0, 0], 1, [1e-40, 1, 1])
    assert centers == 1.5


@pytest.mark.parametrize("supply", [np.asarray, lambda X: da.from_array(X, 4000)])
def test_long_strides_end_where_float32_is_coarse(rng, supply):
    places = (rng.standard_normal((8000, 2)) * 1e-4 + [40.75, -73.98]).astype(np.float32)
    assert max(KMeans(8, tol=0, random_state=s).fit(supply(places)).n_iter_ for s in range(5)) < 100


def test_fuzzy_centres_do_not_stall_at_a_high_level(rng):
    X = (0.1 * rng.standard_normal((3000, 2)) + 20_000).astype(np.float32)
    centred = X - np.float32(20_000)
    found, expected = (FuzzyCMeans(3, init=Z[:3]).fit(Z).cluster_centers_ for Z in (X, centred))
    assert_allclose(found - np.float32(20_000), expected, rtol=0, atol=np.spacing(X.max()))
