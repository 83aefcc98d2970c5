import sys

import pytest

from untaught._base import progress


@pytest.mark.parametrize(
    ("verbose", "terminal", "seconds", "shown"),
    [
        (None, True, 2.1, True),
        (None, True, 1.9, False),
        (None, False, 60, False),
        (False, True, 60, False),
        (True, False, 0, True),
    ],
)
def test_when_a_bar_appears(monkeypatch, capsys, verbose, terminal, seconds, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "monotonic", lambda: 0)
    with progress.Progress(verbose, "work") as bar:
        monkeypatch.setattr(progress, "monotonic", lambda: seconds)
        bar.advance(loss=1.5)
    assert ("work" in capsys.readouterr().err) == shown
