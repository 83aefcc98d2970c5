import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from bench.baseline import soft as twin
from tests.contract import TableContract, blobs
from untaught import FuzzyCMeans, backend

TOLERANCE = {np.float32: 2e-5, np.float64: 1e-10}
SHAPES = [(n, n % 37 + 1, n % 11 + 1) for n in (*range(12, 140, 5), 20_000)]
SHAPES += [(n, n + 82, n % 11 + 1) for n in (13, 14, 15, 17, 28, 75)]  # about where rows are wide


def objective(X, centers, m):
    squares = ((X[:, None] - centers) ** 2).sum(axis=2)
    return (twin.fuzzy_memberships(X, centers, m) ** m * squares).sum()


class TestFuzzyCMeans(TableContract):
    model = FuzzyCMeans(3, random_state=0)
    failing_checks = {
        "check_sample_weight_equivalence_on_dense_data": "the random start depends on row order"
    }

    def long_fit(self):
        return FuzzyCMeans(60, m=1.2, n_init=10**4, tol=0), (blobs(20_000, n_groups=1),)


@pytest.mark.filterwarnings("ignore:.*merged")
@pytest.mark.parametrize("m", [1.3, 2, 3.5])
def test_the_kernel_agrees_with_its_twin(isa, dtype, rng, m):
    for n_samples, n_features, n_clusters in SHAPES:
        X = rng.standard_normal((n_samples, n_features)).astype(dtype)
        centers = rng.standard_normal((n_clusters, n_features)).astype(dtype)
        exact, weights = (X.astype(float), centers.astype(float)), rng.uniform(0.1, 2, n_samples)

        memberships = backend.fuzzy_memberships(X, centers, m)
        assert memberships.dtype == dtype
        assert_allclose(memberships, twin.fuzzy_memberships(*exact, m), atol=TOLERANCE[dtype])
        model = FuzzyCMeans(n_clusters, m=m, init=centers, max_iter=1, tol=0).fit(X, None, weights)
        expected = twin.fuzzy_step(exact[0], weights, exact[1], m)
        assert_allclose(model.cluster_centers_, expected, atol=TOLERANCE[dtype])


@pytest.mark.parametrize(("tol", "error"), [(1e-4, 2e-4), (1e-12, 1e-8)])
def test_reproduces_r_on_iris(iris, iris_r, tol, error):
    reference = iris_r["cmeans_k3_m2"]
    model = FuzzyCMeans(3, tol=tol, random_state=0).fit(iris)
    order = model.cluster_centers_[:, 0].argsort()
    assert_allclose(model.cluster_centers_[order], reference["centers"], rtol=0, atol=error)
    assert np.bincount(model.labels_)[order].tolist() == reference["sizes"]
    assert model.objective_ == pytest.approx(reference["objective_sum_u2_d2"], rel=1e-7)


@pytest.mark.parametrize("m", [1.5, 2, 4])
def test_the_attributes_describe_the_final_centres(iris, m):
    model = FuzzyCMeans(3, m=m, max_iter=2, tol=0, random_state=0).fit(iris)
    memberships = model.predict_proba(iris)
    assert (model.n_iter_, model.converged_) == (2, False)
    assert_array_equal(model.labels_, model.predict(iris))
    assert_array_equal(model.labels_, memberships.argmax(axis=1))
    assert model.objective_ == pytest.approx(objective(iris, model.cluster_centers_, m))
    assert model.score(iris) == pytest.approx(-model.objective_)
    assert model.partition_coefficient_ == pytest.approx((memberships**2).sum(axis=1).mean())


@pytest.mark.filterwarnings("ignore:.*merged")
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 5), st.floats(1.01, 8))
def test_no_iteration_raises_the_objective(seed, n_clusters, n_features, m):
    rng = np.random.default_rng(seed)
    X, weights = blobs(40, n_features, seed=seed), rng.uniform(0, 2, 40)
    centers, objectives = 9 * rng.standard_normal((n_clusters, n_features)), []
    for _ in range(8):
        model = FuzzyCMeans(n_clusters, m=m, init=centers, max_iter=1, tol=0).fit(X, None, weights)
        centers = model.cluster_centers_
        objectives.append(model.objective_)
    assert (np.diff(objectives) <= 1e-12 * objectives[0]).all()


