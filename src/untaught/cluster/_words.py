"""Learning a quantizer's words: k-means in each subspace."""

from dataclasses import replace
from functools import partial

import numpy as np

from untaught._base.progress import Progress
from untaught._base.randomness import as_generator, kernel_seed
from untaught._runtime.tasks import side_by_side
from untaught._tables.rows import MEMORY_FLOOR, Block, Rows
from untaught.cluster._codebook import subspaces
from untaught.cluster.kmeans._lloyd import Search


def learn_words(
    rows: Rows,
    edges: np.ndarray,
    search: Search,
    rng: np.random.Generator,
    start: np.ndarray | None = None,
    progress: Progress | None = None,
) -> tuple[np.ndarray, float, int]:
    """Cluster the subspaces side by side. Return their words, distortion and most iterations."""
    silent = Progress(False, "KMeans")

    def run(columns: slice, seed: int) -> tuple[np.ndarray, float, int]:
        own = search if start is None else replace(search, init=start[:, columns])
        steps = progress if progress and len(edges) == 2 else silent
        found = own.run(rows.apply(partial(_subspace, columns)), as_generator(seed), steps)
        return found.centers, found.squares.sum() / found.weights.sum(), found.n_iter

    calls = [partial(run, columns, kernel_seed(rng)) for columns in subspaces(edges)]
    run_bytes = 16 * (rows.n_samples + 8 * search.n_clusters) * (np.diff(edges).max() + 6)
    most, results = 1 if rows.resident is None else int(MEMORY_FLOOR / 2 // run_bytes), []
    for result in side_by_side(calls, most):
        results.append(result)
        (progress or silent).advance()
    words, distortions, iterations = zip(*results, strict=True)
    return np.hstack(words), float(sum(distortions)), max(iterations)


def _subspace(columns: slice, block: Block) -> Block:
    values = block.values[:, columns]
    return Block(values if block.sparse else np.ascontiguousarray(values), block.weights)
