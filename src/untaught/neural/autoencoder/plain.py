"""The autoencoder, with its sparse and denoising variants."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from untaught._base.estimator import fresh_fit
from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.parameters import check_real
from untaught._tables.frames import Table
from untaught.decompose.reducer import K
from untaught.neural.autoencoder._layers import Loss, per_column
from untaught.neural.autoencoder._saved_layers import saved_layers
from untaught.neural.autoencoder._start import Start
from untaught.neural.autoencoder.base import BaseAutoencoder, saved_fields
from untaught.storage.fields import Array, Maybe
from untaught.storage.schema import Schema


class Autoencoder(BaseAutoencoder):
    """A neural network that squeezes each row through a short code, and learns to give it back.

    It has the verbs and units of `PCA`, and needs no scaling. A linear path beside the network
    starts at the PCA solution. Without `sparsity` and `noise`, the error on the training rows is
    never above PCA's: if training does not beat it, the model is PCA with whitened codes.

    Parameters
    ----------
    n_components : int, default 2
        The size of the code. It may exceed the number of columns, as sparse codes often do.
    hidden_sizes : int, sequence of int or "auto", default "auto"
        The encoder's layers, which the decoder mirrors: (40,) with a code of 3 is d-40-3-40-d.
        "auto" is (64, 32) for a code of up to 4 and (64,) otherwise, or wider for wide data.
    activation : {"tanh", "relu", "elu", "logistic"}, default "tanh"
        Of the hidden layers. The code and the output are linear.
    sparsity : float, default 0
        The weight of the mean absolute code in the loss. Small codes are set to exactly 0.
        Useful values are from 0.01 to 1.
    noise : float, default 0
        Learn to remove Gaussian noise of so many of each column's standard deviations.
    scale : bool, default False
        Count every column's error equally, rather than in the data's units, as `PCA` does.
    max_epochs : int or "auto", default "auto"
        "auto" takes about 12,000 steps, in 10 to 2,000 epochs.
    batch_size : int, default 32
    learning_rate : float or "auto", default "auto"
        Adam's, which falls to 0 over the last epochs. "auto" is 0.005, or less for wide layers.
    weight_decay : float or "auto", default "auto"
        Decoupled, and not on the linear path. "auto" is larger for noisy data and few rows.
    early_stopping : bool, default False
        Hold out `validation_fraction` of the rows, and keep the weights that do best on them.
    validation_fraction : float, default 0.1
    random_state : int, Generator, RandomState or None, default None
    verbose : bool or None, default None
        Show a progress bar: always, never, or for long fits in a terminal or notebook.

    Attributes
    ----------
    loss_curve_, validation_curve_ : list of float
        For each epoch, the share of the variance that is left unexplained, plus any penalty.
    n_epochs_, best_epoch_ : int
        The epochs that were run, and the one whose weights were kept: 0 for the start.
    n_components_, n_samples_ : int
    hidden_sizes_ : tuple of int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import PCA, Autoencoder
    >>> X = load_iris().data
    >>> network = Autoencoder(2, random_state=0).fit(X)
    >>> network.transform(X).shape
    (150, 2)
    >>> print(network.reconstruction_error(X).sum() < PCA(2).fit(X).reconstruction_error(X).sum())
    True
    """

    _most_decay = 3.0
    _saved = Schema(
        saved_fields(Maybe(saved_layers(variational=False)))
        | {"_whitening_": Maybe(Array("f8", K))}
    )

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden_sizes: int | Sequence[int] | str = "auto",
        activation: str = "tanh",
        sparsity: float = 0.0,
        noise: float = 0.0,
        scale: bool = False,
        max_epochs: int | str = "auto",
        batch_size: int = 32,
        learning_rate: float | str = "auto",
        weight_decay: float | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_components = n_components
        self.hidden_sizes = hidden_sizes
        self.activation = activation
        self.sparsity = sparsity
        self.noise = noise
        self.scale = scale
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, X: Table, y: object = None) -> Self:
        """Train the network to give back its input.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a DataFrame or a sparse matrix. Gaps are left out of the loss.
        y : ignored
        """
        sparsity = check_real("sparsity", self.sparsity, at_least=0, at_most=1e6)
        noise = check_real("noise", self.noise, at_least=0, at_most=1e6)
        rng, start = as_generator(self.random_state), self._start(X, self.scale)
        layers = self._new_layers(start, rng, threshold=min(math.sqrt(sparsity), 1))
        spare = layers.matrix(-2)[:, len(start.encoding) :]  # units that PCA has no axis for
        spare[:] = rng.normal(0, len(spare) ** -0.5, spare.shape)

        axes = start.axes
        deviations = np.sqrt(axes.moments.variances) * start.input_units[1]
        loss = Loss(
            importance=per_column(start.ratios**2 / (axes.total_variance or 1)),
            noise=per_column(noise * deviations) if noise else None,
            penalty=sparsity / self.n_components_,
            masked=start.masked,
        )
        if self._train(start, layers, loss, rng):
            self._keep_layers(start, layers)
            self._whitening_ = None
        else:
            self._keep_pca(start)
        self._measure_spread(start)
        return self

    def _keep_pca(self, start: Start) -> None:
        axes, size = start.axes, self.n_components_
        vectors = np.zeros((size, axes.units.size), start.rows.dtype)
        whitening, count = np.zeros(size), min(size, len(axes.vectors))
        vectors[:count], whitening[:count] = axes.vectors[:count], axes.whitening[:count]
        self._layers_, self.best_epoch_ = None, 0
        self._decoding_, self._units_, self._whitening_ = vectors.T, axes.units, whitening
