"""Recurrent layers under a linear read-out, on standardised data: what the three tasks share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, Self

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.neural import recurrence
from untaught._runtime import tuning
from untaught._runtime.scratch import WIDEST_VECTOR, aligned_empty, aligned_zeros
from untaught._tables.units import Units
from untaught.neural._training import Network
from untaught.neural.recurrent.layout import GATES, Layout
from untaught.neural.recurrent.sequences import Sequences
from untaught.storage.fields import (
    SIZE,
    Array,
    Converted,
    Depending,
    Field,
    Group,
    Known,
    choice,
    whole,
)

# What each initial matrix multiplies the size of its input by. States are smaller than inputs.
INPUT_GAIN, STACKED_GAIN, RECURRENT_GAIN, READ_OUT_GAIN = 0.55, 1.5, 0.8, 0.7


@dataclass
class Stack:
    """A network. Its weights are flat float32, as `Layout` arranges them."""

    layout: Layout
    weights: np.ndarray

    def __post_init__(self) -> None:
        given, self.weights = self.weights, self.layout.empty(1, np.float32)[0]
        self.weights[:] = given

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layout, self.weights)  # so that a copy is aligned too

    @classmethod
    def random(cls, layout: Layout, n_steps: int, rng: np.random.Generator, silent: bool) -> Self:
        """Initial weights for sequences of about `n_steps`. A `silent` network's output is zero.

        The gates that keep the state start with memories of up to four times that (after Tallec
        and Ollivier 2018), so that gradients reach the start of a sequence from the first epoch.
        Only a few units get long ones, since those are slow to learn anything else.
        """
        check_memory(32 * layout.table.n_weights, "A network of that hidden_size and n_layers")
        n_hidden, n_rows = layout.n_hidden, GATES[layout.cell] * layout.n_hidden

        def uniform(n_outputs: int, n_inputs: int, gain: float) -> np.ndarray:
            values = rng.random((n_outputs, n_inputs), np.float32) - 0.5
            return values * (gain * (12 / n_inputs) ** 0.5)

        bias = np.zeros((GATES[layout.cell], n_hidden))
        if layout.cell != "elman":
            bias[1] = np.log(4 * n_steps) * np.linspace(1, 0, n_hidden) ** 6
        if layout.cell == "lstm":
            bias[0] = -bias[1]
        named = {"weight_out": uniform(layout.n_outputs, n_hidden, 0 if silent else READ_OUT_GAIN)}
        for name, n_inputs in layout.layers.items():
            gain = INPUT_GAIN if name.startswith("l0") else STACKED_GAIN
            named[f"weight_ih_{name}"] = uniform(n_rows, n_inputs, gain)
            named[f"weight_hh_{name}"] = uniform(n_rows, n_hidden, RECURRENT_GAIN)
            named[f"bias_hh_{name}"] = bias.ravel()
        return cls(layout, layout.flatten(named, np.float32))

    def predict(self, data: Sequences, every_step: bool, units: Units | None = None) -> np.ndarray:
        """The read-out for each row of the data, or for the last step of each sequence.

        Without `units`, the data are standardised already.
        """
        layout, n_sequences = self.layout, len(data)
        units = units or _standard_units(layout.n_inputs)
        out = np.empty((len(data.rows) if every_step else n_sequences, layout.n_outputs), "f4")
        plan, size = layout.plan(tuning.STRETCH_ROWS, learning=False), layout.pack_size(n_sequences)
        work = n_sequences * data.longest * layout.table.step_work
        n_threads, team_size = layout.teams(-(-n_sequences // size), size, work)
        memory = np.empty((n_threads, plan.tape_size + plan.scratch_size + WIDEST_VECTOR), "f4")
        given = self.weights, data.rows, units.center, units.scale, data.table
        if not recurrence.predict(plan.encoded, *given, size, every_step, out, memory, team_size):
            data.check_finite("X")
        return out

    def learner(
        self,
        data: Sequences,
        targets: np.ndarray,
        *,
        every_step: bool,
        classes: bool,
        batch_size: int,
        truncation: int,
    ) -> Network:
        """The trainer's view of this network. Only a sequence's last `truncation` steps count."""
        layout, taped = self.layout, min(data.longest, truncation)
        size = layout.pack_size(batch_size)
        while True:
            plan = layout.plan(size * taped, learning=True)
            workspace = plan.tape_size + plan.scratch_size
            if size == 1 or 8 * workspace <= tuning.TAPE_BYTES:
                break
            size //= 2
        n_shards = min(tuning.MAX_SHARDS // 2, max(2, tuning.SHARD_BYTES // self.weights.nbytes))
        shard_size = size * -(-batch_size // (size * n_shards))
        n_shards = -(-batch_size // shard_size)

        work = (data.longest + 2 * taped) * layout.table.step_work
        n_threads, team_size = layout.teams(
            n_shards, size, tuning.AWAKE_ADVANTAGE * batch_size * work
        )
        n_threads = max(1, min(n_threads, tuning.TAPE_BYTES // (4 * workspace)))
        check_memory(4 * workspace, f"Backpropagation through {taped} steps (truncation)")
        n_scored = np.minimum(data.lengths, taped).mean() if every_step else 1
        parts = _parts(layout)
        bounds = np.append(parts[:, 0], self.weights.size)
        kernel = recurrence.Learner(
            plan.encoded,
            self.weights,
            data.rows,
            data.table,
            targets,
            every_step=every_step,
            classes=classes,
            scale=1 / (n_scored * targets.shape[1]),
            taped=taped,
            pack_size=size,
            shard_size=shard_size,
            parts=parts,
            transposes=aligned_zeros((layout.table.n_transposed,), np.float32),
            gradients=layout.empty(n_shards, np.float32),
            memory=aligned_empty((n_threads, workspace), np.float32),
            team_size=team_size,
        )
        return Network(
            kernel, self.weights, bounds, shard_size, work, n_threads, team_size=team_size
        )


@cache
def _standard_units(size: int) -> Units:
    return Units(size, np.zeros(size), np.ones(size))


def _parts(layout: Layout) -> np.ndarray:
    """Blocks of each matrix's rows, with the fields of the kernels' `Part`."""
    parts = []
    for name, matrix in layout.table.matrices.items():
        start, row, end = matrix["start"], matrix["row"], 1 + matrix["n_inputs"]
        height = WIDEST_VECTOR * max(1, tuning.PART_WEIGHTS // (WIDEST_VECTOR * row))
        for top, bottom in pairwise([0, *range(1 + height, end, height), end]):
            first = max(top, 1)  # biases have no transpose, and the data need no gradient
            n_rows = 0 if name.startswith("ih_l0") else bottom - first
            block = start + first * row, n_rows, matrix["width"], row
            copy = matrix["transposed"] + first - 1, matrix["transposed_row"]
            parts.append((start + top * row, (bottom - top) * row, *block, *copy))
    return np.array(parts, np.int64)


def saved_units(size: str | int | Callable[[Known], int]) -> Field:
    return Converted(
        Group(mean=Array("f8", size), scale=Array("f8", size)),
        lambda units: {"mean": units.center, "scale": units.scale},
        lambda state, _: Units(len(state["mean"]), state["mean"], state["scale"]),
    )


def saved_stack(sizes: Callable[[Known], tuple[int, int]]) -> Field:
    """A network with so many inputs and outputs. Files hold its weights by PyTorch's names."""

    def layout(known: Known) -> Layout:
        n_inputs, n_outputs = sizes(known)
        return Layout(known["cell"], n_inputs, known["hidden_size"], known["n_layers"], n_outputs)

    def weights(known: Known) -> Field:
        return Group(
            **{name: Array("f4", *size) for name, size in layout(known).table.shapes.items()}
        )

    def there(stack: Stack) -> dict[str, Any]:
        own = stack.layout
        state = {"cell": own.cell, "hidden_size": own.n_hidden, "n_layers": own.n_layers}
        return state | {"weights": own.named(stack.weights)}

    def back(state: dict[str, Any], known: Known) -> Stack:
        own = layout(known.new_child(state))
        return Stack(own, own.flatten(state["weights"], np.float32))

    stored = Group(
        cell=choice(*GATES), hidden_size=SIZE, n_layers=whole(1, 100), weights=Depending(weights)
    )
    return Converted(stored, there, back)
