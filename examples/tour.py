"""Run every example. Figures go to the folder that is given, by default tour-output."""

import argparse
import contextlib
import runpy
import time
from pathlib import Path

from untaught import backend

TOPICS = (
    "kmeans choosing soft_clustering messy_table pca reduction documents arima "
    "panel recurrent scale assignment"
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", default="tour-output", type=Path)
output, examples = parser.parse_args().folder.resolve(), Path(__file__).resolve().parent
output.mkdir(parents=True, exist_ok=True)

began = time.perf_counter()
print("untaught on this machine:", backend.info())
with contextlib.chdir(output):
    for name in TOPICS.split():
        print(f"\n{f' examples/{name}.py ':=^100}\n")
        runpy.run_path(str(examples / f"{name}.py"), run_name="__main__")
print(f"\nThe tour took {time.perf_counter() - began:.0f} s. Its figures are in {output}.")
