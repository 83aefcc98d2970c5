import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_matrix, csr_array
from scipy.spatial.distance import cdist
from sklearn import metrics

from bench.baseline import silhouette as twin
from tests.contract import FORMS, blobs, threads
from untaught import silhouette_samples, silhouette_score
from untaught._runtime import tuning

METRICS = ["euclidean", "sqeuclidean", "manhattan", "cosine"]
TOLERANCE = {np.float32: 2e-6, np.float64: 1e-11}


@pytest.mark.parametrize(
    "sizes", [(1, 2), (5, 1, 9), (31, 32, 33, 65), (193, 7, 400, 1), (257, 192), (3,) * 70]
)
def test_agrees_with_its_twin(isa, dtype, rng, sizes):
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    for n_features in (2, 5, 17):
        X = (rng.standard_normal((len(labels), n_features)) + labels[:, None] % 3).astype(dtype)
        for weights in (None, rng.uniform(0.2, 3, len(X))):
            expected = twin.silhouette_samples(X.astype(float), labels, weights)
            result = silhouette_samples(X, labels, sample_weight=weights)
            assert result.dtype == dtype
            assert_allclose(result, expected, rtol=0, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("metric", [*METRICS, "l1", "l2", "cityblock"])
def test_agrees_with_scikit_learn(iris, iris_r, metric):
    species = iris_r["iris"]["species"]
    expected = metrics.silhouette_samples(iris, species, metric=metric)
    assert_allclose(silhouette_samples(iris, species, metric=metric), expected, atol=1e-8)
    assert silhouette_score(iris, species, metric=metric) == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [
        (1, 1.7e9, np.float64),
        (1, 20_000, np.float32),
        (1e200, 0, np.float64),
        (1e-200, 0, np.float64),
        (1e30, 0, np.float32),
        (1e-30, 0, np.float32),
    ],
)
def test_units_and_offsets_do_not_matter(scale, offset, dtype):
    X = (np.array([[0], [2], [10], [12]]) * float(scale) + offset).astype(dtype)
    expected = [9 / 11, 7 / 9, 7 / 9, 9 / 11]
    assert_allclose(silhouette_samples(X, [0, 0, 1, 1]), expected, rtol=TOLERANCE[dtype])


def test_a_row_alone_in_its_cluster_scores_zero():
    assert_allclose(silhouette_samples([[0], [2], [10]], [0, 0, 1]), [0.8, 0.75, 0])
    assert silhouette_score([[0], [2], [10]], [0, 1, 2]) == 0


def test_identical_rows_score_zero():
    assert_array_equal(silhouette_samples(np.ones((4, 2)), [0, 0, 1, 1]), 0)


def test_weights_are_copies_and_zero_deletes(rng):
    X, labels, counts = blobs(700), np.arange(700) % 3, rng.integers(0, 4, 700)
    labels[:2], counts[:2] = 9, 0
    copies = np.repeat(X, counts, axis=0), np.repeat(labels, counts)
    weighted = silhouette_samples(X, labels, sample_weight=counts)
    assert_allclose(np.repeat(weighted, counts), silhouette_samples(*copies))
    assert_array_equal(weighted[:2], 0)
    score = silhouette_score(X, labels, sample_weight=counts)
    assert score == pytest.approx(silhouette_score(*copies))


@pytest.mark.parametrize("weight", [1 / 90, 1e-60])
def test_small_equal_weights_change_nothing(weight, dtype):
    X, labels = blobs(90).astype(dtype), np.arange(90) % 3
    weighted = silhouette_samples(X, labels, sample_weight=np.full(90, weight))
    assert_allclose(weighted, silhouette_samples(X, labels), atol=TOLERANCE[dtype])


def test_threads_and_blocks_do_not_matter(monkeypatch):
    X, labels = blobs(3000), np.minimum(np.arange(3000) % 40, 20)
    answers = []
    for count in (1, 2, 3):
        with threads(count):
            answers.append(silhouette_samples(X, labels))
        assert_array_equal(answers[-1], answers[0])
    monkeypatch.setattr(tuning, "WORK_PER_BLOCK", 1)
    assert_allclose(silhouette_samples(X, labels), answers[0], atol=1e-13)


@pytest.mark.parametrize("n_clusters", [2, 3000])
def test_memory_is_linear_in_the_rows(n_clusters):
    X = blobs(6000, 2)
    tracemalloc.start()
    silhouette_score(X, np.arange(6000) % n_clusters)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(X)


@pytest.mark.parametrize("form", FORMS)
def test_takes_any_table(form):
    X, labels = blobs(40) * 64, np.arange(40) % 3
    assert_array_equal(silhouette_samples(FORMS[form](X), labels), silhouette_samples(X, labels))


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_takes_any_labels(form):
    result = silhouette_samples([[0], [2], [10]], form(["z", "z", "a"]))
    assert_allclose(result, [0.8, 0.75, 0])


