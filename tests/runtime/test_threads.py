import os
import subprocess
import sys
from pathlib import Path
from threading import Event

import pytest
from threadpoolctl import threadpool_limits

from tests.contract import threads
from untaught import backend
from untaught._kernels.stopping import check_stop
from untaught._runtime import threads as _threads
from untaught._runtime.tasks import side_by_side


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


@pytest.mark.parametrize("variable", [{"OMP_PROC_BIND": "true"}, {"JOBLIB_MULTIPROCESSING": "0"}])
def test_settings_that_limit_no_threads_leave_us_every_core(variable, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = "import untaught; print(untaught.backend.info()['threads'])"
    assert int(run(script, **variable).stdout) == int(run(script).stdout)


FIRST_FITS = """
import faulthandler, sys, numpy as np
from concurrent.futures import ThreadPoolExecutor
from untaught import PCA, FuzzyCMeans, GaussianMixture, KMeans, SelfOrganizingMap
faulthandler.dump_traceback_later(120, exit=True)
sys.setswitchinterval(1e-5)
X = np.random.default_rng(0).random((3000, 150))
models = PCA(2), KMeans(3), GaussianMixture(2, max_iter=3), FuzzyCMeans(2), SelfOrganizingMap()
with ThreadPoolExecutor(5) as pool:
    print(*pool.map(lambda model: model.fit(X).n_features_in_, models))
"""


def test_first_fits_in_several_threads_finish():
    """One thread loads a kernel while another lists the loaded libraries."""
    done = run(FIRST_FITS)
    assert done.stdout.split() == ["150"] * 5, done.stderr


FORK = """
import os, numpy as np
import {first}, untaught
X = np.random.default_rng(0).normal(size=(50_000, 8))
fit = lambda: untaught.KMeans(8, init=X[:8], max_iter=3).fit(X).inertia_
expected = fit()
if os.fork() == 0:
    __import__("signal").alarm(120)
    info = untaught.backend.info()
    print(fit() == expected, info["openmp"], info["threads"], flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it swaps a library through the loader's path")
@pytest.mark.parametrize(("first", "n_threads"), [("untaught", "2"), ("sklearn", "1")])
def test_a_fork_finishes_under_llvms_runtime_by_gnus_name(first, n_threads, tmp_path, monkeypatch):
    found = sorted(Path("/usr/lib").glob("llvm-*/lib/libomp.so.5"))
    if not found:
        pytest.skip("LLVM's OpenMP is not installed")
    monkeypatch.delenv("KMP_INIT_AT_FORK", raising=False)
    (tmp_path / "libgomp.so.1").symlink_to(found[-1])
    done = run(FORK.format(first=first), LD_LIBRARY_PATH=str(tmp_path), OMP_NUM_THREADS="2")
    assert done.stdout.split() == ["True", "libomp", n_threads], done.stderr


def test_an_error_stops_the_work_beside_it():
    def endless():
        started.set()
        while True:
            check_stop()

    def failing():
        started.wait()
        raise ZeroDivisionError

    started = Event()
    with threads(2), pytest.raises(ZeroDivisionError):
        list(side_by_side([failing, endless], 2))


def test_work_side_by_side_divides_the_threads():
    with threads(4):
        assert list(side_by_side([_threads.available_threads] * 3, 2)) == [2, 2, 2]
