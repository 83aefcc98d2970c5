import errno
import gzip
import io
import os

import numpy as np
import pytest

import untaught as u
from tests.storage.files import saved
from tests.storage.models import fitted


def test_the_file_is_a_plain_npz_at_the_very_path_given(tmp_path):
    u.save(fitted("categorical"), tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    with np.load(tmp_path / "model", allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())
        assert b"untaught." not in arrays["model"].item()
    assert isinstance(u.load(str(tmp_path / "model")), u.CategoricalMixture)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_save_that_fails_leaves_the_old_file_and_no_other(tmp_path, monkeypatch, error):
    def fail(descriptor):
        raise error

    u.save(fitted("pca"), path := tmp_path / "model.npz")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(error):
        u.save(fitted("kmeans"), path)
    assert os.listdir(tmp_path) == ["model.npz"] and isinstance(u.load(path), u.PCA)


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_over_a_file_keeps_its_links_and_its_privacy(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    u.save(fitted("pca"), tmp_path / "link")
    assert isinstance(u.load(tmp_path / "private"), u.PCA)
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        u.save(fitted("pca"), tmp_path / "nowhere" / "model.npz")
    with pytest.raises(OSError, match="directory"):
        u.save(fitted("pca"), tmp_path)
    with pytest.raises(FileNotFoundError):
        u.load(tmp_path / "model.npz")


def test_a_full_disk_is_reported_for_the_path_that_was_given(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        u.save(fitted("pca"), tmp_path / "model.npz")


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "model.npz").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)  # no mode would stop the superuser
    with pytest.raises(PermissionError, match="read-only"):
        u.save(fitted("pca"), path)
    assert path.read_bytes() == b""


@pytest.mark.parametrize(("opener", "mode"), [(open, "wb"), (open, "ab"), (gzip.open, "wb")])
def test_open_files(tmp_path, opener, mode):
    with opener(tmp_path / "model", mode) as file:
        u.save(fitted("pca"), file)
    with opener(tmp_path / "model", "rb") as file:
        assert saved(u.load(file)) == saved(fitted("pca"))


def test_a_pipe():
    outlet, inlet = os.pipe()
    with open(inlet, "wb") as file:
        u.save(u.KMeans(1).fit([[1.0]]), file)
    with open(outlet, "rb") as file:
        assert u.load(file).cluster_centers_ == 1


def test_text_files_and_two_models_in_one_file_are_refused():
    with pytest.raises(TypeError, match="binary mode"):
        u.save(fitted("pca"), io.StringIO())
    with pytest.raises(ValueError, match="binary mode"):
        u.load(io.StringIO())
    with pytest.raises(ValueError, match="holds one model"):
        u.load(io.BytesIO(saved(fitted("pca")) + saved(fitted("kmeans"))))
