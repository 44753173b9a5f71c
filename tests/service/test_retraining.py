from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from support import (
    ADMIN_HEADERS,
    TOPICS,
    ServerClient,
    generate_documents,
    get_problem_detail,
    run_factorline,
    run_test_server,
    shuffle_labels,
    wait_until,
    write_csv,
)


def build_upload(path):
    return {"data": (path.name, path.read_bytes())}


def wait_for_training_process(server):
    """The pipeline's process, once it has started a process of its own."""
    return wait_until(lambda: next((child for child in server.process.children() if child.children()), None))


@pytest.mark.long
def test_retraining_under_load_fails_no_request(home, tmp_path):
    extra_file = write_csv(
        tmp_path / "more.csv", generate_documents(500, 1, TOPICS | {"chess": "rook bishop gambit pawn"})
    )
    stop_event = Event()

    def poll_versions(url):
        with ServerClient(url, None) as client:
            versions = []
            while not stop_event.wait(0.005):
                versions.append(client.get_served_version())
            return [*versions, client.get_served_version()]

    with run_test_server(home) as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(poll_versions, server.base_url) for _ in range(4)]
        try:
            job = server.post_retrain(files=build_upload(extra_file))
            assert wait_for_training_process(server).nice() > server.process.nice()
            record = server.wait_for_job(job)
            result = server.post_label_texts("rook gambit pawn")
        finally:
            stop_event.set()
        assert (record["state"], record["progress"], record["version"]) == ("succeeded", 1, "3")
        assert any("more.csv" in notice for notice in record["notices"])
        assert (result["version"], result["results"][0]["labels"][0]["id"]) == ("3", "chess")
        for client in clients:
            assert client.result() == sorted(client.result())
            assert set(client.result()) == {"2", "3"}
        assert server.list_served_files() == ["topics.csv", "more.csv", "names.csv"]
        settings = server.get("/v1/models/topics").json()["settings"]
        assert (settings["dimensions"], settings["seed"]) == (64, 1)
        libraries = [memory_map.path for memory_map in server.process.memory_maps()]
        assert any("faiss" in path for path in libraries)
        assert not any("torch" in path for path in libraries)


def test_a_failed_job_changes_nothing(home):
    with run_test_server(home) as server:
        job = server.wait_for_job(
            server.post_retrain(files={"data": ("bad.jsonl", b'{"text": "a", "labels": ["b"]}\n{"te\n')})
        )
        assert (job["state"], job["version"]) == ("failed", None)
        assert "bad.jsonl" in job["detail"]
        assert "line 2" in job["detail"]
        assert server.get_served_version() == "2"
        assert server.wait_for_job(server.post_retrain())["state"] == "succeeded"
        assert server.list_served_files() == ["topics.csv", "names.csv"]
    assert not list(home.rglob("bad.jsonl"))


def test_a_rejected_version_is_kept_and_can_be_activated(home, tmp_path):
    noise = write_csv(tmp_path / "noise.csv", shuffle_labels(generate_documents(3000, 2)))
    with run_test_server(home) as server:
        job = server.wait_for_job(server.post_retrain(files=build_upload(noise), data={"mode": "replace"}))
        assert (job["state"], job["version"]) == ("rejected", "3")
        assert (server.get_served_version(), server.list_served_files()) == ("2", ["topics.csv", "names.csv"])
        assert server.post_rollback(version="3").json() == {"model": "topics", "version": "3"}
        assert (server.get_served_version(), server.list_served_files()) == ("3", ["noise.csv", "names.csv"])
        assert [server.post_rollback().json()["version"] for _ in range(2)] == ["2", "1"]
        assert "Name a `version`" in get_problem_detail(server.post_rollback(), 409)
        assert "3, 2, 1" in get_problem_detail(server.post_rollback(version=9), 404)


def test_an_upload_creates_a_model_and_its_jobs_run_sequentially(tmp_path, topics_file):
    with run_test_server(tmp_path / "home") as server:
        files = {"data": ("../../a*.csv", topics_file.read_bytes())}
        form = {"dimensions": "32", "text_columns": "text", "epochs": ""}
        jobs = [server.post_retrain("new", files=files, data=form), server.post_retrain("new", files=files)]
        assert server.get_job_record(jobs[1])["state"] == "queued"
        assert [server.wait_for_job(job)["version"] for job in jobs] == ["1", "2"]
        assert server.get_served_version("new") == "2"
        assert server.get("/v1/models/new").json()["settings"]["dimensions"] == 32
        assert server.list_served_files("new") == ["a_.csv"]
    assert len(list(tmp_path.rglob("*.csv"))) == 1


@pytest.mark.long
def test_a_version_is_not_activated_over_a_rollback_made_meanwhile(home):
    with run_test_server(home) as server:
        job = server.post_retrain(json={"seed": 5})
        trainer = wait_for_training_process(server)
        trainer.suspend()
        server.post_rollback().raise_for_status()
        trainer.resume()
        record = server.wait_for_job(job)
        assert (record["state"], record["version"], server.get_served_version()) == ("rejected", "3", "1")
        assert "Version 1 became active" in record["detail"]


@pytest.mark.long
def test_every_worker_follows_the_command_line(home):
    with run_test_server(home, "--workers", 2) as server:
        assert server.get_served_version() == "2"
        run_factorline(home, "train", "topics")

        def get_version_on_new_connection():
            with ServerClient(server.base_url, None) as client:
                return client.get_served_version()

        def has_new_version(worker):
            return any("/versions/3/" in memory_map.path for memory_map in worker.memory_maps())

        wait_until(lambda: sum(map(has_new_version, server.process.children())) == 2)
        wait_until(lambda: {get_version_on_new_connection() for _ in range(5)} == {"3"})


@pytest.mark.parametrize(
    ("model", "request_", "status", "expected_message"),
    [
        ("other", {}, 404, "Give a data file"),
        (".hidden", {}, 422, "cannot name a model"),
        ("Topics", {}, 422, "only in case"),
        ("topics", {"data": {"mode": "merge"}}, 422, "append or replace"),
        ("topics", {"data": {"mode": "replace"}}, 422, "needs a data file"),
        ("topics", {"data": {"epochs": "0"}}, 422, "epochs"),
        ("topics", {"content": b'{"learning_rate": NaN}'}, 422, "learning_rate"),
        ("topics", {"json": {"epoch": 3}}, 422, "Unknown setting 'epoch'"),
        ("topics", {"data": {"data": "examples.csv"}}, 422, "must be an uploaded file"),
        ("topics", {"files": {"file": ("a.csv", b"text")}}, 422, "Unexpected file 'file'"),
        ("topics", {"content": b"text,labels\na,b\n"}, 422, "curl -F"),
    ],
)
def test_an_invalid_training_request_creates_no_job(server, model, request_, status, expected_message):
    assert expected_message in get_problem_detail(
        server.post(f"/admin/models/{model}/retrain", headers=ADMIN_HEADERS, **request_), status
    )


def test_a_truncated_upload_is_rejected(server):
    body = b'--x\r\nContent-Disposition: form-data; name="data"; filename="a.csv"\r\n\r\ntext,labels\na,b'
    headers = ADMIN_HEADERS | {"Content-Type": "multipart/form-data; boundary=x"}
    assert "closing boundary" in get_problem_detail(
        server.post("/admin/models/topics/retrain", content=body, headers=headers), 400
    )
