"""What a file keeps of a model of sequences."""

from collections.abc import Callable
from typing import Any

from untaught.neural.recurrent._tokens import VOCABULARY
from untaught.neural.recurrent.stack import Stack, saved_stack, saved_units
from untaught.storage.fields import FLAG, SIZE, TEXT, Added, Field, Known, List, Maybe, whole
from untaught.storage.schema import TABLE, TRAINING, D, Schema, note_epochs


def schema(targets: dict[str, Field], n_outputs: Callable[[Known], int]) -> Schema:
    def n_inputs(known: Known) -> int:
        return known[D] * known["points_per_step"]

    def ends(known: Known) -> dict[str, int]:
        tokens = known["vocabulary"].sizes if known["vocabulary"] else {}
        return {"n_inputs": n_inputs(known), "n_outputs": n_outputs(known), **tokens}

    def listed(tree: dict[str, Any]) -> dict[str, Any]:
        if state := tree["state"]:
            pooling = None if state.get("every_step") else "last"
            state["stacks"] = [state.pop("stack") | {"pooling": pooling}]
        return tree

    fields = {
        **TABLE,
        "_longest_": whole(1),
        "_step_names_": List(TEXT),
        "_every_step_": FLAG,
        "points_per_step_": Added(SIZE, 1),
        "_vocabulary_": Added(Maybe(VOCABULARY)),
        "_scaler_": saved_units(n_inputs),
        **targets,
        "_stacks_": List(saved_stack(ends)).where(_are_usable, "they do not fit the model."),
        **TRAINING,
    }
    earlier = {"points_per_step": 1}
    return Schema(fields, rebuild=note_epochs, earlier_parameters=earlier, migrations={1: listed})


def _are_usable(stacks: list[Stack], known: Known) -> bool:
    """The kernel looks tokens up unchecked, so no units may move their numbers."""
    if len({stack.layout for stack in stacks}) != 1:
        return False
    layout, units, grouped = stacks[0].layout, known["scaler"], known["points_per_step"] > 1
    tokens = slice(layout.n_inputs - layout.n_token_inputs, None)
    as_they_are = not units.center[tokens].any() and (units.scale[tokens] == 1).all()
    plain = layout.pooling and not layout.n_tokens
    return as_they_are and known["every_step"] != bool(layout.pooling) and (plain or not grouped)