@pytest.mark.parametrize("unit", [1, 1e-60, 1e60])
def test_weights_are_copies_and_zero_deletes(rng, dtype, unit):
    X, counts = blobs(90).astype(dtype), rng.integers(0, 4, 90)
    X[counts == 0] = 1e30
    copies = np.repeat(X, counts, axis=0)
    start = np.unique(copies, axis=0)[[0, 30, -1]]
    weighted = FuzzyCMeans(3, init=start).fit(X, sample_weight=counts * unit)
    repeated = FuzzyCMeans(3, init=start).fit(copies)
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=TOLERANCE[dtype])
    assert weighted.objective_ / unit == pytest.approx(repeated.objective_, rel=TOLERANCE[dtype])
    assert weighted.partition_coefficient_ == pytest.approx(repeated.partition_coefficient_)
    assert len(weighted.labels_) == len(X)
    assert weighted.score(X, None, counts) == pytest.approx(repeated.score(copies))


@pytest.mark.parametrize("init", ["k-means++", "random", "random-partition", [[0], [500]]])
@pytest.mark.parametrize("m", [1.005, 1 + 1e-12])
def test_a_fuzzifier_near_one_is_k_means(dtype, init, m):
    model = FuzzyCMeans(2, m=m, init=init, random_state=0).fit(
        np.array([[0], [1], [30], [31]], dtype)
    )
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0.5, 30.5])


@pytest.mark.parametrize("m", [150, 2000])
def test_a_huge_fuzzifier_does_not_underflow(dtype, m):
    X, centers = blobs(60), blobs(3, seed=1)
    logs = np.log(twin.fuzzy_memberships(X, centers, m)) * m
    pulls = np.exp(logs - logs.max(axis=0))
    model = FuzzyCMeans(3, m=m, init=centers, max_iter=1, tol=0).fit(X.astype(dtype))
    expected = pulls.T @ X / pulls.sum(axis=0)[:, None]
    assert_allclose(model.cluster_centers_, expected, atol=m * TOLERANCE[dtype] / 10)


@pytest.mark.filterwarnings("ignore:.*merged")
def test_a_fuzzifier_beyond_float32_gives_finite_centres():
    model = FuzzyCMeans(3, m=1e300, random_state=0).fit(blobs(60).astype(np.float32))
    assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.parametrize("m", [1.005, 2, 50])
def test_a_row_on_coincident_centres_is_shared(isa, dtype, m):
    memberships = backend.fuzzy_memberships(np.array([[1, 2]], dtype), [[1, 2], [5, 5], [1, 2]], m)
    assert_array_equal(memberships, [[0.5, 0, 0.5]])


@pytest.mark.parametrize("seed", range(5))
def test_centres_do_not_collapse_in_sixteen_dimensions(rng, seed):
    truth = 100 * np.eye(16)
    X = np.repeat(truth, 20, axis=0) + rng.standard_normal((320, 16))
    assert FuzzyCMeans(16, random_state=seed).fit(X).objective_ <= objective(X, truth, 2)


def test_merged_centres_are_reported_with_a_remedy_that_works(rng):
    X = np.repeat(0.5 * rng.standard_normal((4, 60)), 100, axis=0) + rng.standard_normal((400, 60))
    with pytest.warns(ConvergenceWarning, match="4 of the 4 centres have merged.*lower m"):
        assert "merged" in FuzzyCMeans(4, random_state=0).fit(X).summary()
    assert FuzzyCMeans(4, m=1.1, random_state=0).fit(X).partition_coefficient_ > 0.5


def test_too_few_distinct_rows_are_reported():
    with pytest.warns(ConvergenceWarning, match="fewer distinct rows"):
        model = FuzzyCMeans(5, random_state=0).fit([[0.1], [2], [7]] * 4)
    assert model.objective_ == 0
    assert model.n_iter_ <= 2


