import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Event

import pytest

import factorline
from deployment import parametrize_deployments
from support import (
    ADMIN_HEADERS,
    ServerClient,
    generate_bills,
    generate_documents,
    shuffle_labels,
    wait_until,
    write_csv,
)

ROWS = [{name: value for name, value in row.items() if name != "total"} for row in generate_bills(20, seed=9)]


@parametrize_deployments("many-machines")
def test_two_replicas_under_load_follow_ten_swaps(deployment):
    deployment.train_bills()
    first, _ = deployment.start_server_and_runner()
    replicas = [first, deployment.start_api_server(machine="second")]
    timed_results = [[], []]
    stop_event = Event()

    def poll_scores(index):
        with ServerClient(replicas[index].base_url, None) as client:
            while not stop_event.wait(0.01):
                timed_results[index].append((client.post_model_request("score", "bills", rows=ROWS), time.time()))

    def swap_version(number):
        replica = replicas[number % 2]
        if number not in (0, 4):
            return replica.post_rollback("bills", version=1 + (number + 1) % 2).raise_for_status().json()["version"]
        extra_file = write_csv(deployment.directory / f"more-{number}.csv", generate_bills(200, seed=1 + number))
        job = replica.wait_for_job(
            replica.post_retrain("bills", files={"data": (extra_file.name, extra_file.read_bytes())})
        )
        assert job["state"] == "succeeded", job
        return job["version"]

    def find_first_response_time(index, version, since):
        assert not any(client.done() and client.result() for client in clients)
        return next(
            (
                response_time
                for result, response_time in timed_results[index]
                if result["version"] == version and response_time > since
            ),
            None,
        )

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(poll_scores, index) for index in (0, 0, 1, 1)]
        try:
            wait_until(lambda: all(timed_results))
            served = ["1"]
            for number in range(10):
                version = swap_version(number)
                served.append(version)
                assert version != served[-2]
                since = deployment.home.models.get_version("bills", int(version)).activated_at
                for index in (0, 1):
                    assert wait_until(lambda: find_first_response_time(index, version, since)) - since < 2  # noqa: B023
        finally:
            stop_event.set()
    for client in clients:
        client.result()

    @cache
    def compute_expected_scores(version):
        return factorline.load(deployment.home.storage.get_version_directory("bills", int(version))).score(ROWS)[
            "scores"
        ]

    assert (
        compute_expected_scores("1")
        != compute_expected_scores("2")
        != compute_expected_scores("3")
        != compute_expected_scores("1")
    )
    for result, _ in timed_results[0] + timed_results[1]:
        assert result["scores"] == pytest.approx(compute_expected_scores(result["version"]), rel=1e-6)


@parametrize_deployments("one-machine")
def test_the_gate_rejects_shuffled_labels(deployment):
    server, _ = deployment.start_server_and_runner()
    good = write_csv(deployment.directory / "good.csv", generate_documents(600))
    noise = write_csv(deployment.directory / "noise.csv", shuffle_labels(generate_documents(600, 2)))
    server.post_retrain(files={"data": (good.name, good.read_bytes())}, data={"dimensions": "16"})
    job = server.wait_for_job(
        server.post_retrain(files={"data": (noise.name, noise.read_bytes())}, data={"mode": "replace"})
    )

    assert (job["state"], job["version"]) == ("rejected", "2")
    assert (server.get_served_version(), server.list_served_files()) == ("1", ["good.csv"])
    assert job["reports"]["active"] == server.get("/v1/models/topics", headers=ADMIN_HEADERS).json()["report"]
    assert not job["reports"]["candidate"]["gate"]["passed"]
    assert all(record["curve"] for record in server.list_job_records())

    server.post("/admin/models/topics/promote", headers=ADMIN_HEADERS, json={"version": "2"}).raise_for_status()
    assert (server.get_served_version(), server.list_served_files()) == ("2", ["noise.csv"])
