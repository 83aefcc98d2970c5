"""The parameters and the training that the three recurrent estimators share."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.estimator import Estimator
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState
from untaught._checks.errors import warn
from untaught._checks.parameters import check_choice, check_integer, check_real
from untaught.neural._training import History, Recipe, Trainer
from untaught.neural.recurrent.layout import GATES, Layout
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Stack

DIVERGED = 4  # times the loss of a constant guess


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
        )

    def _held_share(self) -> float:
        return check_real("validation_fraction", self.validation_fraction, above=0, below=1)

    def _train(
        self,
        data: Sequences,
        targets: np.ndarray,
        examples: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
        *,
        truncation: int,
        every_step: bool = False,
        n_classes: int = 0,
        silent: bool = False,
    ) -> tuple[Stack, History]:
        """Fit a new network to standardised data. `examples` are to learn from and to hold out."""
        layout = self._layout(data.rows.shape[1], n_classes or targets.shape[1])
        recipe = Recipe.for_examples(
            len(examples[0]),
            self.max_epochs,
            self.batch_size,
            self.learning_rate,
            self.weight_decay,
        )
        stack = Stack.random(layout, min(data.longest, truncation), rng, silent)
        network = stack.learner(
            data,
            targets,
            every_step=every_step,
            classes=n_classes > 0,
            batch_size=recipe.batch_size,
            truncation=truncation,
        )
        with Progress(self.verbose, type(self).__name__, recipe.max_epochs, "epoch") as progress:
            history = Trainer(network, recipe, rng).fit(*examples, progress)
        if history.losses[-1] > DIVERGED * (np.log(n_classes) if n_classes else 1):
            warn(
                f"Training diverged: its loss of {history.losses[-1]:.3g} is far worse than a "
                "constant guess. Try a lower learning_rate.",
                ConvergenceWarning,
            )
        return stack, history

    def _note_history(self, history: History) -> None:
        self.loss_curve_ = history.losses
        self.validation_curve_ = history.held_out_losses
        self.n_epochs_, self.best_epoch_ = len(history.losses), history.best_epoch
