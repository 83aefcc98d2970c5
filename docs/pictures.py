"""Remake the manual's pictures and printed output: `python docs/pictures.py [page.md ...]`.

A page's code runs in order. A text block that follows a block of code is what that code printed,
and a picture that follows either is the figure that it drew.
"""

import contextlib
import io
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent.resolve()
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\s*^```text\n(?P<output>.*?)^```\n)?"
    r"(?:\s*!\[[^]]*\]\((?P<picture>\S+\.png)\))?",
    re.DOTALL | re.MULTILINE,
)


def save_small(path):
    full = io.BytesIO()
    plt.savefig(full, dpi=90)
    palette = Image.open(full).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
    palette.save(path, optimize=True)


def remade(page, names, block):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(block["code"], page.name, "exec"), names)
    if block["picture"]:
        save_small(page.parent / block["picture"])
        print(block["picture"])
    plt.close("all")
    if block["output"] is None:
        return block[0]
    text, (start, stop) = block.string, block.span("output")
    return text[block.start() : start] + printed.getvalue() + text[stop : block.end()]


plt.switch_backend("agg")
plt.rcParams["figure.figsize"] = 7, 3.8
pages = [Path(name).resolve() for name in sys.argv[1:]]
for page in pages or [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        remake = partial(remade, page, {"__name__": "__main__"})
        page.write_text(BLOCK.sub(remake, page.read_text(encoding="utf-8")), encoding="utf-8")
