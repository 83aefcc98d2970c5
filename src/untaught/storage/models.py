"""A model as a tree: the public name of its class, its parameters, and its state."""

from collections import ChainMap
from typing import Any

import untaught
from untaught.storage import clusterers, forecasters, recurrent, reducers
from untaught.storage.fields import Maybe, choice, require, require_names

SCHEMAS = clusterers.SCHEMAS | reducers.SCHEMAS | recurrent.SCHEMAS | forecasters.SCHEMAS
OUTPUT = Maybe(choice("default", "pandas", "polars"))  # as `set_output` chose it


def check_savable(model: Any) -> None:
    name = type(model).__name__
    if name not in SCHEMAS or type(model) is not getattr(untaught, name):
        raise TypeError(
            f"save(model, path) takes one of untaught's own models, not a {name}. Save each step "
            "of a pipeline by itself; a subclass cannot be saved."
        )
    model._check_fitted()


def as_tree(model: Any) -> dict[str, Any]:
    name = type(model).__name__
    return {
        "model": name,
        "parameters": model.get_params(deep=False),
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        "state": SCHEMAS[name].dump(model),
    }


def check_whole(model: Any, tree: dict[str, Any]) -> None:
    """A file that would not open, or would lose an attribute, must never be written."""
    lost = _learned(model) - _learned(as_model(tree))
    require(not lost, f"the format has no place for its attributes {sorted(lost)}.")


def _learned(model: Any) -> set[str]:
    return {name for name in vars(model) if name.endswith("_") and not name.startswith("__")}


def as_model(tree: dict[str, Any]) -> Any:
    require_names(tree, ["model", "parameters", "output", "state"], "entries")
    name = tree["model"]
    require(
        type(name) is str and name in SCHEMAS,
        f"{name!r:.60} is not one of untaught's models, or is newer than this release.",
    )
    kind = getattr(untaught, name)
    require_names(tree["parameters"], kind().get_params(deep=False), "parameters")
    model = kind(**tree["parameters"])  # as always, they are checked when a fit uses them
    SCHEMAS[name].load(tree["state"], model)
    if output := OUTPUT.load(tree["output"], ChainMap()):
        model.set_output(transform=output)
    return model
