"""What the plain and the variational autoencoder share: their layers, and their training."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.assignment import derived
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState
from untaught._checks.errors import warn
from untaught._checks.parameters import (
    auto_or,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    is_auto,
)
from untaught._kernels.autoencoder import backpropagation, coding
from untaught._runtime.blas import blas_threads_for, one_blas_thread
from untaught._tables.frames import Table
from untaught._tables.sampling import even_positions
from untaught._tables.units import Units
from untaught.decompose.affine import Affine
from untaught.decompose.normal import Normal
from untaught.decompose.reconstruction import row_errors
from untaught.decompose.reducer import SAVED_REDUCER, SAVED_UNITS, ImputingReducer, K
from untaught.decompose.spread import SAVED_SPREAD, Spread, least_variance
from untaught.neural._paging import PagedTrainer, Pages
from untaught.neural._training import Recipe, Trainer, split
from untaught.neural.autoencoder._layers import Layers, Loss
from untaught.neural.autoencoder._start import SAMPLE_ROWS, SMALL_CODE, Start, axes_to_consider
from untaught.storage.fields import (
    FINITE,
    SIZE,
    Added,
    Array,
    Field,
    Known,
    List,
    Maybe,
    Record,
    as_tuple,
)
from untaught.storage.schema import FLOAT, TRAINING, D

AUTO_EPOCHS = (10, 2000)
RATE, RATE_WIDTH = 0.005, 256  # wider layers get a rate that falls with the root of their width
# Weight decay keeps a network from learning noise: it grows with the noise, and as rows get few.
NOISE_DECAY, MOST_NOISE_DECAY = 0.3, 0.1
FEW_ROWS = 150
MOST_LAYERS = 100
# A network must beat PCA by more than rounding could undo: a share of PCA's error, and of the
# variance.
MARGIN, LEAST_GAIN = 1e-3, 1e-12
# Factors in bfloat16 pay for their conversion from these sizes on. They add noise of under this
# share of the variance, so they are for tables on which the error will be a hundred times that.
BFLOAT_WEIGHTS, BFLOAT_BATCH, BFLOAT_NOISE = 2**14, 16, 1e-4


def _gains_by_bfloat16(start: Start, layers: Layers, batch_size: int) -> bool:
    large = layers.weights.size >= BFLOAT_WEIGHTS and batch_size >= BFLOAT_BATCH
    return large and start.unexplained > 100 * BFLOAT_NOISE and backpropagation.has_bfloat16()


def saved_fields(layers: Field) -> dict[str, Field]:
    """What a file keeps of either kind of autoencoder."""

    def n_decoded(known: Known) -> int:
        """The output is linear in the decoder's last hidden layer and the code."""
        return known[K] + sum(known["hidden_sizes"][:1]) * (known["layers"] is not None)

    return {
        **SAVED_REDUCER,
        "n_components_": SIZE,
        "hidden_sizes_": as_tuple(List(SIZE)).where(
            lambda sizes, _: len(sizes) <= MOST_LAYERS, "there are too many."
        ),
        "_layers_": layers,
        "_decoding_": Array(FLOAT, D, n_decoded),
        "_units_": SAVED_UNITS,
        **TRAINING,
        "_spread_": SAVED_SPREAD,
        "_linear_": Added(
            Maybe(
                Record(
                    Normal,
                    units=SAVED_UNITS,
                    vectors=Array(FLOAT, "n_axes", D),
                    variances=Array("f8", "n_axes"),
                    noise=FINITE,
                )
            )
        ),
    }


