import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from bench.baseline import silhouette as twin
from tests.contract import FORMS, blobs, threads
from untaught import silhouette_samples, silhouette_score
from untaught._runtime import tuning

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


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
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
        ({"X": [[0], [np.nan], [1]]}, "NaN.*row 1"),
        ({"metric": "nonsense"}, "metric"),
        ({"metric": "cosine"}, "Row 0 of X is all zeros"),
        ({"sample_size": 1}, "sample_size"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(**{"X": [[0], [2], [10]], "labels": [0, 0, 1]} | changes)
