import json

import pytest

from support import generate_bills, run_factorline, write_csv


def test_a_table_gets_the_scores_that_the_server_gives(bills_home, bills, tmp_path):
    rows = generate_bills(30, seed=1)
    table = write_csv(tmp_path / "new.csv", rows)
    out = tmp_path / "out.csv"
    lines = list(map(json.loads, run_factorline(bills_home, "predict", "bills", table).stdout.splitlines()))
    assert lines == [
        {"score": pytest.approx(score)} for score in bills.post_model_request("score", "bills", rows=rows)["scores"]
    ]
    run_factorline(bills_home, "predict", "bills", table, "--out", out)
    written = out.read_text(encoding="utf-8-sig").splitlines()
    assert written == ['"row","score"', *(f"{row},{line['score']}" for row, line in enumerate(lines, 1))]
    refusal = run_factorline(bills_home, "predict", "bills", table, "--include-seen", status=1)
    assert "--include-seen has no use" in refusal.stderr


def test_evaluate_measures_a_table_by_its_trained_target(bills_home, tmp_path):
    test = write_csv(tmp_path / "test.csv", generate_bills(200, seed=1))
    assert json.loads(run_factorline(bills_home, "evaluate", "bills", test, "--json").stdout)["metrics"]["rmse"] < 2
