"""What a file keeps of one class of model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from untaught.storage.fields import (
    COUNT,
    REAL,
    SIZE,
    TEXT,
    Added,
    Converted,
    Field,
    Group,
    Known,
    List,
    Maybe,
    require,
)

D = "n_features_in"
FLOAT = "f4 f8"
COLUMN_NAMES = Converted(List(TEXT, D), list, lambda names, _: np.array(names, object))
TABLE = {
    "n_features_in_": SIZE,
    "feature_names_in_": COLUMN_NAMES,
    "n_missing_": Added(Maybe(COUNT)),
    "_other_labels_": Added(Maybe(List(TEXT, D))),
}
TRAINING = {"loss_curve_": List(REAL), "validation_curve_": List(REAL), "best_epoch_": COUNT}
# Each is null in a file if the model has no such attribute.
OPTIONAL = ("feature_names_in_", "n_missing_", "_other_labels_", "labels_")

State = dict[str, Any]
Tree = dict[str, Any]


def note_epochs(model: Any, state: State) -> None:
    model.n_epochs_ = len(model.loss_curve_)


@dataclass(frozen=True)
class Schema:
    """Fields in the order of their loading. In a file, names have no underscores at their ends.

    A name that ends in an underscore is an attribute. Any other is a part of one, which `parts`
    takes from a model. `rebuild` sets the attributes that follow from the rest.

    A parameter that a file lacks has its value in `earlier_parameters`, or else its default.
    ``migrations[n]`` turns a tree of version n, with its "parameters" and "state", into one of
    version n + 1. Only a change of name, type or meaning needs one.
    """

    fields: Mapping[str, Field]
    parts: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    rebuild: Callable[[Any, State], None] = lambda model, state: None
    earlier_parameters: Mapping[str, Any] = field(default_factory=dict)
    migrations: Mapping[int, Callable[[Tree], Tree]] = field(default_factory=dict)

    @property
    def _group(self) -> Group:
        fields = {
            name: Maybe(f) if name in OPTIONAL and type(f) is not Added else f
            for name, f in self.fields.items()
        }
        return Group(**{name.strip("_"): field for name, field in fields.items()})

    def dump(self, model: Any) -> State:
        values = dict.fromkeys(OPTIONAL) | vars(model)
        values |= {name: take(model) for name, take in self.parts.items()}
        missing = [name for name in self.fields if name not in values]
        require(not missing, f"it lacks the attributes {missing}.")
        return self._group.dump({name.strip("_"): values[name] for name in self.fields})

    def load(self, tree: Any, model: Any, known: Known) -> None:
        state = self._group.load(tree, known)
        for name in self.fields:
            value = state[name.strip("_")]
            if name.endswith("_") and not (value is None and name in OPTIONAL):
                vars(model)[name] = value
        self.rebuild(model, state)
