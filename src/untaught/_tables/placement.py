"""Runs a function on each block of some Dask collections, where that block is.

A pass is one small graph, sent as one message, since the scheduler's latency is much of its time.
"""

import asyncio
import concurrent.futures
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import partial
from operator import getitem
from typing import Any
from uuid import uuid4

import dask
from dask.core import flatten
from dask.delayed import Delayed

from untaught._tables.frames import is_from
from untaught._tables.rows import BlockCache, add_up

FAN_IN = 32  # the statistics of more blocks than this are added up on the workers, so many at once
WATCH_SECONDS = 0.5  # between looks at whether the workers are still there

Functions = dict[int, Callable[..., Any]]  # by the number of a block
Tasks = dict[int, tuple[Any, ...]]
Graph = dict[tuple[str, int], tuple[Any, ...]]  # a key ends in the number of a block


def _named(tasks: Tasks) -> Graph:
    name = f"untaught-{uuid4().hex}"
    return {(name, i): task for i, task in tasks.items()}


def _graph(tasks: Tasks, summed: bool) -> tuple[Graph, list[Any]]:
    """A graph and its results: those of the tasks, or if they are `summed`, a few subtotals."""
    graph = _named(tasks)
    keys = list(graph)
    while summed and len(keys) > FAN_IN:
        groups = (keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN))
        subtotals = _named({group[0][1]: (add_up, group) for group in groups})
        graph, keys = graph | subtotals, list(subtotals)
    return graph, keys


def sending_much() -> AbstractContextManager[Any]:
    """A context without Dask's warning of a large graph, whose advice a user could not follow."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62})


def _delayed_blocks(collection: Any) -> list[Delayed]:
    blocks = collection.to_delayed()
    return blocks if isinstance(blocks, list) else blocks.ravel().tolist()


class Blocks:
    """Dask's local schedulers cannot spill to disk, so every pass computes the blocks anew."""

    def __init__(self) -> None:
        self._collections: list[Any] = []  # each gives what stands for block i in a task
        self._recipes: dict[Any, Any] = {}

    @staticmethod
    def of(collection: Any) -> "Blocks":
        """The blocks of a collection, on whatever Dask would compute it with."""
        owner = getattr(dask.base.get_scheduler(), "__self__", None)
        blocks = ClusterBlocks(owner) if is_from(owner, "distributed", "Client") else Blocks()
        blocks.add(collection)
        return blocks

    def add(self, collection: Any) -> None:
        """Give each function one more argument: its block of this collection."""
        blocks = _delayed_blocks(collection)
        self._recipes.update(blocks[0].dask)  # they share one graph
        self._collections.append(dict(enumerate(block.key for block in blocks)))

    def each(self, function: Callable[..., Any]) -> Sequence[Any]:
        return self.compute(dict.fromkeys(self._collections[0], function))

    def compute(
        self, functions: Functions, summed: bool = False, caches: BlockCache | None = None
    ) -> Sequence[Any]:
        """``function(cache, *blocks)`` for each function, in order. `cache` may be None."""
        tasks = {
            i: (partial(function, None if caches is None else caches.setdefault(i, BlockCache())),)
            for i, function in functions.items()
        }
        graph, keys = _graph(self._on_blocks(tasks), summed)
        return Delayed("untaught", self._recipes | graph | {"untaught": (list, keys)}).compute()

    def _on_blocks(self, tasks: Tasks) -> Tasks:
        return {i: (*task, *(c[i] for c in self._collections)) for i, task in tasks.items()}


