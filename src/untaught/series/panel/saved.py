"""What a file keeps of a panel: its points, and the coefficients and states of its fits."""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from untaught._tables.levels import level_array
from untaught.series.forecaster import Forecaster, check_forecaster
from untaught.series.panel.batch import BatchFit
from untaught.series.panel.fitting import PanelFit
from untaught.series.panel.layout import Layout, type_name
from untaught.series.panel.panel import Panel
from untaught.series.panel.points import Layers, Points, offsets
from untaught.series.panel.preparation import ROW, Preparation
from untaught.series.panel.roles import Roles
from untaught.series.regressors import Columns
from untaught.series.rnn.shared import SharedNetwork
from untaught.series.saved import PERIODS, TIMELINE, WORDS
from untaught.series.seasons import Seasons
from untaught.series.transform import Transform
from untaught.storage import fields
from untaught.storage.fields import (
    COUNT,
    FLAG,
    TEXT,
    Array,
    Converted,
    Known,
    Labels,
    List,
    Maybe,
    Record,
    Tuple,
    as_tuple,
    choice,
    require,
)
from untaught.storage.models import Model
from untaught.storage.schema import Schema

NAMES = Converted(Labels(), level_array, lambda names, _: names.tolist())
INTEGERS = Array("i8", None)
BY_NUMBER = "alone", "failures"


def _panel(parts: dict[str, Any], _: Known) -> Panel:
    lengths, cells = parts.pop("lengths"), parts.pop("cells")
    panel = Panel(**parts, points=Layers.of(Points(cells, offsets(lengths))))
    require(len(panel.numbers) == len(panel) == len(lengths), "it needs a name for each series.")
    require(
        0 <= panel.which.min() <= panel.which.max() < len(panel.timelines), "it lacks a timeline."
    )
    shape = sum(lengths.tolist()), 1 + len(panel.columns.encoded if panel.columns else ())
    require(
        lengths.min() >= 0 and cells.shape == shape and not np.isinf(cells).any(),
        "its points do not fit its series.",
    )
    return panel


PANEL = Converted(
    fields.Group(
        names=NAMES,
        timelines=List(TIMELINE),
        which=Array("i8", "n_names"),
        is_float32=Array("b1", "n_names"),
        lengths=Array("i8", "n_names"),
        cells=Array("f8", None, None, finite=False),
        columns=Maybe(
            Record(Columns, names=WORDS, levels=as_tuple(List(WORDS))).where(
                lambda columns, _: len(columns.names) in (0, len(columns.levels)), "lacks names."
            )
        ),
    ),
    lambda panel: vars(panel) | {"lengths": panel.lengths, "cells": panel.points.whole().cells},
    _panel,
)


def _rising(numbers: np.ndarray, limit: int) -> bool:
    return bool(len(numbers)) and bool((np.diff(numbers, prepend=-1, append=limit) > 0).all())


def _preparation(parts: dict[str, Any], known: Known) -> Preparation:
    n_fitted, periods, seasonal = parts["n_fitted"], parts["periods"], parts["seasonal"]
    members, panel = known["members"], known["panel"]
    require(_rising(members, len(panel)), "it lacks series.")
    lengths, (rows, positions) = panel.lengths[members], np.divmod(parts["wild"], ROW)
    require(
        ((periods >= 1) & (periods < 2**31) & (n_fitted >= 1) & (n_fitted <= lengths)).all()
        and (not len(rows) or _rising(parts["wild"], ROW * len(members)))
        and (positions < lengths[rows]).all()
        and (len(seasonal) == n_fitted.sum() if seasonal is not None else not parts["seasons"])
        and all(
            _rising(group, len(members)) and len(group) == len(one.profiles)
            for group, one in parts["seasons"]
        ),
        "it does not fit its series.",
    )
    return Preparation(known["model"], **parts)


EACH = Array("f8", "n_members")
SEASONS = Record(
    Seasons,
    periods=PERIODS,
    profiles=Array("f8", None, lambda known: Seasons.edges(known["periods"])[-1]),
)
PREPARATION = Converted(
    fields.Group(
        holidays=WORDS,
        n_fitted=Array("i8", "n_members"),
        periods=Array("i8", "n_members"),
        never_negative=Array("b1", "n_members"),
        wild=INTEGERS,
        transform=Maybe(
            Converted(
                fields.Group(power=EACH, pivot=EACH), vars, lambda parts, _: Transform(**parts)
            )
        ),
        seasons=List(Tuple(INTEGERS, SEASONS)),
        seasonal=Maybe(Array("f8", None)),
    ),
    vars,
    _preparation,
)


