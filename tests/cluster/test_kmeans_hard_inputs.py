"""Inputs on which k-means is easy to get silently wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from untaught import KMeans

INITS = ["k-means++", "random", "random-partition"]


def column(values, dtype=float):
    return np.array(values, dtype)[:, None]


def centers_of(model):
    return np.sort(model.cluster_centers_[:, 0])


def test_float32_groups_at_a_high_level(isa):
    X = column([19999.75, 20000.25, 20001.75, 20002.25] * 16, np.float32)
    model = KMeans(2, random_state=0).fit(X)
    assert_array_equal(centers_of(model), [20000, 20002])
    assert_array_equal(model.labels_ == model.labels_[0], X[:, 0] < 20001)
    assert_array_equal(model.predict(X), model.labels_)


def test_a_million_float32_copies_average_to_themselves():
    X = column([0.7, 200.7], np.float32).repeat(10**6, axis=0)
    for init in ("k-means++", column([3, 170])):
        assert_array_equal(centers_of(KMeans(2, init=init).fit(X)), np.float32([0.7, 200.7]))


def test_labels_are_fresh_after_empty_clusters_are_repaired():
    X = column([10, 10, 20, 40, 40])
    model = KMeans(3, init=column([0, 70, 90])).fit(X)
    assert model.inertia_ == 0
    assert_array_equal(model.cluster_centers_[model.labels_], X)


def test_weight_zero_means_deleted():
    X = column([0, 1, 10, 11, 500])
    model = KMeans(2, init=column([5, 400])).fit(X, sample_weight=[1, 1, 1, 1, 0])
    assert_array_equal(centers_of(model), [0.5, 10.5])


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("counts", [[100, 20, 3, 1], [30_000, 20, 3, 1]])
def test_rare_rows_get_their_own_clusters(rng, dtype, init, counts):
    X = rng.standard_normal((4, 3)).astype(dtype).repeat(counts, axis=0)
    for seed in range(20):
        for refine in ("auto", False):
            assert KMeans(4, init=init, refine=refine, random_state=seed).fit(X).inertia_ == 0


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("n_distinct", [1, 3])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fewer_distinct_rows_than_clusters(rng, init, n_distinct, metric):
    X = rng.standard_normal((n_distinct, 2)).repeat(30, axis=0)
    for seed in range(10):
        with pytest.warns(ConvergenceWarning, match=f"Only {n_distinct} of the 5 .* distinct rows"):
            model = KMeans(5, init=init, metric=metric, random_state=seed).fit(X)
        assert np.isfinite(model.cluster_centers_).all()
        assert model.inertia_ == 0
        assert model.n_iter_ < 10


@pytest.mark.parametrize("max_iter", [4, 300])
def test_a_distant_row_leaves_no_residue_in_a_cluster_that_it_passed_through(rng, max_iter):
    X = column([*rng.random(100), *(5 + rng.random(100)), 1e15])
    model = KMeans(3, init=column([0, 5, -9]), max_iter=max_iter).fit(X)
    assert_allclose(centers_of(model), [X[:100].mean(), X[100:200].mean(), 1e15], rtol=1e-12)


def test_a_huge_weight_leaves_no_residue_either():
    X, weights = column([0, 1, 4.9, 6, 6.2]), [1, 1, 1e20, 1e22, 1]
    model = KMeans(2, init=column([4, 7]), tol=0).fit(X, sample_weight=weights)
    means = [
        np.average(X[model.labels_ == c], weights=np.compress(model.labels_ == c, weights), axis=0)
        for c in (0, 1)
    ]
    assert_allclose(model.cluster_centers_, means)


def test_an_outlier_does_not_stop_the_fit_early(rng):
    X = rng.standard_normal((3000, 2))
    with_outlier = np.vstack([X, [[1e9, 1e9]]])
    plain = KMeans(6, init=X[:6]).fit(X)
    model = KMeans(7, init=with_outlier[[0, 1, 2, 3, 4, 5, -1]]).fit(with_outlier)
    assert model.inertia_ == pytest.approx(plain.inertia_, rel=1e-3)


def test_a_drawn_start_whose_directions_cancel():
    X = column([1, -1, 2, -2])
    for seed in range(8):
        assert (
            KMeans(2, init="random-partition", metric="cosine", random_state=seed).fit(X).inertia_
            == 0
        )


def test_as_many_clusters_as_rows(rng):
    model = KMeans(50).fit(rng.standard_normal((50, 3)))
    assert model.inertia_ == 0
    assert sorted(model.labels_) == list(range(50))


@pytest.mark.parametrize("scale", [1e-200, 1e140])
def test_extreme_units(iris, scale):
    expected = KMeans(3, random_state=0).fit(iris).labels_
    assert_array_equal(KMeans(3, random_state=0).fit(iris * scale).labels_, expected)


def test_an_inertia_that_overflows_is_refused(iris):
    with pytest.raises(ValueError, match="overflow"):
        KMeans(3).fit(iris * 1e200)


@pytest.mark.huge
def test_more_than_two_to_the_31_cells():
    X = np.zeros((2**25 + 1000, 64), np.float32)
    X[-500:] = 1
    model = KMeans(2, random_state=0).fit(X)
    assert_array_equal(np.flatnonzero(model.labels_ == model.labels_[-1]), np.arange(len(X))[-500:])
    assert_array_equal(model.predict(X), model.labels_)
