"""How a class with scikit-learn's parameters runs the fit of one of ours."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.utils import check_random_state

from untaught._base.estimator import TableEstimator


class Translated(TableEstimator):
    """A subclass gives the parameters that only our model has as class attributes."""

    _namespace = "sklearn."  # before the class's name in a saved file

    def _translation(self) -> dict[str, Any]:
        """Check scikit-learn's own parameters, and return ours that must differ during a fit."""
        return {}

    def _run(
        self, fit: Callable[..., Any], *arguments: Any, resume: bool = False, **more: Any
    ) -> Self:
        """Call a fitting method of our model, with the translated parameters in place."""
        ours = self._translation() | more
        if "random_state" in vars(self) and self.random_state is None:
            ours["random_state"] = check_random_state(None)  # NumPy's global generator

        def work(draft: Self) -> Self:
            theirs = {name: draft.__dict__[name] for name in ours.keys() & draft.__dict__.keys()}
            draft.__dict__.update(ours)
            fit(draft, *arguments)
            for name in ours:
                del draft.__dict__[name]
            draft.__dict__.update(theirs)
            return draft

        with self._turn():
            self._honor_edits()
            return self._revise(work, keep_learned=resume)
