"""What the regressor and the classifier of sequences share: their inputs, shape and training."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from untaught._base.estimator import TableEstimator, continued_fit, fresh_fit
from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import ParameterError, warn
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer, is_auto
from untaught._tables.alignment import check_row_order
from untaught._tables.frames import column_names
from untaught._tables.units import Units
from untaught.neural._training import split
from untaught.neural.recurrent._targets import read_weights
from untaught.neural.recurrent._tokens import Categorical, Vocabulary
from untaught.neural.recurrent.base import RecurrentModel, Split
from untaught.neural.recurrent.layout import POOLINGS, Layout
from untaught.neural.recurrent.sequences import Sequences, SequencesLike, gathered, read_sequences
from untaught.neural.recurrent.stack import Loss, NotFiniteError, Stack

FEWEST_HELD_OUT = 20  # targets: the loss on fewer is too noisy to stop by
FEWEST_TO_SPLIT = 24  # sequences
# Few sequences cannot teach a long memory, so long ones are cut down to about so many steps.
FEWEST_STEPS, SEQUENCES_PER_STEP, WIDEST_STEP = 16, 8, 256  # the last in values
LEAST_CORRELATION = 0.2  # between neighbouring points, in some feature
# On a small set of them, the mean of several brief fits is better than one long fit.
FEW_SEQUENCES, FEW_VALUES = 500, 2**20
ENSEMBLE, ENSEMBLE_STEPS, N_WARPS = 8, 1000, 7


class SequenceModel(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, RecurrentModel, TableEstimator
):
    """A model of many sequences, with targets for each whole one or for each step."""

    points_per_step_: int
    _every_step_: bool
    _scaler_: Units
    _stacks_: list[Stack]
    _vocabulary_: Vocabulary | None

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
        warm_start: bool = False,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.cell = cell
        self.hidden_size = hidden_size
        self.n_layers = n_layers
        self.bidirectional = bidirectional
        self.points_per_step = points_per_step
        self.pooling = pooling
        self.n_networks = n_networks
        self.categorical = categorical
        self.embedding_size = embedding_size
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.truncation = truncation
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    @property
    def weights_(self) -> dict[str, np.ndarray]:
        """A copy of the weights by PyTorch's names."""
        self._check_fitted()
        each = [stack.layout.named(stack.weights) for stack in self._stacks_]
        return each[0] if len(each) == 1 else {k: np.array([w[k] for w in each]) for k in each[0]}

    @property
    def categories_(self) -> list[np.ndarray]:
        """The tokens of each feature that has them."""
        self._check_fitted()
        return [tokens.copy() for tokens in self._vocabulary_.tokens] if self._vocabulary_ else []

    @property
    def _n_features_out(self) -> int:
        return len(self._stacks_) * self._stacks_[0].layout.n_codes

    def fit(
        self, X: SequencesLike, y: SequencesLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_sequences, n_steps, n_features), or list
            Also (n_sequences, n_steps) for one feature, or a list of arrays, DataFrames, lists of
            tokens or strings of any lengths. Steps at the end that are all missing are padding.
        y : array-like or list
            For whole sequences, (n_sequences,), or for a regressor (n_sequences, n_outputs). For
            every step, a list with an array for each sequence, (n_sequences, n_steps, n_outputs),
            or for a classifier (n_sequences, n_steps). Labels may be of any type.
        sample_weight : array-like of shape (n_sequences,), optional
        """
        warm = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        check_row_order(y, "y", X, "X")
        check_row_order(sample_weight, "sample_weight", X, "X")
        on_draft = continued_fit if warm else fresh_fit
        return on_draft(SequenceModel._fit)(self, gathered(X), y, sample_weight, warm)

    def transform(self, X: SequencesLike) -> np.ndarray:
        """Each sequence's code: the pooled states that the result is read from.

        A model with a target at each step gives their mean. Several networks' lie side by side.

        Parameters
        ----------
        X : array-like or list
            Sequences, as for `fit`.
        """
        self._check_fitted()
        return self._run(X, codes=True)[0]

    def _read_targets(
        self, y: SequencesLike, data: Sequences, expected: bool | None
    ) -> tuple[np.ndarray, bool]:
        """A row for each target, and whether every step has one."""
        raise NotImplementedError

    def _loss(self, y: np.ndarray, weights: np.ndarray | None, warm: bool) -> tuple[Loss, int]:
        """What to learn from those targets, and the number of outputs."""
        raise NotImplementedError

    def _fit(
        self, X: SequencesLike, y: SequencesLike, sample_weight: ArrayLike | None, warm: bool
    ) -> Self:
        rng, truncation = (
            as_generator(self.random_state),
            check_integer("truncation", self.truncation),
        )
        if not warm:
            self._vocabulary_ = Vocabulary.of(X, self.categorical)
        data = self._read_sequences(X, first=not warm).checked("X")
        y, every_step = self._read_targets(y, data, self._every_step_ if warm else None)
        weights = read_weights(sample_weight, data, every_step)
        if weights is not None and not weights.all():
            data = data.cut(data.lengths * (weights[data.starts if every_step else ...] > 0))
            y, weights = y[weights > 0], weights[weights > 0]
        loss, n_outputs = self._loss(y, weights, warm)
        if not warm:
            self._every_step_ = every_step
            self._choose_inputs(data)
        points, is_small = self.points_per_step_, len(data) <= FEW_SEQUENCES
        is_small &= points > 1 and data.rows.size <= FEW_VALUES and is_auto(self.max_epochs)
        layout, n_networks = self._choose_layout(n_outputs, ENSEMBLE if is_small else 1, warm)
        if every_step:
            data = data.windows(truncation)
        warp = is_small and loss.kind == "cross-entropy"
        splits = [self._split(len(data), loss, rng, not warp) for _ in range(n_networks)]
        if warp:
            data, loss, splits = _with_warped_copies(data, loss, splits, points)
        data = data.grouped(points)
        data.rows = self._scaler_.standardize(data.rows)
        if warm:
            self._stacks_ = [Stack(layout, stack.weights) for stack in self._stacks_]
        else:
            memory = min(data.longest, truncation)
            self._stacks_ = [Stack.random(layout, memory, rng, silent=False) for _ in splits]
        budget = {"auto_steps": ENSEMBLE_STEPS} if is_small else {}
        self._note_history(
            self._train(self._stacks_, data, loss, splits, rng, truncation, **budget)
        )
        return self

    def _choose_inputs(self, data: Sequences) -> None:
        """Settle how points make steps, and their units."""
        points = auto_or(check_integer, "points_per_step", self.points_per_step, high=data.longest)
        units = Units.of(data.rows)
        if self._every_step_ or self._vocabulary_:
            if points not in (None, 1):
                raise ParameterError("points_per_step must be 1 with tokens or per-step targets.")
        elif points is None and is_auto(self.max_epochs):
            points = _points_per_step(data, units)
        self.points_per_step_ = points = points or 1
        center, scale = np.tile(np.array([units.center, units.scale]), points)
        if self._vocabulary_:
            n_tokens = len(self._vocabulary_.columns)
            center[-n_tokens:], scale[-n_tokens:] = 0, 1
        self._scaler_ = Units(len(center), center, scale)

    def _choose_layout(self, n_outputs: int, usual_count: int, warm: bool) -> tuple[Layout, int]:
        """The networks' layout and their number."""
        grouped, embedding = (
            self.points_per_step_ > 1,
            self._vocabulary_.sizes if self._vocabulary_ else {},
        )
        both = auto_or(check_flag, "bidirectional", self.bidirectional)
        pooling = check_choice("pooling", self.pooling, POOLINGS[1:])
        size = check_integer("embedding_size", self.embedding_size)
        count = auto_or(check_integer, "n_networks", self.n_networks, high=1000)
        layout = self._layout(self._scaler_.size, n_outputs)._replace(
            pooling=None if self._every_step_ else pooling,
            n_directions=1 + (grouped if both is None else both),
            embedding_size=size * bool(embedding),
            **embedding,
        )
        if not warm:
            return layout, count or usual_count
        same_points = is_auto(self.points_per_step) or self.points_per_step == self.points_per_step_
        if (
            layout != self._stacks_[0].layout
            or count not in (None, len(self._stacks_))
            or not same_points
        ):
            raise ParameterError("With warm_start, the networks must keep their number and shape.")
        return layout, len(self._stacks_)

    def _split(
        self, n_examples: int, loss: Loss, rng: np.random.Generator, can_spare: bool
    ) -> Split:
        share = max(self._held_share(), 1 / n_examples)
        stopping = auto_or(check_flag, "early_stopping", self.early_stopping)
        if stopping is None:
            stopping = can_spare and n_examples >= FEWEST_TO_SPLIT
            share = max(share, min(FEWEST_HELD_OUT / len(loss.targets), 0.25))
        if not stopping:
            return np.arange(n_examples), np.arange(0)
        by_class = loss.kind == "cross-entropy" and not self._every_step_
        return split(n_examples, share, rng, loss.targets[:, 0] if by_class else None)

    def _read_sequences(self, X: SequencesLike, first: bool = False) -> Sequences:
        """The first X sets the features, and later ones must match them."""
        vocabulary = self._vocabulary_
        if vocabulary:
            data = vocabulary.read(X, may_be_empty=first or not self._every_step_)
        else:
            data = read_sequences(X, "X")
        if first:
            self._note_columns(data.named, data.rows.shape[1])
            self._longest_, self._step_names_ = data.longest, _step_names(X)
        self._match_names(data.rows if data.named is None else data.named)
        if data.rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The sequences of X have {data.rows.shape[1]} feature(s), but the model is "
                f"expecting {self.n_features_in_}. For one sequence of shape (steps, features), "
                "pass [X]."
            )
        names = self._step_names_ and _step_names(X)
        if names != self._step_names_ and sorted(names) == sorted(self._step_names_):
            raise ValueError(
                "The columns of X are its steps, but the fit had them in another order."
            )
        if data.longest == 1 and (first or (self._longest_ > 1 and len(data) > 1)):
            warn(
                "Every sequence in X has length 1, so nothing recurs. Steps go along the second "
                "axis: one sequence has the shape (1, steps, features). To continue a series, use "
                "RNNForecaster."
            )
        return vocabulary.encode(data) if vocabulary else data

    def _run(
        self,
        X: SequencesLike,
        units: Units | None = None,
        least: str = "float32",
        codes: bool = False,
    ) -> tuple[np.ndarray, Sequences]:
        """The networks' mean outputs in these units, or their codes; and the sequences.

        The results are float64 if X or the type `least` is.
        """
        data = self._read_sequences(X)
        stacks = [stack.encoder() for stack in self._stacks_] if codes else self._stacks_
        options = self._scaler_, units, "d" if least == "float64" else data.rows.dtype
        try:
            steps = data.grouped(self.points_per_step_)
            first = stacks[0].predict(steps, *options)
        except NotFiniteError:
            steps = (data := data.checked("X")).grouped(self.points_per_step_)
            first = stacks[0].predict(steps, *options)
        if len(stacks) == 1:
            return first, data
        each = [first, *(stack.predict(steps, *options) for stack in stacks[1:])]
        return np.hstack(each) if codes else np.mean(each, axis=0), data

    def _arrange(self, results: np.ndarray, data: Sequences) -> np.ndarray | list[np.ndarray]:
        return data.arrange(results) if self._every_step_ else results


