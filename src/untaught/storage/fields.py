"""The language of the schemas: each field turns a value into a tree, and checks it on the way back.

Fields are loaded in order, with what is `known` so far: the earlier fields by name, those of the
enclosing groups, and the sizes that arrays have named.
"""

import math
import struct
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from dataclasses import fields as fields_of
from typing import Any

import numpy as np

# What the standard library, NumPy and pandas raise when they are given nonsense.
DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)

Known = ChainMap[str, Any]
Size = int | str  # a name is an earlier field, or else the first positive size given that name


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _require_type(tree: Any, kind: type) -> None:
    if type(tree) is not kind:
        raise ValueError(f"must be of type {kind.__name__}, not {type(tree).__name__}.")


def _require_size(found: int, size: Size | None, known: Known) -> None:
    if size is not None:
        expected = known.setdefault(size, max(found, 1)) if isinstance(size, str) else size
        require(found == expected, f"has a length of {found} where {expected} is expected.")


class Field:
    def dump(self, value: Any) -> Any:
        return value

    def load(self, tree: Any, known: Known) -> Any:
        raise NotImplementedError

    def where(self, holds: Callable[[Any, Known], Any], complaint: str) -> "Field":
        """This field, with one more check."""

        def checked(value: Any, known: Known) -> Any:
            require(holds(value, known), complaint)
            return value

        return Converted(self, lambda value: value, checked)


@dataclass
class Converted(Field):
    """A value that is stored in another form."""

    field: Field
    there: Callable[[Any], Any]
    back: Callable[[Any, Known], Any]

    def dump(self, value: Any) -> Any:
        return self.field.dump(self.there(value))

    def load(self, tree: Any, known: Known) -> Any:
        return self.back(self.field.load(tree, known), known)


@dataclass
class Scalar(Field):
    kind: type

    def dump(self, value: Any) -> Any:
        return self.kind(value)

    def load(self, tree: Any, known: Known) -> Any:
        _require_type(tree, self.kind)
        return tree


FLAG, TEXT, REAL = Scalar(bool), Scalar(str), Scalar(float)
FINITE = REAL.where(lambda value, _: math.isfinite(value), "must be finite.")


def whole(low: int = 0, high: int = 2**63 - 1) -> Field:
    return Scalar(int).where(lambda n, _: low <= n <= high, f"must be from {low} to {high}.")


def choice(*options: str) -> Field:
    return TEXT.where(lambda text, _: text in options, f"must be one of {options}.")


COUNT, SIZE = whole(), whole(1, 2**31 - 1)


@dataclass
class Maybe(Field):
    field: Field

    def dump(self, value: Any) -> Any:
        return None if value is None else self.field.dump(value)

    def load(self, tree: Any, known: Known) -> Any:
        return None if tree is None else self.field.load(tree, known)


@dataclass
class Added(Field):
    """A field that earlier files lack. They read as if they held `default`, a value of a tree."""

    field: Field
    default: Any = None

    def dump(self, value: Any) -> Any:
        return self.field.dump(value)

    def load(self, tree: Any, known: Known) -> Any:
        return self.field.load(tree, known)


class Array(Field):
    """Of one of `types`, such as "f4 f8". A size may be a function of what is known, or None."""

    def __init__(
        self, types: str, *shape: Size | Callable[[Known], int] | None, finite: bool = True
    ) -> None:
        self.types, self.shape, self.finite = types.split(), shape, finite

    def dump(self, value: Any) -> Any:
        return np.asarray(value)

    def load(self, tree: Any, known: Known) -> Any:
        _require_type(tree, np.ndarray)
        require(tree.dtype.str[1:] in self.types, f"must hold {self.types}, not {tree.dtype}.")
        require(tree.ndim == len(self.shape), f"must have {len(self.shape)} dimension(s).")
        for found, size in zip(tree.shape, self.shape, strict=True):
            _require_size(found, size(known) if callable(size) else size, known)
        require(not self.finite or np.isfinite(tree).all(), "must be finite.")
        return tree


def positions(limit: str, *shape: Size | None) -> Field:
    """An array of integers from 0 up to a known size."""
    return Array("i4 i8", *shape).where(
        lambda array, known: array.size == 0 or 0 <= array.min() <= array.max() < known[limit],
        "points outside its table.",
    )


def shares(*shape: Any, types: str = "f8") -> Field:
    return Array(types, *shape).where(
        lambda array, _: ((array >= 0) & (array < 1.001)).all(), "must hold probabilities."
    )


class Labels(Field):
    """A row of hashable values of any type."""

    def load(self, tree: Any, known: Known) -> Any:
        _require_type(tree, np.ndarray)
        require(tree.ndim == 1, "must have one dimension.")
        hash(tuple(tree.tolist()))
        return tree


@dataclass
class List(Field):
    item: Field
    length: Size | None = None

    def dump(self, value: Any) -> Any:
        return list(map(self.item.dump, value))

    def load(self, tree: Any, known: Known) -> Any:
        _require_type(tree, list)
        _require_size(len(tree), self.length, known)
        return [self.item.load(item, known) for item in tree]


class Tuple(Field):
    def __init__(self, *items: Field) -> None:
        self.items = items

    def dump(self, value: Any) -> Any:
        return [field.dump(item) for field, item in zip(self.items, value, strict=True)]

    def load(self, tree: Any, known: Known) -> Any:
        _require_type(tree, list)
        _require_size(len(tree), len(self.items), known)
        return tuple(field.load(item, known) for field, item in zip(self.items, tree, strict=True))


def as_tuple(field: List) -> Field:
    return Converted(field, list, lambda items, _: tuple(items))


@dataclass
class Depending(Field):
    """Plain values, which are checked by a field that is chosen from what is known."""

    choose: Callable[[Known], Field]

    def load(self, tree: Any, known: Known) -> Any:
        return self.choose(known).load(tree, known)


def require_names(tree: Any, names: Collection[str], what: str) -> None:
    require(type(tree) is dict, f"its {what} must be given by name.")
    missing, unknown = sorted(set(names) - set(tree)), sorted(set(tree) - set(names))
    require(not missing, f"it lacks the {what} {missing}.")
    require(not unknown, f"it has the unknown {what} {unknown!r:.200}.")


class Group(Field):
    """A dictionary with exactly these keys, of which a file may lack those that were `Added`."""

    def __init__(self, **fields: Field) -> None:
        self.fields = fields

    def dump(self, value: Mapping[str, Any]) -> Any:
        return {name: field.dump(value[name]) for name, field in self.fields.items()}

    def load(self, tree: Any, known: Known) -> Any:
        require(type(tree) is dict, "its fields must be given by name.")
        tree = {name: f.default for name, f in self.fields.items() if type(f) is Added} | tree
        require_names(tree, self.fields, "fields")
        known = known.new_child()
        for name, field in self.fields.items():
            try:
                known[name] = field.load(tree[name], known)
            except ValueError as error:
                raise type(error)(f"{name}: {error}") from None
        return {name: known[name] for name in self.fields}


class Record(Group):
    """A dataclass, with all its fields."""

    def __init__(self, kind: type, /, **fields: Field) -> None:
        super().__init__(**fields)
        self.kind = kind

    def dump(self, value: Any) -> Any:
        values = {field.name: getattr(value, field.name) for field in fields_of(value)}
        require_names(values, self.fields, f"fields of {type(value).__name__}")
        return super().dump(values)

    def load(self, tree: Any, known: Known) -> Any:
        return self.kind(**super().load(tree, known))
