"""Where an autoencoder starts: units for its columns, and a linear code.

The code is normally the leading principal components. But a deep bowl varies most along its
depth, and seen from the side its front hides its back: a fold that small steps of training do
not undo. So where the data is a clearly better quadratic function of another linear code, such as
the bowl seen from above, the network starts there.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Rows
from untaught._tables.sampling import even_sample
from untaught._tables.units import Units, is_constant
from untaught.decompose.affine import Affine
from untaught.decompose.axes import Axes
from untaught.decompose.sums import column_ranges
from untaught.neural.autoencoder._layers import Layers

REACH = 3  # no training value is further than this from 0 in the network's units
SMALL_CODE = 4  # a larger one has room enough not to fold
SAMPLE_ROWS = 512
CLEAR_GAIN = 0.6  # another code replaces PCA's if it leaves at most this share of its error
RIDGE = 1e-3  # keeps the fitted bend's weights small enough to train on
LEAST_SINGLE = 1e-32  # below this deviation, float32's subnormal numbers are more than rounding


def axes_to_consider(n_components: int) -> int:
    return 2 * n_components + 1 if n_components <= SMALL_CODE else n_components


@dataclass(frozen=True)
class Start:
    """`encoding` and `decoding` lead from the units of the axes to a white code, and back."""

    rows: Rows  # row-major, if in memory
    axes: Axes
    scales: np.ndarray  # a column's unit in the network; 0 if it is constant
    encoding: np.ndarray
    decoding: np.ndarray
    unexplained: float  # the share of the variance that the code is likely to leave
    roughness: float  # that share over what PCA leaves: near 0 for a smooth, clean surface
    bent_sample: np.ndarray | None  # some rows, if the code is not PCA's

    @classmethod
    def of(cls, rows: Rows, axes: Axes, n_components: int, may_bend: bool) -> Self:
        rows = _for_training(rows, axes)
        vectors, variances = axes.vectors[axes.is_real], axes.variances[axes.is_real]
        shares, deviations = variances / (axes.total_variance or 1), np.sqrt(variances)
        size = len(shares)
        view, bent_sample = np.eye(size)[:n_components], None
        unexplained = linear = max(1 - float(shares[:n_components].sum()), 1e-12)
        if may_bend and n_components < size and rows.n_samples > 2 * size * (size + 1):
            sample = even_sample(rows, SAMPLE_ROWS).values
            whitening = Affine(axes.units, vectors, Units(size, scale=1 / deviations))
            scores = whitening.apply(sample).astype(np.float64)
            other = _unfolding_view(scores, n_components)
            unexplained, bent = (_quadratic_error(scores, v, shares) for v in (view, other))
            if bent < CLEAR_GAIN * unexplained:
                view, unexplained, bent_sample = other, bent, sample
        encoding, decoding = view / deviations @ vectors, view * deviations @ vectors
        scales = _column_scales(rows, axes)
        return cls(
            rows, axes, scales, encoding, decoding, unexplained, unexplained / linear, bent_sample
        )

    @property
    def ratios(self) -> np.ndarray:
        """The network's units in terms of those of the axes."""
        return self.scales / (1 if self.axes.units.scale is None else self.axes.units.scale)

    @property
    def input_units(self) -> np.ndarray:
        moments = self.axes.moments
        terms = Units(len(self.scales), moments.mean, self.scales).terms(np.float64)[:3]
        terms[2] = (moments.mean - moments.origin - moments.offset) * terms[1]
        return terms

    def lay_path(self, layers: Layers) -> None:
        """Set the linear path. A code that is not PCA's also needs the bend, by least squares."""
        count, ratios = len(self.encoding), self.ratios
        layers.matrix(-2)[:, :count] = (self.encoding * ratios).T
        layers.matrix(-1)[:count] = self.decoding / np.where(ratios > 0, ratios, np.inf)
        if self.bent_sample is None:
            return
        mean, inverse, remainder = layers.input_units
        codes = layers.encode(self.bent_sample)
        residuals = (self.bent_sample - mean) * inverse + remainder - codes @ layers.matrix(-1)
        hidden = layers.expand(codes)[:, :-count].astype(np.float64)
        center = hidden.mean(axis=0)
        layers.matrix(-3)[:] = weights = _regress(hidden - center, residuals, RIDGE)
        layers.bias(-1)[:] = residuals.mean(axis=0) - center @ weights


def _for_training(rows: Rows, axes: Axes) -> Rows:
    """Training reads subnormal numbers as 0, so a table in which they count becomes float64."""
    scales = axes.units.scale
    least = axes.total_variance**0.5 if scales is None else scales.min()
    return (rows.astype(FLOAT64) if 0 < least < LEAST_SINGLE else rows).row_major()


def _column_scales(rows: Rows, axes: Axes) -> np.ndarray:
    """Standard deviations, raised where they would make a sparse column's rare values enormous."""
    mean, deviations = axes.moments.mean, np.sqrt(axes.moments.variances)
    extremes = np.vstack(list(rows.each(lambda block: column_ranges(block.values))))
    reach = np.abs(extremes - mean).max(axis=0)
    return np.maximum(deviations, reach / REACH) * ~is_constant(deviations, mean, rows.dtype)


def _regress(terms: np.ndarray, targets: np.ndarray, ridge: float = 1e-9) -> np.ndarray:
    gram = terms.T @ terms + ridge * len(terms) * np.eye(terms.shape[1])
    return np.linalg.solve(gram, terms.T @ targets)


def _products(columns: np.ndarray) -> np.ndarray:
    """Every product of two columns, centred. Those of different columns come twice."""
    products = (columns[:, :, None] * columns[:, None, :]).reshape(len(columns), -1)
    return products - products.mean(axis=0)


def _quadratic_error(scores: np.ndarray, view: np.ndarray, shares: np.ndarray) -> float:
    """The share of the variance that a quadratic function of the viewed scores leaves."""
    codes = scores @ view.T
    terms = np.hstack([codes, _products(codes)])
    errors = np.square(scores - terms @ _regress(terms, scores)).mean(axis=0)
    return max(float(errors @ shares + 1 - shares.sum()), 0)


def _unfolding_view(scores: np.ndarray, count: int) -> np.ndarray:
    """The directions along which the data bends, as orthonormal rows.

    Canonical correlation finds the directions that are a quadratic form of the scores, as the
    height of a bowl is. The result spans those forms' arguments, and the remaining directions.
    """
    size, terms = scores.shape[1], _products(scores)
    forms = _regress(terms, scores)
    fits, heights = np.linalg.eigh(scores.T @ (terms @ forms) / (scores**2).sum(axis=0).mean())
    fits = fits.clip(0, 1 - 1e-6)
    bends = (forms @ heights).T.reshape(size, size, size)
    ground = np.einsum("h,hij,hjk->ik", fits / (1 - fits), bends, bends)
    ground += heights * (1 - fits) @ heights.T
    return np.linalg.eigh(ground)[1].T[::-1][:count]