def test_float32_groups_at_an_offset():
    X = np.array([19999.75, 20000.25, 20001.75, 20002.25] * 16, np.float32)[:, None]
    labels = FuzzyCMeans(2, random_state=0).fit_predict(X)
    assert_array_equal(labels == labels[0], X[:, 0] < 20001)


def test_float32_centres_do_not_stall_beside_a_group_at_the_origin(rng):
    X = (0.1 * rng.standard_normal((3000, 2)) + 20_000).astype(np.float32)
    X[2::3] -= 20_000
    found, exact = (
        FuzzyCMeans(3, init=Z[:3]).fit(Z).cluster_centers_ for Z in (X, X.astype(float))
    )
    assert_allclose(found, exact, rtol=0, atol=np.spacing(X.max()))


@pytest.mark.filterwarnings("ignore:.*merged")
def test_a_row_whose_distances_overflow_is_followed_or_refused():
    X = np.array([[0], [1], [30], [31], [1e30]])
    found, exact = (FuzzyCMeans(2, init=X[1:3]).fit(Z) for Z in (X.astype(np.float32), X))
    assert_allclose(found.cluster_centers_, exact.cluster_centers_, rtol=1e-6)
    with pytest.raises(ValueError, match="overflow"):
        FuzzyCMeans(2, init=X[1:3]).fit(np.where(X > 99, 1e200, X))


def test_wide_rows_need_no_wide_scratch(rng):
    X = rng.standard_normal((4, 100_000))
    tracemalloc.start()
    backend.fuzzy_memberships(X, X[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def test_float32_sums_do_not_drift():
    X = np.repeat(np.array([[0.7], [200.7]], np.float32), 10**6, axis=0)
    model = FuzzyCMeans(2, init=[[50], [100]]).fit(X)
    assert_array_equal(model.cluster_centers_, X[[0, -1]])


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(2.0**100, np.float32), (2.0**-100, np.float32), (2.0**700, float), (2.0**-700, float)],
)
def test_extreme_units_do_not_matter(scale, dtype):
    X = blobs(60).astype(dtype)
    expected = FuzzyCMeans(3, init=X[:3]).fit(X).predict_proba(X)
    X *= dtype(scale)
    assert_allclose(FuzzyCMeans(3, init=X[:3]).fit(X).predict_proba(X), expected, atol=1e-6)


def test_a_huge_code_for_no_data_does_not_blur_the_rest():
    X = np.array([[0], [1], [30], [31], [-3e38]], np.float32)
    model = FuzzyCMeans(3, init=X[[0, 2, 4]] + 0.25).fit(X)
    assert_allclose(model.cluster_centers_.ravel(), [0.5, 30.5, -3e38], rtol=1e-3)


def test_a_row_beyond_all_range_is_shared_equally(dtype):
    X = np.array([[np.finfo(dtype).max]])
    assert_array_equal(backend.fuzzy_memberships(X, np.array([[0], [1]], dtype)), [[0.5, 0.5]])


def test_the_best_start_wins():
    X = blobs(300, 2, 12)
    options = {"n_clusters": 12, "init": "random", "random_state": 0}
    one, many = (FuzzyCMeans(n_init=n_init, **options).fit(X) for n_init in (1, 20))
    assert many.objective_ < one.objective_


def test_the_summary_names_the_columns_and_the_figures(iris):
    text = FuzzyCMeans(3, random_state=0).fit(iris).summary()
    assert all(part in text for part in ("60.5057", "0.783", "33.3%", "x3", "converged"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0]], [[0]], 1), "m must be finite and above 1"),
        (([[0]], [[0, 1]], 2), "1 columns, but centers has 2"),
        (([[0]], [[np.nan]], 2), "centers contains NaN"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        backend.fuzzy_memberships(*arguments)


def test_a_fit_that_max_iter_ends_says_so(iris):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        FuzzyCMeans(3, max_iter=2, random_state=0).fit(iris)
