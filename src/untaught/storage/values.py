"""Trees of plain values, as strict JSON and a set of arrays.

What JSON lacks is an object with one key, such as ``{"$tuple": [1, 2]}`` or ``{"$array": "3"}``.
"""

import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from untaught.storage.archive import KINDS, as_storable
from untaught.storage.fields import DAMAGE, require

# NumPy's generators, each with the check of any position that its state holds in a buffer.
GENERATORS = {
    "MT19937": lambda state: 0 <= state["state"]["pos"] <= 624,
    "Philox": lambda state: 0 <= state["buffer_pos"] <= 4,
    "PCG64": lambda state: True,
    "PCG64DXSM": lambda state: True,
    "SFC64": lambda state: True,
}


def _bits(state: dict[str, Any]) -> Any:
    """NumPy takes any state on trust, though some read past a buffer and some never move on."""
    name = state["bit_generator"]
    require(name in GENERATORS and GENERATORS[name](state), "its random state is invalid.")
    bits = getattr(np.random, name)()
    bits.state = state
    require(len(set(bits.random_raw(1024)[-8:])) > 1, "its random state is stuck.")
    bits.state = state
    return bits


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    legacy = np.random.RandomState(_bits(state))
    legacy.set_state(state)
    return legacy


def _moment(value: datetime | time) -> list[str | None]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None)]


def _on_clock(value: datetime | time, zone: str | None) -> datetime | time:
    """The same reading of a zone's clocks. The offset tells which, where an hour comes twice."""
    if zone is None:
        return value
    local = value.replace(tzinfo=ZoneInfo(zone))
    return local.replace(fold=int(local.utcoffset() != value.utcoffset()))


def _timestamp(text: str, zone: str | None) -> Any:
    stamp = _pandas("Timestamp")(str(text))
    return stamp if zone is None else stamp.tz_convert(ZoneInfo(zone))


def _pandas(name: str) -> Any:
    try:
        return getattr(import_module("pandas"), name)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f"This model has a pandas {name} among its labels, so loading it needs pandas.",
            name="pandas",
        ) from None


def _objects(cells: list[Any]) -> np.ndarray:
    return np.fromiter(cells, object, len(cells))


# By tag: the library that the type comes from and its name, the way to plainer values and back.
TAGS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$float": ("builtins.float", repr, float),
    "$tuple": ("builtins.tuple", list, tuple),
    "$dict": ("builtins.dict", dict.items, dict),
    "$set": ("builtins.set", list, set),
    "$frozenset": ("builtins.frozenset", list, frozenset),
    "$bytes": ("builtins.bytes", bytes.hex, bytes.fromhex),
    "$objects": ("numpy.ndarray", np.ndarray.tolist, _objects),
    "$decimal": ("decimal.Decimal", str, Decimal),
    "$fraction": (
        "fractions.Fraction",
        lambda ratio: [ratio.numerator, ratio.denominator],
        lambda pair: Fraction(int(pair[0]), int(pair[1])),
    ),
    "$uuid": ("uuid.UUID", str, UUID),
    "$date": ("datetime.date", date.isoformat, date.fromisoformat),
    "$time": (
        "datetime.time",
        _moment,
        lambda pair: _on_clock(time.fromisoformat(pair[0]), pair[1]),
    ),
    "$datetime": (
        "datetime.datetime",
        _moment,
        lambda pair: _on_clock(datetime.fromisoformat(pair[0]), pair[1]),
    ),
    "$timedelta": (
        "datetime.timedelta",
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    "$datetime64": ("numpy.datetime64", np.asarray, lambda array: array[()]),
    "$timedelta64": ("numpy.timedelta64", np.asarray, lambda array: array[()]),
    "$pandas_timestamp": ("pandas.Timestamp", _moment, lambda pair: _timestamp(*pair)),
    "$pandas_timedelta": ("pandas.Timedelta", str, lambda text: _pandas("Timedelta")(str(text))),
    "$pandas_period": (
        "pandas.Period",
        lambda period: [period.ordinal, period.freqstr],
        lambda pair: _pandas("Period")(ordinal=int(pair[0]), freq=str(pair[1])),
    ),
    "$pandas_interval": (
        "pandas.Interval",
        lambda interval: [interval.left, interval.right, interval.closed],
        lambda parts: _pandas("Interval")(*parts),
    ),
    "$generator": (
        "numpy.Generator",
        lambda rng: rng.bit_generator.state,
        lambda state: np.random.Generator(_bits(state)),
    ),
    "$random_state": ("numpy.RandomState", lambda rng: rng.get_state(legacy=False), _random_state),
}
TAG_OF_TYPE = {name: tag for tag, (name, _, _) in TAGS.items()}
BUILTINS: dict[Any, Callable[[Any], Any]] = {
    np.bool_: bool,
    int | np.integer: int,
    float | np.floating: float,
    str: str.__str__,  # an enum's own gives its name
    bytes: bytes,
    tuple: tuple,
}


def encode(tree: Any) -> tuple[bytes, dict[str, np.ndarray]]:
    """The JSON, and the arrays that it names."""
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (list, range):
            return list(map(plain, value))
        if kind is dict and all(type(key) is str and key[:1] != "$" for key in value):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, Mapping):
            return {"$dict": plain(list(map(list, value.items())))}
        if not isinstance(value, np.generic) and hasattr(value, "__array__"):
            value, kind = np.asarray(value), np.ndarray
            if value.dtype.kind in KINDS:
                arrays[name := str(len(arrays))] = as_storable(value)
                return {"$array": name}
            if value.ndim != 1:
                return plain(value.tolist())
        tag = TAG_OF_TYPE.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}")
        if tag is None or (isinstance(value, date | time | timedelta) and _changes(value, tag)):
            return plain(_as_builtin(value))
        return {tag: plain(TAGS[tag][1](value))}

    return json.dumps(plain(tree), allow_nan=False).encode(), arrays


def _changes(value: Any, tag: str) -> bool:
    """Whether it would come back as another label, as one in an unnamed time zone can."""
    _, there, back = TAGS[tag]
    try:
        return back(there(value)) not in {value}
    except DAMAGE:
        return True


def _as_builtin(value: Any) -> Any:
    """What a NumPy scalar, a named tuple or a member of an IntEnum or a StrEnum is equal to."""
    for kinds, convert in BUILTINS.items():
        if isinstance(value, kinds):
            return convert(value)
    raise TypeError(
        f"it holds {value!r:.80}, of type {type(value).__name__}. Labels and parameters must be "
        "numbers, text, ordinary dates, intervals, or tuples or arrays of them."
    )


def decode(text: bytes, arrays: dict[str, np.ndarray]) -> Any:
    """The tree. Each array must be named exactly once."""
    unused = dict(arrays)

    def rich(value: dict[str, Any]) -> Any:
        tag = next(iter(value), "")
        if len(value) != 1 or not tag.startswith("$"):
            return value
        if tag == "$array":
            require(value[tag] in unused, f"its array {value[tag]!r:.40} is missing.")
            return unused.pop(value[tag])
        require(tag in TAGS, f"it has a value of the unknown type {tag!r:.40}.")
        return TAGS[tag][2](value[tag])

    tree = json.loads(text, object_hook=rich)
    require(not unused, f"it has arrays that belong to no model: {list(unused)!r:.60}.")
    return tree
