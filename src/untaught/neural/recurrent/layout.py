"""A recurrent network's table of layers: where each weight and each buffer lies.

This is the one place that decides. The kernels follow its plans (`_kernels/neural/packs.pxd`
explains their fields), and files follow its shapes. Nothing here depends on the instruction set.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._kernels.neural import rearrange, recurrence
from untaught._runtime import tuning
from untaught._runtime.scratch import WIDEST_VECTOR, aligned_empty, padded
from untaught._runtime.threads import threads_for
from untaught._tables.arrays import check_finite

GATES = {"elman": 1, "gru": 3, "lstm": 4}  # in the order of the kernels' `Cell`
PACK, MOST_WORKERS = 16, 8  # the kernels' limits on the sequences of a pack, and on a team

Matrix = dict[str, int]


def stride(size: int) -> int:
    """A padded row. Rows a large power of two apart would compete for the same cache sets."""
    return padded(size) + (WIDEST_VECTOR if padded(size) % (8 * WIDEST_VECTOR) == 0 else 0)


class Plan(NamedTuple):
    """For the kernels, with the sizes of the two buffers that each pack needs."""

    encoded: bytes
    tape_size: int
    scratch_size: int


class Table(NamedTuple):
    """The matrices by PyTorch's names, such as "ih_l0", and what follows from them."""

    matrices: dict[str, Matrix]
    shapes: dict[str, tuple[int, ...]]  # each matrix, followed by its biases
    n_weights: int  # padding included
    n_transposed: int
    step_work: int  # multiply-adds for one step of one sequence, forwards


