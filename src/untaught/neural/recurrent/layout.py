"""The sizes of a recurrent network's buffers, and its weights to and from PyTorch's layout.

`_kernels/neural/packs.pxd` describes what lies where. Nothing here depends on the instruction set.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._kernels.neural import rearrange
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for
from untaught._tables.arrays import aligned_empty, check_finite

GATES = {"elman": 1, "gru": 3, "lstm": 4}  # in the order of the kernels' `Cell`
LINE = 16  # every row is a multiple of this many values: whole vectors, whole cache lines
PACK = 16  # the most sequences that go through time together
RUN_ROWS = 128  # of deltas in one weight gradient: deep enough for the tile, and still in cache
CACHED_WEIGHTS = 2**18  # of a recurrent matrix: more leave a core's cache between steps
WORKER_WORK, MOST_WORKERS = 2**17, 8  # the least of a step for each thread of a team (see team.pxd)
GATE_COST = 16  # multiply-adds that take as long as one activation


def padded(size: int) -> int:
    return -(-size // LINE) * LINE


def stride(size: int) -> int:
    """A padded row. Rows a large power of two apart would compete for the same cache sets."""
    return padded(size) + (LINE if padded(size) % (8 * LINE) == 0 else 0)


def even_table(n_sequences: int, n_steps: int) -> np.ndarray:
    """The kernels' `sequences`, for ones of equal length: rows of numbers, starts and lengths."""
    table = np.empty((3, n_sequences), np.int64)
    table[0], table[2] = np.arange(n_sequences), n_steps
    np.multiply(table[0], n_steps, out=table[1])
    return table


