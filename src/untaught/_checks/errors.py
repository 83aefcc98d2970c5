"""The errors that callers tell apart by type, and the one way to warn."""

import sys
import warnings
from types import FrameType

# A call reaches a model through these: scikit-learn wraps `transform`, and pipelines use joblib.
_BETWEEN = frozenset({"untaught", "sklearn", "joblib", "contextlib", "functools"})


class ParameterError(ValueError, TypeError):
    """A parameter has a value that no data could make right."""


class TooLargeError(ValueError, MemoryError):
    """A request that cannot fit in memory."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call is."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
