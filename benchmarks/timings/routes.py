"""The routes of a server with one worker, on one connection."""

from pathlib import Path

from benchmarks.client import HttpCall, HttpClient
from benchmarks.plan import BenchmarkError
from benchmarks.timings import Timings, measure_median
from benchmarks.workloads.base import Workload


def _time_request(client: HttpClient, call: HttpCall) -> float:
    return measure_median(lambda: client.send_request(*call).seconds)


def _time_until_served(client: HttpClient, workload: Workload, change: HttpCall) -> float:
    """Time `change` and the next query, so that deferred work is included."""
    return client.send_request(*change).seconds + client.send_request(*workload.build_default_call()).seconds


def time_by_data_size(client: HttpClient, workload: Workload, files: dict[str, Path]) -> Timings:
    for name, query in workload.build_single_queries().items():
        yield name, _time_request(client, workload.build_call(query))
    yield "describe the model", _time_request(client, HttpCall("GET", workload.public, {}))
    yield "rollback", _time_until_served(client, workload, HttpCall("POST", f"{workload.admin}/rollback", {}))
    yield (
        "feedback, one row",
        measure_median(lambda: _time_until_served(client, workload, workload.build_feedback_call(1))),
    )
    if workload.generate_entries(1):
        yield (
            "catalogue search",
            _time_request(client, HttpCall("GET", f"{workload.public}/catalog", {"params": {"q": "st"}})),
        )
        yield (
            "catalogue edit",
            measure_median(
                lambda: _time_until_served(client, workload, workload.build_edit_call(workload.generate_entries(1)))
            ),
        )
    if workload.preset == "fast":
        form = {"files": {role: path.read_bytes() for role, path in files.items()}, "data": workload.settings}
        yield "inspect", client.send_request("POST", "/admin/inspect", form).seconds
        yield "forget one", _time_forget(client, workload, 0, 1)


def time_by_request_size(client: HttpClient, workload: Workload, count: int) -> Timings:
    for name, query in workload.build_bulk_queries(count).items():
        yield name, _time_request(client, workload.build_call(query))
    for name, call in workload.build_other_calls(count).items():
        yield name, _time_request(client, call)


def time_changes(client: HttpClient, workload: Workload, count: int) -> Timings:
    """These changes persist, so the round with the larger `count` also includes the rows of the smaller one."""
    yield "feedback, 10 N rows", _time_until_served(client, workload, workload.build_feedback_call(10 * count))
    yield "feedback export, after that", _time_request(client, HttpCall("GET", f"{workload.admin}/feedback", {}))
    entries = workload.generate_entries(10 * count)
    if entries:
        yield "catalogue edit, 10 N entries", _time_until_served(client, workload, workload.build_edit_call(entries))
        yield (
            "catalogue edit, one more",
            _time_until_served(client, workload, workload.build_edit_call(workload.generate_entries(1))),
        )
        for name, query in workload.build_single_queries().items():
            yield f"{name}, after 10 N edits", _time_request(client, workload.build_call(query))
    if workload.preset == "fast":
        yield "forget N / 10", _time_forget(client, workload, count // 10, count // 10)


def _time_forget(client: HttpClient, workload: Workload, start: int, count: int) -> float:
    body = workload.build_deletion(start, count) | {"retrain": False}
    response = client.send_request("POST", f"{workload.admin}/forget", {"json": body})
    if not response.parse_json()["rows"]:
        raise BenchmarkError(f"The deletion from {workload.task} found no rows.")
    return response.seconds
