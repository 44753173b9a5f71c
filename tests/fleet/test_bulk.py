import csv
import io
import time

import orjson
import pytest

from deployment import parametrize_one_machine, wait_for_job_process
from factorline_service.jobs.cleanup import RESULT_RETENTION_DAYS, SECONDS_PER_DAY, clean_up_jobs
from support import (
    ADMIN_HEADERS,
    generate_bills,
    generate_documents,
    get_problem_detail,
    run_test_server,
    wait_until,
    write_csv,
)


def post_prediction_file(server, path, model="bills", **fields):
    files = {"data": (path.name, path.read_bytes())}
    return server.post(f"/admin/models/{model}/predict", headers=ADMIN_HEADERS, files=files, data=fields)


def download_result(server, job):
    return server.get(f"/admin/jobs/{job}/result", headers=ADMIN_HEADERS)


@pytest.mark.long
def test_a_file_in_parts_gives_the_same_ordered_results_as_a_single_part(deployment):
    deployment.train_bills()
    server, _ = deployment.start_server_and_runner()
    if deployment.is_distributed:
        deployment.start_job_worker("second")
    rows = write_csv(deployment.directory / "rows.csv", generate_bills(250, seed=3))
    expected = deployment.run_cli_command("predict", "bills", rows).stdout

    single_part_job = post_prediction_file(server, rows).json()["job"]
    assert "not succeeded" in get_problem_detail(download_result(server, single_part_job), 409)
    split = post_prediction_file(server, rows, part_rows="100", format="csv").json()["job"]
    for record in map(server.wait_for_job, (single_part_job, split)):
        assert (record["state"], record["kind"], record["version"]) == ("succeeded", "predict", "1"), record
    assert [len(deployment.home.jobs.list_parts(job)) for job in (single_part_job, split)] == [0, 3]
    assert len(server.list_job_records()) == 3
    assert download_result(server, single_part_job).text == expected
    table = list(csv.DictReader(io.StringIO(download_result(server, split).content.decode("utf-8-sig"))))
    assert [int(row["row"]) for row in table] == list(range(1, 251))
    scores = [orjson.loads(line)["score"] for line in expected.splitlines()]
    assert [float(row["score"]) for row in table] == pytest.approx(scores)

    wait_until(lambda: len(deployment.home.storage.files.list_keys("jobs", 2)) == 2)
    clean_up_jobs(deployment.home, time.time() + RESULT_RETENTION_DAYS * SECONDS_PER_DAY + 1)
    assert "kept for" in get_problem_detail(download_result(server, split), 404)


@parametrize_one_machine
@pytest.mark.long
def test_a_killed_part_runs_again_and_a_cancelled_job_ends_its_parts(deployment):
    deployment.train_bills()
    server, runner = deployment.start_server_and_runner()
    rows = write_csv(deployment.directory / "rows.csv", generate_bills(40, seed=3))
    job = post_prediction_file(server, rows, part_rows="20").json()["job"]
    wait_for_job_process(runner, excluded_process=wait_for_job_process(runner)).kill()
    assert server.wait_for_job(job)["state"] == "succeeded"
    assert sorted(part.attempt for part in deployment.home.jobs.list_parts(job)) == [1, 2]
    assert download_result(server, job).text == deployment.run_cli_command("predict", "bills", rows).stdout

    job = post_prediction_file(server, rows, part_rows="1").json()["job"]
    wait_until(lambda: deployment.home.jobs.list_parts(job))
    assert server.get_job_record(job)["state"] == "running"
    server.post_cancel(job).raise_for_status()
    assert not deployment.home.jobs.list_unfinished()
    wait_until(lambda: f"jobs/{job}" not in deployment.home.storage.files.list_keys("jobs", 1))


def test_documents_keep_their_ids_and_an_invalid_file_gets_a_specific_error(home, tmp_path):
    documents = generate_documents(30, seed=5)
    with run_test_server(home) as server:
        job = post_prediction_file(
            server, write_csv(tmp_path / "new.csv", documents), "topics", part_rows="16", top="1"
        ).json()["job"]
        bad = tmp_path / "bad.jsonl"
        bad.write_text('{"text": "a"}\n{"te\n')
        failed = server.wait_for_job(post_prediction_file(server, bad, "topics").json()["job"])
        assert failed["state"] == "failed"
        assert "bad.jsonl" in failed["detail"]
        assert "line 2" in failed["detail"]
        assert server.wait_for_job(job)["state"] == "succeeded"
        results = list(map(orjson.loads, download_result(server, job).content.splitlines()))
    assert [result["id"] for result in results] == [document["id"] for document in documents]
    for result, document in zip(results, documents, strict=True):
        (best,) = result["labels"]
        assert best["id"] in document["labels"].split(";")


@pytest.mark.parametrize(
    ("model", "fields", "status", "expected_message"),
    [
        ("other", {}, 404, "no model"),
        ("topics", {"format": "xml"}, 422, "format"),
        ("topics", {"top": "0"}, 422, "top"),
        ("topics", {"only": "/etc/hosts"}, 422, "only"),
        ("topics", {"format": "csv", "explain": "true"}, 422, "cannot hold"),
    ],
)
def test_a_bad_request_is_refused_before_a_job_exists(server, tmp_path, model, fields, status, expected_message):
    rows = write_csv(tmp_path / "rows.csv", [{"text": "flour"}])
    assert expected_message in get_problem_detail(post_prediction_file(server, rows, model, **fields), status)
