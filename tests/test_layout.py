"""The source keeps to docs/architecture.md: imports point down, and each idea has one owner."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from untaught import _kernels

SOURCE = Path(__file__).parent.parent / "src" / "untaught"
LAYERS = (
    "saving sklearn plot backend series neural cluster decompose _base storage _tables _runtime "
    "_checks _kernels"
)
FILES = [path for path in sorted(SOURCE.rglob("*.py")) if path != SOURCE / "__init__.py"]
STUBS = sorted((SOURCE / "_kernels").rglob("*.pyi"))


def name_of(path):
    return str(path.relative_to(SOURCE))


def imports(path):
    """The dotted names that a file imports from the library, as lists, without "untaught"."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "untaught":
            yield from ([*node.module.split(".")[1:], alias.name] for alias in node.names)


def test_imports_point_down_and_leave_other_packages_private_names_alone():
    layers, faults = LAYERS.split(), []
    for path in FILES:
        own = path.relative_to(SOURCE).with_suffix("").parts[0]
        for package, *rest in imports(path):
            is_private = package != own and any(part.startswith("_") for part in rest)
            if is_private or layers.index(package) < layers.index(own):
                faults.append(f"{name_of(path)}: {'.'.join([package, *rest])}")
    assert faults == []


@pytest.mark.parametrize(
    ("pattern", "owners"),
    [
        (r"warnings\.warn|stacklevel", {"_checks/errors.py"}),
        (r'[=!]= "auto"', {"_checks/parameters.py"}),
        (r"ThreadPoolExecutor", {"_runtime/tasks.py"}),
    ],
)
def test_an_idea_has_one_owner(pattern, owners):
    found = {name_of(path) for path in FILES if re.search(pattern, path.read_text("utf-8"))}
    assert found == owners


def test_the_backend_imports_no_scikit_learn():
    script = "import sys, untaught.backend; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False"]


def kernel_text(path):
    """A kernel's source, with the files that it includes."""
    text = path.read_text(encoding="utf-8")
    included = re.findall(r'^include "(.+)"', text, re.MULTILINE)
    return text + "".join(kernel_text(path.parent / name) for name in included)


def argument_names(arguments):
    """Of a Cython signature such as ``const real[:, ::1] X, int n=1``."""
    plain = re.sub(r"\[[^]]*\]|\([^)]*\)|\s+(not|or) None", "", arguments)
    return [
        re.findall(r"\w+", part.split("=")[0])[-1]
        for part in plain.split(",")
        if part.strip(" \n*/")
    ]


@pytest.mark.parametrize("stub", STUBS, ids=name_of)
def test_a_stub_matches_its_kernel(stub):
    name = ".".join(["untaught", *stub.relative_to(SOURCE).with_suffix("").parts])
    module = importlib.import_module(name if stub.stem == "machine" else f"{name}_{_kernels.isa}")
    source = kernel_text(stub.with_suffix(".pyx"))
    pattern = r"^ *(?:def|cpdef [\w ]*?) ?(\w+)\((.*?)\)[^():]*:$"
    signatures = [
        (function, argument_names(arguments))
        for function, arguments in re.findall(pattern, source, re.MULTILINE | re.DOTALL)
    ]
    tree = ast.parse(stub.read_text(encoding="utf-8"))
    declared = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    public = set(re.findall(r"^def ([a-z]\w*)", source, re.MULTILINE))
    assert public <= declared <= set(dir(module))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            names = [
                each.arg for each in node.args.posonlyargs + node.args.args + node.args.kwonlyargs
            ]
            assert (node.name, names) in signatures
