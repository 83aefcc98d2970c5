"""Recurrent layers, forwards and backwards, with PyTorch's weights and equations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from untaught._checks.errors import warn
from untaught._checks.parameters import check_choice
from untaught._tables.arrays import as_floats, check_finite
from untaught.neural.recurrent.layout import GATES, Layout
from untaught.neural.recurrent.sequences import even_table
from untaught.neural.recurrent.tape import Tape


def rnn_forward(
    cell: str,
    weights: Mapping[str, ArrayLike],
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    initial_state: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
) -> tuple[np.ndarray, Tape]:
    """Run stacked recurrent layers over a batch of sequences.

    An Elman cell's activation is tanh, and the batch comes first. Weights cannot show that they
    were trained with ``nonlinearity="relu"``, nor `X` that its time comes first, as it does in
    PyTorch without ``batch_first=True``: either would give wrong numbers, and no error.

    Parameters
    ----------
    cell : {"elman", "gru", "lstm"}
    weights : mapping
        ``weight_ih_l0``, ``weight_hh_l0``, ``bias_ih_l0``, ``bias_hh_l0`` and so on for each layer,
        as in the ``state_dict`` of PyTorch's ``RNN``, ``GRU`` or ``LSTM``. Biases may be absent.
        With ``weight_ih_l0_reverse`` and its like, the layers are bidirectional.
    X : array-like of shape (batch, time, features)
        Its type, float32 or else float64, is that of the whole computation.
    lengths : array-like of int of shape (batch,), optional
        The steps that each sequence has. What lies past them is never read.
    initial_state : array-like of shape (layers × directions, batch, hidden), optional
        For an LSTM, a pair (h, c) of them. Zeros by default.

    Returns
    -------
    outputs : ndarray of shape (batch, time, directions × hidden)
        The last layer's states, the forward ones first; zero past a sequence's length.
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
    layout, named = _read_weights(check_choice("cell", cell, GATES), weights, n_inputs, X.dtype)
    sequences = _read_lengths(lengths, n_sequences, n_steps)
    _check_steps(X, "X", sequences[2])
    states = _read_state(initial_state, layout, n_sequences, X.dtype)
    outputs, tape = Tape.record(layout, named, X, sequences, states)
    if not _all_finite(states):  # a NaN at any step reaches the last
        raise ValueError(f"The products of X and the weights overflow {X.dtype}: scale them down.")
    return outputs, tape


def rnn_backward(tape: Tape, grad_outputs: ArrayLike) -> dict[str, np.ndarray]:
    """Backpropagate through time.

    Parameters
    ----------
    tape : Tape
        From `rnn_forward`. It is not changed, and can be used again.
    grad_outputs : array-like of shape (batch, time, directions × hidden)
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
    shape = tape.sequences.shape[1], tape.n_steps, tape.layout.n_codes
    upstream = _as_shaped(grad_outputs, "grad_outputs", shape, tape.weights.dtype)
    _check_steps(upstream, "grad_outputs", tape.sequences[2])
    gradients, finite = tape.backward(upstream)
    if not (finite and _all_finite(gradients["input"])):
        warn(f"The gradient overflowed {upstream.dtype}.", RuntimeWarning)
    return gradients


def _all_finite(values: np.ndarray) -> bool:
    try:
        check_finite(values, "values")
    except ValueError:
        return False
    return True


def _as_shaped(data: ArrayLike, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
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
    cell: str, weights: Mapping[str, ArrayLike], n_inputs: int, dtype: np.dtype
) -> tuple[Layout, dict[str, np.ndarray]]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must map names to arrays, not be a {type(weights).__name__}.")
    n_layers = 1
    while f"weight_ih_l{n_layers}" in weights:
        n_layers += 1
    shape = np.shape(weights.get("weight_hh_l0", ()))
    n_hidden, n_directions = (
        max(shape[-1], 1) if shape else 1,
        1 + ("weight_ih_l0_reverse" in weights),
    )
    layout = Layout(cell, n_inputs, n_hidden, n_layers, n_directions=n_directions)
    shapes = layout.table.shapes
    if weights.keys() != shapes.keys():
        _check_names(weights, layout)
    named = {name: as_floats(value, name, dtype) for name, value in weights.items()}
    for name, values in named.items():
        if values.shape != shapes[name]:
            raise ValueError(
                f"{name} (for {layout.n_hidden} {cell} units on {n_inputs} features) must have "
                f"shape {shapes[name]}, not {values.shape}."
            )
    return layout, named


def _check_names(weights: Mapping[str, ArrayLike], layout: Layout) -> None:
    shapes = layout.table.shapes
    if absent := [name for name in shapes if name.startswith("weight") and name not in weights]:
        raise ValueError(f"weights lacks {', '.join(absent)}.")
    if unknown := [name for name in weights if name not in shapes]:
        raise ValueError(
            f"weights has {unknown}, which {layout.n_layers} layer(s) without projections lack."
        )


def _read_lengths(lengths: ArrayLike | None, n_sequences: int, n_steps: int) -> np.ndarray:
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
    shape = (layout.n_layers * layout.n_directions, n_sequences, layout.n_hidden)
    n_kinds = 2 if layout.cell == "lstm" else 1
    if state is None:
        return np.zeros((n_kinds * shape[0], *shape[1:]), dtype)
    if n_kinds == 2 and not (isinstance(state, tuple | list) and len(state) == 2):
        raise ValueError(f"An LSTM's initial_state must be a pair (h, c), each of shape {shape}.")
    parts = state if n_kinds == 2 else [state]
    states = np.concatenate([_as_shaped(part, "initial_state", shape, dtype) for part in parts])
    check_finite(states, "initial_state")
    return states
