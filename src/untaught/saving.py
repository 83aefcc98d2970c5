"""`save` and `load`: the public models in files that hold arrays and JSON, and no code."""

import json
import os
from typing import Any, BinaryIO

import untaught
from untaught._base.estimator import Estimator
from untaught._checks.errors import TooLargeError
from untaught.storage.archive import Archive, write_archive
from untaught.storage.fields import DAMAGE, require
from untaught.storage.models import (
    VERSION,
    Tree,
    as_model,
    as_tree,
    check_whole,
    name_of,
    schema_of,
)
from untaught.storage.values import decode, encode

FORMAT = "untaught"

File = str | os.PathLike[str] | BinaryIO


def save(model: Estimator, path: File) -> None:
    """Write a fitted model to one ``.npz`` file, which this and every later release can `load`.

    The file is replaced only once it is complete. It keeps the parameters and every fitted
    attribute, some of which reveal training data: a forecaster's file holds its series.

    Parameters
    ----------
    model : any of untaught's models, fitted
    path : str, path or binary file
        It is used as given: no suffix is added.

    Examples
    --------
    >>> import tempfile
    >>> from untaught import KMeans, load, save
    >>> model = KMeans(2, init=[[0], [9]]).fit([[0], [1], [10], [11]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/clusters.npz")
    ...     load(f"{folder}/clusters.npz").predict([[2], [8]]).tolist()
    [0, 1]
    """
    if type(model) is not _public_class(name_of(type(model))):
        raise TypeError(
            "save(model, path) takes one of untaught's own models, not a "
            f"{type(model).__name__}. Save each step of a pipeline by itself; a subclass cannot be "
            "saved."
        )
    model._check_fitted()
    try:
        text, arrays = encode({"format": FORMAT, "version": VERSION, **as_tree(model)})
        check_whole(model, _as_model(decode(text, arrays)))
    except DAMAGE as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Cannot save this {type(model).__name__}: {error}") from error
    write_archive(path, text, arrays)


def load(path: File) -> Any:
    """Read a model that `save` wrote, in this or any earlier release.

    No code in the file is run. Only untaught's own classes are built, after every name, type and
    shape has been checked.

    Parameters
    ----------
    path : str, path or binary file

    Raises
    ------
    ValueError
        If the file is not a saved model, or is truncated, altered, too large or of a newer format.

    Examples
    --------
    >>> import io
    >>> from untaught import ARIMA, load, save
    >>> file = io.BytesIO()
    >>> save(ARIMA((0, 1, 0)).fit([3, 4, 3, 4, 5]), file)
    >>> load(file).forecast(2).mean
    array([5., 5.])
    """
    if not hasattr(path, "read"):
        with open(os.fspath(path), "rb") as file:
            return load(file)
    try:
        return _as_model(read_tree(path))  # type: ignore[arg-type]
    except DAMAGE as error:
        kind = TooLargeError if isinstance(error, MemoryError) else ValueError
        name = getattr(path, "name", None)
        raise kind(f"Cannot load {repr(name) if name else 'the file'}: {error}") from error


def read_tree(file: BinaryIO) -> Tree:
    """The file's values, once its format, version and checksum are known to be right."""
    archive = Archive(file)
    head = json.loads(archive.text)
    require(type(head) is dict and head.get("format") == FORMAT, "it is not a saved model.")
    version = head.get("version")
    require(type(version) is int and version >= 1, "its format version is damaged.")
    require(
        version <= VERSION,
        f"its format version is {version}, which is newer than {VERSION}, the latest that this "
        "release reads. Upgrade untaught.",
    )
    return decode(archive.text, archive.verified_arrays())


def _as_model(tree: Tree) -> Any:
    del tree["format"]
    require(tree.get("state") is not None, "it holds no fitted model.")
    return as_model(tree, tree.pop("version"), _public_class)


def _public_class(name: str) -> type | None:
    """The only classes that a file can name."""
    home = untaught.sklearn if name.startswith("sklearn.") else untaught
    name = name.removeprefix("sklearn.")
    kind = getattr(home, name) if name in home.__all__ else None
    return kind if isinstance(kind, type) and schema_of(kind) else None
