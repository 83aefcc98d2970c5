"""Recurrent layers, forwards and backwards, with PyTorch's weights and equations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_choice
from untaught._kernels.neural import recurrence
from untaught._runtime import tuning
from untaught._tables.arrays import aligned_empty, as_floats, check_finite
from untaught.neural.recurrent.layout import GATES, LINE, Layout, even_table


@dataclass(frozen=True, eq=False, repr=False)
class Tape:
    """What `rnn_backward` needs of a forward pass. It shares no memory with the arguments.

    Attributes
    ----------
    final_state : ndarray of shape (n_layers, batch, hidden), or an LSTM's pair (h, c) of them
        The state after each sequence's own last step.
    """

    final_state: np.ndarray | tuple[np.ndarray, np.ndarray]
    _layout: Layout
    _names: tuple[str, ...]
    _weights: np.ndarray
    _sequences: np.ndarray  # rows: their numbers, longest first; their starts; their lengths
    _n_steps: int
    _packs: np.ndarray

    def __repr__(self) -> str:
        return f"<Tape of {self._sequences.shape[1]} sequences through {self._layout}>"


def rnn_forward(
    cell: str, weights: Mapping[str, Any], X: Any, lengths: Any = None, initial_state: Any = None
) -> tuple[np.ndarray, Tape]:
    """Run stacked recurrent layers over a batch of sequences.

    Parameters
    ----------
    cell : {"elman", "gru", "lstm"}
    weights : mapping
        ``weight_ih_l0``, ``weight_hh_l0``, ``bias_ih_l0``, ``bias_hh_l0`` and so on for each layer,
        as in the ``state_dict`` of PyTorch's ``RNN``, ``GRU`` or ``LSTM``. Biases may be absent.
    X : array-like of shape (batch, time, features)
        Its type, float32 or else float64, is that of the whole computation.
    lengths : array-like of int of shape (batch,), optional
        The steps that each sequence has. What lies past them is never read.
    initial_state : array-like of shape (n_layers, batch, hidden), optional
        For an LSTM, a pair (h, c) of them. Zeros by default.

    Returns
    -------
    outputs : ndarray of shape (batch, time, hidden)
        The last layer's states; zero past a sequence's length.
    tape : Tape
        For `rnn_backward`. Its ``final_state`` can be the next call's `initial_state`.

    Examples
    --------
    >>> from untaught import backend
    >>> weights = {"weight_ih_l0": [[1.0]], "weight_hh_l0": [[0.5]]}
    >>> outputs, tape = backend.rnn_forward("elman", weights, [[[1.0], [0.0]]])
    >>> outputs.round(4).ravel()
    array([0.7616, 0.3634])
    """
    X = as_floats(X, "X")
    if X.ndim != 3 or X.size == 0:
        raise ValueError(f"X must be a non-empty array (batch, time, features), not {X.shape}.")
    n_sequences, n_steps, n_inputs = X.shape
    layout, flat = _read_weights(check_choice("cell", cell, GATES), weights, n_inputs, X.dtype)
    sequences = _read_lengths(lengths, n_sequences, n_steps)
    _check_steps(X, "X", sequences[2])
    states = _read_state(initial_state, layout, n_sequences, X.dtype)

    size = layout.pack_size(n_sequences)
    plan, n_packs = layout.plan(size * n_steps, learning=False), -(-n_sequences // size)
    check_memory(n_packs * plan["tape_size"] * X.itemsize, "The tape of this batch")
    packs = aligned_empty((n_packs, plan["tape_size"]), X.dtype)
    outputs = _for_steps(sequences, n_steps, layout.n_hidden, X.dtype)
    n_threads, team_size = layout.teams(n_packs, size, n_sequences * n_steps * layout.step_work)
    scratches = np.empty((n_threads, plan["scratch_size"] + LINE), X.dtype)
    recurrence.forward(
        plan, flat, X.ravel(), sequences, size, states, outputs.ravel(), packs, scratches, team_size
    )
    if not _all_finite(states):  # a NaN at any step reaches the last
        raise ValueError(f"The products of X and the weights overflow {X.dtype}: scale them down.")
    h, c = states[: layout.n_layers], states[layout.n_layers :]
    final = (h, c) if layout.cell == "lstm" else h
    return outputs, Tape(final, layout, tuple(weights), flat, sequences, n_steps, packs)


def rnn_backward(tape: Tape, grad_outputs: Any) -> dict[str, np.ndarray]:
    """Backpropagate through time.

    Parameters
    ----------
    tape : Tape
        From `rnn_forward`. It is not changed, and can be used again.
    grad_outputs : array-like of shape (batch, time, hidden)
        The gradient of a loss with respect to the outputs. It is not read past a sequence's length.

    Returns
    -------
    dict
        The gradient of each weight under its name, and that of `X` under ``"input"``. Gradients
        that explode past the range of their type come with a ``RuntimeWarning``.

    Examples
    --------
    >>> from untaught import backend
    >>> weights = {"weight_ih_l0": [[1.0]], "weight_hh_l0": [[0.5]]}
    >>> outputs, tape = backend.rnn_forward("elman", weights, [[[1.0], [0.0]]])
    >>> backend.rnn_backward(tape, [[[0.0], [1.0]]])["weight_hh_l0"].round(4)
    array([[0.661]])
    """
    if not isinstance(tape, Tape):
        raise TypeError(f"tape must come from rnn_forward, not be a {type(tape).__name__}.")
    layout, sequences, dtype = tape._layout, tape._sequences, tape._weights.dtype
    n_sequences, n_steps = sequences.shape[1], tape._n_steps
    upstream = _as_shaped(
        grad_outputs, "grad_outputs", (n_sequences, n_steps, layout.n_hidden), dtype
    )
    _check_steps(upstream, "grad_outputs", sequences[2])

    size = layout.pack_size(n_sequences)
    plan = layout.plan(size * n_steps, learning=True)
    n_shards = min(
        len(tape._packs), tuning.MAX_SHARDS // 4, max(1, tuning.SHARD_BYTES // tape._weights.nbytes)
    )
    work = 2 * n_sequences * n_steps * layout.step_work
    n_threads, team_size = layout.teams(n_shards, size, work)
    # In one piece, so that the allocator keeps it for the next call rather than mapping it anew.
    middle = layout.n_transposed + n_shards * layout.n_weights
    memory = aligned_empty((middle + n_threads * (plan["scratch_size"] + LINE),), dtype)
    transposes = memory[: layout.n_transposed]
    shards = memory[layout.n_transposed : middle].reshape(n_shards, -1)
    grad_inputs = _for_steps(sequences, n_steps, layout.n_inputs, dtype)
    layout.transpose(tape._weights, transposes)
    recurrence.backward(
        plan,
        transposes,
        upstream.ravel(),
        sequences,
        size,
        tape._packs,
        grad_inputs.ravel(),
        shards,
        memory[middle:].reshape(n_threads, -1),
        team_size,
    )
    gradients, finite = layout.unpack_sum(shards)
    if not (finite and _all_finite(grad_inputs)):
        warn(f"The gradient overflowed {dtype}.", RuntimeWarning)
    return {name: gradients[name] for name in tape._names} | {"input": grad_inputs}


def _for_steps(sequences: np.ndarray, n_steps: int, size: int, dtype: np.dtype) -> np.ndarray:
    """An array for a kernel to fill, with zeros past the end of each sequence."""
    shortest = sequences[2, sequences[0, -1]]
    return (np.empty if shortest == n_steps else np.zeros)(
        (sequences.shape[1], n_steps, size), dtype
    )


def _all_finite(values: np.ndarray) -> bool:
    try:
        check_finite(values, "values")
    except ValueError:
        return False
    return True


def _as_shaped(data: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    values = as_floats(data, name, dtype)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    return values


def _check_steps(values: np.ndarray, name: str, lengths: np.ndarray) -> None:
    """Padding may hold anything."""
    if not _all_finite(values):
        used = np.arange(values.shape[1]) < lengths[:, None]
        check_finite(np.where(used[:, :, None], values, 0), name)


def _read_weights(
    cell: str, weights: Any, n_inputs: int, dtype: np.dtype
) -> tuple[Layout, np.ndarray]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must map names to arrays, not be a {type(weights).__name__}.")
    n_layers = 1
    while f"weight_ih_l{n_layers}" in weights:
        n_layers += 1
    shape = np.shape(weights.get("weight_hh_l0", ()))
    layout = Layout(cell, n_inputs, max(shape[-1], 1) if shape else 1, n_layers)
    shapes = layout.shapes()
    if weights.keys() != shapes.keys():
        _check_names(weights, layout)
    named = {name: as_floats(value, name, dtype) for name, value in weights.items()}
    for name, values in named.items():
        if values.shape != shapes[name]:
            raise ValueError(
                f"{name} (for {layout.n_hidden} {cell} units on {n_inputs} features) must have "
                f"shape {shapes[name]}, not {values.shape}."
            )
    return layout, layout.pack(named, dtype)


def _check_names(weights: Mapping[str, Any], layout: Layout) -> None:
    shapes = layout.shapes()
    if absent := [name for name in shapes if name.startswith("weight") and name not in weights]:
        raise ValueError(f"weights lacks {', '.join(absent)}.")
    if unknown := [name for name in weights if name not in shapes]:
        raise ValueError(
            f"weights has {unknown}, which {layout.n_layers} one-way layer(s) without projections "
            "lack."
        )


def _read_lengths(lengths: Any, n_sequences: int, n_steps: int) -> np.ndarray:
    table = even_table(n_sequences, n_steps)
    if lengths is None:
        return table
    given = _as_shaped(lengths, "lengths", (n_sequences,), np.dtype(float))
    wrong = ~((given >= 0) & (given <= n_steps) & (given == np.floor(given)))
    if wrong.any():
        raise ValueError(
            f"lengths must be whole numbers from 0 to {n_steps}, but sequence {wrong.argmax()} "
            f"has {given[wrong.argmax()]:g}."
        )
    table[0], table[2] = np.argsort(-given, kind="stable"), given
    return table


def _read_state(state: Any, layout: Layout, n_sequences: int, dtype: np.dtype) -> np.ndarray:
    """A new array of each layer's h, followed in an LSTM by each layer's c."""
    shape = (layout.n_layers, n_sequences, layout.n_hidden)
    n_kinds = 2 if layout.cell == "lstm" else 1
    if state is None:
        return np.zeros((n_kinds * shape[0], *shape[1:]), dtype)
    if n_kinds == 2 and not (isinstance(state, tuple | list) and len(state) == 2):
        raise ValueError(f"An LSTM's initial_state must be a pair (h, c), each of shape {shape}.")
    parts = state if n_kinds == 2 else [state]
    states = np.concatenate([_as_shaped(part, "initial_state", shape, dtype) for part in parts])
    check_finite(states, "initial_state")
    return states
