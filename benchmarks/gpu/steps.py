"""The measurements that need torch. Each runs in a process of its own, and prints its results as JSON."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.eager import EagerBaseline
from benchmarks.gpu.skills import WORD_COUNT, SkillsCorpus
from factorline.settings import Settings
from factorline_training.features.words.spec import WORD_DIMENSIONS, CnnSpec
from factorline_training.neural.cnn.check import measure_fused_errors
from factorline_training.neural.device import CPU, MAX_STEP_ERROR, compute_step_error, find_gpu, get_score_precision
from factorline_training.neural.models.factory import create_model, remove_dropout, run_trial_step
from factorline_training.neural.trainer import Trainer
from factorline_training.specs import ModelSpec, TextExamples
from factorline_training.tasks.label.cnn_spec import create_cnn_spec

DIMENSIONS = 200
MAX_ERRORS = {
    "peaks": 1e-4,
    "word_gradient": 2e-2,
    "filter_gradient": 2e-2,
    "plain_step": MAX_STEP_ERROR,
    "fused_step": MAX_STEP_ERROR,
}


def create_spec(corpus: SkillsCorpus, settings: Settings) -> tuple[ModelSpec, TextExamples]:
    random = np.random.default_rng(0)
    document_count, label_count = corpus.truth.shape
    words = 0.5 * random.standard_normal((1 + WORD_COUNT, WORD_DIMENSIONS), dtype=np.float32)
    words[0] = 0
    label_vectors = 0.5 * random.standard_normal((label_count, DIMENSIONS), dtype=np.float32)
    examples = TextExamples(corpus.texts, corpus.truth)
    rows = np.arange(document_count)
    cnn = CnnSpec(words, settings.filters)
    spec = create_cnn_spec(examples, cnn, label_vectors, np.ones(label_count, dtype=bool), rows, rows[:256], settings)
    return replace(spec, objective="binary"), examples


def check_kernels(document_count: int, label_count: int, settings: Settings) -> dict[str, Any]:
    """Compare the kernels with float64 and, on a GPU, the CNN's plain and fused steps with the CPU's."""
    gpu = find_gpu(settings.device)
    lengths = [0, 1, 63, 64, 65, *([5000, *range(20, 400, 7)] if gpu else [])]
    precision = get_score_precision(gpu) if gpu else torch.float32
    errors = measure_fused_errors(lengths, WORD_DIMENSIONS, settings.filters, precision, settings.device)
    if gpu:
        corpus = SkillsCorpus.generate_corpus(min(document_count, 4096), label_count)
        spec, examples = create_spec(corpus, settings)
        run_step = partial(run_trial_step, remove_dropout(spec), examples)
        expected = run_step(False, CPU)
        errors["plain_step"] = compute_step_error(run_step(False, gpu), expected)
        errors["fused_step"] = compute_step_error(run_step(True, gpu), expected)
    passed = all(error < MAX_ERRORS[name] for name, error in errors.items())
    return {"errors": errors, "passed": passed, "device": torch.cuda.get_device_name() if gpu else "cpu"}


def measure_steps(document_count: int, label_count: int, settings: Settings) -> dict[str, Any]:
    """Return documents per second in an epoch of `train`. The first epoch, which compiles and captures, is omitted."""
    gpu = find_gpu(settings.device)
    device = gpu or CPU
    corpus = SkillsCorpus.generate_corpus(document_count, label_count)
    spec, examples = create_spec(corpus, settings)
    eager = EagerBaseline(corpus, settings.filters, DIMENSIONS, int(spec.schedule.batch_size), device)
    rates = {"eager": document_count / time_epoch(eager.run_epoch)}
    del eager
    host_waits = {}
    cases = [("plain", "binary"), ("fused", "binary"), ("fused", "softmax")] if gpu else [("plain", "binary")]
    for path, objective in cases:
        trainer = Trainer(replace(spec, device="cpu"), examples, lambda fraction: None, lambda notice: None)
        trainer.model = create_model(replace(spec, objective=objective), examples, path == "fused", device)
        run_epoch = partial(trainer.run_epoch, 0, 1.0)
        rates[f"{path} {objective}"] = document_count / time_epoch(run_epoch)
        if path == "fused":
            host_waits[objective] = count_host_waits(run_epoch)
    return {"documents_per_second": rates, "host_waits_per_epoch": host_waits}


def time_epoch(run_epoch: Callable[[], None]) -> float:
    """Return the duration in seconds of the second of two epochs."""
    end_times = []
    for _ in range(2):
        run_epoch()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        end_times.append(time.perf_counter())
    return end_times[1] - end_times[0]


def count_host_waits(run_epoch: Callable[[], None]) -> int:
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        run_epoch()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


if __name__ == "__main__":
    part, documents, labels, settings_json = sys.argv[1:]
    measure = check_kernels if part == "check" else measure_steps
    print(json.dumps(measure(int(documents), int(labels), Settings.model_validate_json(settings_json))))
