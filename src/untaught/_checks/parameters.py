"""Checks of parameters. Each error names the parameter, and says what it may be."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from untaught._checks.errors import ParameterError

Choice = TypeVar("Choice")


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def auto_or(
    check: Callable[..., Choice], name: str, value: Any, *limits: Any, **named_limits: Any
) -> Choice | None:
    """Return None for "auto", which leaves the choice to the model, and check any other value."""
    if is_auto(value):
        return None
    try:
        return check(name, value, *limits, **named_limits)
    except ParameterError as error:
        raise ParameterError(f'{error} It may also be "auto".') from None


def check_integer(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """Return `value` as an int between `low` and `high`, both included."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise ParameterError(f"{name} must be an integer, not {value!r}.")
    if not low <= int(value) <= high:
        limit = f"at least {low}" if value < low else f"at most {high}"
        raise ParameterError(f"{name} must be {limit}, not {value}.")
    return int(value)


def check_real(
    name: str,
    value: Any,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
    below: float = math.inf,
) -> float:
    """Return `value` as a finite float within the given limits."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise ParameterError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (at_least <= number <= at_most and above < number < below):
        limits = {"at least": at_least, "above": above, "at most": at_most, "below": below}
        rules = [f"{words} {limit:g}" for words, limit in limits.items() if math.isfinite(limit)]
        raise ParameterError(f"{name} must be {' and '.join(['finite', *rules])}, not {value}.")
    return number


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ParameterError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[Choice]) -> Choice:
    """Return the one of `choices` that equals `value`."""
    if value is None or np.isscalar(value):
        for choice in choices:
            if choice == value:
                return choice
    raise ParameterError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
