"""The model of a whole panel."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone

from untaught._base.estimator import Estimator, continued_fit, fresh_fit
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, table
from untaught._checks.parameters import auto_or, check_choice, check_flag
from untaught._tables import frames
from untaught._tables.frames import Table
from untaught.series.auto import AutoForecaster
from untaught.series.forecast import Forecast, Level, check_levels
from untaught.series.forecaster import Forecaster, check_forecaster, check_steps
from untaught.series.panel.fitting import PanelFit
from untaught.series.panel.forecasts import Forecasts
from untaught.series.panel.layout import Layout
from untaught.series.panel.panel import Extract, Panel
from untaught.series.panel.reading import read_extract, with_extract
from untaught.series.panel.reports import describe, describe_failures, describe_notes, warn_once
from untaught.series.panel.roles import Roles
from untaught.series.panel.saved import PANEL_FORECASTER
from untaught.series.rnn.model import RNNForecaster
from untaught.series.rnn.shared import FEWEST_SERIES


class Models(Mapping[Any, Forecaster]):
    """The fitted model of each series, by name. One is made when it is asked for."""

    def __init__(self, fit: PanelFit) -> None:
        self._fit = fit

    def __getitem__(self, name: Any) -> Forecaster:
        if name not in self:
            raise KeyError(name)
        return self._fit.own_model(self._fit.panel.numbers[name])

    def __contains__(self, name: object) -> bool:
        i = self._fit.panel.numbers.get(name)
        return i is not None and i not in self._fit.failures

    def __iter__(self) -> Iterator[Any]:
        return (name for i, name in enumerate(self._fit.panel.names) if i not in self._fit.failures)

    def __len__(self) -> int:
        return len(self._fit.panel) - len(self._fit.failures)

    def __repr__(self) -> str:
        return f"<the models of {len(self):,} series, by name>"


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
        as_generator(self.random_state)  # for its errors, which a small panel would not meet
        self._start(series, X, client)
        warn_once(describe_failures(self._fit_.failures, self._fit_), describe_notes(self._fit_))
        return self

    @continued_fit
    def update(self, series: Table, X: Table = None) -> Self:
        """Take in the next extract, without changing any coefficients.

        Rows that were seen are skipped, or replaced if they differ. A series is fitted now if it
        is new, could not be fitted before, or gets rows from before its first.

        Parameters
        ----------
        series, X
            As in `fit`, and of the same form. They may leave out series that have no news.
        """
        self._check_fitted()
        before = self._fit_
        panel, extract = self._read(before.panel, self._layout_, series, X)
        with Progress(self.verbose, type(self).__name__, None, "series") as progress:
            self._fit_ = fit = before.without(extract.backdated).after(
                panel, extract.faults, progress
            )
        is_news = bool(fit.failures.keys() - before.failures.keys())
        warn_once(describe_failures(fit.failures, fit) * is_news, describe_notes(fit, before))
        return self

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
        levels = check_levels(level)
        return self._forecasts(steps, X).in_kind(levels)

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
        each = self._forecasts(steps, X).each(numbers.values(), levels)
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
        return {
            self._fit_.panel.names[i]: positions for i, positions in self._fit_.outliers.items()
        }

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
        return panel.timeline(i).label(values, str(self._layout_.roles.value or "value"))

    def summary(self) -> Report:
        """Report the panel's size and span, its gaps, and the series that could not be fitted."""
        self._check_fitted()
        fit, panel = self._fit_, self._fit_.panel
        values, lengths = panel.points.whole().cells[:, 0], panel.lengths
        model = (
            type(fit.model).__name__ if fit.network else " ".join(repr(self._each_model()).split())
        )
        title = f"{len(panel):,} series, each with its own {model}"
        title += ", and a network that they share" * self.shared_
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

    def _forecasts(self, steps: int, X: Table) -> Forecasts:
        forecasts = Forecasts(self._fit_, self._layout_, check_steps(steps), X)
        if forecasts.predictions.failures.keys() - self._fit_.failures.keys():
            warn_once(forecasts.report)
        return forecasts

    def _read(
        self, panel: Panel, layout: Layout | None, series: Table, X: Table, spare: int = 0
    ) -> tuple[Panel, Extract]:
        ids = self.id_column if isinstance(self.id_column, list | tuple) else [self.id_column]
        given = Roles(tuple(n for n in ids if n is not None), self.time_column, self.value_column)
        absent = check_choice("absent", self.absent, (0, "gap", None))
        period = self._each_model().period
        extract, self._layout_ = read_extract(panel, layout, series, X, given, absent, period)
        n_known = len(panel)
        if bad := {i: why for i, why in extract.faults.items() if i < n_known and panel.lengths[i]}:
            raise ValueError(f"The new rows could not be read.\n{describe(bad, panel)}")
        return with_extract(extract, X, self._layout_.roles, absent, spare), extract

    def _each_model(self) -> Forecaster:
        return AutoForecaster() if self.model is None else check_forecaster(self.model)

    def _start(self, series: Table, X: Table, client: Any, spare: int = 0) -> None:
        """Fit without a warning. Undated regressors have `spare` rows for a forecast."""
        panel, extract = self._read(Panel(), None, series, X, spare)
        faults = extract.faults
        del extract  # it is as large as the table
        if not len(panel):
            raise ValueError("There are no series.")
        if client is None and frames.is_dask(series):
            from untaught._tables.dask_blocks import Blocks

            client = Blocks().client
        with Progress(self.verbose, type(self).__name__, len(panel), "series") as progress:
            self._fit_ = self._fitted(panel, faults, progress, client)

    def _fitted(
        self, panel: Panel, faults: dict[int, str], progress: Progress, client: Any = None
    ) -> PanelFit:
        given, shared = self._each_model(), auto_or(check_flag, "shared", self.shared)
        model = given._unfitted_copy()
        if is_asked := isinstance(given, RNNForecaster) and shared is not False:
            names = "period", "outliers", "holidays"
            model = AutoForecaster(**{name: getattr(given, name) for name in names}, verbose=False)
        fit = PanelFit(model).after(panel, faults, progress, client)
        describe_failures(fit.failures, fit)
        may_help = shared is None and type(model) is AutoForecaster and len(panel) >= FEWEST_SERIES
        if not (shared or is_asked or may_help):
            return fit
        network = clone(given) if is_asked else RNNForecaster(verbose=self.verbose)
        if network.random_state is None:
            network.random_state = as_generator(self.random_state)
        options = {"own_intervals": is_asked, "only_if_useful": not (shared or is_asked)}
        return replace(fit, network=network._fit_shared(fit.examples(), **options))
