"""Recurrent networks that map sequences to values, to sequences and to classes."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from untaught._base.estimator import TableEstimator, fresh_fit
from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import warn
from untaught._checks.parameters import check_choice, check_integer
from untaught._tables.alignment import check_row_order
from untaught._tables.frames import column_names
from untaught._tables.units import Units
from untaught.neural._training import split
from untaught.neural.recurrent._targets import encode_labels, read_labels, read_values, read_weights
from untaught.neural.recurrent.base import RecurrentModel
from untaught.neural.recurrent.sequences import Sequences, read_sequences
from untaught.neural.recurrent.stack import saved_stack, saved_units
from untaught.storage.fields import (
    FLAG,
    SIZE,
    TEXT,
    Field,
    Known,
    Labels,
    List,
    as_tuple,
    choice,
    whole,
)
from untaught.storage.schema import TABLE, TRAINING, D, Schema, note_epochs

FEWEST_HELD_OUT = 20  # targets: the loss on fewer is too noisy to stop by
FEWEST_TO_SPLIT = 24  # sequences


class SequenceModel(RecurrentModel, TableEstimator):
    """A model of many sequences, with targets for each whole one or for each step."""

    def __init__(
        self,
        *,
        cell: str = "gru",
        hidden_size: int = 32,
        n_layers: int = 1,
        max_epochs: int | str = "auto",
        batch_size: int = 32,
        learning_rate: float = 0.005,
        weight_decay: float = 0.01,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        truncation: int = 500,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.cell = cell
        self.hidden_size = hidden_size
        self.n_layers = n_layers
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.truncation = truncation
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    @property
    def weights_(self) -> dict[str, np.ndarray]:
        """A copy of the weights by PyTorch's names, with `weight_out` and `bias_out`."""
        self._check_fitted()
        return self._stack_.layout.named(self._stack_.weights)

    def _read_inputs(self, X: Any, y: Any) -> Sequences:
        check_row_order(y, "y", X, "X")
        data = read_sequences(X, "X")
        data.check_finite("X")
        self._note_columns(data.named, data.rows.shape[1])
        self._longest_, self._step_names_ = data.longest, _step_names(X)
        if data.longest == 1:
            _warn_of_single_steps()
        return data

    def _learn(
        self, data: Sequences, targets: np.ndarray, every_step: bool, n_classes: int = 0
    ) -> None:
        rng = as_generator(self.random_state)
        truncation = check_integer("truncation", self.truncation)
        self._every_step_, self._scaler_ = every_step, Units.of(data.rows)
        data.rows = self._scaler_.standardize(data.rows)
        if every_step:
            data = data.windows(truncation)
        self._stack_, history = self._train(
            data,
            targets,
            self._split(len(data), targets, n_classes > 0 and not every_step, rng),
            rng,
            truncation=truncation,
            every_step=every_step,
            n_classes=n_classes,
        )
        self._note_history(history)

    def _split(
        self, n_examples: int, targets: np.ndarray, by_class: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        share = max(self._held_share(), 1 / n_examples)
        stopping = check_choice("early_stopping", self.early_stopping, ["auto", True, False])
        if stopping == "auto":
            stopping = n_examples >= FEWEST_TO_SPLIT
            share = max(share, min(FEWEST_HELD_OUT / len(targets), 0.25))
        if not stopping:
            return np.arange(n_examples), np.arange(0)
        return split(n_examples, share, rng, targets[:, 0] if by_class else None)

    def _scores(self, X: Any) -> tuple[np.ndarray, Sequences]:
        """The network's standardised outputs, and the sequences."""
        self._check_fitted()
        data = read_sequences(X, "X")
        self._match_names(data.rows if data.named is None else data.named)
        if data.rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The sequences of X have {data.rows.shape[1]} feature(s), but the model is "
                f"expecting {self.n_features_in_}. For one sequence of shape (steps, features), "
                "pass [X]."
            )
        if (
            self._step_names_
            and (names := _step_names(X)) != self._step_names_
            and sorted(names) == sorted(self._step_names_)
        ):
            raise ValueError(
                "The columns of X are its steps, but the fit had them in another order."
            )
        if data.longest == 1 < self._longest_ and len(data) > 1:
            _warn_of_single_steps()
        return self._stack_.predict(data, self._every_step_, self._scaler_), data

    def _arrange(self, results: np.ndarray, data: Sequences) -> Any:
        return data.arrange(results) if self._every_step_ else results


