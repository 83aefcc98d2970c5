import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.choosing import are_right, known_table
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


def suggested(model, X, most=6, **options):
    return scan_clusters(model, X, range(1, most + 1), n_resamples=0, **options).suggested_k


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
    X = blobs(30, 3, 9)
    careless = KMeans(init="random", n_init=1, refine=False, metric=metric, random_state=0)
    scan = scan_clusters(careless, X, range(30, 0, -1), sample_weight=rng.random(30))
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
    X = X + rng.standard_normal(X.shape)
    scan = scan_clusters(model(random_state=0), X, range(1, 9), n_resamples=0)
    assert scan.suggested_k == len(centers)
    assert len(scan[score]) == 8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [KMeans, FuzzyCMeans, GaussianMixture])
@pytest.mark.parametrize("n_features", [1, 2])
def test_rounded_data_is_not_split_into_its_values(rng, model, n_features):
    X = (0.7 * rng.standard_normal((600, n_features)) + 30 * (np.arange(600) % 3)[:, None]).round()
    assert suggested(model(random_state=0), X, 9) == 3
    assert suggested(model(random_state=0), [[1], [2], [3], [31], [32], [33]] * 50) == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_k_with_empty_clusters_is_not_suggested():
    assert scan_clusters(KMeans(random_state=0), np.eye(3).repeat(20, axis=0)).suggested_k == 3


def test_weights_that_sum_to_one_keep_bics_penalty():
    assert (
        suggested(GaussianMixture(random_state=0), blobs(300), 4, sample_weight=[1 / 300] * 300)
        == 3
    )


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
        (PCA(), [2], "clusterer"),
        (KMeans(), [151], "150 rows, each of ks must be at most 150"),
        (KMeans(), [], "empty"),
        (DBSCAN(), [2], "must have a parameter n_clusters"),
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


def test_is_right_on_nine_in_ten_tables_with_known_groups():
    assert np.mean([are_right(X, k)[0] for _, X, k in map(known_table, range(18))]) >= 0.9


def test_five_blobs_in_a_hundred_columns(rng):
    X = 0.8 * rng.normal(size=(5, 100)).repeat(100, axis=0) + rng.normal(size=(500, 100))
    assert scan_clusters(KMeans(random_state=0), X).suggested_k == 5


@pytest.mark.parametrize("draw", ["normal", "uniform"])
@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_one_cloud_is_one_cluster(rng, draw, n_features):
    scan = scan_clusters(KMeans(random_state=0), getattr(rng, draw)(size=(1000, n_features)))
    assert scan.suggested_k == 1
    assert list(scan.passed_over) == list(range(2, 11))
    assert "2 *" in repr(scan) and "no valley" in repr(scan)
    assert f"anyway, {scan['silhouette'].argmax() + 1} has the highest" in scan.reason


def test_a_line_that_is_fitted_in_many_columns_makes_no_valley(rng):
    clouds = rng.uniform(size=(12, 1000, 20))
    assert {suggested(KMeans(random_state=0), X, 4) for X in clouds} == {1}


@pytest.mark.parametrize("n_features", [2, 3])
def test_the_hollow_of_a_sphere_is_no_valley(rng, n_features):
    cosine, X = KMeans(metric="cosine", random_state=0), rng.normal(size=(1500, n_features))
    assert suggested(cosine, X) == 1
    X[:, :2] += np.tile([[200, 0], [200, 8], [200, 16]], (500, 1))  # three narrow cones
    assert suggested(cosine, X) == 3


@pytest.mark.parametrize("model", [KMeans, GaussianMixture])
@pytest.mark.parametrize("n_far", [1, 12])
def test_far_rows_are_set_aside(rng, model, n_far):
    groups = np.repeat([[0, 0], [10, 0], [0, 10], [10, 10]], 200, axis=0)
    X = np.vstack([1000 * rng.normal(size=(n_far, 2)), groups + rng.normal(size=groups.shape)])
    scan = scan_clusters(model(random_state=0), X, n_resamples=0)
    assert scan.suggested_k == 4
    assert scan.outliers.tolist() == list(range(n_far))
    assert np.bincount(scan.models[4].predict(X)[n_far:]).tolist() == [200] * 4


def test_the_true_k_is_stable_and_the_last_k_is_pointed_out():
    scan = scan_clusters(KMeans(random_state=0), blobs(600), range(1, 7))
    assert scan["stability"][2] == 1 and scan["stability"][4:].max() < 0.95
    assert "last k" not in repr(scan)
    assert "last k" in repr(scan_clusters(KMeans(random_state=0), blobs(600), range(1, 4)))


def test_a_pipeline_is_scanned_on_its_prepared_rows():
    X = blobs(300) * [1e4, 1, 1, 1]
    scan = scan_clusters(make_pipeline(StandardScaler(), KMeans(random_state=0)), X)
    assert scan.suggested_k == 3
    assert np.bincount(scan.best_model.predict(X)).tolist() == [100] * 3


def test_another_librarys_clusterer_is_scanned():
    assert scan_clusters(AgglomerativeClustering(), blobs(300), range(1, 6)).suggested_k == 3


def test_gaps_and_sparse_rows_are_scanned(rng):
    X = blobs(600, 60)
    assert suggested(KMeans(random_state=0), np.where(rng.random(X.shape) < 0.1, np.nan, X)) == 3
    documents = scipy.sparse.csr_array(X * (np.arange(60) % 3 == np.arange(600)[:, None] % 3))
    assert suggested(KMeans(metric="cosine", random_state=0), documents) == 3


def test_covariance_types_are_compared(rng):
    X = 3 * rng.normal(size=(3, 30)).repeat(60, axis=0) + rng.normal(size=(180, 30))
    scan = scan_clusters(GaussianMixture(random_state=0), X, range(1, 5))
    assert (scan.suggested_k, scan.best_model.covariance_type) == (3, "spherical")
    assert scan.models[3].covariance_type == "full" and "'spherical'" in scan.reason
    assert scan["bic_spherical"][2] == scan.best_model.bic(X)


@pytest.mark.parametrize("column", ["flag", "count", "mostly zero"])
def test_a_discrete_column_does_not_multiply_a_mixtures_groups(rng, column):
    extra = {
        "flag": rng.integers(2, size=600),
        "count": rng.poisson(1, 600),
        "mostly zero": rng.exponential(size=600) * (rng.random(600) < 0.15),
    }
    X = np.column_stack([blobs(600, 3), extra[column]])
    assert suggested(GaussianMixture(random_state=0), X, 7) == 3


def test_the_likelihood_ratio_test_accepts_only_the_real_components(rng):
    X = np.r_[rng.normal(size=150), rng.normal(4, size=150)][:, None]
    scan = scan_clusters(GaussianMixture(random_state=0), X, [1, 2, 3], n_bootstraps=19)
    assert scan["p_value"][1] == 0.05 < scan["p_value"][2]
