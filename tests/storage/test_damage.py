import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import untaught as u
from tests.storage.files import forged, loaded, saved, tree_of
from tests.storage.models import CASES, TABLE, fitted
from untaught._checks import memory as _checks
from untaught.storage.archive import write_archive


def members_of(data):
    with np.load(io.BytesIO(data)) as archive:
        return dict(archive)


def npz(members, save=np.savez):
    save(file := io.BytesIO(), **members)
    return file.getvalue()


def with_text(text, arrays=()):
    write_archive(file := io.BytesIO(), text.encode(), dict(arrays))
    return file.getvalue()


@settings(max_examples=300)
@given(st.sampled_from(list(CASES)), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9))
def test_damaged_bytes_are_refused_or_change_nothing(name, where, n_removed, inserted):
    data = saved(fitted(name))
    at = int(where * len(data))
    for removed in n_removed, len(inserted), len(data):
        try:
            model = loaded(data[:at] + inserted + data[at + removed :])
        except ValueError as error:
            assert str(error).startswith("Cannot load the file: ")
        else:
            assert saved(model) == data


def test_no_forgery_crashes_the_interpreter():
    command = [sys.executable, "-m", "tests.storage.forgery", "25"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-300:] + result.stderr
    n_loaded, _, n_forged, *_ = result.stdout.splitlines()[-1].split()
    assert 0.1 < int(n_loaded) / int(n_forged) < 0.9


def test_a_truncated_file_is_named(tmp_path):
    (path := tmp_path / "half.npz").write_bytes(saved(fitted("pca"))[:2000])
    with pytest.raises(ValueError, match=r"half\.npz': it is truncated"):
        u.load(path)


@pytest.mark.parametrize("data", [b"", pickle.dumps(u.PCA()), npz({"x": 1}), with_text("[1]")])
def test_other_files_are_not_models(data):
    with pytest.raises(ValueError, match="not a saved model"):
        loaded(data)


@pytest.mark.parametrize("change", ["cell", "shape", "text", "added", "removed"])
def test_a_file_that_was_edited_and_zipped_again_is_noticed(change):
    members = members_of(saved(fitted("kmeans")))
    assert isinstance(loaded(npz(members)), u.KMeans)
    members |= {
        "cell": {"0": np.nextafter(members["0"], 0)},
        "shape": {"0": members["0"].reshape(4, 3)},
        "text": {"model": members["model"].item().replace(b"false", b"true")},
        "added": {"extra": np.zeros(1)},
    }.get(change, {})
    members.pop("checksum" if change == "removed" else "", None)
    with pytest.raises(ValueError, match="altered"):
        loaded(npz(members))


def test_a_newer_file_says_so_whatever_else_it_holds():
    text = json.dumps({"format": "untaught", "version": 999, "state": {"$novel": 1}})
    with pytest.raises(ValueError, match=r"version is 999, which is newer.*Upgrade"):
        loaded(npz({"model": text.encode(), "novel": np.zeros(1, complex)}))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_a_pickle_inside_is_never_loaded():
    with pytest.raises(ValueError, match="not an array of numbers"):
        loaded(npz(members_of(saved(fitted("pca"))) | {"0": np.array([Trap()])}))


def test_oversized_files_are_refused_before_memory_is_taken(monkeypatch):
    data = saved(fitted("kmeans"))
    with pytest.raises(ValueError, match="compressed"):
        loaded(npz(members_of(data) | {"0": np.zeros(10**6)}, np.savez_compressed))
    source, file = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    vast = b"(999999999999, 4), }"
    with zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"(3, 4), }" + b" " * 11, vast))
    with pytest.raises(ValueError, match="does not match the shape"):
        u.load(file)
    at = data.rindex(b"PK\1\2") + 24  # the last entry's size
    with pytest.raises(ValueError, match="more than its size allows"):
        loaded(data[:at] + b"\0\0\0\x7f" + data[at + 4 :])
    monkeypatch.setattr(_checks, "_memory_limit", lambda: len(data))
    with pytest.raises(MemoryError, match="GB of memory"):
        loaded(data)


def test_endless_nesting_is_an_error():
    with pytest.raises(ValueError, match="while decoding a JSON array"):
        loaded(with_text("[" * 100_000))


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("pca", "model", "save", "'save' is not one of untaught's models"),
        ("pca", "model", "os.system", "not one of untaught's models"),
        ("pca", "parameters.fit", 1, r"unknown parameters \['fit'\]"),
        ("pca", "state.transform", 1, r"unknown fields \['transform'\]"),
        ("pca", "state.units.center", np.zeros(3), "units: center: has a length of 3 where 4"),
        ("kmeans", "state.cluster_centers", np.zeros((0, 4)), "length of 0"),
        ("kmeans", "state.cluster_centers", np.zeros((3, 4), int), "must hold"),
        ("kmeans", "state.cluster_centers", np.full((3, 4), np.nan), "finite"),
        ("kmeans", "state.labels", np.array([3]), "outside"),
        ("selector", "state.selected", np.array([1, 1]), "twice"),
        ("quantizer", "state.subspace_edges", np.array([0, 9, 4]), "must rise"),
        ("autoencoder", "state.hidden_sizes", [2**30, 3], "matrices: has a length of 5"),
        ("rnn-forecaster", "state.correction.stack.hidden_size", 2**30, "ih_l0: has a length"),
        ("arima", "state.process.states", [np.ones(40), np.array([0, 40])], "state does not fit"),
        ("arima", "state.estimate.order", [2, 0, 1, 0, 1, 1, 4, False], "do not fit the order"),
        ("ar", "state.series.values", np.full(72, np.nan), "too short"),
    ],
)
def test_a_forgery_is_refused_with_its_cause(name, path, value, message):
    tree = place = tree_of(saved(fitted(name)))
    *parents, last = path.split(".")
    for key in parents:
        place = place[key]
    place[last] = value
    with pytest.raises(ValueError, match=message):
        loaded(forged(tree))


@pytest.mark.parametrize("fault", ["invalid", "stuck"])
def test_a_forged_random_state_is_refused(fault):
    members = members_of(saved(u.KMeans(2, random_state=np.random.RandomState(0)).fit(TABLE)))
    head = json.loads(members.pop("model").item())
    state = head["parameters"]["random_state"]["$random_state"]["state"]
    if fault == "invalid":
        state["pos"] = 10**9
    else:
        members[state["key"]["$array"]][:] = 0
    del members["checksum"]
    with pytest.raises(ValueError, match=f"random state is {fault}"):
        loaded(with_text(json.dumps(head), members))
