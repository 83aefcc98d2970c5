"""An autoencoder's weights, laid out for its kernels (see `_kernels/autoencoder/layers.pxd`)."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.autoencoder import backpropagation, coding
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_zeros, padded
from untaught._runtime.threads import available_threads, threads_for
from untaught._tables.arrays import as_matrix
from untaught.decompose.affine import NotFiniteError
from untaught.neural._training import Network

SIZE, STRIDE, PLACE, BIAS = range(4)  # the columns of `Layers.nodes`
SOURCE, TARGET, WEIGHTS, TRANSPOSED, FLIPPED = range(5)  # and of `Layers.links`
BIAS_SPREAD = 0.5  # tanh is odd: without biases, a layer could not begin to fit an even curve
SHARD_ROWS = 32  # enough to pay for reading the weights; each shard has its own random stream


@dataclass(frozen=True)
class Loss:
    """The constants of the loss in `_kernels/autoencoder/backpropagation.pyx`."""

    importance: np.ndarray  # of each column, as `per_column` gives it; learned if variational
    noise: np.ndarray | None = None  # likewise
    penalty: float = 0.0
    floor: float = 0.0
    masked: bool = False  # whether each row is followed by a copy with NaN in its gaps


def per_column(values: np.ndarray) -> np.ndarray:
    return np.pad(values.astype(np.float32), (0, padded(len(values)) - len(values)))


def _zeros(*shape: int) -> np.ndarray:
    check_memory(4 * math.prod(shape), "The network")
    return aligned_zeros(shape, np.float32)


@dataclass(frozen=True)
class Layers:
    """In `weights` come the links from node to node, then the linear path, then the biases."""

    nodes: np.ndarray
    links: np.ndarray
    weights: np.ndarray
    input_units: np.ndarray  # rows of means, 1 / scales, and what rounding took from the means
    activation: str
    threshold: float
    variational: bool

    @classmethod
    def of_zeros(
        cls,
        hidden_sizes: tuple[int, ...],
        n_components: int,
        input_units: np.ndarray,
        activation: str,
        threshold: float = 0.0,
        variational: bool = False,
    ) -> Self:
        n_features = input_units.shape[1]
        n_code = n_components + variational * padded(n_components)
        sizes = [n_features, *hidden_sizes, n_code, n_components, *hidden_sizes[::-1], n_features]
        # With a power of two, a node's rows would share a few cache sets.
        strides = [padded(size) + 16 * (padded(size) % 128 == 0) for size in sizes]
        code, output = len(hidden_sizes) + 1, len(sizes) - 1
        chain = [pair for pair in pairwise(range(len(sizes))) if pair[0] != code]
        pairs = (chain if hidden_sizes else []) + [(0, code), (code + 1, output)]

        links, n_weights, n_transposed = [], 0, 0
        short = tuning.AUTOENCODER_SHORT_CODE
        for source, target in pairs:
            flipped = target == code and n_code <= short
            direct = source == 0 or flipped or (source == code + 1 and n_components <= short)
            links.append([source, target, n_weights, -1 if direct else n_transposed, flipped])
            rows, columns = (target, source) if flipped else (source, target)
            n_weights += sizes[rows] * strides[columns]
            n_transposed += 0 if direct else sizes[target] * strides[source]
        nodes = []
        for node, place in enumerate(accumulate(strides[:-1], initial=0)):
            biased = variational if node == 0 else node != code + 1
            nodes.append([sizes[node], strides[node], place, n_weights if biased else -1])
            n_weights += strides[node] * biased
        weights = _zeros(n_weights)
        tables = np.array(nodes, np.int64), np.array(links, np.int64)
        return cls(*tables, weights, input_units, activation, threshold, variational)

    @property
    def activation_number(self) -> int:
        return coding.ACTIVATIONS[self.activation]

    @property
    def code(self) -> int:
        """The number of that node. The latent is the next."""
        return len(self.nodes) // 2 - 1

    @property
    def n_components(self) -> int:
        return int(self.nodes[self.code + 1, SIZE])

    def matrix(self, link: int) -> np.ndarray:
        """A view of a link's weights. Links -2 and -1 are the two halves of the linear path."""
        n_rows, n_columns, stride = self._stored_shape(link)
        rows = self.weights[self.links[link, WEIGHTS] :][: n_rows * stride].reshape(n_rows, stride)
        return rows[:, :n_columns].T if self.links[link, FLIPPED] else rows[:, :n_columns]

    def bias(self, node: int) -> np.ndarray:
        return self.weights[self.nodes[node, BIAS] :][: self.nodes[node, SIZE]]

    def randomize_hidden(self, rng: np.random.Generator) -> None:
        """Links into the code and the output stay zero, so that at first only the path counts."""
        for link, target in enumerate(self.links[:-2, TARGET]):
            if target not in (self.code, len(self.nodes) - 1):
                matrix, bias = self.matrix(link), self.bias(target)
                spread = math.sqrt(12 / len(matrix))
                matrix[:] = (rng.random(matrix.shape, np.float32) - 0.5) * spread
                bias[:] = rng.uniform(-BIAS_SPREAD, BIAS_SPREAD, len(bias))

    def encode(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(X), self.n_components), X.dtype) if out is None else out
        return self._apply(True, X, out)

    def posterior(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and log variances of a variational network's codes."""
        both = self._apply(True, X, np.empty((len(X), self.nodes[self.code, SIZE]), X.dtype))
        return both[:, : self.n_components], both[:, -self.n_components :]

    def expand(self, codes: np.ndarray) -> np.ndarray:
        """The inputs of the output layer: the last hidden node, if there is one, then the codes."""
        if len(self.links) == 2:
            return codes
        out = np.empty((len(codes), self.nodes[-2, SIZE] + self.n_components), codes.dtype)
        return self._apply(False, codes, out)

    def output_matrix(self) -> np.ndarray:
        """The weights of those inputs."""
        links = [-3, -1] if len(self.links) > 2 else [-1]
        return np.vstack([self.matrix(link) for link in links])

    def learner(self, X: np.ndarray, loss: Loss, batch_size: int, paired: bool = False) -> Network:
        """The network as the trainer wants it. It reads rows from X as it needs them.

        If `paired`, it rounds the factors of its products to bfloat16.
        """
        sources, targets = self.links[self.links[:, TRANSPOSED] >= 0].T[[SOURCE, TARGET]]
        transposed = _zeros(int(self.nodes[targets, SIZE] @ self.nodes[sources, STRIDE]) or 1)
        parts, work = self._parts(), 3 * self.weights.size
        n_shares = batch_size * work // tuning.AUTOENCODER_STEP_WORK
        n_threads = min(n_shares, len(parts) - 1, available_threads()) if n_shares > 1 else 1
        shard_size = min(SHARD_ROWS, padded(-(-batch_size // 2) if n_shares > 1 else batch_size))
        values = self._values(batch_size)
        pairs = _zeros(self.weights.size + 2 * values.size) if paired else None
        buffers = values, self._values(batch_size), transposed, pairs
        kernel = backpropagation.Learner(self, loss, X.view(np.uint8), parts, shard_size, *buffers)
        n_undecayed = int(np.count_nonzero(parts > self.links[-2, WEIGHTS]))
        return Network(kernel, self.weights, parts, shard_size, work, n_threads, n_undecayed, True)

    def _stored_shape(self, link: int) -> tuple[int, int, int]:
        source, target, _, _, flipped = self.links[link]
        rows, columns = self.nodes[[target, source] if flipped else [source, target]].tolist()
        return rows[SIZE], columns[SIZE], columns[STRIDE]

    def _parts(self) -> np.ndarray:
        """Bounds at rows of links, one of them where weight decay ends: at the linear path."""
        bounds, least = [0], tuning.AUTOENCODER_PART_WEIGHTS
        for link, start in enumerate(self.links[:, WEIGHTS].tolist()):
            n_rows, _, stride = self._stored_shape(link)
            for bound in range(
                start, start + n_rows * stride, tuning.AUTOENCODER_PART_ROWS * stride
            ):
                if bound - bounds[-1] >= least or 0 < bound == self.links[-2, WEIGHTS]:
                    bounds.append(bound)
        return np.array([*bounds, self.weights.size], np.int64)

    def _values(self, n_rows: int) -> np.ndarray:
        return _zeros(padded(n_rows), int(self.nodes[-1, PLACE] + self.nodes[-1, STRIDE]))

    def _apply(self, encoding: bool, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        n_rows = min(len(X), coding.ROWS * threads_for(len(X) * self.weights.size / 2))
        if n_rows > coding.ROWS:
            n_rows = -(-n_rows // coding.ROWS) * coding.ROWS
        finite = coding.apply(self, encoding, as_matrix(X, finite=False), self._values(n_rows), out)
        return NotFiniteError.unless(finite, out)
