"""A pass through recurrent layers that keeps every step, and the pass back over those steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.neural import recurrence
from untaught._runtime import tuning
from untaught._runtime.scratch import WIDEST_VECTOR, aligned_empty
from untaught.neural.recurrent.layout import Layout


@dataclass(frozen=True, eq=False, repr=False)
class Tape:
    """What `rnn_backward` needs of a forward pass. It shares no memory with the arguments.

    Attributes
    ----------
    final_state : ndarray of shape (layers × directions, batch, hidden), or a pair of them
        The state after each sequence's own last step, or in reverse its first. An LSTM has (h, c).
    """

    final_state: np.ndarray | tuple[np.ndarray, np.ndarray]
    layout: Layout
    names: tuple[str, ...]  # of the weights that were given
    weights: np.ndarray
    sequences: np.ndarray  # rows: their numbers, longest first; their starts; their lengths
    n_steps: int
    packs: np.ndarray

    def __repr__(self) -> str:
        return f"<Tape of {self.sequences.shape[1]} sequences through {self.layout}>"

    @classmethod
    def record(
        cls,
        layout: Layout,
        weights: dict[str, np.ndarray],
        X: np.ndarray,
        sequences: np.ndarray,
        states: np.ndarray,
    ) -> tuple[np.ndarray, Self]:
        """The outputs and the tape. The initial `states` are overwritten by the final ones."""
        (n_sequences, n_steps, _), flat = X.shape, layout.flatten(weights, X.dtype)
        size = layout.pack_size(n_sequences)
        plan, n_packs = layout.plan(size * n_steps, learning=False), -(-n_sequences // size)
        check_memory(n_packs * plan.tape_size * X.itemsize, "The tape of this batch")
        packs = aligned_empty((n_packs, plan.tape_size), X.dtype)
        outputs = _for_steps(sequences, n_steps, layout.n_codes, X.dtype)
        work = n_sequences * n_steps * layout.table.step_work
        n_threads, team_size = layout.teams(n_packs, size, work)
        scratches = np.empty((n_threads, plan.scratch_size + WIDEST_VECTOR), X.dtype)
        buffers = states, outputs.ravel(), packs, scratches
        recurrence.forward(plan.encoded, flat, X.ravel(), sequences, size, *buffers, team_size)
        half = len(states) // 2
        final = (states[:half], states[half:]) if layout.cell == "lstm" else states
        return outputs, cls(final, layout, tuple(weights), flat, sequences, n_steps, packs)

    def backward(self, upstream: np.ndarray) -> tuple[dict[str, np.ndarray], bool]:
        """The gradients by name, and whether those of the weights are finite."""
        layout, table, n_sequences = self.layout, self.layout.table, len(upstream)
        size = layout.pack_size(n_sequences)
        plan = layout.plan(size * self.n_steps, learning=True)
        most = min(tuning.MAX_SHARDS // 4, max(1, tuning.SHARD_BYTES // self.weights.nbytes))
        n_shards = min(len(self.packs), most)
        work = 2 * n_sequences * self.n_steps * table.step_work
        n_threads, team_size = layout.teams(n_shards, size, work)
        # In one piece, so that the allocator keeps it for the next call.
        middle = table.n_transposed + n_shards * table.n_weights
        total = middle + n_threads * (plan.scratch_size + WIDEST_VECTOR)
        memory = aligned_empty((total,), upstream.dtype)
        transposes = memory[: table.n_transposed]
        shards = memory[table.n_transposed : middle].reshape(n_shards, -1)
        grad_inputs = _for_steps(self.sequences, self.n_steps, layout.n_inputs, upstream.dtype)
        layout.transpose(self.weights, transposes)
        given = transposes, upstream.ravel(), self.sequences, size, self.packs
        buffers = grad_inputs.ravel(), shards, memory[middle:].reshape(n_threads, -1)
        recurrence.backward(plan.encoded, *given, *buffers, team_size)
        gradients, finite = layout.named_sum(shards)
        return {name: gradients[name] for name in self.names} | {"input": grad_inputs}, finite


def _for_steps(sequences: np.ndarray, n_steps: int, size: int, dtype: np.dtype) -> np.ndarray:
    """An array for a kernel to fill, with zeros past the end of each sequence."""
    make = np.empty if sequences[2, sequences[0, -1]] == n_steps else np.zeros
    return make((sequences.shape[1], n_steps, size), dtype)
