"""The verbs that PCA and the autoencoders share: encode, decode, and judge rows by the error."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from untaught._base.assignment import derived
from untaught._base.estimator import TableEstimator, by_rows
from untaught._checks.parameters import check_choice, check_flag
from untaught._tables.arrays import FLOAT64, as_floats, as_matrix, check_finite
from untaught._tables.frames import Table, column_names
from untaught._tables.rows import Block, Fill, Rows
from untaught._tables.sampling import even_sample
from untaught._tables.suppliers import check_rows, weighted_total
from untaught._tables.units import Units
from untaught.decompose._moments import copy_work
from untaught.decompose.affine import Affine, NotFiniteError
from untaught.decompose.anomalies import CODE_SAMPLE, Anomalies, UsualCodes, shared_out, worst_rows
from untaught.decompose.axes import Axes, check_wanted, principal_axes
from untaught.decompose.spread import Spread
from untaught.storage.fields import COUNT, Array, Converted, Group, Maybe, positions
from untaught.storage.schema import TABLE, D

K = "n_components"
SAVED_REDUCER = {**TABLE, "n_samples_": COUNT, "_constant_": positions(D, None)}
SAVED_UNITS = Converted(
    Group(center=Maybe(Array("f8", D)), scale=Maybe(Array("f8", D))),
    vars,
    lambda units, known: Units(known[D], **units),
)


def locating_gaps(X: Table, rows: Rows, work: Callable[[Rows], Any]) -> Any:
    """Do `work`, whose own pass notices a NaN or an infinity, and say where one is."""
    try:
        return work(rows)
    except NotFiniteError as error:
        problem = error
    check_rows(rows, column_names(X))
    raise problem


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """A model that turns rows into codes and back.

    It is linear unless a subclass overrides `_encode` and `_expand`.
    """

    _is_linear: ClassVar[bool] = True
    _encoder: derived[Affine]
    _decoder: derived[Affine]  # from what `_expand` gives
    n_components_: int
    _units_: Units
    _spread_: Spread | None  # None in a file of format 1
    _constant_: np.ndarray  # the columns that scaling found to be constant; none without scaling

    @property
    def scaled_(self) -> bool:
        """Whether each column was divided by a scale of its own."""
        return self._units_.scale is not None

    def _adopt(self, names: list[str]) -> None:
        """Edited matrices keep their shapes, and edited means and scales become the units."""
        if "_units_" not in vars(self):
            raise NotFittedError(f"Fit this {type(self).__name__} before you assign {names[0]}.")
        size, units = self.n_features_in_, self._units_
        shapes = {"components_": (self.n_components_, size), "mixing_": (size, self.n_components_)}
        for name in names:
            value, shape = as_floats(getattr(self, name), name), shapes.get(name, (size,))
            if value.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {value.shape}.")
            check_finite(value, name)
            setattr(self, name, value)
            if name == "scale_" and not value.min() > 0:
                raise ValueError("scale_ must be positive.")
            if name == "scale_":
                units = replace(units, scale=value.astype(FLOAT64))
            if name == "mean_":
                units = replace(units, center=value.astype(FLOAT64))
        self._units_ = units

    def _principal_axes(
        self, X: Table, name: str, wanted: Any, scale: Any, capped: bool = False
    ) -> tuple[Rows, Axes]:
        """Read the training table, and find the axes that the parameter called `name` asks for.

        If `capped`, a count of more axes than there are means all of them.
        """
        scale = check_flag("scale", scale)
        rows = self._read_rows(X, finite=False, any_order=True)
        n_samples, n_features = shape = rows.n_samples, rows.n_features
        if n_samples < 2:
            raise ValueError("X has 1 sample, and a variance needs at least 2.")
        wanted = min(wanted, *shape) if capped else wanted
        wanted = check_wanted(name, wanted, min(shape), f"{n_samples=} and {n_features=}")
        axes = locating_gaps(X, rows, lambda rows: principal_axes(rows, wanted, scale))
        self.n_samples_, self._constant_ = n_samples, axes.constant
        return rows, axes

    def _encode(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self._encoder.apply(X, out)

    def _expand(self, codes: np.ndarray) -> np.ndarray:
        return codes

    @property
    def _n_features_out(self) -> int:
        return len(self._encoder.matrix)

    @property
    def _row_work(self) -> float:
        return self._decoder.row_work

    @by_rows
    def transform(self, X: Table) -> np.ndarray:
        """Return the code of each row: an array of shape (n_samples, n_components)."""
        values = self._read(X, finite=False, any_order=True)
        return self._map(X, values, self._encode, self._row_work, (self._n_features_out,))

    @by_rows
    def inverse_transform(self, X: Table) -> np.ndarray:
        """Return the row that each code stands for, in the data's units."""
        self._check_fitted()
        codes = as_matrix(X, finite=False, any_order=True)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {codes.shape[1]} columns, but this {type(self).__name__}'s codes have "
                f"{self._n_features_out}."
            )

        def decode(block: np.ndarray, out: np.ndarray) -> None:
            self._decoder.apply(self._expand(block), out)

        return self._map(X, codes, decode, self._row_work, (self.n_features_in_,))

    @by_rows
    def reconstruction_error(
        self, X: Table, *, by: str = "row", scaled: bool = False
    ) -> np.ndarray:
        """Return the squared error of encoding and decoding each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        by : {"row", "cell"}, default "row"
            The mean over each row's columns, or the error of every cell.
        scaled : bool, default False
            Errors are in the data's units. If true, a model with ``scale=True`` gives them in
            the units that it was fitted in: each column's variance. Any change in a column that
            was constant then counts as `n_samples_`, as it would have in a training row.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_features)
        """
        check_choice("by", by, ("row", "cell"))
        check_flag("scaled", scaled)
        values = self._read(X, finite=False, any_order=True)
        fill = partial(self._row_errors if by == "row" else self._cell_errors, scaled=scaled)
        return self._map(X, values, fill, self._error_work(by), values.shape[1:] * (by == "cell"))

    def score(self, X: Table, y: object = None) -> float:
        """Return minus the mean `reconstruction_error`, so that higher is better."""
        total, count = weighted_total(self.reconstruction_error(X), None)
        return -total / count

    @by_rows
    def outlier_scores(self, X: Table, *, by: str = "row") -> np.ndarray:
        """Return how unusual each row is beside the training rows.

        The score is the squared reconstruction error over that of one direction in the training
        rows, plus the squared Mahalanobis distance of the code from theirs. A usual row scores
        about the number of columns. Columns count as they did in the fit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        by : {"row", "cell"}, default "row"
            Each row's score, or its parts by column, which add up to it.

        Returns
        -------
        ndarray of float64, of shape (n_samples,) or (n_samples, n_features)
        """
        check_choice("by", by, ("row", "cell"))
        values = self._read(X, finite=False, any_order=True)

        def fill(block: np.ndarray, out: np.ndarray) -> None:
            rows = self._widened(block)
            scores = self._scores(rows)[0]
            out[:] = scores if by == "row" else shared_out(scores, self._blame(rows))

        row_shape = values.shape[1:] * (by == "cell")
        return self._map(X, values, fill, self._error_work("cell"), row_shape, FLOAT64)

    def anomalies(self, X: Table, top: int | float = 10) -> Anomalies:
        """Return the most unusual rows, and the columns responsible.

        Rows are ranked by their `outlier_scores`. A row scores more if its code is odder beside
        the usual codes of X: if it lies between their groups, or far out along an axis that it
        stretched in training, as a -999 for "missing" does.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        top : int or float, default 10
            The number of rows, or their share of all rows.

        Returns
        -------
        Anomalies
            It prints as a table, and has `rows`, `labels`, `scores`, `errors`, `columns`, `shares`
            and `to_frame()`.
        """
        self._check_fitted()
        table = self._read_rows(X, any_order=True)
        sample = self._widened(even_sample(table, CODE_SAMPLE).values)
        usual = UsualCodes.among(self._scores(sample)[1])

        def fill(block: np.ndarray, out: np.ndarray) -> None:
            scores, codes = self._scores(self._widened(block))
            out[:] = scores + usual.measure(codes)[0]

        row_work = max(self._error_work("cell"), copy_work(CODE_SAMPLE, products=False))
        scores = table.map(fill, row_work, (), FLOAT64)
        rows = worst_rows(scores, top)
        worst = self._widened(table.take(rows).values)
        errors, (own, codes) = np.empty(len(rows)), self._scores(worst)
        self._row_errors(worst, errors, scaled=True)
        added, nearest = usual.measure(codes)
        differences = np.square((worst - sample[nearest]) * self._units_.terms(FLOAT64)[1])
        cells = shared_out(own, self._blame(worst)) + shared_out(added, differences)
        return Anomalies.of(X, rows, scores[rows], errors, cells, self._column_labels())

    @property
    def _spread(self) -> Spread:
        size = self._n_features_out
        return self._spread_ or Spread(self.n_features_in_, np.zeros(size), np.zeros((size, size)))

    def _widened(self, X: np.ndarray) -> np.ndarray:
        """A float64 copy, in which a constant that its type had rounded is exact again."""
        wide, constant = X.astype(FLOAT64), self._constant_
        if len(constant):
            usual = self._units_.terms(FLOAT64)[0, constant]
            wide[:, constant] = np.where(self._changes(X), wide[:, constant], usual)
        return wide

    def _scores(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outlier scores and the whitened codes of float64 rows."""
        spread, errors, codes = self._spread, np.empty(len(X)), self._encode(X)
        self._row_errors(X, errors, scaled=True, codes=codes)
        codes = spread.whiten(codes)
        return errors * (X.shape[1] / spread.noise) + np.einsum("ij,ij->i", codes, codes), codes

    def _blame(self, X: np.ndarray) -> np.ndarray:
        """The parts of the scores of float64 rows, by column. The rows are overwritten."""
        spread, cells = self._spread, np.empty(X.shape)
        drops = spread.mend(self._encoder, self._decoder, X) if self._is_linear else 0
        codes = self._encode(X)
        self._cell_errors(X, cells, scaled=True)
        distances = np.square(spread.whiten(codes)).sum(axis=1)
        deviations = np.square(self._standard_rows(codes))
        return drops + cells / spread.noise + shared_out(distances, deviations)

    def _standard_rows(self, codes: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Reconstructions in the units of the fit, which adding the centre would round."""
        decoder = replace(self._decoder, target=Units(self.n_features_in_))
        return decoder.apply(self._expand(codes), out)

    def _error_work(self, by: str) -> float:
        """Blocks are short enough for their codes, and any copies of them, to stay in the cache."""
        copied = self.n_features_in_ if by == "cell" or len(self._constant_) else 0
        width = max(self._decoder.source.size, copied)
        return max(2 * self._row_work, copy_work(width, products=False))

    def _error_weights(self, scaled: bool) -> np.ndarray:
        scale = self._units_.scale
        weights = np.ones(self.n_features_in_) if scaled or scale is None else scale.copy()
        if scaled:
            weights[self._constant_] = 0
        return weights

    def _row_errors(
        self, X: np.ndarray, out: np.ndarray, scaled: bool, codes: np.ndarray | None = None
    ) -> None:
        codes = self._encode(X) if codes is None else codes
        self._decoder.misfit(self._expand(codes), X, self._error_weights(scaled), out)
        if scaled and len(self._constant_):
            out += self._changes(X).sum(axis=1) / X.shape[1]

    @np.errstate(all="ignore")
    def _cell_errors(self, X: np.ndarray, out: np.ndarray, scaled: bool) -> None:
        self._standard_rows(self._encode(X), out)
        misses = self._units_.standardize_exactly(X) - out
        misses *= self._error_weights(scaled)
        np.square(misses, out=out)
        if scaled:
            out[:, self._constant_] += self._changes(X)
        NotFiniteError.unless(bool(np.isfinite(out.max())), out)

    def _changes(self, block: np.ndarray) -> np.ndarray:
        """The scaled errors of the constant columns. One odd row in n is √n deviations away."""
        decoder = self._decoder
        usual = decoder.target.terms(np.float64)[0, self._constant_]
        spacing = max(np.finfo(block.dtype).eps, np.finfo(decoder.matrix.dtype).eps)
        changed = np.abs(block[:, self._constant_] - usual) > 4 * spacing * np.abs(usual)
        return self.n_samples_ * changed

    @staticmethod
    def _map(
        X: Table,
        values: np.ndarray,
        fill: Fill,
        row_work: float,
        row_shape: tuple[int, ...],
        dtype: np.dtype | None = None,
    ) -> np.ndarray:
        dtype = dtype or values.dtype
        return locating_gaps(
            X, Block(values), lambda rows: rows.map(fill, row_work, row_shape, dtype)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