def test_a_sample_estimates_the_score():
    X, labels = blobs(2000), np.arange(2000) % 3
    exact = silhouette_score(X, labels)
    estimate = silhouette_score(X, labels, sample_size=400, random_state=0)
    assert 0 < abs(estimate - exact) < 0.02
    assert estimate == silhouette_score(X, labels, sample_size=400, random_state=0)
    assert silhouette_score(X, labels, sample_size=10**6) == exact


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [1, 1, 1]}, "at least 2 clusters"),
        ({"sample_weight": [1, 1, 0]}, "at least 2 clusters"),
        ({"labels": [0, 1]}, "3 rows, but labels has 2"),
        ({"labels": [0, np.nan, 1]}, "missing value at row 1"),
        ({"labels": np.eye(3)}, "one label for each row"),
        ({"X": [[0], [np.inf], [1]]}, "infinity.*row 1"),
        ({"X": [[0, np.nan], [1, np.nan], [np.nan, 2]]}, "shares a column"),
        ({"metric": "nonsense"}, "metric"),
        ({"metric": "precomputed"}, "must be square"),
        ({"metric": "precomputed", "X": np.ones((3, 3))}, "1 on the diagonal"),
        ({"metric": "precomputed", "X": np.eye(3) - 1}, "-1.0 at row 0, column 1"),
        ({"metric": "precomputed", "X": np.diag([0, np.nan, 0])}, "nan at row 1, column 1"),
        ({"sample_size": 1}, "sample_size"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(**{"X": [[0], [2], [10]], "labels": [0, 0, 1]} | changes)


def distances(X, metric):
    return cdist(X, X, metric.replace("manhattan", "cityblock"))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("sizes", [(1, 2), (5, 1, 9), (31, 32, 200), (3,) * 30])
def test_dense_sparse_and_given_distances_agree(isa, dtype, rng, metric, sizes):
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.standard_normal((len(labels), 60)) * (rng.random((len(labels), 60)) < 0.05)
    X[np.arange(len(X)), labels] += rng.uniform(1, 2, len(X))
    X[:, -1] = rng.uniform(0.1, 0.5, len(X))
    X, weights = X.astype(dtype), rng.uniform(0.2, 3, len(X))
    given = distances(X, metric).clip(0)
    expected = twin.from_distances(given, labels, weights)
    for table, name in (X, metric), (csc_matrix(X), metric), (given.astype(dtype), "precomputed"):
        found = silhouette_samples(table, labels, metric=name, sample_weight=weights)
        assert found.dtype == dtype
        assert_allclose(found, expected, rtol=0, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("metric", METRICS[:3])
@pytest.mark.parametrize(("power", "share"), [(0, 1), (0, 0.9), (-560, 1), (560, 1)])
def test_a_sparse_column_may_have_a_large_offset(rng, metric, power, share):
    X, labels = rng.poisson(0.04, (200, 100)) / 4, np.arange(200) % 3
    has_offset = rng.random(200) < share
    X[:, 5], labels[~has_offset] = (1e9 + labels) * has_offset, 3
    expected = twin.from_distances(distances(X, metric), labels, np.ones(200))
    found = silhouette_samples(csr_array(X * 2.0**power), labels, metric=metric)
    assert_allclose(found, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n_samples", "n_features"), [(9, 2), (33, 3), (150, 10)])
def test_rows_with_gaps_agree_with_the_twin(isa, dtype, rng, metric, n_samples, n_features):
    X, labels = blobs(n_samples, n_features).astype(dtype), np.arange(n_samples) % 3
    X[rng.random(X.shape) < 0.3], X[4] = np.nan, np.nan
    weights = rng.uniform(0.2, 3, n_samples)
    expected = twin.from_distances(twin.known_distances(X.astype(float), metric), labels, weights)
    found = silhouette_samples(X, labels, metric=metric, sample_weight=weights)
    assert np.isnan(found[4])
    assert_allclose(found, expected, rtol=0, atol=TOLERANCE[dtype])


def test_gaps_are_measured_as_scikit_learn_does(iris, rng):
    iris[:, 1:][rng.random((150, 3)) < 0.2], species = np.nan, np.arange(150) // 50
    given = metrics.pairwise.nan_euclidean_distances(iris)
    expected = metrics.silhouette_score(given, species, metric="precomputed")
    for table in pd.DataFrame(iris).astype("Float64"), da.from_array(iris, 40):
        assert silhouette_score(table, species) == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_an_empty_document_has_no_cosine_silhouette_and_no_effect(form):
    X, labels = blobs(40), np.arange(40) % 3
    padded = form(np.insert(X, 7, 0, axis=0)), np.insert(labels, 7, 0)
    expected = silhouette_samples(X, labels, metric="cosine")
    assert_allclose(silhouette_samples(*padded, metric="cosine"), np.insert(expected, 7, np.nan))
    assert silhouette_score(*padded, metric="cosine") == pytest.approx(expected.mean())


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("seed", [int, np.random.RandomState])
def test_a_seed_draws_scikit_learns_sample(iris, metric, seed):
    X, species = cdist(iris, iris) if metric == "precomputed" else iris, np.arange(150) // 50
    ours, theirs = (
        score(X, species, metric=metric, sample_size=40, random_state=seed(3))
        for score in (silhouette_score, metrics.silhouette_score)
    )
    assert ours == pytest.approx(theirs)


@pytest.mark.parametrize("kind", ["means", "sparse", "gaps", "precomputed"])
def test_threads_blocks_and_deleted_clusters_do_not_matter_on_any_route(rng, monkeypatch, kind):
    X, labels = rng.poisson(0.05, (600, 40)) * 1.0, np.arange(600) % 4
    table, metric = {
        "means": (X, "sqeuclidean"),
        "sparse": (csr_array(X), "euclidean"),
        "gaps": (np.where(rng.random(X.shape) < 0.1, np.nan, X), "euclidean"),
        "precomputed": (cdist(X, X), "precomputed"),
    }[kind]
    kept = np.flatnonzero(labels)
    rest = table[np.ix_(kept, kept)] if kind == "precomputed" else table[kept]
    expected = np.zeros(600)
    expected[kept] = silhouette_samples(rest, labels[kept], metric=metric)
    for name in "WORK_PER_BLOCK", "WORK_PER_THREAD", "HELD_CELLS":
        monkeypatch.setattr(tuning, name, 500)
    with threads(3):
        found = silhouette_samples(table, labels, metric=metric, sample_weight=labels > 0)
    assert_allclose(found, expected, atol=1e-13)
