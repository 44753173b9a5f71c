import asyncio

import pytest

from factorline_service.api.routers.models import get_model
from factorline_service.api.state import WorkerState
from factorline_service.home import Home
from lifecycle.helpers import BILL, add_fixture_version, list_version_numbers
from support import ADMIN_HEADERS, generate_bills, get_problem_detail, run_test_server, wait_until


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("routes") / "home")
    with run_test_server(home.root) as server:
        yield home, server


@pytest.fixture
def model(running, request):
    """A new model with versions 1 and 2 and a rejected 3, and a function that calls its admin routes."""
    home, server = running
    name = request.node.name[:60]
    for active in (True, True, False):
        add_fixture_version(home, name, active=active)
    assert server.get(f"/v1/models/{name}").json()["version"] == "2"
    return name, lambda method, route, **body: server.request(
        method, f"/admin/models/{name}{route}", headers=ADMIN_HEADERS, json=body or None
    )


def test_versions_are_listed_with_their_reports_even_beside_a_damaged_one(running, model):
    home, server = running
    name, call = model
    (home.storage.get_version_directory(name, 1) / "report.json").unlink()
    rejected, active, damaged = call("GET", "/versions").json()["versions"]
    assert [(entry["version"], entry["active"]) for entry in (rejected, active)] == [("3", False), ("2", True)]
    assert rejected["activated_at"] is None and rejected["report"]["gate"]["passed"]
    assert (active["settings"]["target"], active["files"][0]["name"]) == ("total", "bills-0.csv")
    assert damaged["report"] is None and "report.json is missing" in damaged["problem"]
    description = server.get(f"/v1/models/{name}", headers=ADMIN_HEADERS).json()
    columns = {column.pop("name"): column for column in description["columns"]}
    assert columns["guests"] == {"type": "number"} and "toys" in columns["product"]["values"]


def test_promote_leaves_the_schedule_running_and_rollback_pauses_it(running, model):
    _, server = running
    name, call = model
    assert call("GET", "/schedule").json()["every_hours"] is None
    assert call("PUT", "/schedule", every_hours=24).json()["next_at"]
    assert call("POST", "/promote", version=3).json() == {"model": name, "version": "3"}
    assert server.post_model_request("score", name, rows=[BILL])["version"] == "3"
    assert not call("GET", "/schedule").json()["paused"]
    assert (
        call("POST", "/rollback").json()["version"]
        == server.post_model_request("score", name, rows=[BILL])["version"]
        == "2"
    )
    assert call("GET", "/schedule").json().items() >= {"paused": True, "next_at": None}.items()
    assert call("PUT", "/schedule", paused=False).json().items() >= {"paused": False, "every_hours": 24}.items()


def test_prune_and_delete(running, model):
    _, server = running
    name, call = model
    assert call("POST", "/prune").json()["removed"] == []
    assert call("POST", "/prune", keep=0).json() == {"model": name, "removed": ["3"], "in_use": ["1"]}
    assert server.post_model_request("score", name, rows=[BILL])["version"] == "2"
    assert call("DELETE", "").status_code == 204
    get_problem_detail(server.post(f"/v1/models/{name}/score", json={"rows": [BILL]}), 404)
    assert name not in [entry["model"] for entry in server.get("/v1/models").json()["models"]]
    for method, route in (("DELETE", ""), ("GET", "/versions"), ("GET", "/schedule"), ("POST", "/prune")):
        assert "no model named" in get_problem_detail(call(method, route), 404)


def test_an_invalid_request_gets_a_specific_error(running, model):
    _, server = running
    name, call = model
    assert "3, 2, 1" in get_problem_detail(call("POST", "/promote", version="9"), 404)
    assert "version" in get_problem_detail(call("POST", "/promote", version="latest"), 422)
    assert "keep" in get_problem_detail(call("POST", "/prune", keep=-1), 422)
    assert "every_day" in get_problem_detail(call("PUT", "/schedule", every_day=1), 422)
    get_problem_detail(server.delete(f"/admin/models/{name}"), 401)


def test_enough_feedback_trains_a_version_automatically(running, model):
    home, server = running
    name, call = model
    call("PUT", "/schedule", after_examples=20).raise_for_status()
    body = {"examples": generate_bills(20, seed=5)}
    server.post(f"/v1/models/{name}/feedback", headers=ADMIN_HEADERS, json=body).raise_for_status()
    job = server.wait_for_job(wait_until(lambda: call("GET", "/schedule").json()["job"]))
    assert (job["state"], job["version"]) == ("succeeded", "4")
    assert call("GET", "/schedule").json().items() >= {"new_examples": 0, "misses": 0}.items()
    assert (len(home.jobs.list_jobs(name)), list_version_numbers(home, name)) == (1, [1, 2, 3, 4])


def test_a_model_that_is_deleted_while_it_trains_stays_deleted(running, model):
    home, server = running
    name, call = model
    job = server.post_retrain(name)
    wait_until(lambda: server.get_job_record(job)["state"] != "queued")
    call("DELETE", "").raise_for_status()
    wait_until(lambda: not server.process.children() and not (home.storage.work_directory / f"{job}.lock").exists())
    assert name not in home.models.get_active_numbers()
    assert not (home.root / "models" / name).exists()


def test_a_caller_who_may_only_predict_sees_no_files_or_paths(store):
    (store.storage.get_version_directory("bills", add_fixture_version(store)) / "target.json").unlink()
    state = WorkerState(store)
    admin, stranger = (asyncio.run(get_model("bills", state, flag, flag)) for flag in (True, False))
    assert admin.versions and "notes" in admin.report and "target.json" in admin.problem
    assert not stranger.versions and "notes" not in stranger.report and "target.json" not in stranger.problem
    assert stranger.version == "1"
    assert stranger.columns == [{"name": column["name"], "type": column["type"]} for column in admin.columns]
