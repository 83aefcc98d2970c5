import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bench.baseline import kmeans as twin
from tests.contract import TableContract, blobs, threads
from untaught import KMeans
from untaught._runtime import tuning
from untaught._tables.rows import Block
from untaught.cluster.kmeans import _solver
from untaught.cluster.kmeans._seeding import seeder

INITS = ["k-means++", "random", "random-partition"]


class TestKMeans(TableContract):
    model = KMeans(3, random_state=0)
    failing_checks = {
        "check_sample_weight_equivalence_on_dense_data": "shuffled rows draw other starts",
    }

    def in_unit_scale(self, answer, scale):
        return answer / scale

    def long_fit(self):
        return KMeans(100, n_init=10**6), self.data(20_000)


def lloyd(X, centers, max_iter=300, **fit):
    return KMeans(len(centers), init=centers, max_iter=max_iter, tol=0).fit(X, **fit)


@pytest.fixture(params=["floats", "boxes", "bytes", "7-bit"])
def route(request, monkeypatch):
    monkeypatch.setattr(_solver, "choose_route", lambda *shape: request.param)


@pytest.mark.parametrize("shape", [(40_000, 2, 30), (3001, 19, 7), (2500, 70, 130), (400, 150, 66)])
def test_every_route_follows_the_twin(isa, dtype, route, rng, shape):
    n, d, k = shape
    X = (rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + rng.random((n, d))).astype(
        dtype
    )
    weights = rng.random(n) + 0.1
    labels, centers = twin.assign(X.astype(float), X[:k].astype(float))[0], None
    for _ in range(12):  # the twin's steps in float64, with centres rounded as ours are
        centers = twin.update_centers(X.astype(float), labels, k, weights)[0].astype(dtype)
        labels, squares = twin.assign(X.astype(float), centers.astype(float))
    model = lloyd(X, X[:k], 12, sample_weight=weights)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centers, atol=10 * np.finfo(dtype).eps * X.max())
    assert_allclose(model.cluster_inertia_, np.bincount(labels, weights * squares), 1e-6, 1e-20)
    assert_allclose(model.cluster_sizes_, np.bincount(labels, weights))


@given(st.integers(0, 2**32), st.integers(70, 400), st.integers(1, 80), st.integers(2, 70))
def test_no_route_changes_the_result(seed, n, d, k):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(rng.choice([1, 30]), (n, d)) * 10 ** rng.uniform(-2, 2, d)
    X = X.astype(rng.choice([np.float32, np.float64]))
    fits = []
    for route in ("exact", "floats", "boxes", "bytes"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_solver, "choose_route", lambda *shape, route=route: route)
            fits.append(KMeans(k, init=rng.choice(INITS) if not fits else fits[0].init))
            fits[-1].set_params(random_state=seed).fit(X)
        assert_array_equal(fits[-1].cluster_centers_, fits[0].cluster_centers_)
        assert_array_equal(fits[-1].labels_, fits[0].predict(X))


def test_rows_without_room_for_bounds_get_the_same_labels(monkeypatch):
    X = blobs(3000, 64, 200)
    expected = lloyd(X, X[:150]).labels_
    monkeypatch.setattr(_solver, "spare_bytes", lambda *_: 2_400_000)
    assert_array_equal(lloyd(X, X[:150]).labels_, expected)


def test_bounds_keep_to_the_memory_promise(monkeypatch, rng):
    monkeypatch.setattr(_solver, "MEMORY_FLOOR", 40e6)
    X = rng.standard_normal((40_000, 32), np.float32)
    tracemalloc.start()
    with threads(2):
        lloyd(X, X[:1000], 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 20e6 < peak < 40e6


def test_many_columns_give_the_same_bits_on_any_number_of_threads():
    X, fits = blobs(6000, 200, 500), []
    for count in (1, 3):
        with threads(count):
            fits.append(KMeans(300, random_state=0).fit(X).cluster_centers_)
    assert_array_equal(*fits)


@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 1e-2}, {"max_iter": 3, "tol": 0}])
def test_agrees_with_scikit_learn_from_given_centres(rng, options):
    X = rng.standard_normal((5000, 6))
    ours = KMeans(9, init=X[:9], **options).fit(X)
    theirs = sklearn.cluster.KMeans(9, init=X[:9], **options).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose([ours.inertia_, ours.score(X[:99])], [theirs.inertia_, theirs.score(X[:99])])
    assert_allclose(ours.transform(X), theirs.transform(X))


