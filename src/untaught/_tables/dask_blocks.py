"""Runs a function on each block of some Dask collections. A pass is one small, ordinary graph."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from operator import getitem
from typing import Any
from uuid import uuid4

import dask
import dask.threaded
from dask.core import flatten

from untaught._runtime import tuning
from untaught._tables.frames import is_from, take_rows
from untaught._tables.rows import BlockCache, add_up

LARGE_GRAPH, NEVER = "distributed.admin.large-graph-warning-threshold", 2**62

Functions = dict[int, Callable[..., Any]]  # by the number of a block
Tasks = dict[int, tuple[Any, ...]]
Graph = dict[tuple[str, int], tuple[Any, ...]]  # a key ends in the number of a block


def _named(tasks: Tasks) -> Graph:
    """With keys that no other pass has, since Dask takes equal keys for equal results."""
    name = f"untaught-{uuid4().hex}"
    return {(name, i): task for i, task in tasks.items()}


def _piece(rows: slice, block: Any) -> Any:
    return block[rows] if block.ndim == 1 else take_rows(block, rows)


def _new_cache(*blocks: object) -> BlockCache:
    """It takes the blocks only so that Dask makes it on the worker that holds them."""
    return BlockCache()


@contextmanager
def _submitting() -> Iterator[None]:
    """Explain lost blocks, and silence the warning of a large graph, which a user cannot mend."""
    is_silent = dask.config.get(LARGE_GRAPH, None) == NEVER  # by another thread, which restores it
    try:
        with nullcontext() if is_silent else dask.config.set({LARGE_GRAPH: NEVER}):
            yield
    except CancelledError as error:
        raise RuntimeError(
            "Dask has lost blocks of X, or cancelled the work on them. If a worker has died, the "
            "blocks that were scattered to it cannot be computed again: build X from a file or a "
            "recipe, or scatter it once more."
        ) from error


class Blocks:
    """The blocks of some collections that are cut alike, on whatever Dask would compute them with.

    A cluster keeps them, spills them to disk if it must, and computes any that it loses again.
    Dask's local schedulers cannot spill, so there every pass computes the blocks anew.
    """

    def __init__(self) -> None:
        self._get: Any = dask.base.get_scheduler() or dask.threaded.get
        owner = getattr(self._get, "__self__", None)
        self.client: Any = owner if is_from(owner, "distributed", "Client") else None
        self._collections: list[dict[int, Any]] = []  # each block's future, or else its key
        self._recipes: Graph = {}

    @property
    def numbers(self) -> list[int]:
        return list(self._collections[0])

    @_submitting()
    def add(self, collection: Any) -> None:
        """Give each function one more argument: its block of this collection."""
        delayed = collection.to_delayed()
        delayed = delayed if isinstance(delayed, list) else delayed.ravel().tolist()
        if self.client is None:
            self._recipes.update(delayed[0].dask)  # they share one graph
            blocks = [block.key for block in delayed]
        else:
            kept = {future.key: future for future in self.client.futures_of(collection)}
            blocks = [kept.get(key) for key in flatten(collection.__dask_keys__())] if kept else []
            if not blocks or any(block is None for block in blocks):
                blocks = self.client.compute(delayed)
        self._collections.append(dict(enumerate(blocks)))

    @_submitting()
    def stored(self, functions: Functions, count: int) -> "Blocks":
        """The first `count` results of each function, as that many collections on the cluster."""
        graph = self._on_blocks({i: (function, None) for i, function in functions.items()})
        parts = [_named({key[1]: (getitem, key, place) for key in graph}) for place in range(count)]
        graph |= {key: task for part in parts for key, task in part.items()}
        futures = self._get(graph, [list(part) for part in parts], sync=False)
        stored = copy(self)
        stored._collections = [dict(zip(functions, part, strict=True)) for part in futures]
        return stored

    def cut(self, pieces: Sequence[tuple[int, slice]]) -> "Blocks":
        """Smaller blocks: each is some rows of one of these, which its task takes for itself."""
        cut = copy(self)
        cut._collections = [
            {i: (partial(_piece, rows), blocks[j]) for i, (j, rows) in enumerate(pieces)}
            for blocks in self._collections
        ]
        return cut

    def each(self, function: Callable[..., Any]) -> Sequence[Any]:
        return self.compute(dict.fromkeys(self.numbers, function))

    @_submitting()
    def compute(
        self, functions: Functions, summed: bool = False, caches: BlockCache | None = None
    ) -> Sequence[Any]:
        """``function(cache, *blocks)`` for each function, in order; or if `summed`, subtotals.

        Without `caches`, each cache is None.
        """
        graph = self._on_blocks(self._with_caches(functions, caches))
        keys, size = list(graph), tuning.DASK_FAN_IN
        while summed and len(keys) > size:
            groups = (keys[i : i + size] for i in range(0, len(keys), size))
            subtotals = _named({group[0][1]: (add_up, group) for group in groups})
            graph, keys = graph | subtotals, list(subtotals)
        return self._get(self._recipes | graph, keys)

    def _with_caches(self, functions: Functions, caches: BlockCache | None) -> Tasks:
        if caches is None:
            return {i: (function, None) for i, function in functions.items()}
        if self.client is None:  # Dask would copy a dictionary among a task's arguments
            return {
                i: (partial(function, caches.setdefault(i, BlockCache())),)
                for i, function in functions.items()
            }
        if not caches:
            new = self._on_blocks(dict.fromkeys(functions, (_new_cache,)))
            caches.update(zip(functions, self._get(new, list(new), sync=False), strict=True))
        return {i: (function, caches[i]) for i, function in functions.items()}

    def _on_blocks(self, tasks: Tasks) -> Graph:
        return _named({i: (*task, *(c[i] for c in self._collections)) for i, task in tasks.items()})
