"""Try the stated limits from both sides, each on a new server under a cap on memory and time. Needs 9 GB of disk."""

import argparse
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import psutil

from benchmarks.home import BenchmarkHome
from benchmarks.limits import LIMITS
from benchmarks.plan import BenchmarkError
from benchmarks.processes import SAMPLE_SECONDS, create_temporary_directory, measure_resident_mb, run_command
from benchmarks.servers import HOST, RequestSet, Server, run_server
from benchmarks.workloads import LabelWorkload, RecommendWorkload


def run_with_caps(
    check: Callable[[httpx.Client], str | None], server: Server, token: str, caps: argparse.Namespace
) -> str:
    """Run `check` and return its time and peak memory, input generation included. Kill a server that exceeds `caps`."""
    headers = {"Authorization": f"Bearer {token}"}
    start = time.perf_counter()
    peak_mb = 0.0
    client = httpx.Client(base_url=f"http://{HOST}:{server.port}", headers=headers, timeout=None, trust_env=False)
    with client, ThreadPoolExecutor() as pool:
        future = pool.submit(check, client)
        while True:
            wait([future], SAMPLE_SECONDS)
            seconds = time.perf_counter() - start
            peak_mb = max(peak_mb, measure_resident_mb(server.pid))
            cost = f"{seconds:.1f} s, {peak_mb:,.0f} MB"
            if seconds > caps.seconds or peak_mb > caps.memory_mb:
                parent = psutil.Process(server.pid)
                for process in (*parent.children(recursive=True), parent):
                    process.kill()
                print(f"The server was ended at {cost}.")
                raise BenchmarkError("It passed a cap.")
            if future.done():
                break
    failure = future.result()
    if failure:
        raise BenchmarkError(failure)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS), metavar="NAME", help="%(choices)s")
    parser.add_argument("--seconds", type=float, default=300, help="for each side (default: %(default)s)")
    parser.add_argument("--memory-mb", type=float, default=4000, help="of the whole server (default: %(default)s)")
    arguments = parser.parse_args()
    failed = []
    with create_temporary_directory() as work_directory:
        trained_home = BenchmarkHome(work_directory)
        for name, workload in {"topics": LabelWorkload(), "shop": RecommendWorkload()}.items():
            run_command(
                trained_home.build_command(
                    "train", name, *workload.build_arguments(workload.write_files(work_directory))
                )
            )
        for limit in map(LIMITS.get, arguments.only):
            with create_temporary_directory() as home_directory:
                home = BenchmarkHome(home_directory)
                shutil.copytree(trained_home.directory, home.directory)
                try:
                    with run_server(home.build_command("serve"), RequestSet("GET", "/health/ready")) as server:
                        checks = limit.check_at_limit, limit.check_past_limit
                        cost_at_limit, cost_past_limit = (
                            run_with_caps(check, server, home.admin_token, arguments) for check in checks
                        )
                    print(
                        f"{limit.name}: {limit.maximum:,} taken in {cost_at_limit}; more refused in {cost_past_limit}",
                        flush=True,
                    )
                except (BenchmarkError, httpx.TransportError) as error:
                    failed.append(limit.name)
                    print(f"{limit.name} FAILED: {error}", flush=True)
    if failed:
        raise BenchmarkError(f"These limits do not hold as stated: {', '.join(failed)}.")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
