"""Convergence and restarts, for models that improve their parameters one pass at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from untaught._base.progress import Progress

State = TypeVar("State")


@dataclass(frozen=True)
class Run(Generic[State]):
    """Where one start ended, and the loss that each of its steps reported."""

    state: State
    losses: list[float]
    converged: bool

    @property
    def n_iter(self) -> int:
        return len(self.losses)


def converge(
    step: Callable[[State], tuple[State, float, float]],
    state: State,
    max_iter: int,
    tol: float,
    progress: Progress,
) -> Run[State]:
    """Repeat ``state, loss, change = step(state)`` until the change is at most `tol`."""
    losses = []
    for _ in range(max_iter):
        state, loss, change = step(state)
        losses.append(loss)
        progress.advance(loss=loss)
        if change <= tol:
            return Run(state, losses, converged=True)
    return Run(state, losses, converged=False)


def best_run(runs: Iterable[Run[State]]) -> Run[State]:
    """The run with the lowest final loss; the first of them in a tie."""
    return min(runs, key=lambda run: run.losses[-1])
