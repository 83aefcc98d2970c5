"""Memory-mapped files and large tables, which are read in slices."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from tests.contract import blobs, named
from tests.scale.models import MODELS, X, assert_copies_agree, assert_same_fit, every_model
from untaught import PCA, Autoencoder, KMeans, VariationalAutoencoder, VectorQuantizer
from untaught._runtime import tuning
from untaught._tables import suppliers
from untaught.cluster.kmeans import _solver, nearest
from untaught.neural import _paging


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Puts an array in a file, whose blocks are made small."""

    def write(array, block_bytes=4000, kept_bytes=0):
        monkeypatch.setattr(tuning, "BLOCK_BYTES", block_bytes)
        monkeypatch.setattr(tuning, "WIDE_FACTOR", 1)
        monkeypatch.setattr(tuning, "KEPT_BYTES", kept_bytes)
        np.save(tmp_path / "X.npy", array)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return write


@every_model
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("u1", "C"), (">i4", "F")])
def test_a_file_gives_the_result_of_memory(model, mapped, dtype, order):
    assert_same_fit(model, mapped(X.astype(dtype, order)), X)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"PCA"}))
@pytest.mark.filterwarnings("ignore:.*levels that the fit never saw")
def test_weights_of_zero_can_empty_a_block(name, mapped, rng):
    weights = rng.integers(3, size=len(X)) * (np.arange(len(X)) >= 150)
    assert_same_fit(MODELS[name], mapped(X), X, weights)


@every_model
def test_a_fitted_model_outlives_its_file(model, mapped):
    assert_copies_agree(clone(model).fit(mapped(X)))


@pytest.mark.parametrize("route", ["floats", "boxes", "bytes"])
@pytest.mark.parametrize(("init", "dtype"), [("random", "f4"), ("given", "f8"), ("random", "i2")])
def test_blocks_that_remember_take_the_steps_of_memory(
    isa, dtype, route, init, mapped, monkeypatch
):
    monkeypatch.setattr(tuning, "FILE_SHARE", 100)
    monkeypatch.setattr(nearest, "choose_route", lambda *shape: route)
    table = (64 * blobs(6001, 3, 2) + 20_000).astype(dtype)
    model = KMeans(9, init=table[:9] if init == "given" else init, n_init=2, refine=False, tol=0)
    expected = clone(model.set_params(random_state=0)).fit(table)
    model.fit(mapped(table, 40_000))
    assert_array_equal(model.labels_, expected.labels_)
    assert model.n_iter_ == expected.n_iter_
    assert_allclose(model.cluster_inertia_, expected.cluster_inertia_, rtol=1e-9)


@pytest.mark.parametrize("room", [0, 1e6])
class TestHardInputs:
    @pytest.fixture
    def fit(self, room, mapped, monkeypatch):
        monkeypatch.setattr(tuning, "FILE_SHARE", room)
        return lambda model, values: model.fit(mapped(np.c_[values].astype(float), 400))

    def test_equally_distant_rows_each_repair_a_cluster(self, fit):
        assert fit(KMeans(3, init=[[0], [50], [60]]), [0] * 200 + [-1, 1] * 9).inertia_ == 0

    def test_fewer_distinct_rows_than_clusters(self, fit):
        with pytest.warns(ConvergenceWarning, match="Only 3 of the 5 .* distinct rows"):
            assert fit(KMeans(5, random_state=0), [0.1, 0.7, 5.3] * 70).n_iter_ < 10

    def test_a_distant_row_leaves_no_residue(self, fit, rng):
        values = np.r_[rng.random(100), 5 + rng.random(100), 1e15]
        found = fit(KMeans(3, init=[[0], [5], [-9]]), values).cluster_centers_[:, 0]
        assert_allclose(np.sort(found), [*values[:200].reshape(2, -1).mean(axis=1), 1e15], 1e-12)

    @pytest.mark.parametrize("scale", [1e-200, 1e140])
    def test_extreme_units(self, fit, iris, scale):
        model = KMeans(4, refine=False, random_state=0)
        assert_array_equal(clone(model).fit(iris).labels_, fit(model, iris * scale).labels_)

    def test_an_inertia_that_overflows_is_refused(self, fit, iris):
        with pytest.raises(ValueError, match="overflow"):
            fit(KMeans(3), iris * 1e200)


def test_rows_in_memory_without_room_for_their_state(monkeypatch):
    expected = clone(MODELS["k-means"]).fit(X)
    monkeypatch.setattr(_solver, "MEMORY_FLOOR", 0)
    assert_array_equal(clone(expected).fit(X).labels_, expected.labels_)


def test_seeding_on_a_sample_finds_the_same_start_and_a_tiny_group(mapped):
    table = blobs(40_000)
    table[20_000:20_003] += 3000
    model = KMeans(4, n_init=1, refine=False, random_state=0)
    assert assert_same_fit(model, mapped(table, 2**17), table).cluster_sizes_.min() <= 3


def test_the_search_mends_a_bad_start(mapped):
    table = np.repeat([0.0, 1, 100, 200], 300)[:, None]
    assert KMeans(3, init=[[0], [1], [150]], refine=True).fit(mapped(table)).inertia_ == 150


@pytest.mark.parametrize(("shape", "count"), [((30, 600), 3), ((30, 600), None), ((900, 1000), 1)])
def test_wide_tables(mapped, rng, shape, count):
    table = (rng.integers(9, size=shape) + 20 * rng.integers(9, size=(shape[0], 1))).astype("u1")
    found = PCA(count).fit(mapped(table, 2**16)).explained_variance_
    assert_allclose(found, PCA(count).fit(table).explained_variance_, atol=1e-6)


