"""Run programs and measure their time and memory from outside."""

import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.plan import BenchmarkError

ROOT = Path(__file__).parent.parent
SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    directory: Path = ROOT
    environment: Mapping[str, str] | None = None


class CommandResult(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="factorline-benchmark-") as directory:
        yield Path(directory)


def measure_resident_mb(pid: int) -> float:
    """Return the resident memory of `pid` and all its descendants, any of which may exit during the measurement."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total / 1e6


@contextmanager
def start_process(command: Command, stdout: int = subprocess.DEVNULL) -> Iterator[subprocess.Popen[str]]:
    """Start `command`, and terminate it on exit. If it has failed by then, raise with the end of its stderr."""
    arguments = [str(argument) for argument in command.arguments]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                arguments, cwd=command.directory, env=command.environment, stdout=stdout, stderr=log, text=True
            )
        except FileNotFoundError as error:
            raise BenchmarkError(f"{arguments[0]} is not installed.") from error
        with process:
            try:
                yield process
            finally:
                status = process.poll()
                if status:
                    log.seek(0)
                    raise BenchmarkError(f"{shlex.join(arguments)} ended with status {status}:\n{log.read()[-3000:]}")
                process.terminate()


def run_command(command: Command) -> CommandResult:
    """Memory is sampled in a thread, so that the wall time is not rounded up to the next sample."""
    samples = [0.0]
    stop_event = threading.Event()

    def sample_memory(pid: int) -> None:
        while not stop_event.wait(SAMPLE_SECONDS):
            samples.append(measure_resident_mb(pid))

    start = time.perf_counter()
    with start_process(command, stdout=subprocess.PIPE) as process:
        threading.Thread(target=sample_memory, args=[process.pid], daemon=True).start()
        output, _ = process.communicate()
        seconds = time.perf_counter() - start
        stop_event.set()
    return CommandResult(seconds, max(samples), output)
