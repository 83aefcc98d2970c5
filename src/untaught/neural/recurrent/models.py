"""Recurrent networks that map sequences to values, to sequences and to classes."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState
from untaught._tables.units import Units
from untaught.neural.recurrent._docstrings import documented
from untaught.neural.recurrent._saved import schema
from untaught.neural.recurrent._sequence_model import SequenceModel
from untaught.neural.recurrent._targets import (
    class_weights,
    encode_labels,
    known_labels,
    read_labels,
    read_values,
    read_weights,
    relative,
)
from untaught.neural.recurrent._tokens import Categorical
from untaught.neural.recurrent.sequences import Sequences, SequencesLike
from untaught.neural.recurrent.stack import Loss, saved_units
from untaught.storage.fields import SIZE, Known, Labels, List, as_tuple, choice

Results = np.ndarray | list[np.ndarray]


def _n_targets(known: Known) -> int:
    return math.prod(known["target_shape"])


@documented
class RNNRegressor(RegressorMixin, SequenceModel):
    """A recurrent network from sequences to values, or to a value at every step.

    Inputs and targets are standardised internally. Sequences may differ in length and hold tokens.

    Parameters
    ----------
    (parameters)

    Attributes
    ----------
    loss_curve_, validation_curve_ : list of float
        The mean squared error of the standardised targets in each epoch.
    (attributes)

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import RNNRegressor
    >>> X = np.random.default_rng(0).normal(size=(300, 10))
    >>> model = RNNRegressor(max_epochs=40, random_state=0).fit(X[:250], X[:250].sum(axis=1))
    >>> model.score(X[250:], X[250:].sum(axis=1)) > 0.95
    True
    """

    _saved = schema(
        {
            "_target_shape_": as_tuple(List(SIZE)).where(lambda s, _: len(s) < 2, "is too long."),
            "_target_dtype_": choice("float32", "float64"),
            "_target_scaler_": saved_units(_n_targets),
        },
        _n_targets,
    )

    _read_targets = staticmethod(read_values)

    def _loss(self, y: np.ndarray, weights: np.ndarray | None, warm: bool) -> tuple[Loss, int]:
        values = y.reshape(len(y), -1)
        if not warm:
            self._target_shape_, self._target_dtype_ = y.shape[1:], y.dtype.name
            self._target_scaler_ = Units.of(values)
        elif values.shape[1] != self._target_scaler_.size:
            raise ValueError(
                f"With warm_start, y must keep its {self._target_scaler_.size} outputs."
            )
        targets = self._target_scaler_.standardize(values)
        return Loss("squared error", targets, relative(weights)), values.shape[1]

    def _values(self, X: SequencesLike) -> tuple[np.ndarray, Sequences]:
        self._check_fitted()
        values, data = self._run(X, self._target_scaler_, self._target_dtype_)
        return values if self._target_shape_ else values[:, 0], data

    def predict(self, X: SequencesLike) -> Results:
        """Predict targets shaped like the fit's. Per-step results of a list come in a list.

        Parameters
        ----------
        X : array-like or list
            Sequences, as for `fit`.
        """
        return self._arrange(*self._values(X))

    def score(
        self, X: SequencesLike, y: SequencesLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """R² of the predictions, over all steps where each has a target.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        """
        predicted, data = self._values(X)
        values, _ = read_values(y, data, self._every_step_)
        weights = read_weights(sample_weight, data, self._every_step_)
        return float(r2_score(values, predicted, sample_weight=weights))


@documented
class RNNClassifier(ClassifierMixin, SequenceModel):
    """A recurrent network from sequences to classes, or to a class at every step.

    Inputs are standardised internally. Sequences may differ in length and hold tokens.

    Parameters
    ----------
    (parameters)
    class_weight : dict, "balanced" or None, default=None
        A weight for each class that it names. "balanced" gives every class the same total.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    loss_curve_, validation_curve_ : list of float
        The mean cross-entropy in each epoch.
    (attributes)

    Examples
    --------
    >>> from untaught import RNNClassifier
    >>> X = [[1, 2, 3], [2, 3, 5, 6], [0, 2], [3, 2, 1], [6, 4, 3, 1], [2, 0]]
    >>> y = ["up", "up", "up", "down", "down", "down"]
    >>> RNNClassifier(random_state=0).fit(X, y).predict([[1, 2, 4, 5], [5, 3, 1]]).tolist()
    ['up', 'down']
    """

    _saved = schema(
        {"classes_": Labels().where(lambda classes, _: len(classes) > 1, "there are too few.")},
        lambda known: len(known["classes"]),
    )
    classes_: np.ndarray
    _read_targets = staticmethod(read_labels)

    def __init__(
        self,
        *,
        cell: str = "gru",
        hidden_size: int = 32,
        n_layers: int = 1,
        bidirectional: bool | str = "auto",
        points_per_step: int | str = "auto",
        pooling: str = "last",
        n_networks: int | str = "auto",
        categorical: Categorical = None,
        embedding_size: int = 32,
        max_epochs: int | str = "auto",
        batch_size: int = 32,
        learning_rate: float = 0.005,
        weight_decay: float = 0.01,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        truncation: int = 500,
        class_weight: Mapping[Hashable, float] | str | None = None,
        warm_start: bool = False,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        super().__init__(
            cell=cell,
            hidden_size=hidden_size,
            n_layers=n_layers,
            bidirectional=bidirectional,
            points_per_step=points_per_step,
            pooling=pooling,
            n_networks=n_networks,
            categorical=categorical,
            embedding_size=embedding_size,
            max_epochs=max_epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            truncation=truncation,
            warm_start=warm_start,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _loss(self, y: np.ndarray, weights: np.ndarray | None, warm: bool) -> tuple[Loss, int]:
        self.classes_, codes = known_labels(y, self.classes_) if warm else encode_labels(y)
        if self.class_weight is not None:
            by_class = class_weights(self.class_weight, self.classes_, codes, weights)
            weights = by_class[codes] * (1 if weights is None else weights)
        targets = codes.astype(np.float32)[:, None]
        return Loss("cross-entropy", targets, relative(weights)), len(self.classes_)

    def _scores(self, X: SequencesLike) -> tuple[np.ndarray, Sequences]:
        self._check_fitted()
        return self._run(X)

    def predict_proba(self, X: SequencesLike) -> Results:
        """The probability of each of `classes_`, along the last axis.

        Parameters
        ----------
        X : array-like or list
            Sequences, as for `fit`.
        """
        scores, data = self._scores(X)
        return self._arrange(softmax(scores, axis=1), data)

    def predict_log_proba(self, X: SequencesLike) -> Results:
        """The logarithms of `predict_proba`, which stay finite where that underflows.

        Parameters
        ----------
        X : array-like or list
            Sequences, as for `fit`.
        """
        scores, data = self._scores(X)
        return self._arrange(log_softmax(scores, axis=1), data)

    def predict(self, X: SequencesLike) -> Results:
        """The most probable class.

        Parameters
        ----------
        X : array-like or list
            Sequences, as for `fit`.
        """
        scores, data = self._scores(X)
        return self._arrange(self.classes_[scores.argmax(axis=1)], data)

    def score(
        self, X: SequencesLike, y: SequencesLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of right labels, over all steps where each has one.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        """
        scores, data = self._scores(X)
        labels, _ = read_labels(y, data, self._every_step_)
        weights = read_weights(sample_weight, data, self._every_step_)
        return float(np.average(self.classes_[scores.argmax(axis=1)] == labels, weights=weights))