class ClusterBlocks(Blocks):
    """A cluster keeps blocks, spills them to disk if it must, and recomputes any that it loses.

    Each block's tasks are bound to one worker, its home. Left alone, a worker that finishes first
    steals a task from another and fetches its block, which takes several times as long as the task.
    """

    def __init__(self, client: Any) -> None:
        super().__init__()
        self._client = client
        self._homes: dict[int, str] = {}
        self._workers: set[str] = set()  # when the homes were chosen; empty if they should be again
        self._last_futures: list[Any] = []

    def add(self, collection: Any) -> None:
        persisted = {future.key: future for future in self._client.futures_of(collection)}
        keys = list(flatten(collection.__dask_keys__())) if persisted else [None]
        if persisted.keys() >= set(keys):
            futures = [persisted[key] for key in keys]
        else:
            futures = self._client.compute(_delayed_blocks(collection))
        self._collections.append(dict(enumerate(futures)))

    def stored(self, functions: Functions, count: int) -> "ClusterBlocks":
        """The first `count` results of each function, as blocks of that many collections."""
        graph = _named(self._on_blocks({i: (function, None) for i, function in functions.items()}))
        parts = [_named({key[1]: (getitem, key, place) for key in graph}) for place in range(count)]
        for part in parts:
            graph = graph | part
        futures = self._client.get(graph, [list(part) for part in parts], sync=False)
        stored = ClusterBlocks(self._client)
        stored._collections = [dict(zip(functions, part, strict=True)) for part in futures]
        return stored

    def compute(
        self, functions: Functions, summed: bool = False, caches: BlockCache | None = None
    ) -> Sequence[Any]:
        if not self._workers:
            self._choose_homes()
        own = {} if caches is None else self._caches_at_home(caches)
        tasks = {i: (function, own.get(i)) for i, function in functions.items()}
        futures = self._submit(*_graph(self._on_blocks(tasks), summed))
        # Any sooner, this would have held up that message. In __del__, it would swallow Ctrl-C.
        while self._last_futures:
            self._last_futures.pop().release()
        if (results := self._gather(futures)) is not None:
            self._last_futures = futures
            return results
        # A home is lost, so this pass runs again wherever Dask likes.
        tasks = {i: (function, (BlockCache,) if own else None) for i, function in functions.items()}
        return self._client.get(*_graph(self._on_blocks(tasks), summed))

    def _gather(self, futures: list[Any]) -> list[Any] | None:
        """The results, or None if they would never come."""
        gathering = asyncio.run_coroutine_threadsafe(
            self._client.gather(futures, asynchronous=True), self._client.loop.asyncio_loop
        )
        try:
            while not concurrent.futures.wait([gathering], WATCH_SECONDS).done:
                if (workers := self._client.nthreads().keys()) != self._workers:
                    self._workers = set()
                if not workers >= set(self._homes.values()):
                    return None
            if error := gathering.exception():
                # The client holds the original, whose traceback would keep all the blocks alive.
                raise copy(error).with_traceback(error.__traceback__)
            return gathering.result()
        finally:
            if not gathering.done() or gathering.exception():
                self._client.cancel(futures)

    def _submit(self, graph: Graph, keys: list[Any]) -> list[Any]:
        homes = {key: [self._homes[key[1]]] for key in graph}
        with dask.annotate(workers=homes.get), sending_much():
            return self._client.get(graph, keys, sync=False)

    def _caches_at_home(self, caches: BlockCache) -> dict[int, Any]:
        if new := {i: (BlockCache,) for i, home in self._homes.items() if (i, home) not in caches}:
            futures = self._submit(*_graph(new, summed=False))
            caches.update(zip(((i, self._homes[i]) for i in new), futures, strict=True))
        return {i: caches[i, home] for i, home in self._homes.items()}

    def _choose_homes(self) -> None:
        """A block stays with its holder, unless that has well over its share."""
        from distributed import wait

        blocks = self._collections[0]
        if pending := [future for future in blocks.values() if not future.done()]:
            wait(pending)
        holders = self._client.who_has(list(blocks.values()))
        while not (threads := self._client.nthreads()):
            self._client.wait_for_workers(1)
        rounds, loads = math.ceil(len(blocks) / sum(threads.values())), Counter[str]()
        most = rounds + (rounds + 2) // 4
        self._workers, self._homes = set(threads), {}
        for anywhere in (False, True):
            for i in sorted(blocks.keys() - self._homes.keys()):
                workers = threads if anywhere else threads.keys() & holders.get(blocks[i].key, ())
                if workers := [w for w in workers if loads[w] < most * threads[w]]:
                    self._homes[i] = min(workers, key=lambda w: (loads[w] / threads[w], w))
                    loads[self._homes[i]] += 1