class BaseAutoencoder(ImputingReducer):
    """A network with a narrow middle, beside a linear path that starts as PCA."""

    n_components: int
    hidden_sizes: int | Sequence[int] | str
    activation: str
    max_epochs: int | str
    batch_size: int
    learning_rate: float | str
    weight_decay: float | str
    early_stopping: bool
    validation_fraction: float
    random_state: RandomState
    verbose: Verbose
    _is_linear = False
    _most_decay: ClassVar[float]
    _layers_: Layers | None  # None if the model is PCA
    _linear_: Normal | None  # fills the gaps of the input; None in a file of format 1
    _whitening_: np.ndarray | None = None  # of that PCA's codes

    def _start(self, X: Table, scale: Any) -> Start:
        count = check_integer("n_components", self.n_components)
        n_axes = axes_to_consider(count)
        rows, axes = self._principal_axes(X, "n_components", n_axes, scale, capped=True)
        self.n_components_, self.hidden_sizes_ = count, self._hidden_sizes(count)
        with one_blas_thread:
            start = Start.of(rows, axes, count, may_bend=bool(self.hidden_sizes_))
        self._linear_ = start.normal
        return start

    def _hidden_sizes(self, n_components: int) -> tuple[int, ...]:
        sizes: Any = self.hidden_sizes
        if is_auto(sizes):
            width = max(
                64,
                2 * n_components,
                min(self.n_features_in_ // 48 * 16, self.n_samples_ // 16 * 16, 256),
            )
            return (width, width // 2) if n_components <= SMALL_CODE else (width,)
        sizes = [sizes] if isinstance(sizes, str) or not np.iterable(sizes) else list(sizes)
        check_integer("The length of hidden_sizes", len(sizes), 0, MOST_LAYERS)
        return tuple(check_integer("Each of hidden_sizes", size) for size in sizes)

    def _new_layers(self, start: Start, rng: np.random.Generator, **kind: Any) -> Layers:
        activation = check_choice("activation", self.activation, coding.ACTIVATIONS)
        layers = Layers.of_zeros(
            self.hidden_sizes_, self.n_components_, start.input_units, activation, **kind
        )
        layers.randomize_hidden(rng)
        with one_blas_thread:
            start.lay_path(layers)
        return layers

    def _recipe(self, start: Start, n_examples: int) -> Recipe:
        width = max(self.n_features_in_, self.n_components_, *self.hidden_sizes_)
        rate = RATE * min(1, math.sqrt(RATE_WIDTH / width))
        decay = max(
            min(start.unexplained * NOISE_DECAY, MOST_NOISE_DECAY),
            min(start.roughness * FEW_ROWS / n_examples, self._most_decay),
        )
        return Recipe.for_examples(
            n_examples,
            self.max_epochs,
            self.batch_size,
            auto_or(check_real, "learning_rate", self.learning_rate, above=0) or rate,
            decay if is_auto(self.weight_decay) else check_real("weight_decay", self.weight_decay),
            auto_epochs=AUTO_EPOCHS,
            max_norm=math.inf,
        )

    def _train(self, start: Start, layers: Layers, loss: Loss, rng: np.random.Generator) -> bool:
        """Train, and say whether the network is worth keeping in the place of PCA."""
        share = check_real("validation_fraction", self.validation_fraction, above=0, below=1)
        pages = None if start.examples.resident else Pages(start.examples)
        count = pages.count if pages else start.rows.n_samples
        examples, held_out = np.arange(count), None
        if check_flag("early_stopping", self.early_stopping):
            examples, held_out = split(len(examples), share, rng)
        recipe = self._recipe(start, pages.n_rows(examples) if pages else len(examples))
        paired = _gains_by_bfloat16(start, layers, recipe.batch_size)
        source = pages.window if pages else start.examples.gathered().values
        network = layers.learner(source, loss, recipe.batch_size, paired)
        trainer = (
            PagedTrainer(network, recipe, rng, pages) if pages else Trainer(network, recipe, rng)
        )
        # Early stopping falls back on the start, and a plain autoencoder on PCA.
        plain = not (layers.variational or loss.penalty or loss.noise is not None)
        unguarded = held_out is None and not plain
        probes = examples[even_positions(len(examples), SAMPLE_ROWS)]
        initial = trainer.loss(probes) if unguarded else 0
        of_pca = trainer.loss(np.arange(count)) if start.masked and plain else start.linear_loss
        with Progress(self.verbose, type(self).__name__, recipe.max_epochs, "epoch") as progress:
            history = trainer.fit(examples, held_out, progress)
        if unguarded and not trainer.loss(probes) < initial + max(abs(initial), 1):
            message = "Training made the network far worse than its start: lower learning_rate."
            warn(message, ConvergenceWarning)
        self.loss_curve_, self.validation_curve_ = history.losses, history.held_out_losses
        self.best_epoch_ = history.best_epoch
        least_gain = BFLOAT_NOISE if paired else LEAST_GAIN
        return not plain or trainer.loss(np.arange(count)) < (1 - MARGIN) * of_pca - least_gain

    def _keep_layers(self, start: Start, layers: Layers) -> None:
        """The output layer is applied in the data's own type and units."""
        units, matrix = start.axes.units, (layers.output_matrix() * start.ratios).T
        center = start.axes.moments.mean + layers.bias(-1) * start.scales
        self._layers_, self._units_ = layers, Units(units.size, center, units.scale)
        self._decoding_ = matrix.astype(start.rows.dtype, order="C")

    def _measure_spread(self, start: Start) -> None:
        axes, size = start.axes, max(self.n_features_in_ - self.n_components_, 1)
        sample = start.sample().values
        codes, errors = self._encode(sample).astype(np.float64), np.empty(len(sample))
        row_errors(self, sample.astype(np.float64), errors, scaled=True, codes=codes)
        least = least_variance(axes.units, axes.total_variance, start.rows.dtype)
        with blas_threads_for(self.n_components_):
            noise = max(float(errors.mean()) * self.n_features_in_ / size, least)
            self._spread_ = Spread.of_sample(codes, noise)

    @property
    def n_epochs_(self) -> int:
        return len(self.loss_curve_)

    @derived
    def _normal(self) -> Normal:
        no_axes = Normal(self._units_, np.zeros((1, self.n_features_in_)), np.ones(1), 1)
        return replace(self._linear_ or no_axes)  # a copy, since it caches what must not be pickled

    @derived
    def _decoder(self) -> Affine:
        source = Units(self._decoding_.shape[1], scale=self._whitening_)
        return Affine(source, self._decoding_, self._units_)

    @derived
    def _encoder(self) -> Affine:
        return Affine(self._units_, self._decoding_.T, self._decoder.source)

    def _encode(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return super()._encode(X, out) if self._layers_ is None else self._layers_.encode(X, out)

    def _expand(self, codes: np.ndarray) -> np.ndarray:
        return codes if self._layers_ is None else self._layers_.expand(codes)

    def _estimate_cells(self, X: np.ndarray) -> np.ndarray:
        """A network learns scarce cells by heart, so it counts for less if most were missing."""
        linear = self._filled(X)
        trust = 1 - (self.n_missing_ / (self.n_samples_ * self.n_features_in_)) ** 2
        return linear + max(trust, 0) * (
            self._decoder.apply(self._expand(self._encode(linear))) - linear
        )

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _row_work(self) -> float:
        return super()._row_work + (0 if self._layers_ is None else self._layers_.weights.size)
