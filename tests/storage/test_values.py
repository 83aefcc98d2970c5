"""How each kind of value is spelled in a file. Released files rest on it: add rows, edit none."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from untaught.storage.values import TAGS, decode, encode

PARIS = ZoneInfo("Europe/Paris")
BITS = {"bit_generator": "PCG64", "state": {"state": 5, "inc": 7}, "has_uint32": 0, "uinteger": 0}
SPELLINGS = [
    ("$float", "-inf", -np.inf),
    ("$tuple", [1, "a", None], (1, "a", None)),
    ("$dict", [[1, "a"]], {1: "a"}),
    ("$set", [1], {1}),
    ("$frozenset", [1], frozenset([1])),
    ("$bytes", "ff00", b"\xff\0"),
    ("$objects", [1, "a"], np.array([1, "a"], object)),
    ("$decimal", "1.10", Decimal("1.10")),
    ("$fraction", [1, 3], Fraction(1, 3)),
    ("$uuid", "00000000-0000-0000-0000-000000000005", UUID(int=5)),
    ("$date", "2020-02-29", date(2020, 2, 29)),
    ("$time", ["12:30:00", "Europe/Paris"], time(12, 30, tzinfo=PARIS)),
    ("$datetime", ["2020-01-01T01:00:00", None], datetime(2020, 1, 1, 1)),
    (
        "$datetime",  # the second half past two of that night
        ["2020-10-25T02:30:00+01:00", "Europe/Paris"],
        datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=1),
    ),
    (
        "$datetime",  # which the clocks skipped
        ["2020-03-29T02:30:00+01:00", "Europe/Paris"],
        datetime(2020, 3, 29, 2, 30, tzinfo=PARIS),
    ),
    ("$timedelta", [-1, 2, 3], timedelta(-1, 2, 3)),
    ("$datetime64", {"$array": "0"}, np.datetime64("2020-01")),
    ("$timedelta64", {"$array": "0"}, np.timedelta64(3, "ns")),
    (
        "$pandas_timestamp",
        ["2020-01-01T00:00:00.000000001+01:00", "Europe/Paris"],
        pd.Timestamp("2020-01-01 00:00:00.000000001", tz=PARIS),
    ),
    ("$pandas_timedelta", "0 days 00:00:00.000000005", pd.Timedelta(5)),
    ("$pandas_period", [200, "Q-DEC"], pd.Period("2020Q1")),
    ("$pandas_interval", [0, 2.5, "left"], pd.Interval(0, 2.5, "left")),
]


def decoded(tag, spelling, arrays=()):
    return decode(json.dumps({tag: spelling}).encode(), dict(arrays))


@pytest.mark.parametrize(("tag", "spelling", "value"), SPELLINGS)
def test_a_value_keeps_its_spelling(tag, spelling, value):
    text, arrays = encode(value)
    assert json.loads(text) == {tag: spelling}
    assert repr(decoded(tag, spelling, arrays)) == repr(value)


def test_generators_keep_their_spelling():
    legacy = {**BITS, "has_gauss": 1, "gauss": 0.5}
    assert decoded("$generator", BITS).bit_generator.state == BITS
    assert decoded("$random_state", legacy).standard_normal() == 0.5


def test_every_tag_is_spelled_out():
    assert {tag for tag, _, _ in SPELLINGS} | {"$generator", "$random_state"} == set(TAGS)
