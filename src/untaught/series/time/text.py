"""Dates in text. A column is read in every form that fits all of its rows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T][\d:.]+)?)?")
ISO_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[+-]\d\d(:?\d\d)?)")
NUMBER = re.compile(r"[-+.]?\d+\.?\d*")
SEPARATOR = re.compile(r"[-./,' ]+|(?<=\d)[TM](?=\d)|(?<=\d)(?=[^\W\d])|(?<=[a-z])(?=\d)")
QUARTER = re.compile(r"/?Q([1-4])/?")
YEARS = range(1600, 2400)  # other numbers are codes, not years
CENTURY_ENDS = 2044  # for years of two digits
# The letters of strptime, in the orders that people write them.
DAYS = ["dmY", "mdY", "Ymd", "dbY", "bdY", "dBY", "BdY", "dmy", "mdy", "ymd", "dby"]
MONTHS = ["mY", "Ym", "bY", "BY", "Yb", "YB", "by"]
CLOCKS = ("", "/%H:%M", "/%H:%M:%S", "/%H:%M:%S/%f", "/%I:%M/%p", "/%I:%M:%S/%p")
FORMS = ["%" + "/%".join(day) + clock for day, clock in product(DAYS, CLOCKS)]
FORMS += ["%" + "/%".join(month) for month in MONTHS]


def _parse(text: Any, form: str) -> datetime | None:
    with suppress(TypeError, ValueError):
        if form == "instant":
            return datetime.fromisoformat(text) if ISO_INSTANT.fullmatch(text) else None
        if form == "iso":
            return np.datetime64(text, "us").item() if ISO_DATE.fullmatch(text) else None
        text = QUARTER.sub(lambda found: f"/{3 * int(found[1]) - 2}/", SEPARATOR.sub("/", text))
        time = datetime.strptime(text.strip("/"), form)
        if "%y" in form and time.year > CENTURY_ENDS:
            return time.replace(year=time.year - 100)
        return time if time.year in YEARS else None
    return None


@lru_cache(64)
def forms_of(text: str) -> list[str]:
    """The forms in which some text is a date: "iso", "instant" (with an offset) or strptime's."""
    if iso := [form for form in ("iso", "instant") if _parse(text, form)]:
        return iso
    if len(text) == 8 and text.isdecimal():
        return ["%Y%m%d"] if _parse(text, "%Y%m%d") else []
    if NUMBER.fullmatch(text) or not re.search(r"\d\d", text):
        return []
    return [form for form in FORMS if (":" in form) == (":" in text) and _parse(text, form)]


def _parsed(texts: list[Any], form: str) -> Iterator[datetime | None]:
    """Up to the first that does not fit, with None for a blank. A long table repeats its dates."""
    parse = lru_cache(None)(_parse)
    for text in texts:
        if (time := parse(text, form)) is None and isinstance(text, str) and text.strip():
            return
        yield time


def read_dates(texts: list[Any], forms: list[str]) -> list[Any]:
    """The different readings of the texts. Each is a sequence of times."""
    if forms == ["iso"]:
        with suppress(TypeError, ValueError):
            return [np.array(texts, "M8[us]")]
    readings = dict.fromkeys(tuple(_parsed(texts, form)) for form in forms)
    if (row := max(map(len, readings))) < len(texts):
        raise ValueError(f"The times have {texts[row]!r} at row {row}, not a date like the others.")
    return [times for times in readings if len(times) == len(texts)]
