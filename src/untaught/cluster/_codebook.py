"""A codebook in the forms that the kernels read: to encode rows, decode them, and search codes."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from untaught._kernels.centers import code_search
from untaught._kernels.centers import codes as kernel
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty, thread_scratch
from untaught._runtime.threads import row_blocks, threads_for
from untaught._tables.arrays import FLOAT32, FLOAT64, check_finite
from untaught._tables.frames import Table, column_names
from untaught._tables.rows import new_result
from untaught._tables.units import safe_units
from untaught.cluster.kmeans.nearest import PackedCenters, pass_work, refuse_non_finite

LONGEST_WORD = 1e18  # whose square float32 still holds


def subspaces(edges: np.ndarray) -> list[slice]:
    return [slice(*ends) for ends in pairwise(edges.tolist())]


class Codebook:
    """Row c of `words` has word c of every subspace, between `edges`. Threads may share it."""

    def __init__(self, words: np.ndarray, edges: np.ndarray) -> None:
        self.words, self.edges = words.copy(), edges.astype(np.intp)
        self.n_codes, self.n_subspaces = len(words), len(edges) - 1
        self.code_type = np.min_scalar_type(self.n_codes - 1)
        self._exact, self._scale = self.words.astype(FLOAT64, copy=False), safe_units(words)[1]
        self._is_wide = np.diff(edges).max() > min(tuning.CODED_COLUMNS, kernel.SUBSPACE_COLUMNS)

    @cached_property
    def _encoder(self) -> "kernel.Encoder":
        shift = np.partition(self._exact, self.n_codes // 2, axis=0)[self.n_codes // 2].copy()
        scale = self._scale if self.words.dtype == FLOAT64 else min(self._scale, 2.0**100)
        n_padded = -(-self.n_codes // kernel.WORD_GROUP) * kernel.WORD_GROUP
        words = np.zeros((n_padded, self.words.shape[1]))
        words[: self.n_codes] = (self._exact - shift) * scale
        if abs(words).max() * kernel.SUBSPACE_COLUMNS > LONGEST_WORD:
            words[:] = 0  # equal scores leave every row to the exact formula
        slack = (np.diff(self.edges)[:, None] + 8) * 2.0**-22
        bases = np.add.reduceat(words.T**2, self.edges[:-1]) * (1 - slack)
        bases[:, self.n_codes :] = np.inf
        groups = (-2 * words).reshape(-1, kernel.WORD_GROUP, words.shape[1]).swapaxes(1, 2)
        packed = aligned_empty((words.size,), FLOAT32)
        np.concatenate([groups[:, part].ravel() for part in subspaces(self.edges)], out=packed)
        with np.errstate(over="ignore"):  # it is read only if the words are float32
            shifts = shift, shift.astype(FLOAT32)
        bases = np.ascontiguousarray(bases, FLOAT32)
        return kernel.Encoder(self._exact, self.edges, *shifts, scale, packed, bases)

    @cached_property
    def _wide_parts(self) -> list[tuple[slice, PackedCenters]]:
        return [(part, PackedCenters(self.words[:, part])) for part in subspaces(self.edges)]

    def encode(self, values: np.ndarray, source: Table = None) -> np.ndarray:
        """The codes of C-ordered float rows. An error names its cell as in the table `source`."""
        codes = np.empty((len(values), self.n_subspaces), self.code_type)
        if self._is_wide:
            check_finite(values, "X", column_names(source))
            for s, (columns, centers) in enumerate(self._wide_parts):
                codes[:, s] = centers.nearest(values[:, columns])
        elif 4 * len(values) > kernel.TILE_ROWS:
            if not self._encode_tiles(values, codes):
                refuse_non_finite(values, source)
        elif not self._encoder.encode(values, None, codes):
            refuse_non_finite(values, source)
        return codes

    def _encode_tiles(self, values: np.ndarray, codes: np.ndarray) -> bool:
        dtype, n_features = np.promote_types(values.dtype, self.words.dtype), values.shape[1]
        row_work = pass_work(1, n_features, self.n_codes)
        n_threads = threads_for(len(values) * row_work)
        scratch = thread_scratch(n_threads, kernel.scratch_size(n_features), FLOAT32)
        return all(
            self._encoder.encode(values[block].astype(dtype, copy=False), scratch, codes[block])
            for block in row_blocks(len(values), row_work)
        )

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The rows that valid, C-ordered codes of the `code_type` stand for."""
        out = new_result(len(codes), self.words.shape[1:], self.words.dtype)
        n_threads = threads_for(2 * tuning.READ_COST * out.size)
        kernel.decode(codes, self.words, self.edges, out, n_threads)
        return out

    def squares(self, values: np.ndarray) -> np.ndarray:
        """The squared distance from each C-ordered float row to its decoding."""
        out, n_threads = np.empty(len(values)), threads_for(2 * tuning.READ_COST * values.size)
        kernel.measure(values, self.encode(values), self._exact, self.edges, out, n_threads)
        return out

    def search(self, queries: np.ndarray, codes: np.ndarray, n_neighbors: int) -> np.ndarray:
        """The (squared distance, row) of each float64 query's nearest codes, nearest first.

        Where there are too few codes at a finite distance, infinity makes up the number.
        """
        table_size, n_features = self.n_subspaces * self.n_codes, queries.shape[1]
        together = 5 * len(queries) > code_search.LANES
        together &= 4 * table_size * code_search.LANES <= tuning.TABLE_BYTES
        width = code_search.LANES if together else 1
        task_work = 2 * self.words.size + tuning.LOOKUP_COST * codes.size * (1 + 3 * together)
        n_tasks = -(-len(queries) // width)
        n_threads = threads_for(n_tasks * task_work)
        # Each shard of the rows fills its own tables and heaps, so shards only make up the tasks.
        most_shards = len(codes) // (16 * (self.n_codes + n_neighbors)) + 1
        n_shards = min(-(-n_threads // n_tasks), most_shards)
        size = code_search.scratch_size(n_features, table_size, width)
        scratch = thread_scratch(min(n_threads, n_tasks * n_shards), size, FLOAT64)
        nearest = new_result(len(queries), (n_neighbors, 2), FLOAT64)
        step = width * n_threads * (tuning.WORK_PER_BLOCK // task_work + 1)
        for start in range(0, len(queries), step):
            some = queries[start : start + step]
            found = np.empty((n_shards, len(some), n_neighbors, 2))
            code_search.search(
                some, codes, self._exact, self.edges, self._scale, width, scratch, found
            )
            nearest[start : start + step] = nearest_of(list(found))
        nearest[..., 0] /= self._scale
        nearest[..., 0] /= self._scale
        return nearest


def nearest_of(parts: list[np.ndarray]) -> np.ndarray:
    """Merge the results of searches over successive rows."""
    if len(parts) == 1:
        return parts[0]
    found = np.concatenate(parts, axis=1)
    order = found[..., 0].argsort(axis=1, kind="stable")[:, : parts[0].shape[1]]
    return found[np.arange(len(found))[:, None], order]
