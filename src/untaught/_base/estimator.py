"""The base of every model: scikit-learn's protocol, all-or-nothing fits, and column names."""

from collections.abc import Callable
from functools import wraps
from threading import Lock, RLock
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from untaught._base.assignment import Assignable, is_learned
from untaught._tables.alignment import check_alignment, check_names, check_order, text_names
from untaught._tables.arrays import as_matrix
from untaught._tables.frames import Table, column_names, is_dask
from untaught._tables.rows import Rows
from untaught._tables.suppliers import for_each_row, is_streamed, read_rows

Method = TypeVar("Method", bound=Callable[..., Any])

_NEW_TURN = Lock()


def fresh_fit(method: Method) -> Method:
    """Run a fit on an unfitted copy of the model, which replaces the model only on success."""

    @wraps(method)
    def run(self: "Estimator", *args: Any, **kwargs: Any) -> Any:
        return self._revise(lambda draft: method(draft, *args, **kwargs), keep_learned=False)

    return cast(Method, run)


def continued_fit(method: Method) -> Method:
    """Like `fresh_fit`, from the fitted state. The method must rebind arrays, not modify them.

    Calls from several threads take turns, so that each goes on from the result of the last.
    """

    @wraps(method)
    def run(self: "Estimator", *args: Any, **kwargs: Any) -> Any:
        with self._turn():
            self._honor_edits()
            return self._revise(lambda draft: method(draft, *args, **kwargs), keep_learned=True)

    return cast(Method, run)


def by_rows(method: Method) -> Method:
    """Let a method that gives a result for each row of X take a streamed X, block by block."""

    @wraps(method)
    def run(self: Any, X: Table, *args: Any, **kwargs: Any) -> Any:
        if not is_streamed(X):
            return method(self, X, *args, **kwargs)
        self._check_fitted()
        model = object.__new__(type(self))  # labels are as long as the data, and would travel
        model.__dict__ = {name: value for name, value in vars(self).items() if name != "labels_"}
        return for_each_row(lambda block: method(model, block, *args, **kwargs), X)

    return cast(Method, run)


class Estimator(Assignable, BaseEstimator):
    """A model. All that it learns, private or not, is in attributes that end in an underscore."""

    __slots__ = ("_own_turn",)  # outside __dict__, which holds only what is copied and saved

    def _turn(self) -> RLock:
        if not hasattr(self, "_own_turn"):
            with _NEW_TURN:
                self._own_turn: RLock = getattr(self, "_own_turn", None) or RLock()
        return self._own_turn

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
    _other_labels_: list[str]  # of columns that have no names, if they are not 0, 1, 2, ...

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are computed, since their graph refers to the training data."""
        state = super().__getstate__()
        if is_dask(state.get("labels_")):
            return state | {"labels_": np.asarray(state["labels_"])}
        return state

    def _read_training(
        self,
        X: Table,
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
        X: Table,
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

    def _read_rows(self, X: Table, sample_weight: Any = None, **options: Any) -> Rows:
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

    def _note_columns(self, X: Table, n_features: int) -> None:
        self.n_features_in_ = n_features
        if type(X) is np.ndarray or (labels := column_names(X)) is None:
            return
        if names := text_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif labels != list(range(n_features)):
            self._other_labels_ = list(map(str, labels))

    def _match_names(self, X: Table) -> None:
        fitted = vars(self).get("feature_names_in_")
        if fitted is None and type(X) is np.ndarray:
            return
        names = text_names(X)
        check_names(None if fitted is None else fitted.tolist(), names, type(self).__name__)
        if names is None and (labels := column_names(X)):
            known = vars(self).get("_other_labels_") or list(map(str, range(len(labels))))
            check_order(list(map(str, labels)), "X", known, "the fit")

    def _match_width(self, n_features: int) -> None:
        if n_features != self.n_features_in_:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _column_labels(self) -> list[str]:
        return labels_of_columns(self)


def labels_of_columns(model: BaseEstimator) -> list[str]:
    """The labels of the columns that a model was fitted on, or x0, x1, ..."""
    if hasattr(model, "feature_names_in_"):
        return model.feature_names_in_.tolist()
    return vars(model).get("_other_labels_") or [f"x{j}" for j in range(model.n_features_in_)]
