"""Dask beside dask-ml on one cluster of worker processes, memory-mapped input, and streams.

The quality shown is the mean squared distance to the nearest centre, or the variance explained.
"""

from copy import deepcopy

import numpy as np
import pytest
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import IncrementalPCA

from bench import data
from bench.conftest import by
from untaught import PCA, KMeans
from untaught._tables.rows import Block
from untaught.cluster.kmeans.passes import sums_about

BLOCK_ROWS, N_BLOCKS, K, N_ITER = 781_250, 4, 20, 10  # blocks of 100 MB
WORDS = "3.1M × 16, float64"
STREAMS = [  # the data, the rows in a batch, k, and the number of components
    ("table", 32, 8, 4),
    ("table", 100_000, 20, 4),
    ("pixels", 1024, 64, 2),
    ("patches", 1024, 256, 16),
    ("embeddings", 2048, 1024, 64),
]


def table():
    return data.table(BLOCK_ROWS * N_BLOCKS)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    folder = tmp_path_factory.mktemp("blocks")
    da.to_npy_stack(folder, da.from_array(table(), (BLOCK_ROWS, -1), name=False))
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        host="127.0.0.1", threads_per_worker=1, dashboard_address=None, scheduler_kwargs=quiet
    ):
        yield da.from_npy_stack(folder, mmap_mode=None).persist()


def distortion(model, X=None):
    X = table() if X is None else X
    return sums_about(Block(X), np.asarray(model.cluster_centers_)).squares.sum() / len(X)


def lloyd(kind=KMeans):
    return kind(K, init=table()[:K].copy(), max_iter=N_ITER, tol=0)


@by("untaught", "dask-ml")
def test_kmeans_on_dask(measure, library, blocks):
    kind = KMeans if library == "untaught" else pytest.importorskip("dask_ml.cluster").KMeans
    job = f"k-means on Dask, {N_ITER} iterations: {WORDS}, k {K}"
    measure(job, lambda: lloyd(kind).fit(blocks), distortion)


@by("untaught", "dask-ml")
def test_pca_on_dask(measure, library, blocks):
    kind = PCA if library == "untaught" else pytest.importorskip("dask_ml.decomposition").PCA
    job = f"PCA on Dask: {WORDS}, 4 components"
    measure(job, lambda: kind(4).fit(blocks), lambda pca: pca.explained_variance_.sum())


@by("untaught")
@pytest.mark.parametrize("place", ["in memory", "from a file"])
def test_without_dask(measure, library, place, tmp_path):
    X = table()
    if place == "from a file":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    measure(f"k-means {place}, {N_ITER} iterations: {WORDS}", lambda: lloyd().fit(X), distortion)


@by("untaught")
def test_pca_in_memory(measure, library):
    measure(f"PCA in memory: {WORDS}, 4 components", lambda: PCA(4).fit(table()))


@by("untaught")
def test_the_same_passes_in_memory(measure, library):
    rows, centers = Block(table()), table()[:K]
    job = f"{N_ITER + 1} whole k-means passes in memory: {WORDS}"
    measure(job, lambda: [sums_about(rows, centers) for _ in range(N_ITER + 1)])


def measure_stream(measure, words, model, name, size, quality):
    """Time up to 20 shuffled batches that follow the first."""
    X = np.random.default_rng(0).permutation(getattr(data, name)())[: 21 * size]
    first, *batches = np.split(X, len(X) // size)
    model.partial_fit(first)

    def stream():
        streamed = deepcopy(model)
        for batch in batches:
            streamed.partial_fit(batch)
        return streamed

    job = f"{words}: {name}, {len(batches)} batches of {size:,} × {X.shape[1]}"
    measure(job, stream, lambda streamed: quality(streamed, X))


@by("untaught", "scikit-learn")
@pytest.mark.parametrize(("name", "size", "k", "n_components"), STREAMS)
class TestPartialFit:
    def test_kmeans(self, measure, library, name, size, k, n_components):
        model = (KMeans if library == "untaught" else MiniBatchKMeans)(k, random_state=0)
        measure_stream(measure, f"k-means partial_fit, k {k}", model, name, size, distortion)

    def test_pca(self, measure, library, name, size, k, n_components):
        model = (PCA if library == "untaught" else IncrementalPCA)(n_components)
        words = f"PCA partial_fit, {n_components} components"
        measure_stream(measure, words, model, name, size, lambda m, X: m.explained_variance_.sum())
