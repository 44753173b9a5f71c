"""A labeller with two text fields and a feature column, through the command and every route."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ADMIN_HEADERS, get_problem_detail, run_factorline, run_test_server, write_csv
from ticket_data import TEAMS_BY_DEPARTMENT, compute_precision_at_1, generate_tickets

MODEL_PATH = "/v1/models/tickets"
PROJECT_PATH = "/annif/v1/projects/tickets"


def generate_rows(row_count, seed):
    """Return tickets whose `text` is split into the fields `title` and `body`."""
    rows = generate_tickets(row_count, seed)
    for row in rows:
        row["title"], row["body"] = row.pop("text").split(" ", 1)
    return rows


@pytest.fixture(scope="module")
def tickets_home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tickets")
    write_csv(directory / "tickets.csv", generate_rows(600, 0))
    run_factorline(directory / "home", "train", "tickets", directory / "tickets.csv", "--feature-column", "dept")
    return directory / "home"


@pytest.fixture(scope="module")
def tickets_server(tickets_home):
    with run_test_server(tickets_home) as server:
        yield server


def test_the_command_and_the_route_use_the_columns(tickets_home, tickets_server, tmp_path):
    rows = generate_rows(200, 1)
    write_csv(tmp_path / "test.csv", rows)
    run_factorline(tickets_home, "predict", "tickets", tmp_path / "test.csv", "--out", tmp_path / "out.jsonl")
    file_results = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    answer = tickets_server.post_model_request("label", model="tickets", documents=rows)
    assert compute_precision_at_1(answer["results"], rows) > 0.95
    assert answer["ignored"] == ["column 'labels'"]
    for file_result, result in zip(file_results, answer["results"], strict=True):
        assert file_result["labels"][0] == pytest.approx(result["labels"][0], abs=1e-5)


def test_concurrent_requests_see_only_their_own_ignored_values(tickets_server):
    def get_ignored(number):
        documents = [{"title": "help", "dept": f"secret{number}"}]
        return tickets_server.post_model_request("label", model="tickets", documents=documents)["ignored"]

    with ThreadPoolExecutor(16) as executor:
        assert list(executor.map(get_ignored, range(64))) == [[f"dept: 'secret{number}'"] for number in range(64)]


def test_a_value_of_the_wrong_type_is_refused(tickets_server):
    row = {"title": "help", "dept": ["sales", "legal"]}
    assert "'dept'" in get_problem_detail(tickets_server.post(f"{MODEL_PATH}/label", json={"documents": [row]}), 422)
    feedback = {"examples": [row | {"labels": ["team-1"]}]}
    response = tickets_server.post(f"{MODEL_PATH}/feedback", json=feedback, headers=ADMIN_HEADERS)
    assert "'dept'" in get_problem_detail(response, 422)


@pytest.mark.parametrize(("department", "team"), TEAMS_BY_DEPARTMENT.items())
def test_uploads_and_annif_requests_take_feature_values(tickets_server, department, team):
    files = {"file": ("note.txt", b"word1 word2")}
    upload = tickets_server.post(f"{MODEL_PATH}/label", files=files, data={"dept": department}).json()
    assert (upload["results"][0]["labels"][0]["id"], upload["ignored"]) == (team, [])

    form = {"text": "word1 word2", "metadata_dept": department, "metadata_other": "x"}
    assert tickets_server.post(f"{PROJECT_PATH}/suggest", data=form).json()["results"][0]["uri"] == team
    batch = {"documents": [{"text": "word1 word2", "metadata": {"dept": department}}]}
    assert tickets_server.post(f"{PROJECT_PATH}/suggest-batch", json=batch).json()[0]["results"][0]["uri"] == team
    assert tickets_server.get(PROJECT_PATH).json()["metadata_fields"] == ["title", "body", "dept"]


def test_feedback_is_stored_with_its_fields(tickets_server):
    row = {"id": "a", "title": "Late", "body": "It is late.", "dept": "legal", "labels": ["team-2"]}
    tickets_server.post(f"{MODEL_PATH}/feedback", json={"examples": [row]}, headers=ADMIN_HEADERS).raise_for_status()
    learned = {"text": "Hello", "metadata": {"title": "Hello", "dept": "sales"}, "subjects": [{"uri": "team-1"}]}
    tickets_server.post(f"{PROJECT_PATH}/learn", json=[learned], headers=ADMIN_HEADERS).raise_for_status()
    exported = tickets_server.get("/admin/models/tickets/feedback", headers=ADMIN_HEADERS).text.splitlines()
    first, second = map(json.loads, exported)
    assert (row | {"text": "Late\nIt is late."}).items() <= first.items()
    assert {"text": "Hello", "title": "Hello", "dept": "sales", "labels": ["team-1"]}.items() <= second.items()
