import os
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_limits

from untaught import backend
from untaught._runtime import threads as _threads


def run(script, **variables):
    environment = os.environ | variables
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_threadpoolctl_and_quotas_are_obeyed(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_threads, "_usable_cores", lambda: 3)
    for allowed, expected in [(1, 1), (2, 2), (16, 3)]:
        with threadpool_limits(allowed, user_api="openmp"):
            assert backend.info()["threads"] == _threads.threads_for(1e12) == expected
            assert _threads.threads_for(1e5) == 1


def test_the_environment_chooses_threads_and_instruction_set():
    narrowest = backend.info()["available_isas"][0]
    script = (
        "import os, untaught; info = untaught.backend.info();"
        "print(info['threads'], info['isa'], 'GOMP_SPINCOUNT' in os.environ)"
    )
    done = run(script, OMP_NUM_THREADS="5", UNTAUGHT_ISA=narrowest)
    assert done.stdout.split() == ["5", narrowest, str("GOMP_SPINCOUNT" in os.environ)]


def test_an_unknown_instruction_set_is_refused():
    assert "UNTAUGHT_ISA is 'mmx'" in run("import untaught", UNTAUGHT_ISA="mmx").stderr


@pytest.mark.parametrize("n_samples", [1, 255, 256, 257, 100_000])
@pytest.mark.parametrize("row_work", [1, 1e6, 1e12])
def test_blocks_cover_every_row_once(n_samples, row_work):
    blocks = _threads.row_blocks(n_samples, row_work)
    assert [row for block in blocks for row in range(n_samples)[block]] == list(range(n_samples))
