"""Dask arrays and DataFrames, on a cluster of worker processes on loopback."""

import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from tests.contract import blobs, named
from tests.scale.models import MODELS, X, assert_copies_agree, assert_same_fit, every_model
from untaught import (
    PCA,
    AutoARIMA,
    AutoForecaster,
    KMeans,
    PanelForecaster,
    VectorQuantizer,
    backend,
    forecast_many,
)
from untaught._base import progress
from untaught._runtime import tuning
from untaught._tables import suppliers

dask = pytest.importorskip("dask")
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


@pytest.mark.parametrize(
    ("weight", "cause"), [(-1, "negative at row 433"), (np.nan, "NaN.* at row 433"), (0, "zero")]
)
def test_bad_lazy_weights_are_refused(weight, cause):
    weights = np.where(np.arange(len(X)) == 433, weight, weight != 0)
    with pytest.raises(ValueError, match=cause):
        KMeans(2).fit(da.from_array(X, 200), sample_weight=da.from_array(weights, 150))


def test_large_messages_bring_no_warning():
    table = da.ones((1000, 2000), chunks=(500, 2000))
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "7 kB"}):
        KMeans(1, max_iter=1).fit(table, sample_weight=np.arange(1000))


def test_without_a_cluster_and_with_many_blocks(monkeypatch, rng):
    monkeypatch.setattr(tuning, "DASK_FAN_IN", 3)
    with dask.config.set(scheduler=dask.threaded.get):
        assert_same_fit(MODELS["Gaussian"], da.from_array(X, 50), X, rng.random(len(X)))


def test_results_are_lazy_and_outlive_a_new_fit():
    bad = X.copy()
    bad[433, 2] = np.inf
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


@every_model
def test_a_fitted_model_outlives_its_table(model):
    assert_copies_agree(clone(model).fit(da.from_array(X, 300).map_blocks(lambda block: block)))


def test_blocks_that_remember_give_the_result_of_memory(client):
    table = np.round(blobs(60_000, 8, 2) * 4).astype(np.int8)
    model = KMeans(5, init=table[:5], tol=0, max_iter=8)
    for stored in table, table.astype(float):
        assert_same_fit(model, da.from_array(stored, (20_000, 8), name=False), table)


def test_seeding_on_a_sample_finds_the_same_start():
    table = blobs(20_000)
    assert_same_fit(MODELS["k-means, seeded"], da.from_array(table, (7000, 4)), table)


def test_a_pass_is_one_task_for_each_block(client):
    table = da.concatenate(
        [
            da.from_delayed(client.scatter(part, [worker], hash=False), part.shape, part.dtype)
            for part, worker in zip(np.split(X, 4), 2 * list(client.nthreads()), strict=True)
        ]
    ).persist()
    distributed.wait(table)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    PCA(2).fit(table)
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(after.values()) - sum(before.values()) == 4


def test_blocks_that_are_not_as_declared_are_refused():
    with pytest.raises(ValueError, match=r"shape \(299, 5\).*compute_chunk_sizes"):
        PCA().fit(da.from_array(X, 300).map_blocks(lambda block: block[1:], dtype=float))


def test_an_error_in_the_tables_own_graph_reaches_the_user():
    with pytest.raises(ZeroDivisionError):
        KMeans(2).fit(da.from_array(X, 300).map_blocks(lambda block: 1 // 0, meta=X[:0]))


@pytest.mark.parametrize("ending", [None, ValueError, KeyboardInterrupt])
def test_a_fit_leaves_nothing_on_the_workers(client, ending, monkeypatch):
    def held():
        return {key for keys in client.has_what().values() for key in keys}

    def interrupt(self, steps=1):
        raise KeyboardInterrupt

    if ending is KeyboardInterrupt:
        monkeypatch.setattr(progress.Progress, "advance", interrupt)
    table, before = X.copy(), held()
    table[433, 2] = np.inf if ending is ValueError else 0
    with pytest.raises(ending) if ending else nullcontext():
        clone(MODELS["k-means"]).fit(da.from_array(table, 200, name=False))
    deadline = time.monotonic() + 30
    while held() - before and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.02)
    assert held() <= before


def test_two_fits_share_a_client():
    table, expected = da.from_array(X, 200), clone(MODELS["k-means"]).fit(X)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda model: model.fit(table), clone([expected, expected])):
            assert_allclose(found.cluster_centers_, expected.cluster_centers_)


