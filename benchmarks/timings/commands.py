"""The command line. Every metric is a whole process, with its start."""

from functools import partial
from pathlib import Path

from benchmarks.home import BenchmarkHome
from benchmarks.plan import BenchmarkError
from benchmarks.processes import run_command
from benchmarks.timings import Timings
from benchmarks.workloads.base import Workload, write_rows


def _time_command(home: BenchmarkHome, *arguments: str | Path) -> float:
    return run_command(home.build_command(*arguments)).seconds


def time_by_data_size(home: BenchmarkHome, workload: Workload, files: dict[str, Path]) -> Timings:
    """This leaves the model with two versions, the second of them active."""
    time_command = partial(_time_command, home)
    name = workload.task
    arguments = workload.build_arguments(files)
    yield "train", time_command("train", name, *arguments, "--preset", workload.preset)
    if workload.preset == "accurate" and not any(home.directory.rglob("*.onnx")):
        raise BenchmarkError(f"The {name} model left its encoder out, so its timings would be those of fast.")
    yield (
        "predict, one row",
        time_command("predict", name, write_rows(home.work_directory / "one.csv", workload.generate_input_rows(1))),
    )
    yield "export", time_command("export", name, "version.zip", "--with-data")
    yield "import", time_command("import", "version.zip", "--activate")
    if workload.preset == "fast":  # The rest does not depend on the preset.
        test = write_rows(home.work_directory / "test.csv", workload.generate_examples(workload.rows // 10))
        yield "evaluate, a tenth as many rows", time_command("evaluate", name, test)
        yield "inspect", time_command("inspect", *arguments)
        yield "backup", time_command("backup", "home.zip")
        yield "restore", time_command("restore", "home.zip", "--home", "restored")


def time_by_request_size(home: BenchmarkHome, workload: Workload, count: int) -> Timings:
    rows = write_rows(home.work_directory / "rows.csv", workload.generate_input_rows(10 * count))
    yield "predict, 10 N rows", _time_command(home, "predict", workload.task, rows, "--out", home.predictions)
    if workload.preset == "fast":
        for extension in ("parquet", "xlsx"):
            arguments = ("--keep-columns", "--out", f"backfill.{extension}")
            feature = f"predict --keep-columns to {extension}, 10 N rows"
            yield feature, _time_command(home, "predict", workload.task, rows, *arguments)
