"""A progress bar that costs nothing, not even an import, until it is shown."""

import math
import sys
from time import monotonic
from typing import Any, Self

from untaught._checks.parameters import check_integer
from untaught._kernels.stopping import check_stop

PATIENCE = 2.0  # seconds of work before a bar appears unasked

Verbose = bool | int | None


def _someone_is_watching() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts steps of work. True shows a bar, False none, and None one for long, watched work."""

    def __init__(
        self, verbose: Verbose, title: str, total: int | None = None, unit: str = "it"
    ) -> None:
        if verbose is not None and not isinstance(verbose, bool):
            check_integer("verbose", verbose, 0)
        self._asked = bool(verbose)
        self._due = monotonic() + (PATIENCE if verbose is None else 0 if verbose else math.inf)
        self._options = {"desc": title, "total": total, "unit": unit, "leave": self._asked}
        self._done = 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int = 1, **figures: float) -> None:
        """Count finished steps, and show `figures`, such as the loss, beside the bar."""
        check_stop()
        if self._bar is None and monotonic() >= self._due:
            self._due = math.inf
            if self._asked or _someone_is_watching():
                from tqdm import tqdm

                self._bar = tqdm(initial=self._done, **self._options)
        self._done += steps
        if self._bar is not None:
            if figures:
                self._bar.set_postfix(figures, refresh=False)
            self._bar.update(steps)
