"""Compiled kernels, and the choice among their builds.

Each kernel is compiled once for each instruction set. ``from untaught._kernels.kmeans import
lloyd`` gives a stand-in that loads the chosen build when it is first used.
"""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

# An idle GNU OpenMP thread spins for milliseconds by default. On a busy machine it then holds the
# core that the thread it waits for needs. This many spins last about 0.1 ms, which still bridges
# the Python between two passes.
_SPINS = "4000"


def _start_openmp() -> None:
    """The runtime reads its variables once: GNU's as it is loaded, and LLVM's at its first call.

    That call must come before scikit-learn's import, which turns LLVM's fork handlers off.
    """
    ours = {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}.isdisjoint(os.environ)
    if ours:
        os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        import_module("untaught._kernels.machine").openmp_threads()
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]


_start_openmp()
fork_handlers_are_off = os.environ.get("KMP_INIT_AT_FORK", "").upper() == "FALSE"

from untaught._kernels import machine  # noqa: E402

isa = ""
"""The instruction set in use."""


class _Kernel:
    """A kernel module in whichever build is in use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(import_module(f"{self._name}_{isa}"), attribute)
        setattr(self, attribute, value)
        return value


_kernels: dict[str, _Kernel] = {}


def family(package: str) -> Callable[[str], Any]:
    """Return the ``__getattr__`` by which a package of kernels hands out its modules."""

    def kernel(name: str) -> _Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        return _kernels.setdefault(f"{package}.{name}", _Kernel(f"{package}.{name}"))

    return kernel


def use(name: str) -> None:
    """Switch every kernel to the build for one instruction set."""
    global isa
    if name not in machine.instruction_sets():
        raise ValueError(
            f"UNTAUGHT_ISA is {name!r}, but this processor and build support only "
            f"{', '.join(machine.instruction_sets())}."
        )
    isa = name
    for module, kernel in _kernels.items():
        kernel.__dict__ = {"_name": module}


if not machine.instruction_sets():
    raise ImportError(
        "This build of untaught needs instructions that the processor lacks: at least SSE 4.2."
    )
use(os.environ.get("UNTAUGHT_ISA") or machine.instruction_sets()[-1])
