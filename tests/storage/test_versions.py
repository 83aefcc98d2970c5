"""A file that any release wrote opens, whole, in this one. Sample files are never rewritten."""

import json

import numpy as np
import pytest

from tests.storage.files import forged, loaded, saved, tree_of
from tests.storage.make_samples import SAMPLES
from tests.storage.models import CASES, answers, fitted
from untaught.storage import migrations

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


@pytest.mark.parametrize("name", CASES)
def test_a_new_fit_is_stored_as_the_latest_sample_is(name):
    sample = SAMPLES / f"v{migrations.latest()}" / f"{name}.npz"
    assert layout(tree_of(saved(fitted(name)))) == layout(tree_of(sample.read_bytes())), ADVICE


def test_every_version_has_its_samples():
    assert {path.parent.name for path in FILES} == {f"v{n + 1}" for n in range(migrations.latest())}


def test_a_file_passes_through_the_later_steps_in_order(monkeypatch):
    def rename(old, new):
        return lambda tree: {new if key == old else key: value for key, value in tree.items()}

    tree, version = tree_of(saved(fitted("pca"))), migrations.latest()
    steps = [*migrations.STEPS, rename("first", "second"), rename("second", "state")]
    monkeypatch.setattr(migrations, "STEPS", steps)
    for step, key in enumerate(["first", "second", "state"]):
        model = loaded(forged(rename("state", key)(tree), version + step))
        assert answers(model, "pca") == answers(fitted("pca"), "pca")
