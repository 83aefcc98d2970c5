import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.contract import blobs
from untaught import (
    PCA,
    CategoricalMixture,
    FuzzyCMeans,
    GaussianMixture,
    KMeans,
    SelfOrganizingMap,
    VectorQuantizer,
    scan_clusters,
    silhouette_score,
)


def test_follows_rs_curve_on_iris(iris, iris_r):
    scan = scan_clusters(KMeans(random_state=0), iris, range(1, 21))
    best = iris_r["kmeans_best_tot_withinss_nstart2000"].values()
    first = [iris_r["kmeans_k2"]["totss"], iris_r["kmeans_k2"]["tot_withinss"]]
    assert_allclose(scan["inertia"][:2], first)
    assert_allclose(scan["inertia"][2:], list(best), rtol=0.02)
    assert_allclose(scan["silhouette"][2], silhouette_score(iris, scan.models[3].labels_))
    assert scan.to_frame().index.tolist() == scan["k"].tolist() == list(range(1, 21))
    assert "Suggested k: 2" in repr(scan)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_inertia_never_rises_even_from_bad_starts_and_reaches_zero(rng, metric):
    X = blobs(60, 3, 9)
    careless = KMeans(init="random", n_init=1, refine=False, metric=metric, random_state=0)
    scan = scan_clusters(careless, X, range(60, 0, -1), sample_weight=rng.random(60))
    assert (np.diff(scan["inertia"]) <= 0).all()
    assert scan["inertia"][-1] == pytest.approx(0, abs=1e-25)
    assert np.isfinite(scan.to_frame()).all(axis=None)


@pytest.mark.parametrize(
    ("model", "score"),
    [
        (KMeans, "inertia"),
        (FuzzyCMeans, "partition_coefficient"),
        (GaussianMixture, "bic"),
        (VectorQuantizer, "distortion"),
    ],
)
@pytest.mark.parametrize(
    "centers",
    [
        [[0], [15], [40]],
        [[0, 0], [12, 0], [500, 0], [500, 12]],  # two pairs, for which the silhouette says 2
        15 * np.eye(10)[:6],
    ],
)
@pytest.mark.filterwarnings("ignore:.*centres have merged")  # too few fuzzy clusters can
def test_suggests_the_true_k_of_well_separated_groups(rng, model, score, centers):
    X = np.repeat(centers, 150, axis=0)
    scan = scan_clusters(model(random_state=0), X + rng.standard_normal(X.shape), range(1, 9))
    assert scan.suggested_k == len(centers)
    assert len(scan[score]) == 8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [KMeans, FuzzyCMeans, GaussianMixture])
@pytest.mark.parametrize("n_features", [1, 2])
def test_rounded_data_is_not_split_into_its_values(rng, model, n_features):
    X = (0.7 * rng.standard_normal((600, n_features)) + 30 * (np.arange(600) % 3)[:, None]).round()
    assert scan_clusters(model(random_state=0), X).suggested_k == 3
    assert (
        scan_clusters(model(random_state=0), [[1], [2], [3], [31], [32], [33]] * 50).suggested_k
        == 2
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_k_with_empty_clusters_is_not_suggested():
    assert scan_clusters(KMeans(random_state=0), np.eye(3).repeat(20, axis=0)).suggested_k == 3


def test_weights_that_sum_to_one_keep_bics_penalty():
    scan = scan_clusters(GaussianMixture(random_state=0), blobs(300), sample_weight=[1 / 300] * 300)
    assert scan.suggested_k == 3


def test_suggests_one_cluster_for_noise(rng):
    assert scan_clusters(KMeans(random_state=0), rng.standard_normal((500, 8))).suggested_k == 1


def test_scans_latent_classes(rng):
    yes = np.kron(np.eye(3), np.ones(4))[rng.integers(3, size=900)] * 0.8 + 0.1
    answers = pd.DataFrame(np.where(rng.random(yes.shape) < yes, "yes", "no"))
    assert scan_clusters(CategoricalMixture(random_state=0), answers, range(1, 6)).suggested_k == 3


def test_a_map_gets_the_squarest_grid(iris):
    scan = scan_clusters(SelfOrganizingMap(), iris, [1, 5, 12])
    assert [model.shape for model in scan.models.values()] == [(1, 1), (1, 5), (3, 4)]
    assert (np.diff(scan["quantization_error"]) < 0).all()


def test_many_rows_are_judged_on_a_sample():
    assert scan_clusters(KMeans(random_state=0), blobs(200_000), range(2, 5)).suggested_k == 3


@pytest.mark.parametrize(
    ("model", "ks", "cause"),
    [
        (PCA(), [2], "clusterers"),
        (KMeans(), [151], "150 rows, each of ks must be at most 150"),
        (KMeans(), [], "empty"),
        (KMeans(), 5, "range"),
        (KMeans(init=np.eye(4)), [4], "init"),
    ],
)
def test_bad_requests_name_their_cause(iris, model, ks, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        scan_clusters(model, iris, ks)


def test_a_dask_array_of_unknown_length_is_scanned_as_in_memory():
    X = blobs(600)
    lazy = pytest.importorskip("dask.array").from_array(X, (250, -1))
    found, expected = (
        scan_clusters(KMeans(random_state=0), table, [1, 3])
        for table in (lazy[lazy[:, 0] < 1e9], X)
    )
    assert_allclose(found.to_frame(), expected.to_frame())
