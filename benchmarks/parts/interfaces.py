"""Every feature through every interface, on generated inputs of a usual size and of ten times that size."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.client import connect_client
from benchmarks.home import BenchmarkHome
from benchmarks.page import HUNDREDTHS, TEXT, TIMES, format_table
from benchmarks.plan import BenchmarkError, BenchmarkPlan
from benchmarks.processes import create_temporary_directory
from benchmarks.results import Measurement, ResultStore
from benchmarks.servers import RequestSet, run_server
from benchmarks.soak import report as soak
from benchmarks.timings import Timings, commands, frames, library, routes
from benchmarks.workloads import WORKLOADS, Workload

SCALE_FACTOR = 10
BASE_COUNTS = {"fast": 100, "accurate": 10}
SUSPICIOUS_RATIO = 1.5 * SCALE_FACTOR
SETS = {f"{task}-{preset}": (task, preset) for preset in BASE_COUNTS for task in WORKLOADS}
COLUMNS = {"Feature": TEXT, "Through": TEXT, "Usual ms": HUNDREDTHS, "Tenfold ms": HUNDREDTHS, "Ratio": TEXT}


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    unknown_names = [name for name in plan.sets if name not in SETS]
    if unknown_names:
        raise BenchmarkError(
            f"The interfaces part has no {', '.join(unknown_names)}. Give --sets from: {', '.join(SETS)}."
        )
    for system in plan.list_selected("factorline"):
        for name in plan.sets or SETS:
            task, preset = SETS[name]
            pairs: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
            for scale in (1, SCALE_FACTOR):
                with create_temporary_directory() as work_directory:
                    for dimension, interface, timings in iterate_stages(
                        BenchmarkHome(work_directory), WORKLOADS[task](scale, preset), scale == 1
                    ):
                        for feature, seconds in timings:
                            pairs[dimension, feature, interface].append(round(1000 * seconds, 3))
            yield Measurement(name, system, {"ms": [[*key, *pair] for key, pair in pairs.items()]})


def iterate_stages(home: BenchmarkHome, workload: Workload, is_base_scale: bool) -> Iterator[tuple[str, str, Timings]]:
    """Yield the scaled dimension, the interface and its timings. Exhaust each stage before requesting the next."""
    files = workload.write_files(home.work_directory)
    count = BASE_COUNTS[workload.preset]
    counts = (count, SCALE_FACTOR * count) if is_base_scale else ()
    yield "data", "command", commands.time_by_data_size(home, workload, files)
    version = next(home.directory.rglob("manifest.json")).parent
    yield "data", "Python", library.time_by_data_size(version, workload)
    yield "data", "Python", frames.time_by_data_size(version, workload, files)
    for count in counts:
        yield "N", "command", commands.time_by_request_size(home, workload, count)
        yield "N", "Python", library.time_by_request_size(version, workload, count)
        yield "N", "Python", frames.time_by_request_size(version, workload, count)
    with (
        run_server(home.build_command("serve"), RequestSet("GET", "/health/ready")) as server,
        connect_client(server.port, home.admin_token) as client,
    ):
        yield (
            "data",
            "command",
            iter([("serve, ready", server.ready_s + client.send_request(*workload.build_default_call()).seconds)]),
        )
        yield "data", "HTTP", routes.time_by_data_size(client, workload, files)
        for stage in (routes.time_by_request_size, routes.time_changes):
            for count in counts:
                yield "N", "HTTP", stage(client, workload, count)


def format_tables(results: ResultStore) -> dict[str, str]:
    saved = results.read("interfaces")
    blocks = soak.format_tables(results)
    machines = sorted({systems["factorline"]["machine"] for systems in saved.values()})
    blocks["hardware"] = f"Hardware: {'; '.join(machines) or '-'}"
    for name in SETS:
        timings = saved.get(name, {}).get("factorline", {}).get("ms", [])
        parts = []
        for dimension, heading in (("data", "As the data grows"), ("N", "As N grows")):
            rows = sorted([*row[1:], format_ratio(row[-1] / row[-2])] for row in timings if row[0] == dimension)
            parts.append(
                format_table(
                    {heading if key == "Feature" else key: cell_format for key, cell_format in COLUMNS.items()}, rows
                )
            )
        blocks[name] = "\n\n".join(parts)
    return blocks


def format_ratio(ratio: float) -> str:
    return f"**{TIMES.format(ratio)}**" if ratio > SUSPICIOUS_RATIO else TIMES.format(ratio)
