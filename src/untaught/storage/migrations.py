"""Steps that bring the tree of an earlier format up to date.

A released version is never edited. When a model's parameters or stored state change, in name, type
or meaning, append a function here and write the new version's sample files: see docs/storage.md.
"""

from collections.abc import Callable
from typing import Any

Tree = dict[str, Any]

STEPS: list[Callable[[Tree], Tree]] = []  # the first takes version 1 to version 2


def latest() -> int:
    return len(STEPS) + 1


def migrate(tree: Tree, version: int) -> Tree:
    for step in STEPS[version - 1 :]:
        tree = step(tree)
    return tree
