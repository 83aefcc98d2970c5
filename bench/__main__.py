"""Time untaught against NumPy and scikit-learn, row by row, in about a minute.

With any option it times the installed peers too, each in a process of its own because idle thread
pools spin, and prints one table. Those results are kept in .benchmarks/, so that `--by untaught`
compares a new build with the peers' last times.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import numpy as np

from bench.targets import target_of

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / ".benchmarks" / "results.json"
APPROXIMATE = ("sq8", "lvq4", "rabitq")
OURS, TWIN = "untaught", "NumPy"
PYTEST = [sys.executable, "-m", "pytest", "bench", "-q", "-o", "python_files=bench_*.py"]


def environment(contender):
    """Let OpenBLAS pick its best kernels. faiss bundles one too old to recognise new CPUs."""
    from untaught.backend import info

    variables = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    core = {"avx512": "SkylakeX", "avx2": "Haswell"}.get(info()["available_isas"][-1])
    if contender == "faiss" and core:
        variables["OPENBLAS_CORETYPE"] = core
    return variables


def contenders(selection):
    command = [*PYTEST, "-k", selection, "--list-contenders"]
    listing = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    return re.findall(r"^contender: (.+)$", listing, re.MULTILINE) or sys.exit(listing)


def run(options, contender=OURS):
    """Yield each result as it comes: the job, who did it, the seconds and the quality."""
    command, output = [*PYTEST, *options, "-W", "ignore", "--tb=short"], []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment(contender), **pipes) as process:
        for line in process.stdout:
            if line.startswith("result: "):
                yield json.loads(line.removeprefix("result: "))
            else:
                output.append(line)
    if process.returncode:
        print(*output, sep="", file=sys.stderr)


def quick_table():
    print(f"{'Job':70}{OURS:>10}{'against NumPy':>16}{'scikit-learn':>14}", flush=True)
    for job, entries in groupby(run(["--quick"]), lambda entry: entry["job"]):
        results = {entry["by"]: entry for entry in entries}
        ours = describe(results[OURS] | {"quality": []})
        print(
            f"{job:70}{ours:>10}{ratio(results, TWIN):>16}{ratio(results, 'scikit-learn'):>14}",
            flush=True,
        )


def describe(result):
    seconds = result["seconds"]
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    quality = ", ".join(f"{figure:.5g}" for figure in np.ravel(result["quality"] or []))
    return f"{seconds / size:.3g} {unit}" + (quality and f" [{quality}]")


def rivals(results):
    """The peers, quickest first. An approximate mode counts only if its error is within 2%."""

    def counts(name):
        if not name.endswith(APPROXIMATE) or OURS not in results:
            return True
        return np.ravel(results[name]["quality"])[0] <= 1.02 * results[OURS]["quality"][0]

    return sorted(
        filter(counts, results.keys() - {OURS, TWIN}), key=lambda n: results[n]["seconds"]
    )


def lead(results):
    """The time of the quickest other contender over ours."""
    others = [result["seconds"] for name, result in results.items() if name != OURS]
    return min(others) / results[OURS]["seconds"] if others and OURS in results else math.inf


def ratio(results, name):
    known = OURS in results and name in results
    return f"{results[name]['seconds'] / results[OURS]['seconds']:.1f}×" if known else ""


def table_row(job, results):
    peers = rivals(results)
    cells = [
        job,
        describe(results[OURS]) if OURS in results else "",
        ratio(results, TWIN),
        ratio(results, peers[0]) if peers else "",
        f"{target_of(job)}×" if target_of(job) else "",
        ", ".join(f"{name} {describe(results[name])}" for name in peers),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("-k", default="not sweep and not scale", help="select as pytest's -k does")
    parser.add_argument("--by", action="append", help="time only this contender; may be repeated")
    parser.add_argument("--worst", type=int, help="print only this many rows, closest races first")
    parser.add_argument("--targets", action="store_true", help="only the jobs that have a target")
    parser.add_argument("--all", action="store_true", help="every job but the sweeps and Dask's")
    arguments = parser.parse_args()
    if len(sys.argv) == 1:
        return quick_table()

    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    timed = {}
    for contender in arguments.by or contenders(arguments.k):
        options = ["-k", arguments.k, "--by", contender, *["--targets"] * arguments.targets]
        for result in run(options, contender):
            print(f"{contender}: {(job := result['job'])}: {describe(result)}", file=sys.stderr)
            timed[job] = results.setdefault(job, {})
            timed[job][contender] = result
        RESULTS.parent.mkdir(exist_ok=True)
        RESULTS.write_text(json.dumps(results, indent=1))

    print("| Job | untaught [quality] | NumPy | Best peer | Target | Peers [quality] |")
    print("|---|---|---|---|---|---|")
    jobs = sorted(timed, key=lambda job: lead(timed[job])) if arguments.worst else list(timed)
    for job in jobs[: arguments.worst]:
        print(table_row(job, timed[job]))


if __name__ == "__main__":
    main()
