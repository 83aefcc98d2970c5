"""Data beyond memory: the same calls on a file, on a stream of batches and on a Dask array."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np

from untaught import PCA, KMeans

rng = np.random.default_rng(0)
groups = np.sort(rng.integers(5, size=500_000))  # sorted, which is hard on a stream
X = 4 * rng.standard_normal((5, 16))[groups] + rng.standard_normal((len(groups), 16))


def report(source, kmeans, pca):
    share = pca.explained_variance_ratio_.sum()
    print(f"{source:<10} inertia {-kmeans.score(X):,.0f}; two components explain {share:.4%}")


report("Memory", KMeans(5, random_state=0).fit(X), PCA(2).fit(X))

# A memory-mapped file is read a block at a time, so it may be larger than memory.
with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "rows.npy"), X)
    file = np.load(Path(folder, "rows.npy"), mmap_mode="r")
    report("A file", KMeans(5, random_state=0).fit(file), PCA(2).fit(file))
    del file  # Windows cannot remove a file that is mapped

# A stream is seen once.
kmeans, pca = KMeans(5, random_state=0), PCA(2)
for batch in np.array_split(X, 100):
    kmeans.partial_fit(batch)
    pca.partial_fit(batch)
report("A stream", kmeans, pca)

# This runs on Dask's threads. After `dask.distributed.Client()`, it would run on that cluster.
if importlib.util.find_spec("dask"):
    import dask.array as da

    blocks = da.from_array(X, chunks=(125_000, -1))
    kmeans = KMeans(5, random_state=0).fit(blocks)
    report("Dask", kmeans, PCA(2).fit(blocks))
    print("Its predictions are lazy:", kmeans.predict(blocks))
else:
    print("For clusters, install the extra: pip install 'untaught[dask]'")
