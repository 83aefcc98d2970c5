"""The sizes of a recurrent network's buffers, and its weights to and from PyTorch's layout.

`_kernels/neural/packs.pxd` describes what lies where. Nothing here depends on the instruction set.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from untaught._kernels.neural import recurrence
from untaught.backend._arrays import aligned_zeros
from untaught.backend._checks import check_memory

GATES = {"elman": 1, "gru": 3, "lstm": 4}  # in the order of the kernels' `Cell`
LINE = 16  # every row is a multiple of this many values: whole vectors, whole cache lines
PACK = 16  # the most sequences that go through time together
RUN_ROWS = 128  # of deltas in one weight gradient: deep enough for the tile, and still in cache
SMALL_MATRIX = 2000  # values that NumPy transposes in the time that it takes to call a kernel
GATE_COST = 16  # multiply-adds that take as long as one activation


def _transpose(matrix: np.ndarray, out: np.ndarray) -> None:
    if matrix.size < SMALL_MATRIX:
        out[:] = matrix.T
    else:
        recurrence.transpose(matrix, out)


def padded(size: int) -> int:
    return -(-size // LINE) * LINE


def stride(size: int) -> int:
    """A padded row. Rows a large power of two apart would compete for the same cache sets."""
    return padded(size) + (LINE if padded(size) % (8 * LINE) == 0 else 0)


def pack_size(n_sequences: int) -> int:
    """Sequences in a pack: fewer than `PACK` when that leaves work for a second thread."""
    return min(PACK, max(4, -(-n_sequences // 2)), n_sequences)


def even_table(n_sequences: int, n_steps: int) -> np.ndarray:
    """The kernels' `sequences`, for ones of equal length: rows of numbers, starts and lengths."""
    numbers = np.arange(n_sequences)
    return np.array([numbers, numbers * n_steps, np.full(n_sequences, n_steps)], np.int64)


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

    def plan(self, capacity: int, learning: bool) -> dict[str, int]:
        """The kernels' `Plan`, for a tape of `capacity` rows."""
        return _plan(self, capacity, learning)

    def zeros(self, dtype: DTypeLike) -> np.ndarray:
        check_memory(self.n_weights * np.dtype(dtype).itemsize, "The network's weights")
        return aligned_zeros((self.n_weights,), dtype)

    def matrices(self, flat: np.ndarray) -> Iterator[np.ndarray]:
        """Views of the matrices, whose rows are the biases and then one for each input."""
        shapes = [(1 + self.n_inputs, stride(self.width))]
        shapes += [(1 + self.n_hidden, stride(self.width))] * (2 * self.n_layers - 1)
        shapes += [(1 + self.n_hidden, stride(self.n_outputs))] if self.n_outputs else []
        for n_rows, row in shapes:
            yield flat[: n_rows * row].reshape(n_rows, row)
            flat = flat[n_rows * row :]

    def transposes(self, flat: np.ndarray) -> np.ndarray:
        """The layers' matrices, transposed and without their biases."""
        result, at = aligned_zeros((self.n_transposed,), flat.dtype), 0
        for matrix in self.matrices(flat):
            n_inputs = len(matrix) - 1
            block = result[at : at + self.width * stride(n_inputs)].reshape(self.width, -1)
            _transpose(matrix[1:, : self.width], block[:, :n_inputs])
            at += block.size
        return result

    def _gates(self, flat: np.ndarray) -> Iterator[tuple[str, str, list[np.ndarray]]]:
        """Each matrix's two names in PyTorch, and views of its gates in PyTorch's order."""
        for m, matrix in enumerate(self.matrices(flat)):
            if m == 2 * self.n_layers:
                yield "weight_out", "bias_out", [matrix[:, : self.n_outputs]]
                return
            starts = range(0, self.width, padded(self.n_hidden))
            gates = [matrix[:, start : start + self.n_hidden] for start in starts]
            if self.cell == "gru" and m % 2 == 0:
                gates.append(gates.pop(0))  # stored as n, r, z
            suffix = f"{'hh' if m % 2 else 'ih'}_l{m // 2}"
            yield f"weight_{suffix}", f"bias_{suffix}", gates

    def pack(self, weights: Mapping[str, np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """Flat weights from named ones. Absent biases are zero."""
        flat = self.zeros(dtype)
        for weight, bias, gates in self._gates(flat):
            for number, gate in enumerate(gates):
                units = slice(number * gate.shape[1], (number + 1) * gate.shape[1])
                _transpose(np.ascontiguousarray(weights[weight][units], dtype), gate[1:])
                if bias in weights:
                    gate[0] = weights[bias][units]
        return flat

    def unpack(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        named = {}
        for weight, bias, gates in self._gates(flat):
            n_inputs, n_units = len(gates[0]) - 1, gates[0].shape[1]
            named[weight] = np.empty((len(gates) * n_units, n_inputs), flat.dtype)
            named[bias] = np.concatenate([gate[0] for gate in gates])
            for number, gate in enumerate(gates):
                _transpose(gate[1:], named[weight][number * n_units : (number + 1) * n_units])
        return named


@lru_cache
def _plan(layout: Layout, capacity: int, learning: bool) -> dict[str, int]:
    lstm, unit = layout.cell == "lstm", padded(layout.n_hidden)
    input_row, state_row = stride(layout.n_inputs), stride(layout.n_hidden)
    gate_row = stride(unit if layout.cell == "elman" else 4 * unit)
    output_row = stride(layout.n_outputs) if layout.n_outputs else input_row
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
        "scores": capacity * output_row,  # without a read-out: the gradient of the inputs
    }.items():
        plan[name], at = at, at + size
    return plan | {"scratch_size": at}
