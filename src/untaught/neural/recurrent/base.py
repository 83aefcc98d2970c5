"""The parameters and the training that the three recurrent estimators share."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.estimator import Estimator
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, kernel_seed
from untaught._checks.errors import warn
from untaught._checks.parameters import check_choice, check_integer, check_real
from untaught._runtime.tasks import side_by_side
from untaught.neural._training import History, Recipe, Trainer
from untaught.neural.recurrent.layout import GATES, Layout
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Loss, Stack

DIVERGED = 4  # times the loss of a constant guess

Split = tuple[np.ndarray, np.ndarray]  # the examples to learn from, and those to hold out


class RecurrentModel(Estimator):
    """An estimator with a `Stack` at its heart."""

    cell: str
    hidden_size: int
    n_layers: int
    max_epochs: int | str
    batch_size: int
    learning_rate: float
    weight_decay: float
    validation_fraction: float
    random_state: RandomState
    verbose: Verbose

    def _layout(self, n_inputs: int, n_outputs: int) -> Layout:
        return Layout(
            check_choice("cell", self.cell, GATES),
            n_inputs,
            check_integer("hidden_size", self.hidden_size),
            check_integer("n_layers", self.n_layers, high=100),
            n_outputs,
            "last",
        )

    def _held_share(self) -> float:
        return check_real("validation_fraction", self.validation_fraction, above=0, below=1)

    def _train(
        self,
        stacks: list[Stack],
        data: Sequences,
        loss: Loss,
        splits: list[Split],
        rng: np.random.Generator,
        truncation: int,
        **budget: Any,
    ) -> History:
        """Train networks side by side, in place, on standard data. Returns the first's history."""
        given = self.max_epochs, self.batch_size, self.learning_rate, self.weight_decay
        recipe = Recipe.for_examples(len(splits[0][0]), *given, **budget)
        rngs = [rng, *(np.random.default_rng(kernel_seed(rng)) for _ in stacks[1:])]

        def train(k: int) -> History:
            network = stacks[k].learner(data, loss, recipe.batch_size, truncation)
            return Trainer(network, recipe, rngs[k]).fit(*splits[k], progress)

        total = len(stacks) * recipe.max_epochs
        with Progress(self.verbose, type(self).__name__, total, "epoch") as progress:
            calls = [partial(train, k) for k in range(len(stacks))]
            history, *_ = side_by_side(calls, len(calls))
        guess = np.log(stacks[0].layout.n_outputs) if loss.kind == "cross-entropy" else 1
        if history.losses[-1] > DIVERGED * guess:
            warn(
                f"Training diverged: its loss of {history.losses[-1]:.3g} is far worse than a "
                "constant guess. Try a lower learning_rate.",
                ConvergenceWarning,
            )
        return history

    def _note_history(self, history: History) -> None:
        self.loss_curve_ = history.losses
        self.validation_curve_ = history.held_out_losses
        self.n_epochs_, self.best_epoch_ = len(history.losses), history.best_epoch
