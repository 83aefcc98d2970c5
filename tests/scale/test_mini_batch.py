import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from bench.baseline import kmeans as twin
from tests.contract import blobs, named
from untaught import KMeans, load, save
from untaught.cluster.kmeans import nearest

X = blobs(3000)


def stream(model, table, n_batches):
    for batch in np.array_split(table, n_batches):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("n_batches", [1, 10, 1500])
def test_centres_are_running_means(n_batches):
    model = stream(KMeans(3, init=X[:3], refine=False), X, n_batches)
    groups = X.reshape(-1, 3, 4)
    assert_allclose(model.cluster_centers_, groups.mean(axis=0), atol=1e-12)
    assert_allclose(model.cluster_inertia_, 1000 * groups.var(axis=0).sum(axis=1))
    assert model.cluster_sizes_.tolist() == [1000] * 3


@pytest.mark.parametrize(
    ("route", "n_features"), [("exact", 1), ("boxes", 3), ("floats", 13), ("bytes", 67)]
)
def test_steps_equal_the_twins(isa, dtype, route, n_features, rng, monkeypatch):
    monkeypatch.setattr(nearest, "choose_route", lambda *shape: route)
    table, weights = rng.standard_normal((800, n_features)).astype(dtype), rng.random(800)
    centers, totals, joined = table[:30].astype(float), np.zeros(30), []
    model = KMeans(30, init=centers, refine=False)
    for batch in np.split(np.arange(800), [7, 300, 301]):
        rows = table[batch].astype(float)
        joined.extend(twin.assign(rows, centers)[0])
        centers, totals = twin.mini_batch_step(rows, centers, totals, weights[batch])
        model.partial_fit(table[batch], sample_weight=weights[batch])
        assert_allclose(model.cluster_centers_, centers, atol=16 * np.finfo(dtype).eps)
        assert_array_equal(model.labels_, model.predict(table[batch]))
    squares = weights[:, None] * (table - model.cluster_centers_[joined].astype(float)) ** 2
    assert_allclose(model.cluster_sizes_, totals)
    assert_allclose(model.cluster_inertia_, np.bincount(joined, squares.sum(axis=1)), atol=1e-12)
    assert_allclose(model._column_inertia_, squares.sum(axis=0))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asfortranarray, lambda a: a.repeat(2, axis=1)[:, ::2], named])
def test_a_batchs_layout_changes_nothing(metric, form):
    model = KMeans(3, init=X[:3], metric=metric)
    found = clone(model).partial_fit(form(X)).cluster_centers_
    assert_array_equal(found, model.partial_fit(X).cluster_centers_)


def test_a_steady_stream_keeps_its_clusters(rng):
    table = rng.standard_normal((4000, 8))
    models = KMeans(200, random_state=0), KMeans(200, random_state=0)
    for model, refine in zip(models, ("auto", False), strict=True):
        stream(model.fit(table[:400]).set_params(refine=refine), table[400:], 9)
    assert_array_equal(*(model.cluster_centers_ for model in models))


def test_a_step_changes_no_array_of_the_last():
    model = stream(KMeans(3, random_state=0), X, 2)
    for array in model.cluster_centers_, *model._parts_.groups:
        array.flags.writeable = False
    assert model.partial_fit(X + 50).cluster_sizes_.sum() == 2 * len(X)
    with pytest.raises(ValueError, match="overflow"):
        model.partial_fit(X * 1e200)


def test_cosine_centres_are_the_directions_of_running_means():
    table = X + 20 * np.eye(3, 4)[np.arange(len(X)) % 3]
    model = KMeans(3, metric="cosine", refine=False, random_state=0)
    whole = clone(model).fit(table)
    assert_allclose(
        np.sort(stream(model, table, 7).cluster_inertia_), np.sort(whole.cluster_inertia_)
    )
    assert_allclose(model.score(table), -whole.inertia_)
    assert_allclose(model._column_inertia_, whole._column_inertia_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("seed", "n_batches"), [(0, 30), (1, 300), (7, 300)])
def test_a_sorted_stream_ends_as_well_as_a_full_fit(metric, dtype, seed, n_batches):
    table = blobs(3000, seed=seed)[np.argsort(np.arange(3000) % 3, kind="stable")].astype(dtype)
    model = KMeans(3, metric=metric, random_state=0)
    least = clone(model).fit(table).inertia_
    assert -stream(model, table, n_batches).score(table) < 1.02 * least
    assert model.cluster_centers_.dtype == dtype
    assert model.cluster_sizes_.sum() == len(table)
    assert_array_equal(model.labels_, model.predict(table[-3000 // n_batches :]))


def test_float32_centres_follow_steps_below_their_rounding():
    model = KMeans(1).partial_fit(np.float32([[20_000]]), sample_weight=[1000])
    for _ in range(200):
        model.partial_fit(np.float32([[20_000.5]]))
    assert model.cluster_centers_ == np.float32(20_000 + 100 / 1200)


def test_a_stream_goes_on_after_saving(tmp_path):
    model = stream(KMeans(3, random_state=0), X[:900], 3)
    save(model, tmp_path / "model.npz")
    loaded = stream(load(tmp_path / "model.npz"), X[900:] + 3, 5)
    assert_array_equal(loaded.cluster_centers_, stream(model, X[900:] + 3, 5).cluster_centers_)


def test_weights_count_as_copies(rng):
    weights = rng.integers(3, size=len(X))
    weighted = KMeans(3, init=X[:3]).partial_fit(X, sample_weight=weights)
    copied = KMeans(3, init=X[:3]).partial_fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.cluster_centers_, copied.cluster_centers_)


def test_a_batch_that_does_not_match_is_refused():
    model = KMeans(3, random_state=0).partial_fit(X)
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(X[:, :2])
    with pytest.raises(ValueError, match="n_clusters"):
        model.set_params(n_clusters=4).partial_fit(X)
