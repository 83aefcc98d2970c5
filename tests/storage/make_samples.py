"""Writes the latest format's sample files, and what their models answer. It never overwrites one.

python -m tests.storage.make_samples
"""

import json
from pathlib import Path

import untaught as u
from tests.storage.models import CASES, answers, fitted
from untaught.storage.models import VERSION

SAMPLES = Path(__file__).parent / "samples"

if __name__ == "__main__":
    folder = SAMPLES / f"v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in CASES:
        if not (path := folder / f"{name}.npz").exists():
            u.save(fitted(name), path)
            path.with_suffix(".json").write_text(json.dumps(answers(fitted(name), name)) + "\n")
            print("Wrote", path)
