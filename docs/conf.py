"""Sphinx's settings for the manual. `make docs` builds it, and fails on any warning."""

from importlib.metadata import version as installed_version

project, release = "untaught", installed_version("untaught")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", f"untaught {release}"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "literal"
templates_path = ["templates"]
exclude_patterns = ["templates"]
autodoc_typehints = "none"  # the docstrings say what each argument may be
napoleon_use_ivar = True
napoleon_use_rtype = False
