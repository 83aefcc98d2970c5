"""Run every example. Figures go to the folder that is given, by default tour-output."""

import contextlib
import runpy
import sys
import time
from pathlib import Path

from untaught import backend

FIRST = ["kmeans", "choosing", "soft_clustering", "pca", "reduction", "arima", "recurrent"]

here = Path(__file__).resolve()
scripts = {path.stem: path for path in sorted(here.parent.glob("*.py")) if path != here}
output = Path(sys.argv[1] if len(sys.argv) > 1 else "tour-output").resolve()
output.mkdir(parents=True, exist_ok=True)

began = time.perf_counter()
print("untaught on this machine:", backend.info())
with contextlib.chdir(output):
    for name in [name for name in FIRST if name in scripts] + sorted(scripts.keys() - FIRST):
        print(f"\n{f' examples/{name}.py ':=^100}\n")
        runpy.run_path(str(scripts[name]), run_name="__main__")
print(f"\nThe tour took {time.perf_counter() - began:.0f} s. Its figures are in {output}.")
