"""The categorical side of a fitted mixture: its attributes, their edits, and what files keep."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from untaught._base.assignment import Editable, derived
from untaught._base.report import cell_text, table
from untaught._checks.errors import warn
from untaught._checks.parameters import check_real
from untaught._kernels.soft import items
from untaught._tables.frames import Fills, Table, new_table
from untaught._tables.levels import Column, level_array
from untaught._tables.rows import Block
from untaught.cluster._starts import weighted_rows
from untaught.cluster.mixture._categorical_kind import (
    MAX_LEVELS,
    CategoricalKind,
    PackedTable,
    RandomClasses,
)
from untaught.cluster.mixture._gaussian_parameters import read_array
from untaught.cluster.mixture._identification import is_identified
from untaught.cluster.mixture._level_counts import unseen_rows
from untaught.cluster.mixture._reading import Coded
from untaught.cluster.mixture.base import BaseMixture, Label, Part, Saved, Settings
from untaught.storage.fields import Field, Labels, List, choice, require, shares

UNSEEN = 0.01  # the probability of a level that the fit never saw, as a share of the rarest one's
PRODUCT_COST = 256  # per multiply-add in `impute`, which keeps its blocks of products small
MARKS, LEAST_MARK = 5, 0.1  # levels that `summary` shows for a class, and their least excess
LIBRARY = choice("numpy", "pandas", "polars", "pyarrow")


def level_fields(width: str) -> dict[str, Field]:
    """What a file keeps of as many categorical columns as the size called `width`."""
    return {
        "weights": shares("k"),
        "categories": List(Labels(), width),
        "probabilities": shares("k", lambda known: sum(map(len, known["categories"]))),
    }


class HasLevels(BaseMixture):
    """A mixture in which some or all of the columns are categories."""

    alpha: float
    categories_: Editable[list[np.ndarray]] = Editable()
    probabilities_: Editable[list[np.ndarray]] = Editable()
    _library_: str  # of the tables that `sample` makes

    def _smoothing(self) -> float:
        return check_real("alpha", self.alpha, at_least=0, at_most=1e15)

    def _fit_categories(self, settings: Settings, coded: Coded) -> Self:
        """The fit of a table that has only categories."""
        rows, unit = weighted_rows(coded.rows)
        kind = CategoricalKind(coded.table, self._smoothing() / unit)
        starter = partial(RandomClasses, coded.table, settings.n_components)
        state = self._learn(settings, coded.table.condensed(rows), unit, [kind], [starter])
        self._keep_levels(coded.levels, state.weights, state.parameters[0], by_size=True)
        self.n_missing_ = coded.n_missing
        if problem := self._not_identified():
            warn(problem)
        return self

    def _keep_levels(
        self, levels: list[list[Any]], weights: np.ndarray, chances: np.ndarray, by_size: bool
    ) -> None:
        order = np.argsort(-weights, kind="stable") if by_size else np.arange(len(weights))
        chances = chances.T[order]
        chances[chances < items.IMPOSSIBLE] = 0
        categories = [level_array(item) for item in levels]
        self._restore_levels(
            {"weights": weights[order], "categories": categories, "probabilities": chances}
        )

    def _saved_levels(self) -> Saved:
        categories = list(map(np.asarray, self.categories_))
        chances = np.ascontiguousarray(self._classes[1].T)
        return {"weights": self._priors, "categories": categories, "probabilities": chances}

    def _restore_levels(self, state: Saved) -> None:
        n_levels = list(map(len, state["categories"]))
        require(0 < max(n_levels) <= MAX_LEVELS, "categories: there are none, or too many.")
        edges = pairwise(accumulate(n_levels, initial=0))
        self.weights_, self.categories_ = state["weights"], state["categories"]
        self.probabilities_ = [
            state["probabilities"][:, first:stop].copy() for first, stop in edges
        ]

    @derived
    def _classes(self) -> tuple[list[list[Any]], np.ndarray]:
        """Each column's levels, and the chances as the kernels take them."""
        levels = [np.asarray(item, object).tolist() for item in self.categories_]
        shape = len(self._priors), sum(map(len, levels))
        if list(map(np.shape, self.probabilities_)) != [(shape[0], len(item)) for item in levels]:
            raise ValueError(
                "probabilities_ must have a row for each of weights_, and a column for each level "
                "in categories_."
            )
        return levels, read_array("probabilities_", np.hstack(self.probabilities_), shape).T.copy()

    def _categorical_names(self) -> list[str]:
        return self._column_labels()

    def _categorical_part(self, columns: list[Column]) -> Part:
        levels, chances = self._classes
        if len(levels) != len(columns):
            raise ValueError(f"categories_ must have the levels of {len(columns)} columns.")
        positions = list(map(Column.positions, columns, levels))
        n_levels, n_samples, penalties = list(map(len, levels)), len(columns[0].codes), None
        gaps = list(map(list.__contains__, positions, n_levels))
        for j in np.flatnonzero(gaps).tolist() if any(gaps) else ():
            if levels[j] and positions[j].count(n_levels[j]) > columns[j].cells.count(None):
                rows = unseen_rows(
                    columns[j], positions[j], levels[j], self._categorical_names()[j]
                )
                overall = self._priors @ self.probabilities_[j]
                penalties = np.zeros(n_samples) if penalties is None else penalties
                penalties[rows] += np.log(UNSEEN * overall[overall > 0].min())
        packed = PackedTable(n_levels, gaps, n_samples)
        kind = CategoricalKind(packed, self._smoothing())
        return Part(kind, chances, packed.pack(columns, positions), penalties=penalties)

    def _likeliest_levels(self, columns: list[Column], posteriors: np.ndarray) -> Fills:
        fills: Fills = {}
        for j, (column, levels) in enumerate(zip(columns, self.categories_, strict=True)):
            if len(levels) and len(gaps := np.flatnonzero(column.missing())):
                chances = np.asarray(self.probabilities_[j])
                likeliest, work = partial(_most_probable, chances), PRODUCT_COST * chances.size
                picks = Block(posteriors[gaps]).map(likeliest, work, (), np.intp)
                fills[j] = gaps, np.asarray(levels)[picks]
        return fills

    def _n_level_parameters(self) -> int:
        return len(self._priors) * sum(max(len(item) - 1, 0) for item in self._classes[0])

    def _level_labels(self) -> list[Label]:
        pairs = zip(self._categorical_names(), self._classes[0], strict=True)
        return [("probability", name, level) for name, levels in pairs for level in levels]

    def _draw_levels(self, classes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        members = [np.flatnonzero(classes == c) for c in range(len(self._priors))]
        columns = []
        for levels, probabilities in zip(
            map(np.asarray, self.categories_), self.probabilities_, strict=True
        ):
            columns.append(np.empty(len(classes), levels.dtype))
            for rows, chances in zip(members, probabilities, strict=True) if len(levels) else ():
                columns[-1][rows] = levels[rng.choice(len(levels), len(rows), p=chances)]
        return columns

    def _new_table(self, columns: list[np.ndarray]) -> Table:
        names = self._column_labels() if hasattr(self, "feature_names_in_") else None
        return new_table(columns, names, self._library_)

    def _describe_class(self, c: int) -> str:
        others, marks = np.delete(self._priors, c), []
        for name, levels, chances in zip(
            self._categorical_names(),
            self.categories_,
            map(np.asarray, self.probabilities_),
            strict=True,
        ):
            if len(levels) and others.any():
                elsewhere = np.average(np.delete(chances, c, axis=0), axis=0, weights=others)
                best = np.argmax(chances[c] - elsewhere)
                label = f"{cell_text(name)} = {cell_text(levels[best])}"
                marks.append((label, chances[c, best], elsewhere[best]))
        marks.sort(key=lambda mark: mark[2] - mark[1])
        shown = [
            (f"  {label}", f"{here:.0%}", f"{elsewhere:.0%}")
            for label, here, elsewhere in marks[:MARKS]
            if here - elsewhere >= LEAST_MARK
        ]
        heading = f"Class {c}: {self._priors[c]:.1%} of rows"
        if not shown:
            return f"{heading}; no level sets it apart"
        return table([heading, "in class", "elsewhere"], shown)

    def _not_identified(self) -> str:
        """For a model of categories alone: a sentence if other parameters must fit as well."""
        k = len(self.weights_)
        if is_identified(tuple(sorted(map(len, self.categories_))), k):
            return ""
        return (
            f"{k} classes are not identified by these columns: many different parameters fit "
            "equally well. Lower n_components, or add columns."
        )

    def _flaw(self) -> str:
        return "not identified" if self._not_identified() else ""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _most_probable(probabilities: np.ndarray, posteriors: np.ndarray, out: np.ndarray) -> None:
    np.argmax(posteriors @ probabilities, axis=1, out=out)