@pytest.mark.parametrize("model", [KMeans(3), PCA(2)])
def test_a_bad_cell_is_located_in_the_whole_file(model, mapped):
    bad = X.copy()
    bad[433, 2] = np.inf
    file = mapped(bad)
    for call in (clone(model).fit, clone(model).fit(X).transform):
        with pytest.raises(ValueError, match=r"infinity.*row 433, column 2"):
            call(file)


def test_rows_of_zeros_count_as_rows_of_weight_zero_under_the_cosine(mapped):
    table, weights = X.copy(), np.arange(len(X)) % 2
    table[433] = 0
    model = KMeans(3, init=X[:3], metric="cosine")
    found = clone(model).fit(mapped(table), sample_weight=weights)
    model.fit(X, sample_weight=weights * table.any(axis=1))
    assert_allclose(found.cluster_centers_, model.cluster_centers_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_file_can_be_a_batch(metric, mapped):
    model = KMeans(3, metric=metric, random_state=0)
    expected, found = (clone(model).fit(X).partial_fit(t) for t in (X[:, ::-1], mapped(X)[:, ::-1]))
    assert_allclose(found.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(found.labels_, expected.labels_)


@pytest.mark.parametrize("kind", [Autoencoder, VariationalAutoencoder])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_networks_learn_a_sorted_curve_from_a_file(kind, early_stopping, mapped, monkeypatch):
    monkeypatch.setattr(_paging, "PAGE_BYTES", 48)
    t = np.linspace(-1, 1, 6001)
    curve = np.asfortranarray(np.column_stack([t, t**2, t**3]))
    model = kind(1, max_epochs=15, early_stopping=early_stopping, random_state=0)
    file = mapped(curve, 2**14, kept_bytes=2**12)
    assert -model.fit(file).score(file) < 0.2 * PCA(1).fit(curve).reconstruction_error(curve).mean()


@pytest.mark.parametrize(
    "model",
    [
        *(MODELS[name] for name in ("fuzzy", "Gaussian", "categorical", "map", "quantizer", "PCA")),
        KMeans(3, max_iter=3, tol=0, metric="cosine"),
        Autoencoder(1, hidden_sizes=4, max_epochs=1, batch_size=256),
    ],
)
def test_a_file_is_never_copied_whole(model, mapped, rng, monkeypatch):
    monkeypatch.setattr(_paging, "PAGE_BYTES", 1024)
    table = rng.integers(1, 4, size=(200_000, 16)) + np.arange(200_000)[:, None] % 3 * 9
    file = mapped(table, 2**19, kept_bytes=2**15)
    tracemalloc.start()
    try:
        clone(model).fit(file)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < file.nbytes / 2


UNDER_A_LIMIT = """
import re, resource, sys
import numpy as np
from untaught import PCA, KMeans

models = KMeans(2, max_iter=2, tol=0, random_state=0), PCA(1)
for model in models:  # so that libraries and threads have taken what they need
    model.fit(np.random.default_rng(0).random((50_000, 64)))
used = 1024 * int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1])
limit = used + 128_000_000  # seeding alone may hold 64 MB
with open(sys.argv[1], "wb") as file:  # zeros take no room on the disk
    file.write(np.ones((1000, 64)).tobytes())
    file.truncate(-(-2 * limit // 512) * 512)
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
X = np.memmap(sys.argv[1], np.float64, "r").reshape(-1, 64)
kmeans, pca = (model.fit(X) for model in models)
assert sorted(kmeans.cluster_sizes_) == [1000, len(X) - 1000]
assert np.allclose(pca.mean_, 1000 / len(X))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every allocation as data")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer reserves terabytes")
def test_a_file_of_twice_the_memory_limit_fits(tmp_path):
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}  # each takes memory
    command = [sys.executable, "-c", UNDER_A_LIMIT, tmp_path / "X"]
    subprocess.run(command, check=True, env=os.environ | threads)


@pytest.mark.parametrize("form", [np.asarray, named, lambda a: pl.DataFrame(a, orient="row")])
@pytest.mark.parametrize("name", ["k-means, seeded", "PCA"])
def test_a_large_table_of_bytes_is_converted_by_blocks(form, name, monkeypatch):
    monkeypatch.setattr(tuning, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(tuning, "CONVERTED_BYTES", 1000)
    table = form(X.astype(np.uint8))
    assert suppliers.is_streamed(table)
    assert not suppliers.is_streamed(form(X))
    assert_same_fit(MODELS[name], table, form(X))


def test_the_quantizers_sample_keeps_a_small_distant_group(rng):
    table = rng.standard_normal((100_000, 2))
    table[:3] += 3000
    assert VectorQuantizer(8, random_state=0).fit(table).distortion(table) < 1


def test_cosine_ignores_a_row_of_zeros_whose_weight_is_zero():
    table, weights = np.vstack([X, np.zeros(5)]), np.append(np.ones(len(X)), 0)
    model = clone(MODELS["k-means, cosine"]).fit(table, sample_weight=weights)
    assert_array_equal(model.labels_[:-1], clone(model).fit(X).labels_)
    assert_allclose(model.score(table, sample_weight=weights), -model.inertia_)


def test_weights_whose_sum_overflows_are_refused():
    with pytest.raises(ValueError, match="sum of sample_weight"):
        KMeans(2).fit(X, sample_weight=np.full(len(X), 1e308))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(X).astype(pd.SparseDtype(float, 100)),
        pl.DataFrame(X, orient="row").cast(pl.Int128),
        pl.DataFrame({"vector": X}),
    ],
)
def test_rarer_column_types(table):
    model = PCA(2).fit(table)
    assert_allclose(model.mean_, X.mean(axis=0))
    assert len(model._column_labels()) == X.shape[1]
