"""Schemathesis against a real server: no route may give a 5xx, or an answer that its schema does not describe."""

import shutil

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks
from schemathesis.transport.serialization import Binary

from support import ADMIN_HEADERS, EDGE_CASE_IDS, run_factorline, run_test_server

MODELS = {
    "label": ["topics"],
    "label-files": ["topics"],
    "embed": ["topics"],
    "recommend": ["shop"],
    "audience": ["shop"],
    "similar": ["shop", "topics"],
    "score": ["shop", "bills"],
}
# Values that are drawn from the schema alone name nothing that exists, and would all fail validation.
COLUMNS = ["id", "text", "labels", "accepted", "rejected", "name", "hidden", "user_id", "item_id", "history"]
COLUMNS += ["title", "category", "price", "club", "customer", "product", "guests", "total", "min", "max"]
KNOWN = st.sampled_from([*EDGE_CASE_IDS, "camping", "flour dough", "i7", "u7"])
ATOMS = KNOWN | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = KNOWN | ATOMS | st.lists(ATOMS, max_size=3) | st.dictionaries(st.sampled_from(["min", "max"]), ATOMS)
VALID = [
    {"id": "007", "text": "flour", "labels": ["baking"]},
    {"user_id": "u7", "item_id": "i7"},
    {"customer": "007", "product": "toys", "guests": 2, "total": 20},
    {"id": "007"},
    {},
]
FILES = [b"id,text,labels\n1,flour,baking\n2,mast,sailing\n", b"user_id,item_id\nu7,i7\n", b"%PDF-1.7", b""]
ROW = st.builds(dict.__or__, st.sampled_from(VALID), st.dictionaries(st.sampled_from(COLUMNS), VALUES, max_size=2))
PLAUSIBLE = {
    **dict.fromkeys(["rows", "examples", "entries", "new_items"], st.lists(ROW, min_size=1, max_size=2)),
    **dict.fromkeys(["filter", "attributes"], ROW),
    **dict.fromkeys(["history", "only", "exclude"], st.lists(KNOWN, max_size=3)),
    **dict.fromkeys(["user", "item", "id"], KNOWN),
    "version": st.sampled_from(["1", "2"]),
}


@pytest.fixture
def target(trained_home, shop_home, bills_home, tmp_path, monkeypatch):
    """A server with a model of each task, on which no request can start a download."""
    home = shutil.copytree(trained_home, tmp_path / "home")
    for name, source in ("shop", shop_home), ("bills", bills_home):
        run_factorline(source, "export", name, tmp_path / f"{name}.zip", "--with-data")
        run_factorline(home, "import", tmp_path / f"{name}.zip")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with run_test_server(home, "--allow-pretrained", "", "--log-error-messages") as server:
        job = server.post("/admin/models/topics/predict", files={"data": FILES[0]}, headers=ADMIN_HEADERS).json()["job"]
        assert server.wait_for_job(job)["state"] == "succeeded"
        yield server


def fuzz_operation(server, session, operation, mode, succeeded_operations):
    checks.load_all_checks()
    response_checks = ["not_a_server_error", "status_code_conformance", "content_type_conformance"]
    response_checks = checks.CHECKS.get_by_names([*response_checks, "response_schema_conformance"])
    models = st.sampled_from(MODELS.get(operation.path.rpartition("/")[2], ["topics", "shop", "bills"]))
    jobs = server.get("/admin/jobs?limit=1000", headers=ADMIN_HEADERS).json()["jobs"]
    jobs = {(job["kind"], job["state"]): job["job"] for job in jobs}
    path_strategies = {
        "name": models,
        "project_id": st.just("topics"),
        "job": st.sampled_from([jobs[kind] for kind in sorted(jobs)]),
    }
    if operation.path.startswith("/admin/keys/"):
        path_strategies["id"] = st.just(
            server.post("/admin/keys", json={"name": "a"}, headers=ADMIN_HEADERS).json()["id"]
        )

    @settings(
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(mode), st.data())
    def send_case(case, data):
        for part, values in (case.path_parameters, path_strategies), (case.query, PLAUSIBLE), (case.body, PLAUSIBLE):
            for key in sorted(values.keys() & part.keys()) if isinstance(part, dict) else ():
                if data.draw(st.integers(0, 7)) < 6:
                    part[key] = data.draw(values[key])
        if case.media_type == "multipart/form-data" and data.draw(st.booleans()):
            file = Binary(data.draw(st.sampled_from(FILES)))
            case.body = {"file": [file]} if "label" in operation.path else {"data": file}
        response = case.call(session=session, headers=ADMIN_HEADERS, timeout=60)
        if response.status_code == 202 and "job" in response.json():  # Training on nonsense would only waste time.
            server.post(f"/admin/jobs/{response.json()['job']}/cancel", headers=ADMIN_HEADERS)
        if response.status_code < 300:
            succeeded_operations.add(operation.label)
        case.validate_response(response, checks=response_checks)

    send_case()


@pytest.mark.long
def test_no_route_returns_a_server_error_or_violates_the_schema(target, subtests):
    schema = schemathesis.openapi.from_dict(target.get("/openapi.json").json())
    schema.config.update(base_url=str(target.base_url))
    operations = [result.ok() for result in schema.get_all_operations()]
    # What deletes comes last, and a whole model last of all.
    operations.sort(key=lambda operation: (operation.method.upper() == "DELETE", operation.path.endswith("{name}")))
    succeeded_operations = set()
    with requests.Session() as session:
        session.trust_env = False
        for operation in operations:
            for mode in GenerationMode if operation.body or operation.query else [GenerationMode.POSITIVE]:
                with subtests.test(f"{operation.label}, {mode.value}"):
                    fuzz_operation(target, session, operation, mode, succeeded_operations)
    never_succeeded = {operation.label for operation in operations} - succeeded_operations
    assert len(never_succeeded) <= len(operations) // 5, f"Operations that never succeeded: {never_succeeded}"
