"""The verbs that PCA and the autoencoders share: encode, decode, and judge rows by the error."""

from collections.abc import Callable
from contextlib import suppress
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
from untaught._tables.suppliers import check_rows, weighted_total
from untaught._tables.units import Units
from untaught.decompose._moments import SMALLEST_SQUARE, copy_work
from untaught.decompose._wild import WildCells
from untaught.decompose.affine import Affine, NotFiniteError
from untaught.decompose.anomalies import Anomalies, worst_rows
from untaught.decompose.axes import Axes, check_wanted, principal_axes
from untaught.storage.fields import COUNT, Array, Converted, Group, Maybe, positions
from untaught.storage.schema import TABLE, D

LEARNED = 0.1  # a model has learned a wild cell if it misses by less than this share of its square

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
        return self._errors(X, self._read(X, finite=False, any_order=True), by, scaled)

    def score(self, X: Table, y: object = None) -> float:
        """Return minus the mean `reconstruction_error`, so that higher is better."""
        total, count = weighted_total(self.reconstruction_error(X), None)
        return -total / count

    def anomalies(self, X: Table, top: int | float = 10) -> Anomalies:
        """Return the rows that the model reconstructs worst, and the columns responsible.

        Columns count as they did in the fit: in their own units, or equally with ``scale=True``.
        A model that was fitted on a few wild values, such as -999 for "missing", reconstructs them
        well, so such a value's squared distance from its column's median is added to the error.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        top : int or float, default 10
            The number of rows, or their share of all rows.

        Returns
        -------
        Anomalies
            It prints as a table, and has `rows`, `labels`, `errors`, `columns`, `shares` and
            `to_frame()`.
        """
        self._check_fitted()
        if self._is_linear and self._n_features_out >= self.n_features_in_:
            raise ValueError(
                "This model keeps every component, so it reconstructs any row exactly. To find "
                "anomalies, fit it with fewer."
            )
        table, errors, wild = self._judge_rows(X)

        # A wild cell drags the code away, and so would put the blame on the other columns.
        rows = worst_rows(errors, top)
        worst = np.array(table.take(rows).values, FLOAT64, order="C")
        shown, places = wild.among(rows)
        worst[places] = wild.medians[places[1]]
        cells = self._errors(worst, worst, "cell", scaled=True)
        cells[places] += wild.misses(self._decoder.target)[shown]
        return Anomalies.of(X, rows, errors[rows], cells, self._column_labels())

    def outlier_scores(self, X: Table) -> np.ndarray:
        """Return the number by which `anomalies` ranks each row."""
        return self._judge_rows(X)[1]

    def _judge_rows(self, X: Table) -> tuple[Rows, np.ndarray, WildCells]:
        """The table, the errors by which `anomalies` ranks its rows, and its wild cells."""
        self._check_fitted()
        table = self._read_rows(X, finite=False, any_order=True)
        errors = self._errors_to_rank(table, column_names(X))
        wild = WildCells.of(table, ignored=self._constant_)
        misses = wild.misses(self._decoder.target) / table.n_features
        learned = errors[wild.rows] < LEARNED * misses
        np.add.at(errors, wild.rows[learned], misses[learned])
        return table, errors, wild

    def _errors_to_rank(self, table: Rows, columns: list[Any] | None) -> np.ndarray:
        """Each row's scaled error, in float64, and computed so where float32 cannot hold it."""

        def in_type(dtype: np.dtype, block: Block) -> np.ndarray:
            values = block.values.astype(dtype, copy=False)
            return self._errors(values, values, "row", scaled=True)

        with suppress(ValueError):  # an overflow, or a gap that is then located
            errors = np.concatenate(list(table.each(partial(in_type, table.dtype))), dtype=FLOAT64)
            if errors.max() > SMALLEST_SQUARE[table.dtype]:
                return errors
        check_rows(table, columns)
        return np.concatenate(list(table.each(partial(in_type, FLOAT64))))

    def _errors(self, X: Table, values: np.ndarray, by: str, scaled: bool) -> np.ndarray:
        decoder, units = self._decoder, self._decoder.target
        constant = self._constant_[: None if scaled else 0]
        weights = np.ones(units.size) if scaled or units.scale is None else units.scale.copy()
        weights[constant] = 0

        def by_row(block: np.ndarray, out: np.ndarray) -> None:
            decoder.misfit(self._expand(self._encode(block)), block, weights, out)
            if len(constant):
                out += self._changes(block).sum(axis=1) / units.size

        def by_cell(block: np.ndarray, out: np.ndarray) -> None:
            # The centre is taken from the data, not added to the result, which it would round.
            standard = Affine(decoder.source, decoder.matrix, Units(units.size))
            standard.apply(self._expand(self._encode(block)), out)
            with np.errstate(all="ignore"):
                terms = units.terms(block.dtype)
                if not np.isfinite(terms).all():  # the inverse of a subnormal scale
                    terms = units.terms(FLOAT64)
                center, inverse, remainder, _ = terms
                out -= (block - center) * inverse + remainder
                out *= weights.astype(out.dtype)
                np.square(out, out=out)
            if len(constant):
                out[:, constant] += self._changes(block)
            NotFiniteError.unless(bool(np.isfinite(out.max())), out)

        # Blocks are short enough for their codes to stay in the cache.
        row_work = max(2 * self._row_work, copy_work(decoder.source.size, products=False))
        if by == "cell" or len(constant):
            row_work = max(row_work, copy_work(units.size, products=False))
        fill, row_shape = (by_row, ()) if by == "row" else (by_cell, (units.size,))
        return self._map(X, values, fill, row_work, row_shape)

    def _changes(self, block: np.ndarray) -> np.ndarray:
        """The scaled errors of the constant columns. One odd row in n is √n deviations away."""
        decoder = self._decoder
        usual = decoder.target.terms(np.float64)[0, self._constant_]
        spacing = max(np.finfo(block.dtype).eps, np.finfo(decoder.matrix.dtype).eps)
        changed = np.abs(block[:, self._constant_] - usual) > 4 * spacing * np.abs(usual)
        return self.n_samples_ * changed

    @staticmethod
    def _map(
        X: Table, values: np.ndarray, fill: Fill, row_work: float, row_shape: tuple[int, ...]
    ) -> np.ndarray:
        return locating_gaps(
            X, Block(values), lambda rows: rows.map(fill, row_work, row_shape, values.dtype)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
