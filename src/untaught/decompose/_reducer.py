"""The verbs that PCA and the autoencoders share: encode, decode, and judge rows by the error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from untaught._core.estimator import TableEstimator, by_rows
from untaught._core.rows import Rows
from untaught._core.suppliers import check_rows, weighted_total
from untaught.backend._arrays import as_matrix, column_names
from untaught.backend._checks import check_choice, check_flag
from untaught.decompose._axes import Axes, check_wanted, principal_axes
from untaught.decompose._moments import chunk_work
from untaught.decompose._passes import Affine, NotFiniteError, Units
from untaught.decompose.anomalies import Anomalies, worst_rows


def locating_gaps(X: Any, rows: Rows, work: Callable[[Rows], Any]) -> Any:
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

    _encoder_: Affine
    _decoder_: Affine  # from what `_expand` gives

    def _principal_axes(
        self, X: Any, name: str, wanted: Any, scale: Any, capped: bool = False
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
        return locating_gaps(X, rows, lambda rows: (rows, principal_axes(rows, wanted, scale)))

    def _encode(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self._encoder_.apply(X, out)

    def _expand(self, codes: np.ndarray) -> np.ndarray:
        return codes

    @property
    def _n_features_out(self) -> int:
        return len(self._encoder_.matrix)

    @property
    def _row_work(self) -> float:
        return self._decoder_.row_work

    @by_rows
    def transform(self, X: Any) -> np.ndarray:
        """Return the code of each row: an array of shape (n_samples, n_components)."""
        values = self._read(X, finite=False, any_order=True)
        return self._map(X, values, self._encode, self._row_work, (self._n_features_out,))

    @by_rows
    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the row that each code stands for, in the data's units."""
        self._check_fitted()
        codes = as_matrix(X, finite=False, any_order=True)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {codes.shape[1]} columns, but this {type(self).__name__}'s codes have "
                f"{self._n_features_out}."
            )

        def decode(block: np.ndarray, out: np.ndarray) -> None:
            self._decoder_.apply(self._expand(block), out)

        return self._map(X, codes, decode, self._row_work, (self.n_features_in_,))

    @by_rows
    def reconstruction_error(self, X: Any, *, by: str = "row", scaled: bool = False) -> np.ndarray:
        """Return the squared error of encoding and decoding each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        by : {"row", "cell"}, default "row"
            The mean over each row's columns, or the error of every cell.
        scaled : bool, default False
            Errors are in the data's units. If true, a model with ``scale=True`` gives them in
            the units that it was fitted in: each column's variance.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_features)
        """
        check_choice("by", by, ("row", "cell"))
        check_flag("scaled", scaled)
        return self._errors(X, self._read(X, finite=False, any_order=True), by, scaled)

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the mean `reconstruction_error`, so that higher is better."""
        total, count = weighted_total(self.reconstruction_error(X), None)
        return -total / count

    def anomalies(self, X: Any, top: int | float = 10) -> Anomalies:
        """Return the rows that the model reconstructs worst, and the columns responsible.

        Columns count as they did in the fit: in their own units, or equally with ``scale=True``.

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
        errors = np.asarray(self.reconstruction_error(X, scaled=True))
        if type(self)._expand is Reducer._expand and self._n_features_out >= self.n_features_in_:
            raise ValueError(
                "This model keeps every component, so it reconstructs any row exactly. To find "
                "anomalies, fit it with fewer."
            )
        rows = worst_rows(errors, top)
        worst = np.ascontiguousarray(
            self._read_rows(X, finite=False, any_order=True).take(rows).values
        )
        cells = self._errors(worst, worst, "cell", scaled=True)
        return Anomalies.of(X, rows, errors[rows], cells, self._column_labels())

    def _errors(self, X: Any, values: np.ndarray, by: str, scaled: bool) -> np.ndarray:
        decoder, units = self._decoder_, self._decoder_.target

        def by_row(block: np.ndarray, out: np.ndarray) -> None:
            decoder.misfit(self._expand(self._encode(block)), block, scaled, out)

        def by_cell(block: np.ndarray, out: np.ndarray) -> None:
            # The centre is taken from the data, not added to the result, which it would round.
            center, weight, remainder, scale = units.terms(block.dtype)
            standard = Affine(decoder.source, decoder.matrix, Units(units.size))
            standard.apply(self._expand(self._encode(block)), out)
            with np.errstate(all="ignore"):
                out -= (block - center) * weight + remainder
                np.square(out if scaled else out * scale, out=out)
            NotFiniteError.unless(bool(np.isfinite(out.max())), out)

        # Blocks are short enough for their codes to stay in the cache.
        row_work = max(2 * self._row_work, chunk_work(decoder.source.size, products=False))
        if by == "row":
            return self._map(X, values, by_row, row_work, ())
        row_work = max(row_work, chunk_work(units.size, products=False))
        return self._map(X, values, by_cell, row_work, (units.size,))

    @staticmethod
    def _map(
        X: Any, values: np.ndarray, fill: Any, row_work: float, row_shape: tuple[int, ...]
    ) -> np.ndarray:
        return locating_gaps(
            X, Rows(values), lambda rows: rows.map(fill, row_work, row_shape, values.dtype)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
