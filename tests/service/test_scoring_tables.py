import pytest

from factorline_service.api.schemas import scoring
from support import generate_bills, get_problem_detail, run_test_server, write_csv

BILLS = "/v1/models/bills"


def test_rows_are_scored_in_order_alone_or_together(bills):
    rows = generate_bills(40, seed=1)
    totals = [row.pop("total") for row in rows]
    result = bills.post_model_request("score", "bills", rows=rows)
    assert scoring.ScoreAnswer.model_validate(result, extra="forbid").ignored == []
    assert result["scores"] == pytest.approx(totals, abs=3)
    alone = [bills.post_model_request("score", "bills", rows=[row])["scores"][0] for row in rows]
    assert alone == pytest.approx(result["scores"], abs=1e-3)


def test_integer_ids_are_parsed_as_strings_and_unknown_columns_are_reported(bills):
    rows = [{"customer": customer, "colour": "red"} for customer in (9007199254740993, "9007199254740993", "007")]
    result = bills.post_model_request("score", "bills", rows=rows)
    assert result["scores"][0] == result["scores"][1] > result["scores"][2] + 10
    assert result["ignored"] == ["column 'colour'"]


def test_explain_adds_contributions_and_the_answer_names_doubtful_inputs(bills):
    row = {"product": "toys", "guests": 4000}
    result = scoring.ScoreAnswer.model_validate(
        bills.post_model_request("score", "bills", rows=[row], explain=True), extra="forbid"
    )
    assert result.baselines[0] + sum(result.contributions[0].values()) == pytest.approx(result.scores[0])
    assert "customer" in result.blank
    assert result.out_of_range == ["guests"]
    response = bills.post(f"{BILLS}/score", json={"rows": [row] * 10_000, "explain": True})
    assert "`explain` covers at most" in get_problem_detail(response, 422)


def test_get_finds_the_user_and_item_columns(bills):
    (score,) = bills.post_model_request("score", "bills", rows=[{"customer": "a/b", "product": "toys"}])["scores"]
    assert bills.get(f"{BILLS}/score", params={"user": "a/b", "item": "toys"}).json()["score"] == score


def test_the_routes_of_other_tasks_are_refused(bills):
    for path in ("recommend?user=7", "similar?id=7"):
        assert "Its routes are: score." in get_problem_detail(bills.get(f"{BILLS}/{path}"), 422)
    assert bills.get(BILLS).json()["task"] == "predict"


@pytest.mark.long
def test_a_table_model_is_created_from_an_upload_with_its_parts(tmp_path):
    rows = [{"a": r["customer"], "b": r["product"], "c": r["guests"], "big": r["total"] > 40} for r in generate_bills()]
    files = {"data": ("table.csv", write_csv(tmp_path / "table.csv", rows).read_bytes())}
    form = {"target": "big", "model": "structured", "groups": ["who=a", "what=b, c"], "column_types": "c=category"}
    with run_test_server(tmp_path / "home") as server:
        job = server.wait_for_job(server.post_retrain("big", files=files, data=form))
        assert job["state"] == "succeeded", job["detail"]
        assert server.get("/v1/models/big").json()["settings"]["groups"] == {"who": ["a"], "what": ["b", "c"]}
        low, high = server.post_model_request(
            "score", "big", rows=[{"a": a, "b": "garden", "c": 2} for a in ("007", "Åsa")]
        )["scores"]
        assert 0 <= low < 0.5 < high <= 1
        assert "no user column" in get_problem_detail(server.get("/v1/models/big/score?user=a&item=b"), 422)