def _step_names(X: Any) -> list[str]:
    """The columns of a table whose rows are sequences of one feature."""
    return [str(name) for name in column_names(X) or []]


def _warn_of_single_steps() -> None:
    warn(
        "Every sequence in X has length 1, so nothing recurs. Steps go along the second axis: one "
        "sequence has the shape (1, steps, features). To continue a series, use RNNForecaster."
    )


def _schema(targets: dict[str, Field], n_outputs: Callable[[Known], int]) -> Schema:
    fields = {
        **TABLE,
        "_longest_": whole(1),
        "_step_names_": List(TEXT),
        "_every_step_": FLAG,
        "_scaler_": saved_units(D),
        **targets,
        "_stack_": saved_stack(lambda known: (known[D], n_outputs(known))),
        **TRAINING,
    }
    return Schema(fields, rebuild=note_epochs)


def _n_targets(known: Known) -> int:
    return math.prod(known["target_shape"])


class RNNRegressor(RegressorMixin, SequenceModel):
    """A recurrent network from sequences to values, or to a value at every step.

    Inputs and targets are standardised internally. Sequences may differ in length.

    Parameters
    ----------
    cell : {"gru", "lstm", "elman"}, default="gru"
    hidden_size : int, default=32
        Units in each layer.
    n_layers : int, default=1
    max_epochs : int or "auto", default="auto"
        "auto" allows about 12,000 steps, in 10 to 1,000 epochs.
    batch_size : int, default=32
    learning_rate : float, default=0.005
        Adam's rate. It holds, then falls to zero over the last 30% of the epochs.
    weight_decay : float, default=0.01
        Decoupled from the gradient, as in AdamW.
    early_stopping : bool or "auto", default="auto"
        Hold some sequences out, stop when their loss no longer falls, and keep the best weights.
        "auto" does so from 24 sequences on, and holds out up to a quarter to get 20 targets.
    validation_fraction : float, default=0.1
    truncation : int, default=500
        The most steps that a gradient goes back, which bounds the memory for long sequences.
    random_state : int, Generator or None, default=None
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one for long fits in a terminal or notebook.

    Attributes
    ----------
    loss_curve_, validation_curve_ : list of float
        The mean squared error of the standardised targets in each epoch.
    n_epochs_, best_epoch_ : int
        The epochs run, and the one whose weights were kept.
    weights_ : dict
        By PyTorch's names, with the read-out as ``weight_out`` and ``bias_out``.
    n_features_in_ : int
        Features at each step.

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import RNNRegressor
    >>> X = np.random.default_rng(0).normal(size=(300, 10))
    >>> model = RNNRegressor(max_epochs=40, random_state=0).fit(X[:250], X[:250].sum(axis=1))
    >>> model.score(X[250:], X[250:].sum(axis=1)) > 0.95
    True
    """

    _saved = _schema(
        {
            "_target_shape_": as_tuple(List(SIZE)).where(lambda s, _: len(s) < 2, "is too long."),
            "_target_dtype_": choice("float32", "float64"),
            "_target_scaler_": saved_units(_n_targets),
        },
        _n_targets,
    )

    @fresh_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_sequences, n_steps, n_features), or list
            Also (n_sequences, n_steps) for one feature, or a list of arrays of any lengths.
        y : array-like or list
            (n_sequences,) or (n_sequences, n_outputs) for whole sequences. For every step,
            (n_sequences, n_steps, n_outputs) or a list with an array for each sequence.
        """
        data = self._read_inputs(X, y)
        values, every_step = read_values(y, data)
        self._target_shape_, self._target_dtype_ = values.shape[1:], values.dtype.name
        values = values.reshape(len(values), -1)
        self._target_scaler_ = Units.of(values)
        self._learn(data, self._target_scaler_.standardize(values), every_step)
        return self

    def _values(self, X: Any) -> tuple[np.ndarray, Sequences]:
        scores, data = self._scores(X)
        values = self._target_scaler_.restore(scores).reshape(-1, *self._target_shape_)
        dtype = np.promote_types(data.rows.dtype, self._target_dtype_)
        return values.astype(dtype, copy=False), data

    def predict(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """Predict targets shaped like the fit's. Per-step results of a list come in a list."""
        return self._arrange(*self._values(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, over all steps where each has a target."""
        predicted, data = self._values(X)
        values, _ = read_values(y, data, self._every_step_)
        weights = read_weights(sample_weight, data, self._every_step_)
        return float(r2_score(values, predicted, sample_weight=weights))


class RNNClassifier(ClassifierMixin, SequenceModel):
    """A recurrent network from sequences to classes, or to a class at every step.

    Inputs are standardised internally. Sequences may differ in length.

    Parameters
    ----------
    cell, hidden_size, n_layers, max_epochs, batch_size, learning_rate, weight_decay
        As for `RNNRegressor`.
    early_stopping, validation_fraction, truncation, random_state, verbose
        Likewise. Each class is held out in proportion.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    loss_curve_, validation_curve_ : list of float
        The mean cross-entropy in each epoch.
    n_epochs_, best_epoch_, weights_, n_features_in_
        As for `RNNRegressor`.

    Examples
    --------
    >>> from untaught import RNNClassifier
    >>> X = [[1, 2, 3], [2, 3, 5, 6], [0, 2], [3, 2, 1], [6, 4, 3, 1], [2, 0]]
    >>> y = ["up", "up", "up", "down", "down", "down"]
    >>> RNNClassifier(random_state=0).fit(X, y).predict([[1, 2, 4, 5], [5, 3, 1]]).tolist()
    ['up', 'down']
    """

    _saved = _schema(
        {"classes_": Labels().where(lambda classes, _: len(classes) > 1, "there are too few.")},
        lambda known: len(known["classes"]),
    )

    @fresh_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_sequences, n_steps, n_features), or list
            Also (n_sequences, n_steps) for one feature, or a list of arrays of any lengths.
        y : array-like of shape (n_sequences,), or list
            Labels of any type. For a label at every step, (n_sequences, n_steps) or a list with an
            array for each sequence.
        """
        data = self._read_inputs(X, y)
        labels, every_step = read_labels(y, data)
        self.classes_, codes = encode_labels(labels)
        self._learn(data, codes.astype(np.float32)[:, None], every_step, len(self.classes_))
        return self

    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """The probability of each of `classes_`, along the last axis."""
        scores, data = self._scores(X)
        return self._arrange(softmax(scores.astype(data.rows.dtype, copy=False), axis=1), data)

    def predict_log_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """The logarithms of `predict_proba`, which stay finite where that underflows."""
        scores, data = self._scores(X)
        return self._arrange(log_softmax(scores.astype(data.rows.dtype, copy=False), axis=1), data)

    def predict(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """The most probable class."""
        scores, data = self._scores(X)
        return self._arrange(self.classes_[scores.argmax(axis=1)], data)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right labels, over all steps where each has one."""
        scores, data = self._scores(X)
        labels, _ = read_labels(y, data, self._every_step_)
        weights = read_weights(sample_weight, data, self._every_step_)
        return float(np.average(self.classes_[scores.argmax(axis=1)] == labels, weights=weights))
