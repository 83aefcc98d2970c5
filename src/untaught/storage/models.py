"""A model as a tree: the public name of its class, its parameters, and its state."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

from untaught.storage.fields import Field, Known, Maybe, choice, require, require_names
from untaught.storage.schema import Schema, Tree

VERSION = 2
OUTPUT = Maybe(choice("default", "pandas", "polars"))  # as `set_output` chose it


def schema_of(kind: type) -> Any:
    return getattr(kind, "_saved", None)


def name_of(kind: type) -> str:
    return getattr(kind, "_namespace", "") + kind.__name__


class Model(Field):
    """A model inside another, fitted or not."""

    def dump(self, value: Any) -> Any:
        return as_tree(value)

    def load(self, tree: Any, known: Known) -> Any:
        return as_model(tree, known["$version"], known["$classes"])


def as_tree(model: Any) -> Tree:
    kind = type(model)
    if not (schema_of(kind) and kind.__module__.startswith("untaught.")):
        raise TypeError(f"it holds a {kind.__name__}, which is not one of untaught's own models.")
    model._honor_edits()
    parameters = model.get_params(deep=False)
    inner = {name: value for name, value in parameters.items() if hasattr(value, "get_params")}
    return {
        "model": name_of(kind),
        "parameters": {name: value for name, value in parameters.items() if name not in inner},
        "models": {name: as_tree(value) for name, value in inner.items()},
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        "state": schema_of(kind).dump(model) if model.__sklearn_is_fitted__() else None,
    }


def as_model(tree: Any, version: int, classes: Callable[[str], type | None]) -> Any:
    """Build the model of a tree of this format version. `classes` knows the names it may hold."""
    require(type(tree) is dict, "its entries must be given by name.")
    tree = {"models": {}} | tree
    require_names(tree, ["model", "parameters", "models", "output", "state"], "entries")
    kind: Any = type(tree["model"]) is str and classes(tree["model"])
    require(
        kind,
        f"{tree['model']!r:.60} is not one of untaught's models, or is newer than this release.",
    )
    schema: Schema = schema_of(kind)
    for step in range(version, VERSION):
        if migrate := schema.migrations.get(step):
            tree = migrate(tree)
    inner = {name: as_model(part, version, classes) for name, part in tree["models"].items()}
    defaults = kind().get_params(deep=False)
    parameters = {**defaults, **schema.earlier_parameters, **tree["parameters"], **inner}
    require_names(parameters, defaults, "parameters")
    model = kind(**parameters)  # as always, they are checked when a fit uses them
    known: Known = ChainMap({"$version": version, "$classes": classes})
    if tree["state"] is not None:
        model._revise(lambda draft: schema.load(tree["state"], draft, known), keep_learned=False)
    if output := OUTPUT.load(tree["output"], known):
        model.set_output(transform=output)
    return model


def check_whole(model: Any, copy: Any) -> None:
    """A file that would lose an attribute must never be written."""
    lost = _learned(model) - _learned(copy)
    require(not lost, f"the format has no place for its attributes {sorted(lost)}.")


def _learned(model: Any) -> set[str]:
    return {name for name in vars(model) if name.endswith("_") and not name.startswith("__")}
