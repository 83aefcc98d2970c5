import pickle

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


def test_several_columns_can_drown_the_rest():
    note = scale_note(np.array([1, 3e3, 1e4, 1, 1]) ** 2, "abcde", "")
    assert "columns 'c', 'b' hold 100.0%" in note


def test_constant_or_few_small_columns_are_not_drowned():
    assert scale_note(np.array([2, 1, 0, 0]), "abcd", "") == ""
    assert scale_note(np.array([1, 1, 1, 1e-6]), "abcd", "") == ""


def test_a_report_gives_its_tables_whole():
    report = Report.of("title", table(["row", "x"], [[i, i / 3] for i in range(100)]))
    frame = pickle.loads(pickle.dumps(Report.of(report, "end"))).to_frame()
    assert frame.index.name == "row"
    assert frame["x"].tolist() == [i / 3 for i in range(100)]


def test_users_text_stays_text_in_a_notebook():
    html = Report.of("<b>a</b>", table(["<i>", "x"], [["<script>$1$", 1]]))._repr_html_()
    assert "<td>&lt;script&gt;$1$</td>" in html
    assert "mathjax_ignore" in html
    assert "<b>" not in html and "<i>" not in html
