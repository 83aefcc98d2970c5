"""What files keep of the recurrent networks of sequences."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from untaught.neural.recurrent.layout import GATES, Layout
from untaught.storage.fields import (
    FLAG,
    SIZE,
    TEXT,
    Array,
    Converted,
    Depending,
    Field,
    Group,
    Known,
    Labels,
    List,
    Record,
    as_tuple,
    choice,
    own_class,
    whole,
)
from untaught.storage.schema import TABLE, TRAINING, D, Schema, State, note_epochs

Count = Callable[[Known], int]


def scaler(size: Any) -> Field:
    return Record("Scaler", mean=Array("f8", size), scale=Array("f8", size))


def stack(n_inputs: Count, n_outputs: Count) -> Field:
    """A network, with its weights by PyTorch's names rather than as the kernels pad them."""

    def weights(known: Known) -> Field:
        n_hidden, fields = known["hidden_size"], {}
        n_rows = GATES[known["cell"]] * n_hidden
        for k in range(known["n_layers"]):
            for side, width in ("ih", n_hidden if k else n_inputs(known)), ("hh", n_hidden):
                fields[f"weight_{side}_l{k}"] = Array("f4", n_rows, width)
                fields[f"bias_{side}_l{k}"] = Array("f4", n_rows)
        read_out = Array("f4", n_outputs(known), n_hidden)
        return Group(**fields, weight_out=read_out, bias_out=Array("f4", n_outputs(known)))

    def there(network: Any) -> State:
        layout = network.layout
        sizes = {"cell": layout.cell, "hidden_size": layout.n_hidden, "n_layers": layout.n_layers}
        return {**sizes, "weights": layout.unpack(network.weights)}

    def back(state: State, known: Known) -> Any:
        sizes = n_inputs(known), state["hidden_size"], state["n_layers"], n_outputs(known)
        layout = Layout(state["cell"], *sizes)
        return own_class("Stack")(layout, layout.pack(state["weights"], np.float32))

    stored = Group(
        cell=choice(*GATES), hidden_size=SIZE, n_layers=whole(1, 100), weights=Depending(weights)
    )
    return Converted(stored, there, back)


def _n_targets(known: Known) -> int:
    return math.prod(known["target_shape"])


def _sequence_model(targets: dict[str, Field], n_outputs: Count) -> Schema:
    fields = {
        **TABLE,
        "_longest_": whole(1),
        "_step_names_": List(TEXT),
        "_every_step_": FLAG,
        "_scaler_": scaler(D),
        **targets,
        "_stack_": stack(lambda known: known[D], n_outputs),
        **TRAINING,
    }
    return Schema(fields, rebuild=note_epochs)


SCHEMAS = {
    "RNNRegressor": _sequence_model(
        {
            "_target_shape_": as_tuple(List(SIZE)).where(lambda s, _: len(s) < 2, "is too long."),
            "_target_dtype_": choice("float32", "float64"),
            "_target_scaler_": scaler(_n_targets),
        },
        _n_targets,
    ),
    "RNNClassifier": _sequence_model(
        {"classes_": Labels().where(lambda classes, _: len(classes) > 1, "there are too few.")},
        lambda known: len(known["classes"]),
    ),
}
