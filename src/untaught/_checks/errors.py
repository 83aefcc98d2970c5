"""The errors that callers tell apart by type, and the one way to warn."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

# A call reaches a model through these: scikit-learn wraps `transform`, and pipelines use joblib.
_BETWEEN = frozenset({"untaught", "sklearn", "joblib", "contextlib", "functools"})
_held: ContextVar[list[Warning] | None] = ContextVar("held", default=None)


class ParameterError(ValueError, TypeError):
    """A parameter has a value that no data could make right."""


class TooLargeError(ValueError, MemoryError):
    """A request that cannot fit in memory."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call is."""
    if (held := _held.get()) is not None:
        held.append(category(message))
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def holding_warnings() -> Iterator[list[Warning]]:
    """Gather the warnings of trial fits in a list. Those of other threads are issued as usual."""
    held: list[Warning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)