class Batches(fields.Field):
    """The type of their fits is the model's, and their points are the panel's unless revised."""

    def _parts(self, model: Forecaster) -> List:
        return List(
            fields.Group(
                members=Array("i8", "n_members"),
                serves=Array("b1", "n_members"),
                preparation=PREPARATION,
                fits=model._fits_type.saved if hasattr(model, "_fits_type") else choice(),
                fitted=Maybe(Array("f8", None, None, finite=False)),
            )
        )

    def dump(self, fit: PanelFit) -> Any:
        def unless_known(batch: BatchFit) -> np.ndarray | None:
            cells, known = batch.fitted.cells, _heads(fit.panel, batch.members, batch.preparation)
            return None if np.array_equal(cells, known.cells, equal_nan=True) else cells

        parts = [vars(batch) | {"fitted": unless_known(batch)} for batch in fit.batches]
        return self._parts(fit.model).dump(parts)

    def load(self, tree: Any, known: Known) -> list[BatchFit]:
        batches = []
        for parts in self._parts(known["model"]).load(tree, known):
            points = _heads(known["panel"], parts["members"], parts["preparation"])
            cells = points.cells if parts["fitted"] is None else parts["fitted"]
            n_regressors = points.cells.shape[1] - 1 + len(parts["preparation"].holidays)
            require(cells.shape == points.cells.shape, "it lacks points.")
            require(
                parts["fits"]
                and parts["fits"].dropped.shape == (len(points.lengths), n_regressors),
                "it needs a fit for each series.",
            )
            batches.append(BatchFit(**parts | {"fitted": replace(points, cells=cells)}))
        return batches


def _heads(panel: Panel, members: np.ndarray, preparation: Preparation) -> Points:
    points = panel.points.take(members)
    return points.runs(points.starts[:-1], preparation.n_fitted)


def _fit(parts: dict[str, Any], _: Known) -> PanelFit:
    parts |= {name: dict(sorted(parts[name], key=itemgetter(0))) for name in BY_NUMBER}
    fit = PanelFit(**parts)
    served = [i for batch in fit.batches for i in batch.members[batch.serves].tolist()]
    require(
        sorted([*served, *fit.alone, *fit.failures]) == list(range(len(fit.panel)))
        and all(
            type(one) is type(fit.model) and one.__sklearn_is_fitted__()
            for one in fit.alone.values()
        ),
        "it needs one fit for each series.",
    )
    return fit


def _is_whole(layout: Layout, known: Known) -> bool:
    panel, n_ids = known["fit"].panel, len(layout.roles.ids)
    if layout.kind == "wide":
        return len(panel.timelines) == 1
    is_named = n_ids < 2 or all(type(name) is tuple and len(name) == n_ids for name in panel.names)
    return is_named and (layout.library == "pandas" or not layout.indexed)


TYPE = Converted(Maybe(TEXT), type_name, lambda name, _: name and type_name(name))
LABEL = Converted(NAMES, lambda label: [label], lambda labels, _: labels[0])
PANEL_FORECASTER = Schema(
    {
        "_fit_": Converted(
            fields.Group(
                model=Converted(
                    Model(), lambda model: model, lambda model, _: check_forecaster(model)
                ),
                panel=PANEL,
                batches=Batches(),
                alone=List(Tuple(COUNT, Model())),
                failures=List(Tuple(COUNT, TEXT)),
                network=Maybe(SharedNetwork.saved),
            ),
            lambda fit: (
                vars(fit) | {"batches": fit} | {n: list(getattr(fit, n).items()) for n in BY_NUMBER}
            ),
            _fit,
        ),
        "_layout_": Record(
            Layout,
            kind=choice("list", "dict", "wide", "long"),
            library=choice("pandas", "polars", "pyarrow"),
            roles=Record(Roles, ids=as_tuple(List(LABEL)), time=LABEL, value=LABEL),
            indexed=FLAG,
            types=as_tuple(List(TYPE)),
        ).where(_is_whole, "it does not fit the panel."),
    }
)
