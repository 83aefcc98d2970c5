"""Recurrent layers under a linear read-out, on standardised data: what the three tasks share."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from untaught._checks.memory import check_memory
from untaught._kernels.neural import recurrence
from untaught._runtime import tuning
from untaught._runtime.scratch import WIDEST_VECTOR, aligned_empty, aligned_zeros, padded
from untaught._tables.units import Units
from untaught.neural._training import Network
from untaught.neural.recurrent.layout import GATES, Layout, Plan
from untaught.neural.recurrent.sequences import Sequences
from untaught.storage.fields import (
    COUNT,
    SIZE,
    Added,
    Array,
    Converted,
    Depending,
    Field,
    Group,
    Known,
    Maybe,
    choice,
    require,
    whole,
)

LOSSES = ("squared error", "cross-entropy", "pinball")  # in the order of the kernels' `Loss`

# What each initial matrix multiplies the size of its input by. States are smaller than inputs.
INPUT_GAIN, STACKED_GAIN, RECURRENT_GAIN, READ_OUT_GAIN = 0.55, 1.5, 0.8, 0.7
EMBEDDING_GAIN = 0.5  # the length of a token's first vector: near 0, which is an unseen token's


class NotFiniteError(ValueError):
    """The kernel met a NaN or an infinity. Its caller can tell where."""


class Loss(NamedTuple):
    """What a network should predict. All arrays are float32, and a NaN target does not count."""

    kind: str  # one of `LOSSES`
    targets: np.ndarray  # a row for each sequence or step: of values, or of a class's number
    importance: np.ndarray | None = None  # of each row
    levels: np.ndarray | None = (
        None  # of a pinball loss, whose outputs are a row of targets for each
    )

    @property
    def n_outputs(self) -> int:
        """For values. Classes need one each."""
        return self.targets.shape[1] * (1 if self.levels is None else len(self.levels))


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
        named = {
            "weight_out": uniform(layout.n_outputs, layout.n_codes, 0 if silent else READ_OUT_GAIN)
        }
        for name, n_inputs in layout.layers.items():
            gain = INPUT_GAIN if name.startswith("l0") else STACKED_GAIN
            named[f"weight_ih_{name}"] = uniform(n_rows, n_inputs, gain)
            named[f"weight_hh_{name}"] = uniform(n_rows, n_hidden, RECURRENT_GAIN)
            named[f"bias_hh_{name}"] = bias.ravel()
        if layout.n_tokens:
            vectors = uniform(layout.n_tokens, layout.embedding_size, EMBEDDING_GAIN)
            named["weight_embedding"] = vectors * (np.arange(layout.n_tokens) > 0)[:, None]
        return cls(layout, layout.flatten(named, np.float32))

    def predict(
        self,
        data: Sequences,
        units: Units | None = None,
        out_units: Units | None = None,
        dtype: DTypeLike = np.float32,
    ) -> np.ndarray:
        """The read-out for each sequence, or if nothing is pooled for each row of the data.

        The data and the results are in these units, or else standardised.
        """
        layout, n_sequences = self.layout, data.table.shape[1]
        plan, size, work, alone = _prediction_plan(layout, n_sequences, data.longest)
        n_threads, team = (1, 1) if alone else layout.teams(-(-n_sequences // size), size, work)
        width = layout.n_outputs or layout.n_codes
        out = np.empty((n_sequences if layout.pooling else len(data.rows), width), dtype)
        if not recurrence.predict(
            plan.encoded,
            self.weights,
            data.rows,
            units or _standard_units(layout.n_inputs),
            data.table,
            out,
            out_units or _standard_units(width),
            size,
            1 if alone else _affordable(n_threads, plan),
            team,
        ):
            raise NotFiniteError("The inputs of the network are not all finite.")
        return out

    def encoder(self) -> "Stack":
        """Without the read-out, so that it predicts codes. If nothing is pooled, the mean is."""
        encoder = copy(self)
        encoder.layout = self.layout._replace(n_outputs=0, pooling=self.layout.pooling or "mean")
        return encoder

    def learner(self, data: Sequences, loss: Loss, batch_size: int, truncation: int) -> Network:
        """The trainer's view of this network.

        Only a sequence's last `truncation` steps count, unless the network is bidirectional.
        """
        layout, table = self.layout, self.layout.table
        taped = data.longest if layout.n_directions == 2 else min(data.longest, truncation)
        work = (data.longest + 2 * taped) * table.step_work
        size, plan = _whole_tape(layout, _learning_pack(layout, batch_size, work), taped, True)
        n_shards = min(tuning.MAX_SHARDS // 2, max(2, tuning.SHARD_BYTES // self.weights.nbytes))
        shard_size = size * -(-batch_size // (size * n_shards))
        n_shards = -(-batch_size // shard_size)
        n_threads, team = layout.teams(n_shards, size, tuning.AWAKE_ADVANTAGE * batch_size * work)
        n_threads = _affordable(n_threads, plan)

        n_scored = 1 if layout.pooling else np.minimum(data.lengths, taped).mean()
        parts, is_classifier = _parts(layout), loss.kind == "cross-entropy"
        kernel = recurrence.Learner(
            plan.encoded,
            self.weights,
            data.rows,
            data.table,
            loss.targets,
            importance=loss.importance,
            loss=LOSSES.index(loss.kind),
            levels=loss.levels,
            scale=1 / (n_scored * (1 if is_classifier else layout.n_outputs)),
            taped=taped,
            pack_size=size,
            shard_size=shard_size,
            parts=parts,
            transposes=aligned_zeros((table.n_transposed,), np.float32),
            gradients=aligned_zeros((n_shards, table.n_weights), np.float32),
            memory=aligned_empty((n_threads, plan.size), np.float32),
            team_size=team,
        )
        bounds = np.append(parts[:, 0], table.n_weights)
        n_lazy = int((parts[:, 0] < table.matrices["ih_l0"]["start"]).sum())
        read_out = np.s_[table.matrices["out"]["start"] :] if is_classifier else None
        sharing = shard_size, work, n_threads, n_lazy
        return Network(kernel, self.weights, bounds, *sharing, team_size=team, read_out=read_out)


@lru_cache
def _prediction_plan(layout: Layout, n_sequences: int, longest: int) -> tuple[Plan, int, int, bool]:
    """Also the size of a pack, the work, and whether that is too little for a second thread."""
    size, work = layout.pack_size(n_sequences), n_sequences * longest * layout.table.step_work
    if layout.n_directions == 1:
        plan = layout.plan(tuning.STRETCH_ROWS, learning=False)
    else:
        size = min(size, max(4, 4 * tuning.STRETCH_ROWS // longest))
        size, plan = _whole_tape(layout, size, longest, learning=False)
    return plan, size, work, 2 * work < tuning.WORK_PER_THREAD


def _learning_pack(layout: Layout, batch_size: int, work: float) -> int:
    """Smaller packs serve more threads, but each has a gradient to clear and to add."""
    size, overhead = layout.pack_size(batch_size), tuning.SHARD_COST * layout.table.n_weights
    if layout.table.n_weights < tuning.CACHED_WEIGHTS // 8:
        while size >= 8 and batch_size < 8 * size and size // 2 * work >= overhead:
            size //= 2
    return size


def _whole_tape(layout: Layout, size: int, n_steps: int, learning: bool) -> tuple[int, Plan]:
    """A pack's size, cut if need be to bound the memory, and a plan that holds all its steps."""
    while 8 * (plan := layout.plan(size * n_steps, learning)).size > tuning.TAPE_BYTES and size > 1:
        size //= 2
    cure = "truncation" if layout.n_directions == 1 else "bidirectional"
    check_memory(4 * plan.size, f"Holding {n_steps} steps of a sequence ({cure})")
    return size, plan


