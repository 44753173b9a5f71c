"""Check this machine's GPU, then time the CNN's step and whole trainings of every task beside two CPU cores."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from benchmarks.datasets import LabelSet
from benchmarks.gpu import skills
from benchmarks.gpu.commands import Training, list_trainings, measure_training
from benchmarks.gpu.table import format_results
from benchmarks.plan import BenchmarkError
from benchmarks.processes import Command, create_temporary_directory, run_command
from factorline_training.features.words.spec import FILTER_COUNT

PARTS = ("check", "step", "fast", "accurate", "cnn", "skills", "skills-cpu")
DEFAULT_PARTS = PARTS[:-1]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA_FOLDER", help="holds label/SET, recommend/SET and predict/SET")
    add("--only", nargs="+", choices=PARTS, default=DEFAULT_PARTS, help="default: all but skills-cpu")
    add("--sets", nargs="*", metavar="NAME", help="train only on these of the data sets")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries the benchmark itself")
    add("--processes", type=int, default=1, metavar="N", help="train under torchrun on so many GPUs")
    for name, size in (("documents", skills.DOCUMENT_COUNT), ("labels", skills.LABEL_COUNT), ("filters", FILTER_COUNT)):
        add(f"--{name}", type=int, default=size, metavar="N", help="of the generated corpus (default: %(default)s)")
    add("--out", type=Path, metavar="FILE", help="also write the figures here, as JSON")
    arguments = parser.parse_args()
    arguments.trainings = [
        training
        for training in list_trainings(arguments.data.absolute())
        if training.part in arguments.only and (arguments.sets is None or training.data.name in arguments.sets)
    ]
    for training in arguments.trainings:
        if not training.data.train.exists():
            parser.error(f"{training.data.train} does not exist. Name the sets that do with --sets.")
    return arguments


class Benchmark:
    """A measurement that fails is recorded with its error, and the others continue."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.results: dict[str, dict[str, Any]] = {}
        cores = sorted(os.sched_getaffinity(0))
        self._core_pairs: SimpleQueue[list[int]] = SimpleQueue()
        for pair_index in range(max(1, len(cores) // 4)):  # The CPU trainings run meanwhile, on half of the cores.
            self._core_pairs.put(cores[::-1][2 * pair_index :][:2])
        self.cpu_executor = ThreadPoolExecutor(self._core_pairs.qsize())

    def record_result(self, name: str, measure: Callable[[], dict[str, Any]]) -> None:
        try:
            result = measure()
        except BenchmarkError as error:
            result = {"passed": False, "error": str(error)}
        self.results[name] = result
        print(f"{name}: {result.get('error') or json.dumps(result)}", file=sys.stderr, flush=True)

    def measure_steps(self, part: str) -> dict[str, Any]:
        arguments = self.arguments
        settings = json.dumps({"device": arguments.device, "filters": arguments.filters})
        sizes = str(arguments.documents), str(arguments.labels)
        environment = os.environ | ({"TRITON_INTERPRET": "1"} if arguments.device == "cpu" else {})
        command = Command(
            [sys.executable, "-m", "benchmarks.gpu.steps", part, *sizes, settings], environment=environment
        )
        return json.loads(run_command(command).output.splitlines()[-1])

    def train_on_gpu(self, training: Training) -> None:
        measure = partial(measure_training, training, self.arguments.device, process_count=self.arguments.processes)
        self.record_result(f"{training.name} on the GPU", measure)

    def train_on_two_cores(self, training: Training) -> None:
        cores = self._core_pairs.get()
        try:
            self.record_result(f"{training.name} on two cores", partial(measure_training, training, "cpu", cores))
        finally:
            self._core_pairs.put(cores)


def main() -> int:
    arguments = parse_arguments()
    benchmark = Benchmark(arguments)
    with create_temporary_directory() as scratch, benchmark.cpu_executor as cpu_executor:
        corpus = Training("skills", "label", LabelSet(scratch / "skills", ".jsonl"))
        if {"skills", "skills-cpu"} & set(arguments.only):
            corpus.data.directory.mkdir()
            skills.SkillsCorpus.generate_corpus(arguments.documents, arguments.labels).write_files(corpus.data)
        futures = []
        if "skills-cpu" in arguments.only:
            futures.append(cpu_executor.submit(benchmark.train_on_two_cores, corpus))
        for part in ("check", "step"):
            if part in arguments.only:
                benchmark.record_result(part, partial(benchmark.measure_steps, part))
        if "skills" in arguments.only:
            benchmark.train_on_gpu(corpus)
        futures += [cpu_executor.submit(benchmark.train_on_two_cores, training) for training in arguments.trainings]
        for training in arguments.trainings:
            benchmark.train_on_gpu(training)
        for future in futures:
            future.result()
    if arguments.out:
        arguments.out.write_text(json.dumps(benchmark.results, indent=2))
    print(format_results(benchmark.results, [training.name for training in (*arguments.trainings, corpus)]))
    failed_names = [name for name, result in benchmark.results.items() if not result.get("passed", True)]
    print(f"Failed: {'; '.join(failed_names)}." if failed_names else "All passed.")
    return bool(failed_names)


if __name__ == "__main__":
    sys.exit(main())
