"""What a file keeps of a panel: its points, and the coefficients and states of its fits."""

from dataclasses import replace
from typing import Any

import numpy as np

from untaught._tables.levels import level_array
from untaught.series.batch import CollectionFit
from untaught.series.collection import Collection, PreparedBatch, as_batch
from untaught.series.forecaster import check_forecaster
from untaught.series.panel.fitting import Group, PanelFit
from untaught.series.panel.layout import Layout, type_name
from untaught.series.panel.panel import Panel
from untaught.series.panel.points import Points, offsets
from untaught.series.panel.roles import Roles
from untaught.series.regressors import Columns
from untaught.series.rnn.shared import SharedNetwork
from untaught.series.saved import PERIODS, TIMELINE, WORDS
from untaught.series.seasons import Seasons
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


def _panel(parts: dict[str, Any], _: Known) -> Panel:
    lengths, cells = parts.pop("lengths"), parts.pop("cells")
    panel = Panel(**parts, points=Points(cells, offsets(lengths)))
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
    lambda panel: vars(panel) | {"lengths": panel.lengths, "cells": panel.points.cells},
    _panel,
)


def _rising(numbers: np.ndarray, limit: int) -> bool:
    return bool(len(numbers)) and bool((np.diff(numbers, prepend=-1, append=limit) > 0).all())


def _prepared(parts: dict[str, Any], collection: Collection) -> PreparedBatch:
    n_points, lengths, seasonal = (
        len(collection.values),
        np.diff(collection.starts),
        parts["seasonal"],
    )
    require(
        len(parts["periods"]) == len(collection)
        and ((parts["periods"] >= 1) & (parts["periods"] < 2**31)).all()
        and ((parts["n_fitted"] >= 1) & (parts["n_fitted"] <= lengths)).all()
        and (not len(parts["wild"]) or _rising(parts["wild"], n_points))
        and (len(seasonal) == n_points if seasonal is not None else not parts["seasons"])
        and all(
            _rising(rows, len(collection)) and len(rows) == len(one.profiles)
            for rows, one in parts["seasons"]
        ),
        "its preparation does not fit its series.",
    )
    wild = np.zeros(n_points, bool)
    wild[parts.pop("wild")] = True
    batch = as_batch(collection, wild, parts.pop("periods"))
    batch.nonnegative = parts.pop("nonnegative")
    batch.values = batch.values if seasonal is None else batch.values - seasonal
    return PreparedBatch(batch, wild=wild, **parts)


PREPARED = fields.Group(
    periods=Array("i8", "n_members"),
    nonnegative=Array("b1", "n_members"),
    alone=Array("b1", "n_members"),
    floored=Array("b1", "n_members"),
    n_fitted=Array("i8", "n_members"),
    wild=INTEGERS,
    seasons=List(
        Tuple(
            INTEGERS,
            Record(
                Seasons,
                periods=PERIODS,
                profiles=Array("f8", None, lambda known: Seasons.edges(known["periods"])[-1]),
            ),
        )
    ),
    seasonal=Maybe(Array("f8", None)),
)


class GroupField(fields.Field):
    """Its series' points are the panel's, and the type of its fits is the model's."""

    def _parts(self, model: Any) -> fields.Group:
        return fields.Group(
            members=INTEGERS,
            prepared=Maybe(PREPARED),
            fits=Maybe(model._fits_type.saved) if hasattr(model, "_fits_type") else Maybe(choice()),
            alone=List(Tuple(COUNT, Model())),
            failures=List(Tuple(COUNT, TEXT)),
            first=Maybe(Array("f8", None, None, finite=False)),
        )

    def dump(self, group: Group) -> Any:
        fit, prepared, first = group.fit, None, None
        if old := fit.prepared:
            prepared = {name: getattr(old, name, None) for name in PREPARED.fields}
            prepared |= {
                "periods": old.batch.periods,
                "nonnegative": old.batch.nonnegative,
                "wild": np.flatnonzero(old.wild),
            }
        if fit.first:
            first = np.column_stack(
                [part for part in (fit.first.values, fit.first.X) if part is not None]
            )
        return self._parts(fit.forecaster).dump(
            {
                "members": group.members,
                "prepared": prepared,
                "fits": fit.fits,
                "alone": list(fit.alone.items()),
                "failures": [(j, str(error)) for j, error in fit.failures.items()],
                "first": first,
            }
        )

    def load(self, tree: Any, known: Known) -> Group:
        model, panel = known["model"], known["panel"]
        parts = self._parts(model).load(tree, known)
        members, alone = parts["members"], dict(parts["alone"])
        require(_rising(members, len(panel)) and panel.lengths[members].all(), "it lacks series.")
        failures: dict[int, Exception] = {j: ValueError(cause) for j, cause in parts["failures"]}
        fit = CollectionFit(model, panel.collection(members), None, parts["fits"], alone, failures)
        if fit.fits is None:
            covered = {*alone, *failures} == set(range(len(members)))
        else:
            fit.prepared = _prepared(parts["prepared"], fit.collection)
            shape = len(members), panel.points.cells.shape[1] - 1
            covered = fit.fits.dropped.shape == shape and max([0, *alone, *failures]) < shape[0]
        is_fitted = all(
            type(one) is type(model) and one.__sklearn_is_fitted__() for one in alone.values()
        )
        require(covered and is_fitted, "it needs a fit for each series.")
        if (cells := parts["first"]) is not None and fit.prepared:
            starts = offsets(fit.prepared.n_fitted)
            require(cells.shape == (starts[-1], panel.points.cells.shape[1]), "it lacks points.")
            X = np.ascontiguousarray(cells[:, 1:]) if panel.columns else None
            fit.first = replace(fit.collection, values=cells[:, 0].copy(), starts=starts, X=X)
        return Group(members, fit)


def _fit(parts: dict[str, Any], _: Known) -> PanelFit:
    members = np.concatenate([group.members for group in parts["groups"]])
    require(len(np.unique(members)) == len(members), "a series has two fits.")
    parts |= {"groups": tuple(parts["groups"]), "faults": dict(parts["faults"])}
    return PanelFit(**parts)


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
                groups=List(GroupField()),
                faults=List(Tuple(COUNT, TEXT)),
                network=fields.Added(Maybe(SharedNetwork.saved)),
            ),
            lambda fit: vars(fit) | {"faults": list(fit.faults.items())},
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
