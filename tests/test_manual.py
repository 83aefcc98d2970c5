"""The examples in the docstrings, the manual and the tour all run."""

import doctest
import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import untaught
import untaught.plot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE = ROOT / "src"
MODULES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts)
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(module):
    result = doctest.testmod(importlib.import_module(module), optionflags=doctest.ELLIPSIS)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    links = re.findall(r"\]\((?!http|#)([\w./-]+)(?:#[\w-]+)?\)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tour(tmp_path):
    strict = ["-W", "error", "-W", "i:::pyparsing"]  # any -W turns on pyparsing's own diagnostics
    command = [sys.executable, *strict, ROOT / "examples" / "tour.py", tmp_path]
    environment = os.environ | {"PYTHONUTF8": "1"}
    output = subprocess.check_output(command, encoding="utf-8", env=environment)
    assert "88.4% of the variance" in output
    assert "The tour took" in output


def test_every_public_name_is_typed_and_in_the_manual():
    stub = (SOURCE / "untaught" / "__init__.pyi").read_text()
    assert set(re.findall(r"as (\w+)", stub)) - {"plot", "sklearn"} == set(untaught.__all__)
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = [*untaught.__all__, *untaught.backend.__all__]
    assert [name for name in names if not re.search(rf"`[\w.]*\b{name}\b", manual)] == []


def public_callables():
    for module in untaught, untaught.plot, untaught.backend:
        for each in filter(callable, (getattr(module, name) for name in module.__all__)):
            yield each
            members = inspect.getmembers(each, inspect.isfunction) if inspect.isclass(each) else []
            for name, method in members:
                if not name.startswith("_") and method.__module__.startswith("untaught"):
                    yield method


def test_every_public_argument_is_documented():
    missing = {
        f"{each.__qualname__}: {name}"
        for each in public_callables()
        for name in inspect.signature(each).parameters.keys() - {"self"}
        if not re.search(rf"\b{name}\b", inspect.getdoc(each) or "")
    }
    assert missing == set()


@pytest.mark.parametrize("name", ["RNNRegressor", "RNNClassifier"])
def test_the_shared_parts_of_a_docstring_line_up(name):
    text = inspect.getdoc(getattr(untaught, name))
    assert "\nhidden_size : int, default=32\n    Units" in text
    assert "\nweights_ : dict\n    By" in text