def _affordable(n_threads: int, plan: Plan) -> int:
    return max(1, min(n_threads, tuning.TAPE_BYTES // (4 * plan.size)))


@cache
def _standard_units(size: int) -> Units:
    return Units(size, np.zeros(size), np.ones(size))


def _parts(layout: Layout) -> np.ndarray:
    """The kernels' `Part`s: pieces of the embedding, and blocks of each matrix's rows."""
    size = layout.n_tokens * padded(layout.embedding_size)
    tops = [*range(0, size, tuning.PART_WEIGHTS), size]
    parts = [(top, bottom - top, 0, 0, 0, 0, 0, 0) for top, bottom in pairwise(tops)]
    for name, matrix in layout.table.matrices.items():
        start, row, end = matrix["start"], matrix["row"], 1 + matrix["n_inputs"]
        height = WIDEST_VECTOR * max(1, tuning.PART_WEIGHTS // (WIDEST_VECTOR * row))
        for top, bottom in pairwise([0, *range(1 + height, end, height), end]):
            first = max(top, 1)  # biases have no transpose, and the data need no gradient
            n_rows = 0 if name.startswith("ih_l0") and not size else bottom - first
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


def saved_stack(ends: Callable[[Known], dict[str, Any]]) -> Field:
    """A network, for which `ends` gives the fields of `Layout` that describe inputs and outputs.

    Files hold its weights by PyTorch's names.
    """
    own = {
        "cell": choice(*GATES),
        "hidden_size": SIZE,
        "n_layers": whole(1, 100),
        "pooling": Added(Maybe(choice("last", "mean", "max")), "last"),
        "n_directions": Added(whole(1, 2), 1),
        "embedding_size": Added(COUNT, 0),
    }
    names = {name: name for name in own} | {"hidden_size": "n_hidden"}

    def layout(known: Known) -> Layout:
        found = Layout(**{field: known[name] for name, field in names.items()}, **ends(known))
        require(bool(found.n_tokens) == bool(found.embedding_size), "its embedding does not fit.")
        return found

    def weights(known: Known) -> Field:
        shapes = layout(known).table.shapes
        return Group(**{name: Array("f4", *shape) for name, shape in shapes.items()})

    def there(stack: Stack) -> dict[str, Any]:
        state = {name: getattr(stack.layout, field) for name, field in names.items()}
        return state | {"weights": stack.layout.named(stack.weights)}

    def back(state: dict[str, Any], known: Known) -> Stack:
        found = layout(known.new_child(state))
        return Stack(found, found.flatten(state["weights"], np.float32))

    return Converted(Group(**own, weights=Depending(weights)), there, back)
