from collections import Counter

from benchmarks.page import rewrite_page
from benchmarks.papers.negatives import compute_paired_auc, sample_negatives
from benchmarks.parts import papers
from benchmarks.processes import ROOT
from benchmarks.results import ResultStore


def test_false_users_are_drawn_by_frequency_and_are_never_true():
    train = (
        [("busy", f"i{index}") for index in range(30)]
        + [("idle", f"i{index}") for index in range(10)]
        + [("own", "new")] * 40
    )
    users = Counter(user for user, _ in sample_negatives([("own", "new")] * 2000, train, set(train)))
    assert set(users) == {"busy", "idle"}
    assert 2.5 < users["busy"] / users["idle"] < 3.5


def test_a_tie_counts_half():
    assert compute_paired_auc([2, 1, 0, 5], [1, 1, 1, 4]) == 2.5 / 4


def test_the_page_shows_the_saved_figures(tmp_path):
    page = tmp_path / "papers.md"
    published = (ROOT / "docs/papers.md").read_text(encoding="utf-8")
    page.write_text(published, encoding="utf-8")
    rewrite_page(page, papers.format_tables(ResultStore(ROOT / "benchmarks/results")))
    assert page.read_text(encoding="utf-8") == published