def _points_per_step(data: Sequences, units: Units) -> int:
    """Points that are unrelated to their neighbours form no curve, and are read one by one."""
    z = units.standardize(data.rows[: FEW_VALUES // units.size + 2])
    if np.abs((z[1:] * z[:-1]).sum(axis=0)).max() < LEAST_CORRELATION * len(z):
        return 1
    n_steps = max(FEWEST_STEPS, len(data) / SEQUENCES_PER_STEP)
    return min(int(data.lengths.mean() / n_steps), WIDEST_STEP // units.size)


def _with_warped_copies(
    data: Sequences, loss: Loss, splits: list[Split], points: int
) -> tuple[Sequences, Loss, list[Split]]:
    """A class should not depend on where the edges of steps fall, so those are moved about."""
    shifts = np.unique(np.round(np.linspace(-points / 2, points / 2, N_WARPS)).astype(int))
    shifts = shifts[np.argsort(np.abs(shifts), kind="stable")]  # the first copy is the original
    firsts, n_copies = len(data) * np.arange(len(shifts))[:, None], len(shifts)
    importance = None if loss.importance is None else np.tile(loss.importance, n_copies)
    loss = Loss(loss.kind, np.tile(loss.targets, (n_copies, 1)), importance)
    return data.warped(shifts), loss, [((firsts + kept).ravel(), held) for kept, held in splits]


def _step_names(X: SequencesLike) -> list[str]:
    """The columns of a table whose rows are sequences of one feature."""
    return [str(name) for name in column_names(X) or []]
