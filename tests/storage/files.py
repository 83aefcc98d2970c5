"""Saved models in memory, and ways to take them apart and put them together again."""

import io

import untaught as u
from untaught.saving import read_tree
from untaught.storage.archive import write_archive
from untaught.storage.models import VERSION
from untaught.storage.values import encode


def saved(model):
    file = io.BytesIO()
    u.save(model, file)
    return file.getvalue()


def loaded(data):
    return u.load(io.BytesIO(data))


def tree_of(data):
    tree = read_tree(io.BytesIO(data))
    del tree["format"], tree["version"]
    return tree


def forged(tree, version=VERSION):
    """A file of any tree, with valid checksums."""
    file = io.BytesIO()
    write_archive(file, *encode({"format": "untaught", "version": version, **tree}))
    return file.getvalue()
