"""Words for what went wrong in many series, in one message."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from untaught._checks.errors import warn
from untaught.series.panel.fitting import PanelFit
from untaught.series.panel.panel import Panel

CAUSES_SHOWN, NAMES_SHOWN = 10, 5  # in a warning, and for each of its causes


def describe(causes: Mapping[int, str], panel: Panel) -> str:
    """A line for each of the commonest causes, with the names of its series."""
    lines, counts = [], Counter(causes.values())
    for cause, count in counts.most_common(CAUSES_SHOWN):
        names = [repr(panel.names[i]) for i in causes if causes[i] == cause][:NAMES_SHOWN]
        more = f" and {count - len(names):,} more" * (count > len(names))
        lines.append(f"Series {', '.join(names)}{more}: {cause}")
        del counts[cause]
    return "\n".join(lines + [f"And {counts.total():,} series with other causes."] * bool(counts))


def describe_failures(failures: Mapping[int, str], fit: PanelFit) -> str:
    """A paragraph for a warning; an error if no series is left."""
    if not failures:
        return ""
    if len(failures) == len(fit.panel):
        raise ValueError(f"None of the series could be forecast.\n{describe(failures, fit.panel)}")
    n_empty = np.count_nonzero(~fit.has_values)
    answers = {"get the naive forecast": len(failures) - n_empty, "get none": n_empty}
    return (
        f"The model failed on {len(failures):,} of {len(fit.panel):,} series: "
        + ", and ".join(f"{count:,} {words}" for words, count in answers.items() if count)
        + f".\n{describe(failures, fit.panel)}"
    )


def describe_notes(fit: PanelFit, before: PanelFit | None = None) -> str:
    """The models' own warnings, and the outliers that an earlier fit did not have."""
    seen = before.outliers if before else {}
    new = (i for i, wild in fit.outliers.items() if len(wild) > len(seen.get(i, ())))
    notes = dict.fromkeys(new, "It has outliers, which count as gaps.")
    notes |= {i: " ".join(map(str, held)) for i, held in fit.warnings.items()}
    return describe(notes, fit.panel) if notes else ""


def warn_once(*paragraphs: str) -> None:
    if any(paragraphs):
        warn("\n".join(filter(None, paragraphs)))
