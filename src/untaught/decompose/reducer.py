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
from untaught._tables.arrays import FLOAT64, as_floats, as_matrix, check_finite, is_finite
from untaught._tables.frames import Table, column_names, is_sparse
from untaught._tables.gaps import by_completeness
from untaught._tables.rows import Block, Fill, Rows
from untaught._tables.suppliers import check_rows, for_each_row, weighted_total
from untaught._tables.units import Units
from untaught.decompose._gaps import axes_with_gaps
from untaught.decompose._judge import Judged, find_anomalies, in_pieces
from untaught.decompose.affine import Affine, NotFiniteError
from untaught.decompose.anomalies import Anomalies
from untaught.decompose.axes import Axes, check_wanted, principal_axes
from untaught.decompose.normal import Normal
from untaught.decompose.reconstruction import cell_errors, error_work, errors_with_gaps, row_errors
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


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """A model that turns rows into codes and back.

    It is linear unless a subclass overrides `_encode` and `_expand`.
    """

    _is_linear: ClassVar[bool] = True
    _takes_gaps: ClassVar[bool] = False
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
        self,
        X: Table,
        name: str,
        wanted: Any,
        scale: Any,
        center: bool = True,
        capped: bool = False,
    ) -> tuple[Rows, Axes]:
        """Read the training table, and find the axes that the parameter called `name` asks for.

        If `capped`, a count of more axes than there are means all of them.
        """
        scale = check_flag("scale", scale)
        rows = self._read_rows(X, finite=False, any_order=True, sparse=True, gaps=self._takes_gaps)
        n_samples, n_features = shape = rows.n_samples, rows.n_features
        if n_samples < 2:
            raise ValueError("X has 1 sample, and a variance needs at least 2.")
        wanted = min(wanted, *shape) if capped else wanted
        wanted = check_wanted(name, wanted, min(shape), f"{n_samples=} and {n_features=}")
        try:
            axes: Axes | None = principal_axes(rows, wanted, scale, center)
        except NotFiniteError:
            if not self._takes_gaps:
                check_rows(rows, column_names(X))
            rows, axes = self._find_gaps(rows, X), None
            if rows.missing is None:
                raise
        axes = axes or axes_with_gaps(rows, wanted, scale, center)
        self.n_samples_, self._constant_ = axes.moments.n_samples, axes.constant
        return rows, axes

    def _filled(self, X: np.ndarray) -> np.ndarray:
        """The rows with expected values in their gaps, if the model `_takes_gaps`."""
        raise NotImplementedError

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

    @by_rows(sparse=True)
    def transform(self, X: Table) -> np.ndarray:
        """Return the code of each row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        if type(X) is not np.ndarray and is_sparse(X):
            return self._of_sparse(X, "codes", self._transform_dense)
        return self._transform_dense(X)

    def _of_sparse(
        self, X: Table, what: str, of_dense: Callable[[Table], np.ndarray]
    ) -> np.ndarray:
        """A model that has kernels for sparse rows may use them for `what`."""
        return for_each_row(of_dense, X)

    def _transform_dense(self, X: Table) -> np.ndarray:
        def with_gaps(block: np.ndarray, out: np.ndarray) -> None:
            self._encode(self._filled(block), out)

        values, shape = self._read(X, finite=False, any_order=True), (self._n_features_out,)
        return self._map(X, values, self._encode, self._row_work, shape, with_gaps)

    @by_rows
    def inverse_transform(self, X: Table) -> np.ndarray:
        """Return the row that each code stands for, in the data's units.

        Parameters
        ----------
        X : table of shape (n_samples, n_components)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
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

    @by_rows(sparse=True)
    def reconstruction_error(
        self, X: Table, *, by: str = "row", scaled: bool = False
    ) -> np.ndarray:
        """Return the squared error of encoding and decoding each row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        by : {"row", "cell"}, default "row"
            The mean over each row's columns, or the error of every cell. Gaps have none.
        scaled : bool, default False
            Errors are in the data's units. If true, a model with ``scale=True`` gives them in
            the units that it was fitted in: each column's variance. Any change in a column that
            was constant then counts as `n_samples_`, as it would have in a training row.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_features)
        """
        check_choice("by", by, ("row", "cell"))
        of_dense = partial(self._dense_errors, by=by, scaled=check_flag("scaled", scaled))
        if type(X) is np.ndarray or not is_sparse(X):
            return of_dense(X)
        return self._of_sparse(X, "errors" if by == "row" else "cell errors", of_dense)

    def _dense_errors(self, X: Table, by: str, scaled: bool) -> np.ndarray:
        values = self._read(X, finite=False, any_order=True)
        fill = partial(row_errors if by == "row" else cell_errors, self, scaled=scaled)
        work, shape = error_work(self, by), values.shape[1:] * (by == "cell")
        return self._map(
            X, values, fill, work, shape, partial(errors_with_gaps, self, scaled=scaled)
        )

    def score(self, X: Table, y: object = None) -> float:
        """Return minus the mean `reconstruction_error`, so that higher is better.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : ignored
        """
        errors = self.reconstruction_error(X)
        total, count = weighted_total(np.fmax(errors, 0), errors >= 0)
        return -total / count

    @by_rows
    def outlier_scores(self, X: Table, *, by: str = "row") -> np.ndarray:
        """Return how unusual each row is beside the training rows.

        The score is the squared reconstruction error over that of one direction in the training
        rows, plus the squared Mahalanobis distance of the code from theirs. A usual row scores
        about the number of columns. Columns count as they did in the fit.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        by : {"row", "cell"}, default "row"
            Each row's score, or its parts by column, which add up to it.

        Returns
        -------
        ndarray of float64, of shape (n_samples,) or (n_samples, n_features)
        """
        check_choice("by", by, ("row", "cell"))
        values = self._read(X, any_order=True, gaps=self._takes_gaps)

        def fill(block: np.ndarray, out: np.ndarray) -> None:
            judged = Judged(self, block)
            out[:] = judged.scores if by == "row" else judged.parts()

        shape = values.shape[1:] * (by == "cell")
        return Block(values).map(in_pieces(fill, values.shape[1]), 0, shape, FLOAT64)

    def anomalies(self, X: Table, top: int | float = 10) -> Anomalies:
        """Return the most unusual rows, and the columns responsible.

        Rows are ranked by their `outlier_scores`. A row scores more if its code is odder beside
        the usual codes of X: if it lies between their groups, or far out along an axis that it
        stretched in training, as a -999 for "missing" does.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        top : int or float, default 10
            The number of rows, or their share of all rows.

        Returns
        -------
        Anomalies
            It prints as a table, and has `rows`, `labels`, `scores`, `errors`, `columns`, `shares`
            and `to_frame()`.
        """
        self._check_fitted()
        return find_anomalies(
            self, X, self._read_rows(X, any_order=True, gaps=self._takes_gaps), top
        )

    @property
    def _spread(self) -> Spread:
        size = self._n_features_out
        return self._spread_ or Spread(self.n_features_in_, np.zeros(size), np.zeros((size, size)))

    def _standard_rows(self, codes: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Reconstructions in the units of the fit, which adding the centre would round."""
        decoder = replace(self._decoder, target=Units(self.n_features_in_))
        return decoder.apply(self._expand(codes), out)

    def _map(
        self,
        X: Table,
        values: np.ndarray,
        fill: Fill,
        row_work: float,
        row_shape: tuple[int, ...],
        with_gaps: Fill | None = None,
    ) -> np.ndarray:
        """Kernels notice a NaN or an infinity themselves, so a clean table is read only once."""

        def run(fill: Fill, row_work: float, rows: np.ndarray) -> np.ndarray:
            return Block(rows).map(fill, row_work, row_shape, rows.dtype)

        try:
            return run(fill, row_work, values)
        except NotFiniteError:
            check_finite(values, "X", column_names(X), gaps=bool(with_gaps and self._takes_gaps))
            if not with_gaps or is_finite(values):
                raise
        on_gappy = partial(run, in_pieces(with_gaps, values.shape[1]), 0)
        return by_completeness(values, partial(run, fill, row_work), on_gappy)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_gaps
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class ImputingReducer(Reducer):
    """A reducer that takes gaps. It fills them as probabilistic PCA expects, and then encodes."""

    _takes_gaps = True
    _normal: derived[Normal]

    def impute(self, X: Table) -> Table:
        """Return a copy in which each gap has the value that the model expects of its row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Gaps are NaN, nulls or masked cells. A row without values gets the model's mean.

        Returns
        -------
        A table of the same kind as X.
        """
        return self._imputed(X, type(self)._estimate_rows)

    def _estimate_rows(self, X: np.ndarray) -> np.ndarray:
        def fill(block: np.ndarray, out: np.ndarray) -> None:
            out[:] = self._estimate_cells(block)

        return Block(X).map(in_pieces(fill, X.shape[1]), 0, X.shape[1:], X.dtype)

    def _filled(self, X: np.ndarray) -> np.ndarray:
        return self._normal.condition(X)[0].astype(X.dtype, copy=False)

    def _estimate_cells(self, X: np.ndarray) -> np.ndarray:
        return self._filled(X)
