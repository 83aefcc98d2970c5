import numpy as np

from untaught._base.report import Report, scale_note, table


def test_a_table_is_aligned_and_labels_stay_text():
    lines = table(["name", "x"], [["a\x1b[31m", 1 / 3], ["b", 100]]).splitlines()
    assert lines == ["name             x", "a\\x1b[31m  0.33333", "b              100"]


def test_a_large_table_is_cut_short():
    text = table(range(50), np.zeros((100, 50)))
    assert text.splitlines()[-2:] == ["... and 70 more rows", "... and 38 more columns"]


def test_a_report_shows_as_itself():
    assert repr(Report.of("a", "", "b")) == "a\n\nb"


def test_only_a_drowning_column_gets_a_note():
    assert "'b' holds 99.9%" in scale_note(np.array([1, 1000]), "ab", "")
    assert scale_note(np.array([1, 20]), "ab", "") == scale_note(np.zeros(2), "ab", "") == ""
