"""Fitted attributes that users assign or edit in place, and the forms that are derived from them.

A class declares each fitted parameter as `Editable` or `ReadOnly`, and overrides `_adopt` to bring
the rest of the model in line with an edit. The values themselves stay in the model's ``__dict__``.

An array can be edited only by someone who has read the attribute. So a snapshot is taken then, and
is compared at each use of the model for as long as a reference to the array is held outside it.
A model whose arrays nobody holds pays nothing, however large they are.
"""

import sys
from collections.abc import Callable
from threading import RLock
from typing import Any, Generic, Self, TypeVar

import numpy as np

from untaught._kernels.common import layout
from untaught._runtime import tuning
from untaught._runtime.threads import threads_for

Value = TypeVar("Value")


def is_learned(attribute: str) -> bool:
    return attribute[-1:] == "_" and attribute[:2] != "__"


def _snapshot(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_snapshot(part) for part in value]
    array = np.asarray(value)
    if array is value and not array.flags.writeable:
        return None
    if array.nbytes <= tuning.COPIED_BYTES or array.dtype.hasobject:
        return array.tobytes()
    return layout.fingerprint(array.ravel("K").view(np.uint8), threads_for(2 * array.nbytes))


def _references(container: Any, key: str | int) -> int:
    return sys.getrefcount(container[key])


_OWN_REFERENCES = _references([np.empty(0)], 0)


def _may_be_held(container: Any, key: str | int) -> bool:
    """Whether anything else can reach the value's memory. A view refers to the array it shows."""
    if _references(container, key) > _OWN_REFERENCES:
        return True
    if type(value := container[key]) is list:
        return any(_may_be_held(value, i) for i in range(len(value)))
    return type(value) is not np.ndarray or not value.flags.owndata


class _Ledger:
    """What has happened to a model's attributes since it was last consistent."""

    def __init__(self) -> None:
        self.fitting, self.lock = False, RLock()
        self.edited: list[str] = []  # in order of change
        self.snapshots: dict[str, object] = {}
        self.forms: dict[str, Any] = {}

    def note(self, name: str) -> None:
        self.edited = [other for other in self.edited if other != name] + [name]

    def compare(self, state: dict[str, Any]) -> None:
        """Note the edits in place, and stop watching the arrays that nobody holds."""
        for name, snapshot in list(self.snapshots.items()):
            held = name in state and _may_be_held(state, name)
            if name in state and (now := _snapshot(state[name])) != snapshot:
                self.note(name)
                self.snapshots[name] = now
            if not held:
                del self.snapshots[name]


class _Attribute(Generic[Value]):
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def _value(self, model: "Assignable") -> Value:
        try:
            return vars(model)[self.name]
        except KeyError:
            message = f"{type(model).__name__!r} object has no attribute {self.name!r}"
            raise AttributeError(message) from None

    def __delete__(self, model: "Assignable") -> None:
        self._value(model)
        del vars(model)[self.name]


class Editable(_Attribute[Value]):
    """A fitted attribute whose assignment, or edit in place, is honoured by `_adopt`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        owner._editable = (*owner._editable, name)  # type: ignore[attr-defined]

    def __get__(self, model: "Assignable", owner: type | None = None) -> Value:
        if model is None:
            return self
        with (ledger := model._ledger).lock:
            value = self._value(model)
            if not ledger.fitting and self.name not in ledger.snapshots:
                ledger.snapshots[self.name] = _snapshot(value)
        return value

    def __set__(self, model: "Assignable", value: Value) -> None:
        with (ledger := model._ledger).lock:
            if not ledger.fitting:
                ledger.compare(vars(model))  # so that earlier edits come earlier in the order
                ledger.note(self.name)
                ledger.snapshots.pop(self.name, None)
            vars(model)[self.name] = value
            ledger.forms.clear()


class ReadOnly(_Attribute[Value]):
    """A fitted attribute that only a fit may change."""

    def __get__(self, model: "Assignable", owner: type | None = None) -> Value:
        if model is None:
            return self
        value = self._value(model)
        return value if model._ledger.fitting else _read_only(value)

    def __set__(self, model: "Assignable", value: Value) -> None:
        if not model._ledger.fitting:
            kind, editable = type(model).__name__, ", ".join(model._editable)
            advice = f"Assign {editable}, or fit again." if editable else "Fit again to change it."
            raise AttributeError(f"{kind}.{self.name} cannot be assigned. {advice}")
        vars(model)[self.name] = value


def _read_only(value: Any) -> Any:
    if isinstance(value, list):
        return [_read_only(part) for part in value]
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


class derived(Generic[Value]):
    """A property that is kept until an `Editable` changes or a new fit begins.

    It is never pickled or saved. Threads share it, so nothing may write to it.
    """

    def __init__(self, build: Callable[[Any], Value]) -> None:
        self._build, self._name, self.__doc__ = build, build.__name__, build.__doc__

    def __get__(self, model: "Assignable", owner: type | None = None) -> Value:
        if model is None:
            return self
        with (ledger := model._ledger).lock:
            if self._name not in ledger.forms:
                ledger.forms[self._name] = self._build(model)
            return ledger.forms[self._name]

    def __set__(self, model: "Assignable", form: Value) -> None:
        model._ledger.forms[self._name] = form


class Assignable:
    """The base of models with `Editable` and `ReadOnly` attributes and `derived` forms."""

    __slots__ = ("_own_ledger",)  # outside __dict__, which holds only what is copied and saved
    _own_ledger: _Ledger
    _editable: tuple[str, ...] = ()

    @property
    def _ledger(self) -> _Ledger:
        try:
            return self._own_ledger
        except AttributeError:
            self._own_ledger = _Ledger()
            return self._own_ledger

    def _adopt(self, names: list[str]) -> None:
        """Check these attributes, given in the order of their change, and rebuild what follows.

        It runs on a draft, so an error leaves the model as the user left it.
        """

    def _honor_edits(self) -> None:
        ledger = self._ledger
        if ledger.edited or ledger.snapshots:
            with ledger.lock:
                ledger.compare(vars(self))
                if names := ledger.edited:
                    ledger.forms.clear()
                    self._revise(lambda draft: draft._adopt(names), keep_learned=True)

    def _revise(self, work: Callable[[Self], Value], keep_learned: bool) -> Value:
        """Do `work` on a draft, in which nothing is watched, and become that draft on success."""
        ledger, draft = self._ledger, object.__new__(type(self))
        state = {k: v for k, v in vars(self).items() if keep_learned or not is_learned(k)}
        draft._own_ledger = _Ledger()
        vars(draft).update(state)
        draft._ledger.fitting = True
        if keep_learned:
            draft._ledger.forms.update(ledger.forms)
        result = work(draft)
        with ledger.lock:
            self.__dict__, ledger.forms = vars(draft), draft._ledger.forms  # type: ignore[misc]
            self._watch_held()
            ledger.edited = []
        return self if result is draft else result  # type: ignore[return-value]

    def _watch_held(self) -> None:
        state = vars(self)
        if not self._ledger.fitting:
            held = [name for name in self._editable if name in state and _may_be_held(state, name)]
            self._ledger.snapshots = {name: _snapshot(state[name]) for name in held}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        self._watch_held()
        twin._watch_held()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        with (ledger := self._ledger).lock:
            ledger.compare(vars(self))
            return vars(self) | ({"__edited__": ledger.edited} if ledger.edited else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._ledger.edited = vars(self).pop("__edited__", [])
