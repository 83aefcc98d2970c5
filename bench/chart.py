"""Draw the README's chart from the last benchmark: `python -m bench.chart docs/speed.svg`."""

import json
import sys

import matplotlib.pyplot as plt

from bench.__main__ import OURS, RESULTS, rivals
from bench.targets import TARGETS

results = json.loads(RESULTS.read_text())
bars = []
for start, label, _ in TARGETS:
    entries = next((entries for job, entries in results.items() if job.startswith(start)), {})
    if label and (peers := rivals(entries)):
        bars.append((label, entries[peers[0]]["seconds"] / entries[OURS]["seconds"], peers[0]))

plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "untaught", "font.size": 9}
figure, ax = plt.subplots(figsize=(7, 0.2 * len(bars) + 0.7), layout="constrained")
labels, ratios, peers = zip(*bars, strict=True)
ax.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#0072b2")
notes = [f"{r:.{int(r < 10)}f}× {peer}" for r, peer in zip(ratios, peers, strict=True)]
for place, (ratio, note) in enumerate(zip(ratios, notes, strict=True)):
    ax.text(1.05 * max(ratio, 1), place, note, va="center")
ax.axvline(1, color="black", linewidth=0.8)
ax.set(xscale="log", xlim=(0.5, 4 * max(ratios)), xlabel="Times as fast as the fastest peer")
ax.xaxis.set_major_formatter("{x:g}×")
ax.margins(y=0.01)
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[1], metadata={"Date": None})
