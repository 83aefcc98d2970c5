"""Where an autoencoder starts: units for its columns, and the leading principal components."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from untaught._tables.arrays import FLOAT64
from untaught._tables.gaps import without_empty
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_sample
from untaught._tables.units import Units, is_constant
from untaught.decompose.affine import Affine
from untaught.decompose.axes import Axes
from untaught.decompose.normal import Normal
from untaught.decompose.spread import least_variance
from untaught.decompose.sums import column_ranges
from untaught.neural.autoencoder._layers import Layers
from untaught.neural.autoencoder._surface import quadratic_error, regress, view_from_above

REACH = 3  # no training value is further than this from 0 in the network's units
SMALL_CODE = 4  # up to here a code gets two hidden layers, and its curvature is measured
SAMPLE_ROWS, SAMPLE_VALUES = 512, 2**22
CLEAR_GAIN = 0.6  # another code replaces PCA's if it leaves at most this share of its error
RIDGE = 1e-3  # keeps the fitted bend's weights small enough to train on
LEAST_SINGLE = 1e-32  # below this deviation, float32's subnormal numbers are more than rounding


def axes_to_consider(n_components: int) -> int:
    return 2 * n_components + 1 if n_components <= SMALL_CODE else n_components


@dataclass(frozen=True)
class Start:
    """`encoding` and `decoding` lead from the units of the axes to a white code, and back."""

    rows: Rows  # row-major, with any gaps filled
    examples: Rows  # to train on: if there were gaps, each filled row and then the row as it was
    axes: Axes
    normal: Normal
    scales: np.ndarray  # a column's unit in the network; 0 if it is constant
    encoding: np.ndarray
    decoding: np.ndarray
    unexplained: float  # the share of the variance that the code is likely to leave
    roughness: float  # that share over what PCA leaves: near 0 for a smooth, clean surface
    is_bent: bool  # whether the code is not PCA's, and so needs a curved decoder

    @classmethod
    def of(cls, rows: Rows, axes: Axes, n_components: int, may_bend: bool) -> Self:
        rows = examples = _for_training(without_empty(rows.dense()), axes)
        least = least_variance(axes.units, axes.total_variance, rows.dtype)
        noise = axes.noise(axes.variances.sum(), len(axes.variances), rows.dtype)
        normal = Normal(axes.units, axes.vectors, axes.variances.clip(least), noise)
        if rows.missing is not None:
            examples = rows.in_blocks().apply(partial(_beside_filled, replace(normal))).kept()
            rows = examples.apply(lambda block: Block(np.hsplit(block.values, 2)[0].copy()))
        vectors, variances = axes.vectors[axes.is_real], axes.variances[axes.is_real]
        shares, deviations = variances / (axes.total_variance or 1), np.sqrt(variances)
        unexplained = linear = max(1 - float(shares[:n_components].sum()), 1e-12)
        size, is_bent = len(shares), False
        view = np.eye(size)[:n_components]
        if may_bend and n_components < size and rows.n_samples > 2 * size * (size + 1):
            whitening = Affine(axes.units, vectors, Units(size, scale=1 / deviations))
            scores = whitening.apply(_sample(rows).values).astype(np.float64)
            other = view_from_above(scores, n_components)
            unexplained, bent = (quadratic_error(scores, v, shares) for v in (view, other))
            # With gaps, the start's loss stands for PCA's, so the start must be PCA.
            if is_bent := bent < CLEAR_GAIN * unexplained and rows is examples:
                view, unexplained = other, bent
        path = view / deviations @ vectors, view * deviations @ vectors
        scales, roughness = _column_scales(rows, axes), unexplained / linear
        return cls(rows, examples, axes, normal, scales, *path, unexplained, roughness, is_bent)

    def sample(self) -> Block:
        return _sample(self.rows)

    @property
    def linear_loss(self) -> float:
        """The share of the variance that PCA leaves in a table without gaps."""
        kept = self.axes.variances[: len(self.encoding)].sum() / (self.axes.total_variance or 1)
        return (1 - kept) * (1 - 1 / self.rows.n_samples)

    @property
    def masked(self) -> bool:
        return self.examples is not self.rows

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
        """Set the linear path, and any bend by least squares on the last hidden layer."""
        count, ratios = len(self.encoding), self.ratios
        layers.matrix(-2)[:, :count] = (self.encoding * ratios).T
        layers.matrix(-1)[:count] = self.decoding / np.where(ratios > 0, ratios, np.inf)
        if self.is_bent:
            sample, (mean, inverse, remainder) = self.sample().values, layers.input_units
            codes = layers.encode(sample)
            residuals = (sample - mean) * inverse + remainder - codes @ layers.matrix(-1)
            hidden = layers.expand(codes)[:, :-count].astype(np.float64)
            center = hidden.mean(axis=0)
            layers.matrix(-3)[:] = weights = regress(hidden - center, residuals, RIDGE)
            layers.bias(-1)[:] = residuals.mean(axis=0) - center @ weights


def _for_training(rows: Rows, axes: Axes) -> Rows:
    """Training reads subnormal numbers as 0, so a table in which they count becomes float64."""
    scales = axes.units.scale
    least = axes.total_variance**0.5 if scales is None else scales.min()
    return (rows.astype(FLOAT64) if 0 < least < LEAST_SINGLE else rows).row_major()


def _sample(rows: Rows) -> Block:
    """Fewer of very long rows, which may come from a sparse table."""
    return even_sample(rows, min(SAMPLE_ROWS, max(SAMPLE_VALUES // rows.n_features, 64)))


def _beside_filled(normal: Normal, block: Block) -> Block:
    return Block(np.hstack([normal.condition(block.values)[0], block.values], dtype=block.dtype))


def _column_scales(rows: Rows, axes: Axes) -> np.ndarray:
    """Standard deviations, raised where they would make a sparse column's rare values enormous."""
    mean, deviations = axes.moments.mean, np.sqrt(axes.moments.variances)
    extremes = np.vstack(list(rows.each(lambda block: column_ranges(block.values))))
    reach = np.abs(extremes - mean).max(axis=0)
    return np.maximum(deviations, reach / REACH) * ~is_constant(deviations, mean, rows.dtype)