@pytest.mark.parametrize("k", [2, 3])
def test_the_default_gives_rs_result_on_iris(iris, iris_r, k):
    expected = iris_r[f"kmeans_k{k}"]
    for seed in range(200):
        model = KMeans(k, random_state=seed).fit(iris)
        order = np.argsort(model.cluster_centers_[:, 0])
        assert_array_equal(np.argsort(order)[model.labels_], expected["labels"])
    assert_allclose(model.cluster_centers_[order], expected["centers"], rtol=1e-13)
    assert_allclose(model.cluster_inertia_[order], expected["withinss"], rtol=1e-13)
    assert_array_equal(model.cluster_sizes_[order], expected["sizes"])


def test_the_default_comes_close_to_rs_best_of_2000_starts(iris, iris_r):
    best = iris_r["kmeans_best_tot_withinss_nstart2000"]
    ratios = [
        KMeans(int(k), random_state=seed).fit(iris).inertia_ / inertia
        for k, inertia in best.items()
        for seed in range(5)
    ]
    assert np.mean(ratios) < 1.005


def test_refine_true_escapes_a_bad_start_at_any_size():
    X = blobs(60_000, 8, 10)
    crowded = X[::10][:10]  # all in one group
    assert lloyd(X, crowded).inertia_ > 2 * X.size
    assert KMeans(10, init=crowded, refine=True, random_state=0).fit(X).inertia_ < 1.01 * X.size


@pytest.mark.parametrize("init", INITS)
def test_more_starts_are_never_worse(iris, init):
    inertias = [
        KMeans(9, init=init, n_init=n, refine=False, random_state=1).fit(iris).inertia_
        for n in (1, 3, 30)
    ]
    assert inertias[0] >= inertias[1] >= inertias[2]
    assert inertias[0] > inertias[2]


def test_seeding_is_as_good_as_its_twin(isa, dtype, rng):
    X = blobs(1000, 5, 40).astype(dtype)
    draw = seeder("k-means++", Block(X), 30)
    ours = np.mean([twin.assign(X, draw(rng))[1].sum() for _ in range(30)])
    theirs = np.mean([twin.assign(X, twin.greedy_seeds(X, 30, rng))[1].sum() for _ in range(30)])
    assert ours == pytest.approx(theirs, rel=0.06)


def test_seeding_on_a_sample_finds_small_distant_groups(rng):
    X = rng.standard_normal((200_000, 3))
    X[rng.choice(len(X), 5, replace=False)] = 1e4 * rng.standard_normal((5, 3))
    for seed in range(3):
        assert sorted(KMeans(6, random_state=seed).fit(X).cluster_sizes_)[:5] == [1] * 5


def test_weights_count_as_repeated_rows(rng):
    X, counts = blobs(200), rng.integers(4, size=200)
    weighted, repeated = lloyd(X, X[:7], sample_weight=counts), lloyd(X.repeat(counts, 0), X[:7])
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert_array_equal(weighted.cluster_sizes_, repeated.cluster_sizes_)
    assert_allclose(weighted.score(X, sample_weight=counts), -repeated.inertia_)
    assert_array_equal(weighted.labels_, weighted.predict(X))


def test_cosine_counts_direction_alone(isa, dtype, rng):
    X = blobs(300, 21).astype(dtype)
    model = KMeans(3, metric="cosine", random_state=0).fit(
        X * 10 ** rng.uniform(-20, 20, (300, 1)).astype(dtype)
    )
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    means = twin.update_centers(units, model.labels_, 3)[0]
    gaps = 1 - units @ model.cluster_centers_.T
    assert_allclose(
        model.cluster_centers_, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-6
    )
    assert_allclose(model.transform(X), gaps, atol=1e-6)
    assert_array_equal(model.predict(X), gaps.argmin(axis=1))
    assert_allclose([model.inertia_, -model.score(X)], gaps.min(axis=1).sum(), rtol=1e-4)


@pytest.mark.parametrize("n_samples", [4000, 12_000])
def test_cosine_converges_where_means_are_short(dtype, rng, n_samples):
    X = (rng.standard_normal((n_samples, 48)) + 0.3).astype(dtype)
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    model = KMeans(12, metric="cosine", random_state=0).fit(X)
    means = twin.update_centers(units, model.labels_, 12)[0]
    assert model.n_iter_ < 200
    assert_allclose(
        model.cluster_centers_, means / np.linalg.norm(means, axis=1)[:, None], atol=2e-3
    )


