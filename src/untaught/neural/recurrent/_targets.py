"""Targets of sequences. Their shape says whether they belong to whole sequences or to steps.

The readers return a row for each target, and whether every step has one. Given `expected`, they
refuse the other kind.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from untaught._checks.errors import ParameterError
from untaught._checks.parameters import check_real
from untaught._tables import levels
from untaught._tables.arrays import as_floats, as_weights, check_finite
from untaught._tables.frames import cells_of, column_names
from untaught.neural.recurrent.sequences import (
    Sequences,
    SequencesLike,
    as_items,
    gathered,
    read_sequences,
)


def read_values(
    y: SequencesLike, data: Sequences, expected: bool | None = None
) -> tuple[np.ndarray, bool]:
    """Finite floats of shape (targets,) or (targets, outputs)."""
    items = _per_step_items(y := gathered(y), data)
    if items is not None:
        items = [item if column_names(item) else as_floats(item, "y") for item in items]
        (steps := read_sequences(items, "y").cut(data.lengths)).check_finite("y")
        rows = steps.rows
        return rows[:, 0] if np.ndim(items[0]) == 1 else rows, _checked_kind(True, expected)
    values = as_floats(y, "y")
    every_step = values.ndim == 3 or (values.ndim == 2 and bool(expected))
    _check_shape(values, data, every_step)
    if every_step:
        (steps := read_sequences(values, "y").cut(data.lengths)).check_finite("y")
        values = steps.rows.reshape(-1, *values.shape[2:])
    check_finite(values, "y", column_names(y))
    return values, _checked_kind(every_step, expected)


def read_labels(
    y: SequencesLike, data: Sequences, expected: bool | None = None
) -> tuple[np.ndarray, bool]:
    """Labels of shape (targets,)."""
    items = _per_step_items(y := gathered(y), data)
    if items is None:
        labels = _as_labels(y)
        every_step = labels.ndim == 3 or labels.size != len(labels)
        _refuse_one_hot(labels, data)
        _check_shape(labels, data, every_step)
        if every_step:
            labels = labels[np.arange(labels.shape[1]) < data.lengths[:, None]]
    else:
        parts = [_as_labels(item)[:n] for item, n in zip(items, data.lengths, strict=True)]
        labels, every_step = np.concatenate(parts), True
    if labels.size != (len(data.rows) if every_step else len(data)):
        raise ValueError(f"y must have one label at each step, but its shape is {labels.shape}.")
    return labels.reshape(-1), _checked_kind(every_step, expected)


def read_weights(
    sample_weight: ArrayLike | None, data: Sequences, every_step: bool
) -> np.ndarray | None:
    """A weight for each target, from one for each sequence."""
    weights = as_weights(sample_weight, len(data))
    return np.repeat(weights, data.lengths) if every_step and weights is not None else weights


def relative(weights: np.ndarray | None) -> np.ndarray | None:
    """Weights as the kernel takes them, with a mean of 1."""
    return None if weights is None else (weights / weights.mean()).astype(np.float32)


def class_weights(
    given: object, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """The weight of each class, from the parameter `class_weight`."""
    if isinstance(given, str) and given == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        return 1 / np.where(totals > 0, totals, np.inf)
    if not isinstance(given, Mapping) or not set(given) <= set(classes.tolist()):
        raise ParameterError(
            f'class_weight must be None, "balanced" or weights by class, not {given!r}. The '
            f"classes are {classes.tolist()}."
        )
    found = [check_real("class_weight", given.get(c, 1), at_least=0) for c in classes.tolist()]
    if not np.take(found, codes).any():
        raise ParameterError("class_weight must be positive for some class of y.")
    return np.array(found)


def known_labels(labels: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `encode_labels`, for classes that are settled."""
    codes, found = levels.read_labels(labels, "y")
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    if new := [label for label in found if label not in numbers]:
        raise ValueError(f"With warm_start, y must have no new classes, but it has {new[:5]}.")
    return classes, np.array([numbers[label] for label in found])[codes]


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the number of each label's."""
    codes, found = levels.read_labels(labels, "y")
    distinct = np.empty(len(found), labels.dtype)
    distinct[codes] = labels
    try:
        classes, ranks = np.unique(distinct, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"The labels in y must be of one type: {error}") from None
    if len(classes) < 2:
        raise ValueError(f"y must have at least two classes, but every label is {labels[0]}.")
    if (
        classes.dtype.kind == "f"
        and (classes != np.floor(classes)).any()
        and len(classes) > max(20, len(labels) / 2)
    ):
        raise ValueError("y is continuous, not a set of classes: use RNNRegressor.")
    return classes, ranks[codes]


def _as_labels(y: SequencesLike) -> np.ndarray:
    if np.ma.is_masked(y):
        return cells_of(y)
    labels = np.asarray(y)
    if labels.dtype.kind in "Uf" and not hasattr(y, "dtype"):
        cells = np.array(y, object)  # NumPy turns a NaN among text into "nan", and rounds huge ints
        return labels if (labels.astype(object) == cells).all() else cells
    return labels


def _refuse_one_hot(labels: np.ndarray, data: Sequences) -> None:
    if labels.ndim != 2 or labels.shape[1] == 1 or data.fits(labels.shape[1]).all():
        return
    if labels.dtype.kind in "biuf" and np.isin(labels, [0, 1]).all() and (labels.sum(1) == 1).all():
        raise ValueError("y has a column for each class. Pass the labels: y.argmax(axis=1).")


def _per_step_items(y: SequencesLike, data: Sequences) -> list[Any] | None:
    """y's arrays, if it has one for each sequence and as long as it."""
    if y is None:
        raise ValueError("This model requires y to be passed, but the target y is None.")
    items = as_items(y)
    if items is None or any(isinstance(item, str) for item in items[:1]):
        return None
    _check_count(len(items), data)
    lengths = np.array([len(item) for item in items])
    differs = ~data.fits(lengths)
    if not differs.any():
        return items
    if (lengths == lengths[0]).all() and np.ndim(items[0]) == 1:
        return None  # rows of outputs
    e = differs.argmax()
    raise ValueError(f"Sequence {e} has {data.lengths[e]} steps in X, but {lengths[e]} in y.")


def _check_count(n_targets: int, data: Sequences) -> None:
    if n_targets != len(data):
        raise ValueError(f"X has {len(data)} sequences, but y has targets for {n_targets}.")


def _check_shape(y: np.ndarray, data: Sequences, every_step: bool) -> None:
    if not 1 <= y.ndim <= 3 or y.size == 0:
        raise ValueError(f"y must have 1 to 3 dimensions and not be empty, but it is {y.shape}.")
    _check_count(len(y), data)
    if every_step and (differs := ~data.fits(y.shape[1])).any():
        e = differs.argmax()
        raise ValueError(
            f"y of shape {y.shape} gives {y.shape[1]} steps to each sequence, but sequence {e} of "
            f"X has {data.lengths[e]}."
        )


def _checked_kind(every_step: bool, expected: bool | None) -> bool:
    if expected not in (None, every_step):
        kind = "each step" if expected else "each whole sequence"
        raise ValueError(f"y must have a target for {kind}, as it had in the fit.")
    return every_step
