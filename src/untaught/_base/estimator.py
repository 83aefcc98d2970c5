"""The base of every model: scikit-learn's protocol, all-or-nothing fits, and column names."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from untaught._base.assignment import Assignable, is_learned
from untaught._tables.alignment import check_alignment
from untaught._tables.arrays import as_matrix, column_names
from untaught._tables.rows import Rows
from untaught._tables.suppliers import for_each_row, is_dask, is_streamed, read_rows

Method = TypeVar("Method", bound=Callable[..., Any])


def _on_draft(method: Method, keep_learned: bool) -> Method:
    @wraps(method)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if keep_learned:
            self._honor_edits()
        return self._revise(lambda draft: method(draft, *args, **kwargs), keep_learned)

    return cast(Method, run)


def fresh_fit(method: Method) -> Method:
    """Run a fit on an unfitted copy of the model, which replaces the model only on success."""
    return _on_draft(method, keep_learned=False)


def continued_fit(method: Method) -> Method:
    """Like `fresh_fit`, from the fitted state. The method must rebind arrays, not modify them."""
    return _on_draft(method, keep_learned=True)


def by_rows(method: Method) -> Method:
    """Let a method that gives a result for each row of X take a streamed X, block by block."""

    @wraps(method)
    def run(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_streamed(X):
            return method(self, X, *args, **kwargs)
        self._check_fitted()
        model = object.__new__(type(self))  # labels are as long as the data, and would travel
        model.__dict__ = {name: value for name, value in vars(self).items() if name != "labels_"}
        return for_each_row(lambda block: method(model, block, *args, **kwargs), X)

    return cast(Method, run)


class Estimator(Assignable, BaseEstimator):
    """A model. All that it learns, private or not, is in attributes that end in an underscore."""

    def __sklearn_is_fitted__(self) -> bool:
        return any(map(is_learned, reversed(vars(self))))

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        self._honor_edits()


class TableEstimator(Estimator):
    """A model of a table, which remembers the columns that it was fitted on."""

    n_features_in_: int
    feature_names_in_: np.ndarray

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are computed, since their graph refers to the training data."""
        state = super().__getstate__()
        if is_dask(state.get("labels_")):
            return state | {"labels_": np.asarray(state["labels_"])}
        return state

    def _read_training(
        self,
        X: Any,
        dtype: DTypeLike | None = None,
        *,
        finite: bool = True,
        any_order: bool = False,
    ) -> np.ndarray:
        """Return the table as a float array (see `as_matrix`), and note its columns."""
        values = as_matrix(X, "X", dtype, finite=finite, any_order=any_order)
        self._note_columns(X, values.shape[1])
        return values

    def _read(
        self,
        X: Any,
        dtype: DTypeLike | None = None,
        *,
        finite: bool = True,
        any_order: bool = False,
    ) -> np.ndarray:
        """Return new rows as a float array, once their columns are known to match the fit's."""
        self._check_fitted()
        self._match_names(X)
        values = as_matrix(X, "X", dtype, finite=finite, any_order=any_order)
        self._match_width(values.shape[1])
        return values

    def _read_rows(self, X: Any, sample_weight: Any = None, **options: Any) -> Rows:
        """Return the rows of a table from any supplier (see `read_rows`).

        The first table of a fit sets the columns, and later ones must match them.
        """
        first = not hasattr(self, "n_features_in_")
        if type(X) is not np.ndarray:
            check_alignment(X, sample_weight, vars(self))
        if not first:
            self._match_names(X)
        rows = read_rows(X, sample_weight, **options)
        if first:
            self._note_columns(X, rows.n_features)
        self._match_width(rows.n_features)
        return rows

    def _note_columns(self, X: Any, n_features: int) -> None:
        self.n_features_in_ = n_features
        if names := _text_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _match_names(self, X: Any) -> None:
        fitted = vars(self).get("feature_names_in_")
        if _text_names(X) != (None if fitted is None else fitted.tolist()):
            # For scikit-learn's own errors and warnings, which are too slow to ask for every time.
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)

    def _match_width(self, n_features: int) -> None:
        if n_features != self.n_features_in_:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _column_labels(self) -> list[str]:
        """The columns' own names, or x0, x1, ..."""
        if hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        return [f"x{j}" for j in range(self.n_features_in_)]


def _text_names(X: Any) -> list[str] | None:
    """Column names as text. Labels that are all numbers are positions, as in scikit-learn."""
    names = None if type(X) is np.ndarray else column_names(X)
    if names is None or not any(isinstance(name, str) for name in names):
        return None
    return [str(name) for name in names]
