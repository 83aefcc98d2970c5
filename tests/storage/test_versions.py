"""A file that any release wrote opens, whole, in this one. Sample files are never rewritten."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.storage.files import forged, loaded, saved, tree_of
from tests.storage.make_samples import SAMPLES
from tests.storage.models import CASES, answers, fitted
from untaught import PCA
from untaught.storage import models
from untaught.storage.fields import COUNT, Added
from untaught.storage.models import VERSION

ADVICE = "The format has changed: add a migration and new samples, as docs/storage.md describes."
FILES = sorted(SAMPLES.glob("v*/*.npz"))


def assert_close(found, expected, tolerance, where):
    """Models may gain answers. Processors round differently, in proportion to an array's size."""
    if isinstance(expected, dict) and "cells" in expected and "float" in expected["dtype"]:
        assert found["dtype"] == expected["dtype"], where
        found, expected = (np.array(array["cells"], float) for array in (found, expected))
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, 0, tolerance * size, err_msg=where, strict=True)
    elif isinstance(expected, dict | list):
        assert isinstance(expected, dict) or len(found) == len(expected), where
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(found[key], expected[key], tolerance, f"{where}.{key}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_sample_gives_its_recorded_answers(path, isa):
    expected, data = json.loads(path.with_suffix(".json").read_text()), path.read_bytes()
    tolerance = 1e-4 if b"<f4" in data or b"float32" in data else 1e-9
    found = answers(loaded(data), path.stem)
    # The wording of a report and the stream of random numbers are free to change.
    for free in {"summary", "sample", "simulate"} & expected.keys():
        assert type(found[free]) is type(expected.pop(free))
    assert_close(found, expected, tolerance, path.stem)


def layout(tree):
    """Names and types, without the sizes and values that rounding can change."""
    if isinstance(tree, dict):
        return {key: layout(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return sorted({str(layout(item)) for item in tree})
    return (tree.dtype.name, tree.ndim) if isinstance(tree, np.ndarray) else type(tree).__name__


def without_additions(new, old):
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    return {key: without_additions(new[key], old[key]) for key in new.keys() & old.keys()}


@pytest.mark.parametrize("name", CASES)
def test_a_new_fit_is_stored_as_the_latest_sample_is(name):
    old = layout(tree_of((SAMPLES / f"v{VERSION}" / f"{name}.npz").read_bytes()))
    assert without_additions(layout(tree_of(saved(fitted(name)))), old) == old, ADVICE


def test_every_version_has_its_samples():
    assert {path.parent.name for path in FILES} == {f"v{n + 1}" for n in range(VERSION)}


def with_schema(monkeypatch, **changes):
    monkeypatch.setattr(PCA, "_saved", replace(PCA._saved, **changes))


def test_a_file_passes_through_the_later_steps_in_order(monkeypatch):
    def rename(old, new):
        def step(tree):
            state = {new if key == old else key: value for key, value in tree["state"].items()}
            return tree | {"state": state}

        return step

    tree = tree_of(saved(fitted("pca")))
    steps = {VERSION - 1: rename("first", "second"), VERSION: rename("second", "mean")}
    with_schema(monkeypatch, migrations=steps)
    monkeypatch.setattr(models, "VERSION", VERSION + 1)
    for version, key in (VERSION - 1, "first"), (VERSION, "second"):
        model = loaded(forged(rename("mean", key)(tree), version))
        assert answers(model, "pca") == answers(fitted("pca"), "pca")


def test_an_added_field_or_parameter_needs_no_new_version(monkeypatch):
    tree = tree_of(saved(fitted("pca")))
    del tree["parameters"]["scale"], tree["parameters"]["whiten"]
    fields = {**PCA._saved.fields, "n_later_": Added(COUNT, 7)}
    with_schema(monkeypatch, fields=fields, earlier_parameters={"whiten": True})
    model = loaded(forged(tree))
    assert (model.n_later_, model.scale, model.whiten) == (7, False, True)