@dataclass(frozen=True)
class Layout:
    """A stack of layers, with a linear read-out if it has outputs."""

    cell: str
    n_inputs: int
    n_hidden: int
    n_layers: int
    n_outputs: int = 0

    @property
    def width(self) -> int:
        return GATES[self.cell] * padded(self.n_hidden)

    @property
    def step_work(self) -> int:
        """Multiply-adds for one step of one sequence, forwards."""
        depth = self.n_inputs + (2 * self.n_layers - 1) * self.n_hidden
        return (depth + self.n_layers * GATE_COST) * self.width

    @property
    def n_weights(self) -> int:
        """Padding included."""
        n_rows = 1 + self.n_inputs + (2 * self.n_layers - 1) * (1 + self.n_hidden)
        read_out = (1 + self.n_hidden) * stride(self.n_outputs) if self.n_outputs else 0
        return n_rows * stride(self.width) + read_out

    @property
    def n_transposed(self) -> int:
        n_rows = (2 * self.n_layers - 1) * self.width + self.n_outputs
        return self.width * stride(self.n_inputs) + n_rows * stride(self.n_hidden)

    def pack_size(self, n_sequences: int) -> int:
        """Fewer than `PACK` if that leaves work for a second thread, and rereads few weights."""
        if n_sequences <= 4 or (
            n_sequences <= PACK and self.n_hidden * self.width >= CACHED_WEIGHTS
        ):
            return n_sequences
        return min(PACK, max(4, -(-n_sequences // 2)))

    def teams(self, n_tasks: int, pack_size: int, work: float) -> tuple[int, int]:
        """The threads for tasks of so much `work` in all, and how many of them share each task."""
        most = min(max(pack_size, 4) * self.n_hidden * self.width // WORKER_WORK, MOST_WORKERS)
        if most > 1:  # helpers pay only on idle cores, which is all that brief work is given
            size = min(threads_for(min(work * max(1, 4 / pack_size), 2**24)) // n_tasks, most)
            if size > 1:
                return n_tasks * size, size
        return 1 if n_tasks == 1 else min(n_tasks, threads_for(work)), 1

    def plan(self, capacity: int, learning: bool) -> dict[str, int]:
        """The kernels' `Plan`, for a tape of `capacity` rows."""
        return _plan(self, capacity, learning)

    def empty(self, n_rows: int, dtype: DTypeLike) -> np.ndarray:
        """Rows for flat weights or their gradients."""
        check_memory(n_rows * self.n_weights * np.dtype(dtype).itemsize, "The network's weights")
        return aligned_empty((n_rows, self.n_weights), dtype)

    def matrices(self, flat: np.ndarray) -> Iterator[np.ndarray]:
        """Views of the matrices, whose rows are the biases and then one for each input."""
        shapes = [(1 + self.n_inputs, stride(self.width))]
        shapes += [(1 + self.n_hidden, stride(self.width))] * (2 * self.n_layers - 1)
        shapes += [(1 + self.n_hidden, stride(self.n_outputs))] if self.n_outputs else []
        for n_rows, row in shapes:
            yield flat[: n_rows * row].reshape(n_rows, row)
            flat = flat[n_rows * row :]

    def transpose(self, flat: np.ndarray, out: np.ndarray) -> None:
        """The layers' matrices, transposed and without their biases."""
        rearrange.transpose(self.plan(0, learning=False), flat, out, _threads_to_move(flat))

    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """By PyTorch's names: each matrix, followed by its biases."""
        return _shapes(self)

    def pack(self, weights: Mapping[str, np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """Flat weights from finite named ones of the right shapes. Absent biases are zero."""
        flat = self.empty(1, dtype)
        arrays = [
            np.ascontiguousarray(weights[name], dtype) if name in weights else np.zeros(size, dtype)
            for name, size in self.shapes().items()
        ]
        if not self._move(flat, arrays, packing=True):
            for name, values in weights.items():
                check_finite(np.ascontiguousarray(values, dtype), name)
        return flat[0]

    def unpack(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return self.unpack_sum(flat[None])[0]

    def unpack_sum(self, shards: np.ndarray) -> tuple[dict[str, np.ndarray], bool]:
        """The sum of flat rows, which replaces the first, and whether it is finite."""
        named = {name: np.empty(shape, shards.dtype) for name, shape in self.shapes().items()}
        return named, self._move(shards, list(named.values()), packing=False)

    def _move(self, flat: np.ndarray, arrays: list[np.ndarray], packing: bool) -> bool:
        plan = self.plan(0, learning=False)
        return rearrange.move(plan, flat, arrays, packing, _threads_to_move(flat))


def _threads_to_move(flat: np.ndarray) -> int:
    return threads_for(4 * tuning.READ_COST * flat.size)


@lru_cache
def _shapes(layout: Layout) -> dict[str, tuple[int, ...]]:
    n_hidden, n_rows = layout.n_hidden, GATES[layout.cell] * layout.n_hidden
    sizes = {}
    for k in range(layout.n_layers):
        sizes[f"ih_l{k}"] = n_rows, n_hidden if k else layout.n_inputs
        sizes[f"hh_l{k}"] = n_rows, n_hidden
    if layout.n_outputs:
        sizes["out"] = layout.n_outputs, n_hidden
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in sizes.items():
        shapes[f"weight_{name}"], shapes[f"bias_{name}"] = shape, shape[:1]
    return shapes


@lru_cache
def _plan(layout: Layout, capacity: int, learning: bool) -> dict[str, int]:
    lstm, unit = layout.cell == "lstm", padded(layout.n_hidden)
    input_row, state_row = stride(layout.n_inputs), stride(layout.n_hidden)
    gate_row = stride(unit if layout.cell == "elman" else 4 * unit)
    output_row = stride(layout.n_outputs)
    plan = {
        "cell": list(GATES).index(layout.cell),
        "n_layers": layout.n_layers,
        "n_inputs": layout.n_inputs,
        "n_hidden": layout.n_hidden,
        "n_outputs": layout.n_outputs,
        "padded": unit,
        "width": layout.width,
        "input_row": input_row,
        "state_row": state_row,
        "weight_row": stride(layout.width),
        "gate_row": gate_row,
        "output_row": output_row,
        "capacity": capacity,
        "run_rows": RUN_ROWS,
    }
    states_size = (PACK + capacity) * state_row
    plan["gates"] = capacity * input_row
    plan["states"] = plan["gates"] + capacity * gate_row + PACK * state_row
    plan["memories"] = plan["states"] + states_size
    plan["layer_size"] = capacity * gate_row + (1 + lstm) * states_size
    plan["tape_size"] = plan["gates"] + layout.n_layers * plan["layer_size"]
    at = padded(2 * (capacity + 2))  # the offsets, of 64 bits each
    for name, size in {
        "deltas": (RUN_ROWS if learning else PACK) * gate_row,
        "state_gradient": learning * PACK * state_row,
        "memory_gradient": learning * PACK * state_row,
        "finals": PACK * state_row,
        "upstream": learning * capacity * state_row,
        "scores": capacity * output_row if layout.n_outputs else learning * RUN_ROWS * input_row,
    }.items():
        plan[name], at = at, at + size
    return plan | {"scratch_size": at}
