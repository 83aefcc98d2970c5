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
POOLINGS = (None, "last", "mean", "max")  # likewise. None reads out at every step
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
    size: int  # of both


class Table(NamedTuple):
    """The matrices by PyTorch's names, such as "ih_l0", and what follows from them."""

    matrices: dict[str, Matrix]
    shapes: dict[str, tuple[int, ...]]  # each matrix, followed by its biases; then any embedding
    n_weights: int  # padding included
    n_transposed: int
    step_work: int  # multiply-adds for one step of one sequence, forwards


class Layout(NamedTuple):
    """A stack of layers, after an embedding if it has tokens and before a read-out if outputs."""

    cell: str
    n_inputs: int
    n_hidden: int
    n_layers: int
    n_outputs: int = 0
    pooling: str | None = None
    n_directions: int = 1
    n_token_inputs: int = 0  # the last so many inputs are rows of the embedding
    n_tokens: int = 0
    embedding_size: int = 0

    @property
    def table(self) -> Table:
        return _table(self)

    @property
    def layers(self) -> dict[str, int]:
        """The number of inputs of each recurrent layer, by the ending of its weights' names."""
        first = self.n_inputs + self.n_token_inputs * (self.embedding_size - 1)
        return {
            f"l{k}{direction}": self.n_codes if k else first
            for k in range(self.n_layers)
            for direction in ("", "_reverse")[: self.n_directions]
        }

    @property
    def n_codes(self) -> int:
        """The outputs of a level, in both directions."""
        return self.n_directions * self.n_hidden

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

    def embedding(self, flat: np.ndarray) -> np.ndarray:
        """A view of the tokens' vectors, with their padding."""
        shape = self.n_tokens, padded(self.embedding_size)
        return flat[: shape[0] * shape[1]].reshape(shape)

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
        if self.n_tokens:
            self.embedding(flat[0])[:] = 0
            self.embedding(flat[0])[:, : self.embedding_size] = arrays.pop()
        if not self._move(flat, arrays, flattening=True):
            for name, values in weights.items():
                check_finite(np.ascontiguousarray(values, dtype), name)
        return flat[0]

    def named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return self.named_sum(flat[None])[0]

    def named_sum(self, shards: np.ndarray) -> tuple[dict[str, np.ndarray], bool]:
        """The sum of flat rows, which replaces the first, and whether it is finite."""
        named = {name: np.empty(shape, shards.dtype) for name, shape in self.table.shapes.items()}
        arrays = list(named.values())
        if self.n_tokens:
            arrays.pop()[:] = sum(self.embedding(row)[:, : self.embedding_size] for row in shards)
        return named, self._move(shards, arrays, flattening=False)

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
        matrices["out"] = _matrix(layout.n_codes, 1, layout.n_outputs)
    weights, transposes = _Buffer(), _Buffer()
    shapes: dict[str, tuple[int, ...]] = {}
    weights.take(layout.n_tokens * padded(layout.embedding_size))  # the embedding comes first
    for name, m in matrices.items():
        m["start"] = weights.take((1 + m["n_inputs"]) * m["row"])
        m["transposed"] = transposes.take(m["width"] * m["transposed_row"])
        n_rows = m["n_gates"] * m["n_units"]
        shapes[f"weight_{name}"], shapes[f"bias_{name}"] = (n_rows, m["n_inputs"]), (n_rows,)
    if layout.n_tokens:
        shapes["weight_embedding"] = layout.n_tokens, layout.embedding_size
    return Table(matrices, shapes, weights.size, transposes.size, work)


@lru_cache
def _plan(layout: Layout, capacity: int, learning: bool) -> Plan:
    matrices, tape, scratch = layout.table.matrices, _Buffer(), _Buffer()
    read_out, n_hidden = matrices.get("out", _matrix(0, 0, 0)), layout.n_hidden
    input_row, state_row, code_row = map(stride, (layout.n_inputs, n_hidden, layout.n_codes))
    gate_row = stride(padded(n_hidden) * (1 if layout.cell == "elman" else 4))
    both, first_row = layout.n_directions == 2, stride(layout.layers["l0"])

    def states() -> int:
        return tape.take((PACK + capacity) * state_row) + PACK * state_row

    def gradients(row: int, needed: bool = True) -> int:
        return scratch.take(capacity * row) if learning and needed else 0

    scratch.take(padded(2 * (capacity + 2)))  # the offsets, of 64 bits each
    codes = scratch.take(PACK * code_row)
    # A one-way layer overwrites its output's gradient by its input's; two directions alternate.
    between = [gradients(code_row, k < layout.n_layers) for k in range(layout.n_directions)]
    upstream = between[(layout.n_layers - 1) % len(between)]
    upstream = scratch.take(PACK * code_row) if layout.pooling else upstream
    downstream = gradients(first_row, not layout.n_outputs or layout.n_tokens > 0)
    source, layers = tape.take(capacity * input_row), []
    if layout.n_tokens:
        source = tape.take(capacity * first_row)
    for number, (name, n_inputs) in enumerate(layout.layers.items()):
        level, reverse = divmod(number, layout.n_directions)
        pooled, column = layout.pooling and level == layout.n_layers - 1, reverse * n_hidden
        if not reverse:
            joined = tape.take(capacity * code_row) if both and not pooled else 0
        layer = {
            "from_input": matrices[f"ih_{name}"],
            "from_state": matrices[f"hh_{name}"],
            "reverse": reverse,
            "source": source,
            "inputs": tape.take(capacity * stride(n_inputs)) if reverse else source,
            "input_row": stride(n_inputs),
            "gates": tape.take(capacity * gate_row),
            "states": (own_states := states()),
            "memories": states() if layout.cell == "lstm" else 0,
            "joined": joined and joined + column,
            "codes": codes + column if pooled else 0,
            "upstream": (upstream if pooled else between[level % len(between)]) + column,
            "downstream": between[(level - 1) % len(between)] if level else downstream,
        }
        layers.append(layer)
        if reverse or not both:
            source = joined or own_states
    header = {
        "cell": list(GATES).index(layout.cell),
        "pooling": POOLINGS.index(layout.pooling),
        "n_layers": len(layers),
        "n_directions": layout.n_directions,
        "n_hidden": n_hidden,
        "n_inputs": layout.n_inputs,
        "n_numbers": layout.n_inputs - layout.n_token_inputs,
        "embedding_size": layout.embedding_size,
        "embedding_row": padded(layout.embedding_size),
        "read_out": read_out,
        "input_row": input_row,
        "state_row": state_row,
        "gate_row": gate_row,
        "code_row": code_row,
        "capacity": capacity,
        "run_rows": tuning.RUN_ROWS,
        "outputs": source,
        "deltas": scratch.take((tuning.RUN_ROWS if learning else PACK) * gate_row),
        "state_gradient": scratch.take(learning * PACK * state_row),
        "memory_gradient": scratch.take(learning * PACK * state_row),
        "own_upstream": gradients(state_row) if both else between[0],
        "own_downstream": gradients(max(first_row, code_row), both),
        "codes": codes,
        "upstream": upstream,
        "scores": scratch.take((PACK if layout.pooling else capacity) * read_out["row"]),
    }
    sizes = {"tape_size": tape.size, "scratch_size": scratch.size}
    return Plan(
        recurrence.encode(header | sizes, layers), tape.size, scratch.size, sum(sizes.values())
    )
