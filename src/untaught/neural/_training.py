"""The trainer that all networks share: Adam on shuffled mini-batches, with early stopping."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.progress import Progress
from untaught._base.randomness import kernel_seed
from untaught._checks.errors import warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_integer, check_real
from untaught._kernels.neural import epoch
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_zeros

COOLING_SHARE = 0.3  # of the epochs, at the end, in which the rate falls to zero
PATIENT_STEPS, PATIENT_EPOCHS = 1000, (5, 100)  # long enough to cross an early plateau
HALVINGS = 4  # of the scores of an overconfident classifier


@dataclass(frozen=True)
class Network:
    """A network and its data, as the trainer sees them (see `_kernels/neural/objective.pxd`)."""

    kernel: object  # its `objective()` returns the capsule
    weights: np.ndarray  # flat float32, which the kernel reads and the trainer changes in place
    parts: np.ndarray  # int64 bounds within the weights, from 0 to their size: multiples of 16
    shard_size: int  # examples in one call of `propagate`; fixed by shapes, never by threads
    example_work: float  # multiply-adds to learn from one example
    n_threads: int = 1
    n_lazy: int = 0  # the first so many parts move only where their gradient is not zero
    n_undecayed: int = 0  # the last so many parts have no weight decay
    clip_by_part: bool = False  # saves a pass over a large gradient
    team_size: int = 1  # threads that work on each shard
    read_out: slice | None = None  # the weights that scale a classifier's scores


@dataclass(frozen=True)
class Recipe:
    """How to train."""

    max_epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    max_norm: float = 1.0  # of the gradient of the mean loss
    patience: int = 10  # epochs without a gain on the held-out examples
    tol: float = 1e-3  # the share of the held-out loss that counts as a gain

    @classmethod
    def for_examples(
        cls,
        n_examples: int,
        max_epochs: int | str,
        batch_size: int,
        learning_rate: float,
        weight_decay: float,
        auto_steps: int = 12_000,
        auto_epochs: tuple[int, int] = (10, 1000),
        **others: Any,
    ) -> Self:
        """Check the parameters that every network takes from its user.

        Patience and ``max_epochs="auto"`` are counted in steps, so that little data gets many
        epochs and much data few.
        """
        batch_size = min(check_integer("batch_size", batch_size), n_examples)

        def epochs_for(n_steps: int, fewest: int, most: int) -> int:
            return min(max(math.ceil(n_steps / math.ceil(n_examples / batch_size)), fewest), most)

        return cls(
            auto_or(check_integer, "max_epochs", max_epochs)
            or epochs_for(auto_steps, *auto_epochs),
            batch_size,
            check_real("learning_rate", learning_rate, above=0, at_most=10),
            check_real("weight_decay", weight_decay, at_least=0),
            **{"patience": epochs_for(PATIENT_STEPS, *PATIENT_EPOCHS)} | others,
        )


@dataclass
class History:
    """Mean losses by epoch."""

    losses: list[float] = field(default_factory=list)
    held_out_losses: list[float] = field(default_factory=list)
    best_epoch: int = 0  # whose weights were kept, counted from 1; 0 for the initial ones
    n_skipped: int = 0  # steps whose gradient overflowed


def split(
    n: int, fraction: float, rng: np.random.Generator, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Number n examples and hold a random share out, evenly across any classes.

    Each class keeps at least one example to train on.
    """
    order, held = rng.permutation(n), np.zeros(n, bool)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    count = min(round(fraction * n), n - 1)
    held[order[(2 * np.arange(count) + 1) * n // (2 * count)]] = True
    if classes is not None:
        held[order[np.unique(classes[order], return_index=True)[1]]] = False
    return np.flatnonzero(~held), np.flatnonzero(held)


class Trainer:
    """Trains one network, in place. Examples are given by their int64 numbers."""

    def __init__(self, network: Network, recipe: Recipe, rng: np.random.Generator) -> None:
        self._weights, self._recipe, self._seed = network.weights, recipe, kernel_seed(rng)
        self._read_out = network.read_out
        size = max(network.weights.size, network.n_threads * int(np.diff(network.parts).max()))
        check_memory(16 * size, "The optimiser's state")
        state = aligned_zeros((3, size), np.float32)
        self._stepper = epoch.Stepper(
            network,
            state,
            recipe.batch_size,
            recipe.weight_decay,
            recipe.max_norm,
            kernel_seed(rng),
        )
        batch_work = recipe.batch_size * network.example_work + 64 * size + tuning.BATCH_OVERHEAD
        self._block = recipe.batch_size * max(1, int(tuning.WORK_PER_BLOCK // batch_work))

    def loss(self, examples: np.ndarray) -> float:
        """The mean loss at the present weights; infinite if it overflows."""
        total = sum(map(self._stepper.evaluate, self._blocks(examples, shuffled=False)))
        return total / self._count(examples) if math.isfinite(total) else math.inf

    def fit(self, examples: np.ndarray, held_out: np.ndarray | None, progress: Progress) -> History:
        """Train. If examples are held out, stop early and keep the weights that did best on them.

        The rate holds, then falls to zero over the last epochs. Running out of patience brings
        that fall forward rather than cutting it off, since much of the gain comes with it.
        """
        recipe, history, order = self._recipe, History(), examples.astype(np.int64)
        validation = None
        if held_out is not None and len(held_out):
            validation = _Validation(self._weights, lambda: self.loss(held_out), recipe)
        end, cooling = recipe.max_epochs, COOLING_SHARE * recipe.max_epochs
        done = 0
        while done < end:
            history.losses.append(self._epoch(order, end - done, cooling))
            done += 1
            progress.advance(loss=history.losses[-1])
            if validation:
                history.held_out_losses.append(validation.look(done))
                if validation.out_of_patience(done) and done < end - cooling:
                    cooling = math.ceil(COOLING_SHARE * done)
                    end = min(end, done + cooling)
        if validation and self._read_out and (loss := validation.temper(self._read_out, done)):
            history.held_out_losses[-1] = loss
        history.best_epoch = validation.restore() if validation else done
        self._stepper.refresh()
        history.n_skipped = self._stepper.n_skipped
        if history.n_skipped:
            warn(
                f"{history.n_skipped} of {self._stepper.n_steps} steps were skipped because the "
                "gradient overflowed. Try a lower learning_rate.",
                ConvergenceWarning,
            )
        return history

    def _epoch(self, order: np.ndarray, epochs_left: int, cooling: float) -> float:
        """One pass in a new order."""
        n, rate, total, stop = self._count(order), self._recipe.learning_rate, 0.0, 0
        for block in self._blocks(order, shuffled=True):
            start, stop = stop, stop + len(block)
            first, last = (rate * (epochs_left - done / n) / cooling for done in (start, stop))
            total += self._stepper.learn(block, rate, first, last)
        return total / n

    def _count(self, examples: np.ndarray) -> int:
        return len(examples)

    def _shuffle(self, examples: np.ndarray) -> None:
        self._seed = epoch.shuffle(examples, self._seed)

    def _blocks(self, examples: np.ndarray, shuffled: bool) -> Iterator[np.ndarray]:
        """The examples, in blocks between which Python sees Ctrl-C."""
        if shuffled:
            self._shuffle(examples)
        return (examples[i : i + self._block] for i in range(0, len(examples), self._block))


class _Validation:
    """Follows the held-out loss, and remembers the best weights: at first, the initial ones."""

    def __init__(self, weights: np.ndarray, loss: Callable[[], float], recipe: Recipe) -> None:
        self._weights, self._loss, self._recipe = weights, loss, recipe
        self._best_weights, self._best_loss, self._best_epoch = weights.copy(), loss(), 0
        self._bar, self._last_gain = math.inf, 0

    def look(self, epoch: int) -> float:
        loss = self._loss()
        if loss < self._bar:
            self._bar, self._last_gain = loss - self._recipe.tol * abs(loss), epoch
        if loss < self._best_loss:
            self._best_loss, self._best_epoch = loss, epoch
            self._best_weights[:] = self._weights
        return loss

    def temper(self, read_out: slice, epoch: int) -> float | None:
        """A classifier's held-out loss can rise from overconfidence while its ranking improves. So
        try its scores at a fraction of their size, and return the loss if that is the best."""
        bar = (1 - self._recipe.tol) * self._best_loss
        for _ in range(HALVINGS):
            self._weights[read_out] /= 2
            if self._loss() < bar:
                self.look(epoch)
        return self._best_loss if self._best_loss < bar else None

    def out_of_patience(self, epoch: int) -> bool:
        return epoch - self._last_gain >= self._recipe.patience

    def restore(self) -> int:
        self._weights[:] = self._best_weights
        return self._best_epoch
