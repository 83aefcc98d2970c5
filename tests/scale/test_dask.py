"""Dask arrays and DataFrames, on a cluster of worker processes on loopback."""

import os
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tests.contract import named
from tests.scale.models import MODELS, X, assert_same_fit, every_model
from untaught import PCA, AutoARIMA, backend, forecast_many, load, save
from untaught._core import dask_rows, progress, suppliers

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

UNEVEN = ((0, 250, 1, 0, 349), (2, 3))


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            threads_per_worker=2, scheduler_kwargs=scheduler, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def frame(table):
    return dd.from_pandas(named(table), npartitions=3)


@every_model
def test_uneven_and_empty_chunks_give_the_result_of_memory(model):
    assert_same_fit(model, da.from_array(X, UNEVEN), X)


@pytest.mark.parametrize("name", ["k-means, seeded", "categorical", "PCA"])
def test_a_filtered_dataframe(name):
    table = frame(X)
    found = assert_same_fit(MODELS[name], table.query("index >= 210"), named(X)[210:])
    assert found.feature_names_in_.tolist() == list(table.columns)


def test_unknown_chunks_and_lazy_weights(rng):
    weights, keep = rng.integers(3, size=len(X)), np.arange(len(X)) >= 210
    mask = da.from_array(keep, 200)
    table, lazy = da.from_array(X, (200, 5))[mask], da.from_array(weights, 200)[mask]
    assert_same_fit(MODELS["k-means, seeded"], table, X[keep], weights[keep], lazy)


def test_without_a_cluster_and_with_many_blocks(monkeypatch, rng):
    monkeypatch.setattr(dask_rows, "FAN_IN", 3)
    with pytest.importorskip("dask").config.set(scheduler="threads"):
        assert_same_fit(MODELS["Gaussian"], da.from_array(X, 50), X, rng.random(len(X)))


def test_results_are_lazy_and_outlive_a_new_fit():
    bad = X.copy()
    bad[433, 2] = np.nan
    model = clone(MODELS["k-means"]).fit(X)
    expected, lazy = model.labels_, model.predict(da.from_array(X, 200))
    failing = model.transform(da.from_array(bad, 200))
    model.fit(-X)
    assert isinstance(lazy, da.Array) and failing.shape == (600, 3)
    assert_array_equal(lazy.compute(), expected)
    with pytest.raises(ValueError, match="row 433, column 2"):
        failing.compute()
    with pytest.raises(ValueError, match="row 433, column 'c2'"):
        PCA().fit(frame(bad))


def test_a_model_with_lazy_labels_can_be_saved(tmp_path):
    model = clone(MODELS["k-means"]).fit(da.from_array(X, 300))
    save(model, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").labels_, model.predict(X))


def test_each_task_has_one_thread():
    rows = suppliers.read_rows(da.from_array(X, 200))
    assert list(rows.each(lambda block: backend.info()["threads"])) == [1, 1, 1]


def test_forecast_many_over_a_client(client, rng):
    series = [rng.standard_normal(40).cumsum() for _ in range(20)]
    spread = forecast_many(AutoARIMA(), series, 3, client=client)
    for found, expected in zip(spread, forecast_many(AutoARIMA(), series, 3), strict=True):
        assert_allclose(found.upper, expected.upper)


def test_a_fit_survives_the_loss_of_a_worker(client, monkeypatch):
    expected, lost = clone(MODELS["k-means"]).fit(X), []

    def lose_a_worker(self, steps=1):
        if not lost:
            lost.append(max(held := client.has_what(), key=lambda worker: len(held[worker])))
            client.run(lambda: threading.Timer(0.01, os._exit, [1]).start(), workers=lost)

    monkeypatch.setattr(progress.Progress, "advance", lose_a_worker)
    found = clone(expected).fit(da.from_array(X, 100))
    assert lost[0] not in client.nthreads()
    assert_allclose(found.cluster_centers_, expected.cluster_centers_)
