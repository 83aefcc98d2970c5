"""The variational autoencoder (Kingma and Welling 2014)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught._base.estimator import fresh_fit
from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_flag, check_integer
from untaught._tables.frames import Table
from untaught._tables.rows import Rows
from untaught._tables.sampling import even_positions
from untaught.cluster.mixture.gaussian import GaussianMixture
from untaught.decompose.reducer import K
from untaught.neural.autoencoder._layers import Layers, Loss, per_column
from untaught.neural.autoencoder._saved_layers import saved_layers
from untaught.neural.autoencoder._start import Start
from untaught.neural.autoencoder.base import BaseAutoencoder, saved_fields
from untaught.storage.fields import Array, Record, shares
from untaught.storage.schema import D, Schema

NOISE_FLOOR = 1e-3  # of a column's noise variance in the network's units, which keeps steps stable
CODE_DRAWS, MOST_CLUSTERS = 4096, 32


@dataclass(frozen=True)
class CodeMixture:
    """Where the training rows' codes lie. The Gaussian prior also covers the gaps between them."""

    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray  # Cholesky's, of the covariances

    @classmethod
    def of(cls, rows: Rows, layers: Layers, rng: np.random.Generator) -> Self:
        size = layers.n_components
        picks = np.resize(even_positions(rows.n_samples, CODE_DRAWS, rng), CODE_DRAWS)
        posteriors = [layers.posterior(rows.take(part).values) for part in np.split(picks, 16)]
        means, log_variances = np.concatenate(posteriors, axis=1, dtype=np.float64)
        codes = rng.normal(means, np.exp(log_variances.clip(-40, 20) / 2))
        # Three rows for each parameter, so that no component can learn single rows by heart.
        supported = min(rows.n_samples, CODE_DRAWS) // (3 * (size + 1) * (size + 2) // 2)
        count = min(max(supported, 1), MOST_CLUSTERS)
        mixture = GaussianMixture(
            count,
            n_init=1,
            tol=0,
            max_iter=20 if count > 1 else 1,
            reg_covar=1e-6,
            random_state=rng,
            verbose=False,
        )
        mixture.fit(codes)
        return cls(mixture.weights_, mixture.means_, np.linalg.cholesky(mixture.covariances_))

    def draw(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        clusters = rng.choice(len(self.weights), n_samples, p=self.weights)
        codes = rng.standard_normal((n_samples, self.means.shape[1]))
        for cluster, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            codes[clusters == cluster] = mean + codes[clusters == cluster] @ factor.T
        return codes


class VariationalAutoencoder(BaseAutoencoder):
    """An autoencoder that is a probability model of the rows, and so can make new ones.

    A row is the decoder's image of a random code, plus Gaussian noise whose variance is learned
    for each column, so the columns' units do not matter. The code of a row is the mean of its
    posterior: `transform` and every score are deterministic. Only `sample` draws.

    Parameters
    ----------
    n_components : int, default 2
        The size of the code.
    hidden_sizes : int, sequence of int or "auto", default "auto"
        The encoder's layers, which the decoder mirrors: (40,) with a code of 3 is d-40-3-40-d.
        "auto" is (64, 32) for a code of up to 4 and (64,) otherwise, or wider for wide data.
    activation : {"tanh", "relu", "elu", "logistic"}, default "tanh"
        Of the hidden layers. The code and the output are linear.
    max_epochs : int or "auto", default "auto"
        "auto" takes about 12,000 steps, in 10 to 2,000 epochs.
    batch_size : int, default 32
    learning_rate : float or "auto", default "auto"
        Adam's, which falls to 0 over the last epochs. "auto" is 0.005, or less for wide layers.
    weight_decay : float or "auto", default "auto"
        Decoupled, and not on the linear path. "auto" is up to 0.1, and less for clean data.
    early_stopping : bool, default False
        Hold out `validation_fraction` of the rows, and keep the weights that do best on them.
    validation_fraction : float, default 0.1
    random_state : int, Generator, RandomState or None, default None
    verbose : bool or None, default None
        Show a progress bar: always, never, or for long fits in a terminal or notebook.

    Attributes
    ----------
    noise_variance_ : ndarray of shape (n_features,)
        The variance in each column that the code does not explain.
    loss_curve_, validation_curve_ : list of float
        For each epoch, minus the evidence lower bound of a row, up to a constant.
    n_epochs_, best_epoch_ : int
        The epochs that were run, and the one whose weights were kept: 0 for the start.
    n_components_, n_samples_ : int
    hidden_sizes_ : tuple of int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import VariationalAutoencoder
    >>> X = load_iris().data
    >>> new = VariationalAutoencoder(2, random_state=0).fit(X).sample(5000)
    >>> print(abs(new.mean(axis=0) - X.mean(axis=0)).max() < 0.2)
    True
    """

    _most_decay = 0.1  # the prior already holds the network back
    _saved = Schema(
        {
            **saved_fields(saved_layers(variational=True)),
            "noise_variance_": Array("f8", D),
            "_codes_": Record(
                CodeMixture,
                weights=shares("k"),
                means=Array("f8", "k", K),
                factors=Array("f8", "k", K, K),
            ),
        }
    )

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden_sizes: int | Sequence[int] | str = "auto",
        activation: str = "tanh",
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
        """Maximise the evidence lower bound.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a DataFrame or a sparse matrix. Gaps are left out of the loss.
        y : ignored
        """
        rng, start = as_generator(self.random_state), self._start(X, scale=True)
        layers = self._new_layers(start, rng, variational=True)
        _set_variances(start, layers)
        self._train(
            start,
            layers,
            Loss(per_column(start.scales * 0), floor=NOISE_FLOOR, masked=start.masked),
            rng,
        )
        self._keep_layers(start, layers)
        self._measure_spread(start)
        self.noise_variance_ = (NOISE_FLOOR + np.exp(layers.bias(0))) * start.scales**2
        self._codes_ = CodeMixture.of(start.rows, layers, rng)
        return self

    def sample(
        self, n_samples: int = 1, *, noise: bool = True, random_state: RandomState = None
    ) -> np.ndarray:
        """Return new rows from the distribution that the model learned.

        Parameters
        ----------
        n_samples : int, default 1
        noise : bool, default True
            Add each column's own noise, as real rows have it. False gives smooth prototypes.
        random_state : int, Generator, RandomState or None, default None
            None uses the model's own, so a model with an integer seed repeats its samples.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        self._check_fitted()
        n_samples, dtype = check_integer("n_samples", n_samples), self._decoding_.dtype
        width = 2 * self.n_features_in_ + 6 * self.n_components_
        check_memory(n_samples * width * dtype.itemsize, f"A sample of {n_samples} rows")
        rng = as_generator(self.random_state if random_state is None else random_state)
        rows = self.inverse_transform(self._codes_.draw(n_samples, rng).astype(dtype))
        if check_flag("noise", noise):
            draws = rng.standard_normal(rows.shape, dtype)
            rows += np.multiply(draws, np.sqrt(self.noise_variance_).astype(dtype), out=draws)
        return rows


def _set_variances(start: Start, layers: Layers) -> None:
    """The exact posterior of the linear path, with the noise that it is likely to leave."""
    count, n_varying = len(start.encoding), int(np.count_nonzero(start.scales))
    noise = start.unexplained * n_varying / max(n_varying - count, 1)
    noise = min(max(noise, 10 * NOISE_FLOOR), 1)
    variances = noise / (noise + np.square(start.decoding).sum(axis=1))
    layers.bias(layers.code)[-layers.n_components :][:count] = np.log(variances)
    layers.bias(0)[:] = np.log(noise / np.maximum(start.ratios, 1) ** 2)