def test_a_fit_that_runs_out_of_iterations_says_so(rng):
    X = rng.standard_normal((3000, 6))
    for options in {"init": X[:9]}, {"random_state": 0}:
        with pytest.warns(ConvergenceWarning, match="did not converge in 3 iterations"):
            KMeans(9, max_iter=3, **options).fit(X)
    needed = KMeans(9, init=X[:9]).fit(X).n_iter_
    KMeans(9, init=X[:9], max_iter=needed).fit(X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_new_model_that_is_given_centres_works(iris, metric):
    fitted, new = KMeans(3, metric=metric, random_state=0).fit(iris), KMeans(3, metric=metric)
    new.cluster_centers_ = fitted.cluster_centers_.tolist()
    assert_array_equal(new.predict(iris), fitted.labels_)
    assert_allclose(new.transform(iris), fitted.transform(iris))
    assert "3 clusters" in new.summary()
    assert_allclose(new.partial_fit(iris).cluster_centers_, fitted.cluster_centers_)


def test_edited_centres_are_honoured(iris):
    model = KMeans(3, random_state=0).fit(iris[::2]).partial_fit(iris[1::2])
    labels, centers = model.predict(iris), model.cluster_centers_
    centers[:] = centers[::-1].copy()
    assert_array_equal(model.predict(iris), 2 - labels)
    assert_allclose(model.partial_fit(iris[:1]).cluster_centers_, centers, atol=0.01)
    model.cluster_centers_ = centers[:, :2]
    with pytest.raises(ValueError, match="must have 4 columns"):
        model.predict(iris)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_grown_model_is_no_worse(iris, metric):
    small = KMeans(7, metric=metric, random_state=0).fit(iris)
    large = small.grown(9, iris)
    assert large.inertia_ < small.inertia_
    assert large.get_params() == small.with_clusters(9).get_params()
    assert large.cluster_scores(iris) == {"inertia": pytest.approx(large.inertia_)}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_row_without_direction_has_no_effect(iris, form, monkeypatch):
    monkeypatch.setattr(tuning, "DENSE_BYTES", 0)
    model, table = (
        KMeans(3, metric="cosine", init=iris[[0, 1, 60]]),
        np.insert(iris, [0, 9], 0, axis=0),
    )
    expected = clone(model).fit(iris)
    model.fit(form(table))
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.cluster_sizes_, expected.cluster_sizes_)
    assert_array_equal(
        model.labels_, np.insert(expected.labels_, [0, 9], model.cluster_sizes_.argmax())
    )
    assert_array_equal(model.predict(form(table)), model.labels_)
    assert_array_equal(model.transform(form(table))[0], 1)
    assert_allclose(model.score(form(table)), -expected.inertia_)
    assert model.partial_fit(form(table[:1])).cluster_sizes_.sum() == 150


def test_summary_points_out_a_column_that_drowns_the_rest(iris):
    table = pd.DataFrame(iris, columns=["a", "b", "<b>c</b>\n", "d"])
    plain = KMeans(3, random_state=0).fit(table).summary()
    assert "88.4% of the variance" in plain
    assert "Note" not in plain
    assert "column '<b>c</b>\\n' holds" in KMeans(3).fit(table * [1, 1, 1000, 1]).summary()


def test_the_summary_of_a_wide_table_names_the_columns_that_matter(rng):
    table = pd.DataFrame(rng.standard_normal((300, 40))).add_prefix("term")
    table.loc[:99, "term37"] += 6
    assert "term37" in KMeans(2, random_state=0).fit(table).summary()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_clusters": 5}, "n_samples=4 should be >= n_clusters=5"),
        ({"n_clusters": 2, "init": np.eye(3)}, r"init must .*\(2, 4\)"),
        ({"n_clusters": 1, "init": [[0, 0, np.nan, 0]]}, "init contains NaN"),
        ({"n_clusters": 2.5}, "n_clusters must be an integer"),
        ({"n_clusters": 2, "tol": -1}, "tol must be finite and at least 0"),
    ],
)
def test_impossible_requests_name_their_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        KMeans(**options).fit(np.eye(4))
