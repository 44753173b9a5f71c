"""Callers without the admin scope get no value that identifies a person."""

import json
from pathlib import Path

from factorline_service.api.privacy import filter_public_report, filter_public_settings
from factorline_service.home import Home
from lifecycle.helpers import add_fixture_version
from support import ADMIN_HEADERS, get_problem_detail, run_factorline, write_csv


def test_only_an_admin_sees_values_from_the_training_data(worker, tmp_path):
    rows = [
        {
            "reply_to": f"person{index % 5}@example.org",
            "c1": ["annika", "bertil"][index % 2],
            "winner": ["cecilia", "dagmar"][index % 2],
        }
        for index in range(200)
    ]
    data = write_csv(tmp_path / "rows.csv", rows)
    run_factorline(tmp_path / "home", "train", "m", data, "--target", "winner", "--positive", "dagmar")
    client = worker(home=tmp_path / "home", host="127.0.0.1")

    admin_description = client.get("/v1/models/m", headers=ADMIN_HEADERS).json()
    assert "person0@example.org" in admin_description["columns"][0]["values"]
    assert admin_description["report"]["notes"]
    assert admin_description["report"]["training"]["yes"] == admin_description["settings"]["positive"] == "dagmar"

    for headers in ({}, client.issue_api_key("feedback")["headers"]):
        for path in ("/v1/models", "/v1/models/m"):
            text = client.get(path, headers=headers).raise_for_status().text
            assert [value for row in rows[:10] for value in row.values() if value in text] == []
        description = client.get("/v1/models/m", headers=headers).json()
        assert [set(column) for column in description["columns"]] == [{"name", "type"}] * 2
        assert description["report"]["metrics"] == admin_description["report"]["metrics"]
        assert description["report"]["training"]["target"] == description["settings"]["target"] == "winner"


def test_report_fields_and_settings_are_private_until_they_are_listed():
    report = {
        "task": "label",
        "metrics": {"f1": 0.5, "annika": 0.9, "rare": {"recall": 0.25, "labels": ["annika"]}},
        "weakest": [{"id": "annika", "name": "Annika", "recall": 0.0}],
        "curve": [{"threshold": 0.1, "example": "annika"}],
        "gate": {"passed": False, "detail": "The label 'annika' is lost."},
        "training": {"yes": "annika", "rows": 3},
        "added_later": 7,
    }
    assert filter_public_report(report) == {
        "task": "label",
        "metrics": {"f1": 0.5, "rare": {"recall": 0.25, "labels": []}},
        "curve": [{"threshold": 0.1}],
        "gate": {"passed": False},
        "training": {"rows": 3},
    }
    settings = {"seed": 1, "sheet": None, "event_weights": {"annika": 1}, "pretrained": "/srv/a", "added_later": "a"}
    assert filter_public_settings(settings, is_trusted=False) == {"seed": 1, "sheet": None}
    assert filter_public_settings(settings, is_trusted=True) == {"seed": 1, "sheet": None, "pretrained": "/srv/a"}


def test_every_stored_report_keeps_its_metrics():
    paths = list((Path(__file__).parents[1] / "formats").rglob("report.json"))
    assert paths
    for path in paths:
        report = json.loads(path.read_text())
        public_report = filter_public_report(report)
        for section in ("task", "metrics", "popular", "constant", "curve", "reliability", "group_weights"):
            assert public_report.get(section) == report.get(section), (path, section)


def test_public_does_not_open_the_list_of_users(worker, tmp_path):
    add_fixture_version(Home(tmp_path / "home"), "shop", like="shop")
    client = worker(home=tmp_path / "home", public=True)
    body = {"item": "i8"}
    assert "needs a key" in get_problem_detail(client.post("/v1/models/shop/audience", json=body), 401)
    assert client.post("/v1/models/shop/audience", json=body, headers=client.issue_api_key()["headers"]).json()["users"]


def test_user_ids_that_are_email_addresses_need_an_admin(worker, tmp_path):
    rows = [
        {"user_id": f"u{user}@example.org", "item_id": f"i{(user + offset) % 20}"}
        for user in range(60)
        for offset in range(4)
    ]
    run_factorline(tmp_path / "home", "train", "shop", write_csv(tmp_path / "log.csv", rows), "--epochs", 1)
    client = worker(home=tmp_path / "home", host="127.0.0.1")
    body = {"item": "i8"}
    assert "admin scope" in get_problem_detail(client.post("/v1/models/shop/audience", json=body), 403)
    assert client.post("/v1/models/shop/audience", json=body, headers=ADMIN_HEADERS).json()["users"]
