"""Uvicorn's supervisor with workers that start slowly."""

import os

from support import run_test_server

SITE_CUSTOMIZE = """
import sys, time
if "--multiprocessing-fork" in sys.orig_argv:
    with open({start_log!r}, "a") as file:
        file.write("started\\n")
    time.sleep(7)  # Longer than uvicorn's default health check timeout of 5 seconds.
"""


def test_slow_starting_workers_are_not_killed(tmp_path):
    start_log = tmp_path / "starts.log"
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZE.format(start_log=str(start_log)))
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with run_test_server(tmp_path / "home", "--workers", 2, variables={"PYTHONPATH": python_path}) as server:
        assert server.get("/v1/models").status_code == 200
        assert start_log.read_text().splitlines() == ["started", "started"]
