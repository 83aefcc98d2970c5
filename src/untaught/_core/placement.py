"""Keeps a pass's tasks on the workers that hold their blocks.

Left alone, a worker that finishes first steals a task from another and fetches its block, which
takes several times as long as the task.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import dask

from untaught.backend._arrays import is_from

WATCH_SECONDS = 0.5  # between looks at whether those workers are still there


def current_client() -> Any:
    """The client of the cluster that Dask would compute on, or None."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if is_from(owner, "distributed", "Client") else None


def on(worker: str | None) -> AbstractContextManager[Any]:
    """A context in which new tasks are bound to a worker."""
    return dask.annotate(workers=[worker]) if worker else nullcontext()


def _homes(client: Any, blocks: dict[int, Any]) -> dict[int, str]:
    """A holder for each block. Empty unless they are spread evenly: stealing then spreads them."""
    holders, threads = client.who_has(client.futures_of(list(blocks.values()))), client.nthreads()
    homes, loads = {}, Counter[str]()
    for i, block in blocks.items():
        if not (workers := threads.keys() & holders.get(block.key, ())):
            return {}
        homes[i] = min(workers, key=lambda worker: (loads[worker] / threads[worker], worker))
        loads[homes[i]] += 1
    rounds = max(math.ceil(count / threads[worker]) for worker, count in loads.items())
    return homes if rounds <= 1.25 * math.ceil(len(blocks) / sum(threads.values())) else {}


def compute_in_place(
    blocks: dict[int, Any], tasks: Callable[[dict[int, str]], list[Any]]
) -> Sequence[Any]:
    """Compute ``tasks(homes)``. If a home is lost, they run again wherever Dask likes."""
    client = current_client()
    if homes := _homes(client, blocks) if client else {}:
        from distributed import wait

        futures = client.compute(tasks(homes), optimize_graph=False)
        while True:
            try:
                wait(futures, WATCH_SECONDS)
                return client.gather(futures)
            except TimeoutError:
                if not client.nthreads().keys() >= set(homes.values()):
                    client.cancel(futures)
                    break
    return dask.compute(*tasks({}), optimize_graph=False)
