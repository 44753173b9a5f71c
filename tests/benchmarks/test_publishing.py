import shutil

import pytest

from benchmarks.__main__ import publish_results
from benchmarks.plan import BenchmarkError
from benchmarks.processes import ROOT
from benchmarks.results import Measurement, ResultStore


def test_rerunning_one_system_keeps_the_others_in_the_tables(tmp_path):
    results = ResultStore(tmp_path / "results")
    page = shutil.copy(ROOT / "docs/benchmarks.md", tmp_path / "page.md")
    for data, system, seconds in [
        ("a", "factorline", 99.0),
        ("a", "omikuji", 4.0),
        ("b", "factorline", 1.0),
        ("b", "omikuji", 8.0),
        ("c", "fasttext", 3.0),
        ("a", "factorline", 2.0),
    ]:
        results.save_measurement("label", Measurement(data, system, {"train_s": seconds}))
        publish_results(results, page)

    text = page.read_text()
    assert text.count("| a | 2.0 | 4.0 | - | 2.0x |") == 1
    assert "| a | 99.0" not in text
    assert "| c | - | - | 3.0 | - |" in text
    assert "4.0x (sets: 2)" in text


def test_a_page_without_markers_is_refused_and_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- hardware -->\nProse.")
    with pytest.raises(BenchmarkError, match="/hardware"):
        publish_results(ResultStore(tmp_path), page)
    assert page.read_text() == "<!-- hardware -->\nProse."
