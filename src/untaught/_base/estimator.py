"""The base of every model: scikit-learn's protocol, all-or-nothing fits, and column names."""

from collections.abc import Callable
from functools import partial, wraps
from threading import Lock, RLock
from typing import Any, Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from untaught._base.assignment import Assignable, is_learned
from untaught._tables.alignment import check_alignment, check_names, check_order, text_names
from untaught._tables.arrays import as_matrix
from untaught._tables.frames import Table, column_names, is_dask
from untaught._tables.gaps import find_gaps, imputed, refuse_empty_columns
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


@overload
def by_rows(method: Method, /) -> Method: ...
@overload
def by_rows(*, sparse: bool = False, narrow: bool = False) -> Callable[[Method], Method]: ...
def by_rows(method: Any = None, /, *, sparse: bool = False, narrow: bool = False) -> Any:
    """Let a method that gives a result for each row of X take a streamed X, block by block.

    The options are those with which the method reads X (see `as_matrix`).
    """
    if method is None:
        return partial(by_rows, sparse=sparse, narrow=narrow)

    @wraps(method)
    def run(self: "TableEstimator", X: Table, *args: Any, **kwargs: Any) -> Any:
        if not is_streamed(X, sparse=sparse, narrow=narrow):
            return method(self, X, *args, **kwargs)
        model = self._for_travel()
        return for_each_row(
            lambda block: method(model, block, *args, **kwargs), X, sparse=sparse, narrow=narrow
        )

    return run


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
    n_missing_: int = 0  # cells of the rows that it was fitted on
    _other_labels_: list[str]  # of columns that have no names, if they are not 0, 1, 2, ...

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are computed, since their graph refers to the training data."""
        state = super().__getstate__()
        if is_dask(state.get("labels_")):
            return state | {"labels_": np.asarray(state["labels_"])}
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _for_travel(self) -> Self:
        """A copy to send to blocks, without the labels, which are as long as the data."""
        self._check_fitted()
        model = object.__new__(type(self))
        model.__dict__ = {name: value for name, value in vars(self).items() if name != "labels_"}
        return model

    def _read(self, X: Table, dtype: DTypeLike | None = None, **options: bool) -> Any:
        """Return new rows as a float array, once their columns are known to match the fit's."""
        self._check_fitted()
        self._match_names(X)
        values = as_matrix(X, "X", dtype, **options)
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
        rows = read_rows(X, sample_weight, check_types=first, **options)
        if first:
            self._note_columns(X, rows.n_features)
        self._match_width(rows.n_features)
        return rows if rows.missing is None else self._note_gaps(rows, X, first)

    def _find_gaps(self, rows: Rows, X: Table, first: bool = True) -> Rows:
        """What ``gaps=True`` does, for rows that were read with ``finite=False``.

        Only the `first` table of a fit needs a value in every column.
        """
        return self._note_gaps(find_gaps(rows, X), X, first)

    def _note_gaps(self, rows: Rows, X: Table, first: bool) -> Rows:
        if rows.missing is not None and self._ledger.fitting:
            if first:
                refuse_empty_columns(rows, X)
            self.n_missing_ = int(rows.missing.sum()) + (0 if first else self.n_missing_)
        return rows

    def _imputed(self, X: Table, estimate: Callable[[Self, np.ndarray], np.ndarray]) -> Table:
        """The result of `impute`. ``estimate(model, rows)`` is as in `imputed`."""
        model = self._for_travel() if is_dask(X) else self
        self._check_fitted()
        self._match_names(X)
        return imputed(X, partial(estimate, model), model._match_width)

    def _note_columns(self, X: Table, n_features: int) -> None:
        self.n_features_in_ = n_features
        if type(X) is np.ndarray:
            return
        if names := text_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif (labels := column_names(X)) and labels != list(range(n_features)):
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