def test_lazy_codes_are_decoded_lazily():
    model = clone(MODELS["quantizer"]).fit(X)
    decoded = model.inverse_transform(model.transform(da.from_array(X, UNEVEN)))
    assert isinstance(decoded, da.Array)
    assert_array_equal(decoded.compute(), model.inverse_transform(model.transform(X)))
    single = VectorQuantizer(1).fit(X)
    for codes in da.zeros(9, dtype="u1", chunks=4), frame(np.zeros((9, 1))):
        assert_array_equal(single.inverse_transform(codes).compute(), single.codebook_[[0] * 9])
    with pytest.raises(ValueError, match="row 7"):
        single.inverse_transform(da.arange(8, chunks=4) // 7).compute()


def test_each_task_has_one_thread():
    rows = suppliers.read_rows(da.from_array(X, 200))
    assert list(rows.each(lambda block: backend.info()["threads"])) == [1, 1, 1]


def test_forecast_many_over_a_client(client, rng):
    series = [rng.standard_normal(40).cumsum() for _ in range(20)]
    spread = forecast_many(AutoARIMA(), series, 3, client=client)
    for found, expected in zip(spread, forecast_many(AutoARIMA(), series, 3), strict=True):
        assert_allclose(found.upper, expected.upper)


def test_a_panel_is_read_and_fitted_on_the_workers(client, rng, monkeypatch):
    months = pd.date_range("2020", periods=30, freq="MS")
    table = pd.DataFrame({"unique_id": np.arange(20).repeat(30), "ds": np.tile(months, 20)})
    table = table.assign(y=rng.standard_normal(600)).sample(
        frac=1, random_state=0, ignore_index=True
    )
    expected = PanelForecaster(shared=False).fit(table).forecast(2)
    monkeypatch.delattr(AutoForecaster, "fit_batch")  # here, but not in the workers' processes
    monkeypatch.delattr(AutoForecaster, "fit_series")
    model = PanelForecaster(shared=False).fit(dd.from_pandas(table, npartitions=4))
    pd.testing.assert_frame_equal(model.forecast(2), expected)


@pytest.mark.parametrize("name", ["k-means, cosine", "map"])
def test_sparse_blocks(name, monkeypatch):
    monkeypatch.setattr(tuning, "BLOCK_BYTES", 12_000)
    monkeypatch.setattr(tuning, "WIDE_FACTOR", 1)
    thin = np.where(X < 95, 0, X)
    assert_same_fit(MODELS[name], da.from_array(thin, UNEVEN).map_blocks(sparse.csr_array), thin)


def test_gaps(rng):
    gappy = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    gappy[300] = np.nan
    found = assert_same_fit(MODELS["k-means"], frame(gappy), named(gappy))
    assert_allclose(found.impute(frame(gappy)).compute(), found.impute(named(gappy)))
    assert np.isfinite(found.score(frame(gappy)))


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_results_are_not_mixed_up_by_a_cache_of_keys():
    from dask.callbacks import Callback

    seen = []
    with dask.config.set(scheduler="sync"), Callback(pretask=lambda key, *_: seen.append(key)):
        for shift in 0, 100:
            found = PCA(2).fit(da.from_array(X + shift, 200)).mean_
            assert_allclose(found, X.mean(axis=0) + shift)
    ours = [key for key in seen if "untaught" in str(key)]
    assert len(set(ours)) == len(ours) > 0


def test_fits_inside_tasks_that_fill_every_thread(client):
    def centers(model, table):
        return model.fit(da.from_array(table, 200)).cluster_centers_

    model = clone(MODELS["k-means"])
    futures = [client.submit(centers, clone(model), X, pure=False) for _ in range(4)]
    for future in futures:
        assert_allclose(future.result(timeout=60), model.fit(X).cluster_centers_)


def test_a_fit_while_a_worker_is_paused(client):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume at once
        dask_worker.status = distributed.Status[name]

    paused, expected = list(client.nthreads())[:1], clone(MODELS["k-means"]).fit(X)
    client.run(set_status, "paused", workers=paused)
    try:
        found = clone(expected).fit(da.from_array(X, 100, name=False))
    finally:
        client.run(set_status, "running", workers=paused)
    assert_allclose(found.cluster_centers_, expected.cluster_centers_)


def test_the_loss_of_scattered_blocks_is_explained(client):
    client.wait_for_workers(2)
    worker = next(iter(client.nthreads()))
    future = client.scatter(X, [worker], hash=False)
    table = da.from_delayed(future, X.shape, X.dtype)
    client.run(lambda: threading.Timer(0.01, os._exit, [1]).start(), workers=[worker])
    while worker in client.nthreads():
        time.sleep(0.02)
    with pytest.raises(RuntimeError, match="scattered"):
        KMeans(2).fit(table)
    client.wait_for_workers(2)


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