class Layout(NamedTuple):
    """A stack of layers, with a linear read-out if it has outputs."""

    cell: str
    n_inputs: int
    n_hidden: int
    n_layers: int
    n_outputs: int = 0

    @property
    def table(self) -> Table:
        return _table(self)

    @property
    def layers(self) -> dict[str, int]:
        """The number of inputs of each recurrent layer, by the ending of its weights' names."""
        return {f"l{k}": self.n_hidden if k else self.n_inputs for k in range(self.n_layers)}

    def plan(self, capacity: int, learning: bool) -> Plan:
        """For packs of up to `capacity` steps in all. Learning needs more scratch memory."""
        return _plan(self, capacity, learning)

    @property
    def _state_weights(self) -> int:
        return GATES[self.cell] * self.n_hidden * padded(self.n_hidden)

    def pack_size(self, n_sequences: int) -> int:
        """Fewer than `PACK` if that leaves work for a second thread, and rereads few weights."""
        if n_sequences <= 4 or (
            n_sequences <= PACK and self._state_weights >= tuning.CACHED_WEIGHTS
        ):
            return n_sequences
        return min(PACK, max(4, -(-n_sequences // 2)))

    def teams(self, n_tasks: int, pack_size: int, work: float) -> tuple[int, int]:
        """The threads for tasks of so much `work` in all, and how many of them share each task."""
        most = max(pack_size, 4) * self._state_weights // tuning.WORK_PER_WORKER
        if most > 1:
            size = min(threads_for(work * max(1, 4 / pack_size)) // n_tasks, most, MOST_WORKERS)
            if size > 1:
                return n_tasks * size, size
        return 1 if n_tasks == 1 else min(n_tasks, threads_for(work)), 1

    def empty(self, n_rows: int, dtype: DTypeLike) -> np.ndarray:
        """Rows for flat weights or their gradients."""
        size = self.table.n_weights
        check_memory(n_rows * size * np.dtype(dtype).itemsize, "The network's weights")
        return aligned_empty((n_rows, size), dtype)

    def transpose(self, flat: np.ndarray, out: np.ndarray) -> None:
        """The matrices of a stack without a read-out, transposed and without their biases."""
        rearrange.transpose([*self.table.matrices.values()], flat, out, _threads_to_move(flat))

    def flatten(self, weights: Mapping[str, np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """Flat weights from finite named ones of the right shapes. Absent ones are zero."""
        flat = self.empty(1, dtype)
        arrays = [
            np.ascontiguousarray(weights[name], dtype) if name in weights else np.zeros(size, dtype)
            for name, size in self.table.shapes.items()
        ]
        if not self._move(flat, arrays, flattening=True):
            for name, values in weights.items():
                check_finite(np.ascontiguousarray(values, dtype), name)
        return flat[0]

    def named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return self.named_sum(flat[None])[0]

    def named_sum(self, shards: np.ndarray) -> tuple[dict[str, np.ndarray], bool]:
        """The sum of flat rows, which replaces the first, and whether it is finite."""
        named = {name: np.empty(shape, shards.dtype) for name, shape in self.table.shapes.items()}
        return named, self._move(shards, list(named.values()), flattening=False)

    def _move(self, flat: np.ndarray, arrays: list[np.ndarray], flattening: bool) -> bool:
        matrices = [*self.table.matrices.values()]
        return rearrange.move(matrices, flat, arrays, flattening, _threads_to_move(flat))


def _threads_to_move(flat: np.ndarray) -> int:
    return threads_for(4 * tuning.READ_COST * flat.size)


class _Buffer:
    """Hands out consecutive pieces of an array."""

    size = 0

    def take(self, size: int) -> int:
        self.size += size
        return self.size - size


def _matrix(n_inputs: int, n_gates: int, n_units: int, turn: bool = False) -> Matrix:
    width = n_gates * padded(n_units)
    shape = {"n_inputs": n_inputs, "n_gates": n_gates, "n_units": n_units, "turn": int(turn)}
    rows = {"row": stride(width), "transposed_row": stride(n_inputs), "start": 0, "transposed": 0}
    return {**shape, **rows, "padded": padded(n_units), "width": width}


@lru_cache
def _table(layout: Layout) -> Table:
    n_gates, n_hidden, matrices = GATES[layout.cell], layout.n_hidden, {}
    for name, n_inputs in layout.layers.items():
        matrices[f"ih_{name}"] = _matrix(n_inputs, n_gates, n_hidden, layout.cell == "gru")
        matrices[f"hh_{name}"] = _matrix(n_hidden, n_gates, n_hidden)
    work = sum((m["n_inputs"] + tuning.GATE_COST // 2) * m["width"] for m in matrices.values())
    if layout.n_outputs:
        matrices["out"] = _matrix(n_hidden, 1, layout.n_outputs)
    weights, transposes = _Buffer(), _Buffer()
    shapes: dict[str, tuple[int, ...]] = {}
    for name, m in matrices.items():
        m["start"] = weights.take((1 + m["n_inputs"]) * m["row"])
        m["transposed"] = transposes.take(m["width"] * m["transposed_row"])
        n_rows = m["n_gates"] * m["n_units"]
        shapes[f"weight_{name}"], shapes[f"bias_{name}"] = (n_rows, m["n_inputs"]), (n_rows,)
    return Table(matrices, shapes, weights.size, transposes.size, work)


@lru_cache
def _plan(layout: Layout, capacity: int, learning: bool) -> Plan:
    matrices, tape, scratch = layout.table.matrices, _Buffer(), _Buffer()
    read_out = matrices.get("out", _matrix(0, 0, 0))
    input_row, state_row = stride(layout.n_inputs), stride(layout.n_hidden)
    gate_row = stride(padded(layout.n_hidden) * (1 if layout.cell == "elman" else 4))

    def states() -> int:
        return tape.take((PACK + capacity) * state_row) + PACK * state_row

    scratch.take(padded(2 * (capacity + 2)))  # the offsets, of 64 bits each
    header = {
        "cell": list(GATES).index(layout.cell),
        "n_layers": len(layout.layers),
        "n_inputs": layout.n_inputs,
        "n_hidden": layout.n_hidden,
        "read_out": read_out,
        "input_row": input_row,
        "state_row": state_row,
        "gate_row": gate_row,
        "capacity": capacity,
        "run_rows": tuning.RUN_ROWS,
        "deltas": scratch.take((tuning.RUN_ROWS if learning else PACK) * gate_row),
        "state_gradient": scratch.take(learning * PACK * state_row),
        "memory_gradient": scratch.take(learning * PACK * state_row),
        "codes": scratch.take(PACK * state_row),
        "scores": scratch.take(bool(layout.n_outputs) * capacity * read_out["row"]),
    }
    # Each layer overwrites its output's gradient by its input's. A model's data need none.
    between = scratch.take(learning * capacity * state_row)
    downstream = 0 if layout.n_outputs else scratch.take(learning * capacity * input_row)
    inputs, layers = tape.take(capacity * input_row), []
    for name, n_inputs in layout.layers.items():
        layer = {
            "from_input": matrices[f"ih_{name}"],
            "from_state": matrices[f"hh_{name}"],
            "inputs": inputs,
            "input_row": stride(n_inputs),
            "gates": tape.take(capacity * gate_row),
            "states": (inputs := states()),
            "memories": states() if layout.cell == "lstm" else 0,
            "upstream": between,
            "downstream": between if layers else downstream,
        }
        layers.append(layer)
    sizes = {"tape_size": tape.size, "scratch_size": scratch.size}
    return Plan(recurrence.encode(header | sizes, layers), **sizes)
