"""Remake the manual's pictures: `python docs/pictures.py [page.md ...]`.

A page's code runs in order. Where a picture follows a block, it is the figure that the block drew.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent.resolve()
BLOCK = re.compile(
    r"^```python\n(.*?)^```\n(?:\s*!\[[^]]*\]\((\S+\.png)\))?", re.DOTALL | re.MULTILINE
)


def save_small(path):
    full = io.BytesIO()
    plt.savefig(full, dpi=90)
    path.parent.mkdir(exist_ok=True)
    palette = Image.open(full).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
    palette.save(path, optimize=True)


plt.switch_backend("agg")
plt.rcParams["figure.figsize"] = 7, 3.8
for page in [Path(name).resolve() for name in sys.argv[1:]] or sorted(DOCS.rglob("*.md")):
    names = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for code, picture in BLOCK.findall(page.read_text(encoding="utf-8")):
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(code, page.name, "exec"), names)
            if picture:
                save_small(page.parent / picture)
                print(picture)
            plt.close("all")
