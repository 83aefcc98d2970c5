"""The model of a whole panel."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone

from untaught._base.estimator import Estimator, continued_fit, fresh_fit
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, table
from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_choice, check_flag
from untaught._tables import frames
from untaught._tables.frames import Table
from untaught.series.auto import AutoForecaster
from untaught.series.forecast import Forecast, Level, check_levels
from untaught.series.forecaster import Forecaster, check_forecaster, check_steps
from untaught.series.panel.fitting import PanelFit, Predictions
from untaught.series.panel.layout import Layout
from untaught.series.panel.panel import Panel
from untaught.series.panel.reading import read_extract, with_extract
from untaught.series.panel.regressors import read_parts, rows_for, with_holidays
from untaught.series.panel.roles import Roles
from untaught.series.panel.saved import PANEL_FORECASTER
from untaught.series.rnn.model import RNNForecaster

CAUSES_SHOWN, NAMES_SHOWN = 10, 5  # in a warning, and for each of its causes


class Models(Mapping[Any, Forecaster]):
    """The fitted model of each series, by name. One is made when it is asked for."""

    def __init__(self, fit: PanelFit) -> None:
        self._fit = fit

    def __getitem__(self, name: Any) -> Forecaster:
        if name not in self:
            raise KeyError(name)
        number, place = self._fit.places[self._fit.panel.numbers[name]].tolist()
        return copy(self._fit.groups[number].fit.model(place))

    def __contains__(self, name: object) -> bool:
        i = self._fit.panel.numbers.get(name)
        return i is not None and i not in self._fit.failures

    def __iter__(self) -> Iterator[Any]:
        return (name for i, name in enumerate(self._fit.panel.names) if i not in self._fit.failures)

    def __len__(self) -> int:
        return len(self._fit.panel) - len(self._fit.failures)

    def __repr__(self) -> str:
        return f"<the models of {len(self):,} series, by name>"


def describe(causes: Mapping[int, str], panel: Panel) -> str:
    """A line for each of the commonest causes, with the names of its series."""
    lines, counts = [], Counter(causes.values())
    for cause, count in counts.most_common(CAUSES_SHOWN):
        names = [repr(panel.names[i]) for i in causes if causes[i] == cause][:NAMES_SHOWN]
        more = f" and {count - len(names):,} more" * (count > len(names))
        lines.append(f"Series {', '.join(names)}{more}: {cause}")
        del counts[cause]
    return "\n".join(lines + [f"And {counts.total():,} series with other causes."] * bool(counts))


def describe_failures(failures: Mapping[int, str], fit: PanelFit) -> str:
    """A paragraph for a warning; an error if no series is left."""
    if not failures:
        return ""
    if len(failures) == len(fit.panel):
        raise ValueError(f"None of the series could be forecast.\n{describe(failures, fit.panel)}")
    n_empty = np.count_nonzero(fit.n_known[list(failures)] == 0)
    answers = {"get the naive forecast": len(failures) - n_empty, "get none": n_empty}
    return (
        f"The model failed on {len(failures):,} of {len(fit.panel):,} series: "
        + ", and ".join(f"{count:,} {words}" for words, count in answers.items() if count)
        + f".\n{describe(failures, fit.panel)}"
    )


def _each(
    panel: Panel,
    ahead: np.ndarray,
    predictions: Predictions,
    members: Iterable[int],
    levels: tuple[float, ...],
) -> list[Forecast | None]:
    values = predictions.table(levels[-1], ahead).swapaxes(0, 1)
    types = np.float64, np.float32
    return [
        Forecast(
            values[i].astype(types[int(panel.is_float32[i])]),
            levels,
            panel.timeline(i),
            predictions,
            i,
        )
        if predictions.fit.n_known[i]
        else None
        for i in members
    ]


class PanelForecaster(Estimator):
    """Forecasts many series at once, and takes in their next values as they come.

    Each series has a fit of its own, made in batches on all cores. A series that the model cannot
    fit gets the naive forecast, its last value. One with no values, or that cannot be read, gets
    None or no place in a table. One warning gives the causes.

    Parameters
    ----------
    model : forecaster, optional
        By default `AutoForecaster`. It is not changed.
    id_column : label or list of labels, optional
        The columns of a long table that name its series. By default its text, its index, or
        ``unique_id``.
    time_column, value_column : label, optional
        By default the column of dates and the one of numbers, or ``ds`` and ``y``. All other
        columns of a long table are regressors.
    absent : 0 or "gap", optional
        What a time without a row means: a zero, as in sums of sales, or a value that is not known.
        By default a gap, but an error if the table may have left its zeros out.
    shared : bool or "auto", default="auto"
        Whether to average each forecast with that of one network, which learns from all series.
        "auto" does so for an `AutoForecaster` of at least 100 series, and for an `RNNForecaster`,
        which then describes that network.
    random_state : int or Generator, default=0
        For that network.
    verbose : bool, optional
        Whether to show progress. By default only long work in a terminal or notebook does.

    Attributes
    ----------
    names_ : list
        Of the series, in order of appearance. They are tuples if there are several id columns.
    models_ : mapping
        Each series' own fitted model, by name, without the shared network. Those in `failures_`
        have none.
    shared_ : bool
        Whether there is a shared network.
    failures_ : dict
        The cause for each series that the model could not fit, by name.
    outliers_ : dict
        The positions of the values that were set aside, for each series that has any.

    Examples
    --------
    >>> import pandas as pd
    >>> from untaught import PanelForecaster
    >>> sales = pd.DataFrame({"shop": ["a"] * 8 + ["b"] * 8, "year": [*range(2016, 2024)] * 2})
    >>> model = PanelForecaster().fit(sales.assign(units=[5] * 8 + [20] * 8))
    >>> model.forecast(1)[["shop", "year", "mean"]].round(1)
      shop  year  mean
    0    a  2024   5.0
    1    b  2024  20.0
    """

    _saved = PANEL_FORECASTER
    _fit_: PanelFit
    _layout_: Layout

    def __init__(
        self,
        model: Forecaster | None = None,
        *,
        id_column: Hashable | Sequence[Hashable] = None,
        time_column: Hashable = None,
        value_column: Hashable = None,
        absent: Literal[0, "gap"] | None = None,
        shared: bool | Literal["auto"] = "auto",
        random_state: RandomState = 0,
        verbose: Verbose = None,
    ) -> None:
        self.model = model
        self.id_column = id_column
        self.time_column = time_column
        self.value_column = value_column
        self.absent = absent
        self.shared = shared
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, series: Table, X: Table = None, *, client: Any = None) -> Self:
        """Fit the model to each series.

        Parameters
        ----------
        series : DataFrame, dict or list
            A long table has a row for each series and time, in any order, and a wide one a column
            for each series. Either may be of pandas, polars or Arrow, and a long one of Dask. A
            list, a dict or a 2-D array holds series as `Forecaster.fit` takes them.
        X : DataFrame, dict, list or array, optional
            Regressors, as the series come; or one table without names, for all of them. Rows are
            matched by time where both sides have times, and otherwise by position.
        client : dask.distributed.Client, optional
            Fit on its workers. A Dask DataFrame uses the current client, if there is one.
        """
        return self._warn(self._start(series, X, client))

    @continued_fit
    def update(self, series: Table, X: Table = None) -> Self:
        """Take in the next extract, without changing any coefficients.

        Rows that were seen are skipped, or replaced if they differ. Series that are new, or that
        could not be fitted before, are fitted now.

        Parameters
        ----------
        series, X
            As in `fit`, and of the same form. They may leave out series that have no news.
        """
        self._check_fitted()
        before = self._fit_
        panel, faults = self._read(before.panel, self._layout_, series, X)
        with Progress(self.verbose, type(self).__name__, None, "series") as progress:
            self._fit_ = before.after(panel, faults, progress)
        return self._warn(self._news(before))

    def forecast(self, steps: int, X: Table = None, level: Level = 0.95) -> Any:
        """Forecast every series. Those of a dated table all start after its last time.

        Parameters
        ----------
        steps : int
        X : DataFrame, dict, list or array, optional
            The future values of all regressors, in any form that `fit` takes.
        level : float or list of float, default=0.95
            The coverage of the prediction intervals. Several give columns such as ``lower_80``.

        Returns
        -------
        DataFrame, or list or dict of Forecast
            As the series came. A long table has the names, the times, and ``mean``, ``std``,
            ``lower`` and ``upper``. A wide one has those four for each series: ``result["mean"]``
            in pandas, and ``result["sales_mean"]`` in polars and Arrow.
        """
        self._check_fitted()
        result, failures = self._forecast(check_steps(steps), X, check_levels(level))
        if failures.keys() - self._fit_.failures.keys():
            self._warn([describe_failures(failures, self._fit_)])
        return result

    def forecast_each(
        self, names: Iterable[Any], steps: int, X: Table = None, level: Level = 0.95
    ) -> dict[Any, Forecast | None]:
        """Return a `Forecast`, with any quantile, for each of some series.

        Parameters
        ----------
        names : list
            Some of `names_`.
        steps, X, level
            As in `forecast`.
        """
        self._check_fitted()
        numbers, levels = (
            {name: self._fit_.panel.number(name) for name in names},
            check_levels(level),
        )
        each = _each(*self._predict(check_steps(steps), X), numbers.values(), levels)
        return dict(zip(numbers, each, strict=True))

    @property
    def names_(self) -> list[Any]:
        self._check_fitted()
        return list(self._fit_.panel.names)

    @property
    def models_(self) -> Mapping[Any, Forecaster]:
        self._check_fitted()
        return Models(self._fit_)

    @property
    def shared_(self) -> bool:
        self._check_fitted()
        return self._fit_.network is not None

    @property
    def failures_(self) -> dict[Any, str]:
        self._check_fitted()
        return {self._fit_.panel.names[i]: cause for i, cause in self._fit_.failures.items()}

    @property
    def outliers_(self) -> dict[Any, np.ndarray]:
        self._check_fitted()
        found = self._fit_.by_series(lambda fit: fit.outliers())
        return {self._fit_.panel.names[i]: positions for i, positions in found.items()}

    def history(self, name: Any) -> Any:
        """Return one series as the model knows it, with its gaps or the zeros of absent rows.

        Parameters
        ----------
        name : one of `names_`

        Returns
        -------
        pandas.Series or ndarray
            A Series for a panel that came in pandas.
        """
        self._check_fitted()
        panel = self._fit_.panel
        i = panel.number(name)
        values = panel.points.take(np.r_[i]).cells[:, 0].copy()
        return panel.timeline(i).label(values, self._layout_.roles.value or "value")

    def summary(self) -> Report:
        """Report the panel's size and span, its gaps, and the series that could not be fitted."""
        self._check_fitted()
        fit, panel = self._fit_, self._fit_.panel
        values, lengths = panel.points.cells[:, 0], panel.lengths
        title = f"{len(panel):,} series, each with its own {' '.join(repr(fit.model).split())}"
        facts = {
            "points": f"{len(values):,}",
            "shortest series": f"{lengths.min():,}",
            "longest series": f"{lengths.max():,}",
            "gaps": f"{np.isnan(values).mean():.1%}",
            "zeros": f"{(values == 0).mean():.1%}",
            "series with outliers": len(self.outliers_),
        }
        if len(panel.timelines) == 1 and panel.timelines[0].grid:
            facts["forecasts start at"] = panel.timelines[0].next_labels(1)[0]
        if panel.columns:
            facts["regressors"] = ", ".join(panel.columns.labels)
        return Report.of(
            title,
            table(["", "panel"], facts.items()),
            describe_failures(fit.failures, fit),
        )

    def _read(
        self, panel: Panel, layout: Layout | None, series: Table, X: Table, spare: int = 0
    ) -> tuple[Panel, dict[int, Exception]]:
        ids = self.id_column if isinstance(self.id_column, list | tuple) else [self.id_column]
        given = Roles(tuple(n for n in ids if n is not None), self.time_column, self.value_column)
        absent = check_choice("absent", self.absent, (0, "gap", None))
        period = self._each_model().period
        extract, self._layout_ = read_extract(panel, layout, series, X, given, absent, period)
        n_known = len(panel)
        if bad := {
            i: str(e) for i, e in extract.faults.items() if i < n_known and panel.lengths[i]
        }:
            raise ValueError(f"The new rows could not be read.\n{describe(bad, panel)}")
        return with_extract(extract, X, self._layout_.roles, absent, spare), extract.faults

    def _each_model(self) -> Forecaster:
        return AutoForecaster() if self.model is None else check_forecaster(self.model)

    def _start(self, series: Table, X: Table, client: Any, spare: int = 0) -> list[str]:
        """Fit, and return what to warn of. Undated regressors have `spare` rows for a forecast."""
        panel, faults = self._read(Panel(), None, series, X, spare)
        if not len(panel):
            raise ValueError("There are no series.")
        if client is None and frames.is_dask(series):
            from untaught._tables.dask_blocks import Blocks

            client = Blocks().client
        with Progress(self.verbose, type(self).__name__, len(panel), "series") as progress:
            self._fit_ = self._fitted(panel, faults, progress, client)
        return self._news(PanelFit(self._fit_.model))

    def _fitted(
        self, panel: Panel, faults: dict[int, Exception], progress: Progress, client: Any = None
    ) -> PanelFit:
        model, shared = clone(self._each_model()), auto_or(check_flag, "shared", self.shared)
        network = RNNForecaster(verbose=self.verbose)
        if is_asked := isinstance(model, RNNForecaster) and shared is not False:
            network = model
            model = AutoForecaster(
                period=model.period, outliers=model.outliers, holidays=model.holidays
            )
        if network.random_state is None:
            network.random_state = as_generator(self.random_state)
        fit = PanelFit(model).after(panel, faults, progress, client)
        describe_failures(fit.failures, fit)
        if shared or (shared is None and type(model) is AutoForecaster):
            options = {"own_intervals": is_asked, "only_if_useful": not (shared or is_asked)}
            return replace(fit, network=network.fit_shared(fit.examples(), **options))
        return fit

    def _news(self, before: PanelFit) -> list[str]:
        """The failures, and the models' own warnings, that are new since an earlier fit."""
        fit = self._fit_
        is_new = fit.failures.keys() - before.failures.keys()
        seen, wild = (one.by_series(lambda fit: fit.outliers()) for one in (before, fit))
        notes = {
            i: "It has outliers, which count as gaps."
            for i in wild
            if len(wild[i]) > len(seen.get(i, ()))
        }
        held = fit.by_series(lambda fit: fit.warnings)
        notes |= {i: " ".join(map(str, warnings)) for i, warnings in held.items()}
        return [describe_failures(fit.failures, fit) * bool(is_new), describe(notes, fit.panel)]

    def _warn(self, paragraphs: list[str]) -> Self:
        if any(paragraphs):
            warn("\n".join(filter(None, paragraphs)))
        return self

    def _future(
        self, steps: int, X: Table, spare: int | None
    ) -> tuple[Panel, np.ndarray, Any, dict[int, str]]:
        """The panel with any holidays; how far ahead each step is; X; and the series it lacks."""
        panel = self._fit_.panel
        if (X is None) != (panel.columns is None):
            raise ValueError(
                f"The panel has the regressors {panel.columns.labels}, so X must give their future "
                "values. All other columns of a long table are regressors: drop any that are not."
                if panel.columns
                else "The panel was fitted without regressors, so it takes no X."
            )
        if panel.columns:
            parts, _ = read_parts(X, panel, self._layout_.roles, panel.columns)
            panel = with_holidays(panel, parts, steps)
        ahead = np.array([line.ahead(steps) for line in panel.timelines])[panel.which]
        if not panel.columns:
            return panel, ahead, None, {}
        series, width = np.arange(len(panel)).repeat(steps), len(panel.columns.encoded)
        rows = rows_for(parts, panel, series, (panel.ends[:, None] + ahead).ravel(), width, spare)
        is_lacking, lacking = np.isnan(rows).any(axis=1).reshape(-1, steps), {}
        for t, members in panel.by_timeline(failed := np.flatnonzero(is_lacking.any(axis=1))):
            labels = list(panel.timelines[t].next_labels(steps))
            lacking |= {
                i: f"X has no row for {labels[is_lacking[i].argmax()]}, or a gap in it."
                for i in failed[members].tolist()
            }
        future = np.zeros((len(panel), ahead.max() + 1, width))
        future[series, ahead.ravel()] = np.nan_to_num(rows)
        return panel, ahead, future, lacking

    def _predict(
        self, steps: int, X: Table, spare: int | None = 0
    ) -> tuple[Panel, np.ndarray, Predictions]:
        check_memory(200.0 * steps * len(self._fit_.panel), "The forecasts")
        panel, ahead, future, lacking = self._future(steps, X, spare)
        predictions = self._fit_.predict(int(ahead.max()) + 1, future, lacking)
        describe_failures(predictions.failures, self._fit_)
        return panel, ahead, predictions

    def _forecast(
        self, steps: int, X: Table, levels: tuple[float, ...], spare: int | None = 0
    ) -> tuple[Any, dict[int, str]]:
        """The forecasts as the series came, and the failures."""
        panel, ahead, predictions = self._predict(steps, X, spare)
        members = np.flatnonzero(self._fit_.n_known)
        if self._layout_.kind in ("list", "dict"):
            each = _each(panel, ahead, predictions, range(len(panel)), levels)
            is_dict = self._layout_.kind == "dict"
            return dict(
                zip(panel.names, each, strict=True)
            ) if is_dict else each, predictions.failures
        results = {}
        for level in levels:
            end = f"_{100 * level:g}" * (len(levels) > 1)
            values = predictions.table(level, ahead)[:, members].astype(
                np.float32 if panel.is_float32.all() else np.float64
            )
            results |= dict(zip(["mean", "std", f"lower{end}", f"upper{end}"], values, strict=True))
        if self._layout_.kind == "long":
            return self._layout_.long(panel, members, ahead, results), predictions.failures
        return self._layout_.wide(panel, members, results), predictions.failures
