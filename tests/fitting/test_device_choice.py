"""Which device and path a training takes, with a stand-in for a GPU that works, computes wrongly, or fails."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import TrainingError
from factorline.settings import Settings
from factorline_training.coordination.fine_tuning import create_fine_tuning_spec, fine_tune_encoder
from factorline_training.coordination.messages import CreateTrainer, ExportRanker, RunEpoch, SetExamples
from factorline_training.neural import device
from factorline_training.neural.device import CPU, MIN_GPU_SECONDS, choose_device
from factorline_training.neural.models.embedding_ranker import EmbeddingRanker
from factorline_training.neural.models.factory import estimate_training_seconds
from factorline_training.neural.models.resident_ranker import ResidentRanker
from factorline_training.neural.pretrained.transformer import PretrainedTransformer
from factorline_training.neural.trainer import Trainer
from factorline_training.specs import FineTuningExamples
from fitting.cases import InProcessClient, create_labeller, create_weighted_labeller, train_model

GPU = torch.device("meta")
"""Real steps fail on it, as it holds no values."""
EXPECTED = [torch.tensor([30.0, 40.0]), torch.tensor([1.0, 0.0]), torch.zeros(0)]


@pytest.fixture(autouse=True)
def stand_in_gpu(monkeypatch):
    monkeypatch.setattr(device, "find_gpu", lambda device_name: None if device_name == "cpu" else GPU)


def run_correct_step(step_device):
    return [values * (1.02 if step_device == GPU else 1) for values in EXPECTED]


def run_step_with_wrong_small_tensor(step_device):
    return [EXPECTED[0], EXPECTED[1] * (step_device == CPU), EXPECTED[2]]


def run_step_with_nan(step_device):
    return [EXPECTED[0], EXPECTED[1] * (math.nan if step_device == GPU else 1), EXPECTED[2]]


def run_crashing_step(step_device):
    if step_device == GPU:
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for the error online.")
    return EXPECTED


FAILURES = [
    (run_step_with_wrong_small_tensor, "differs from the CPU's by 0.67"),
    (run_step_with_nan, "differs from the CPU's by nan"),
    (run_crashing_step, "RuntimeError: CUDA error: no kernel image is available."),
]


@pytest.mark.parametrize(("run_step", "cause"), FAILURES)
def test_auto_falls_back_to_cpu_and_names_the_cause(run_step, cause):
    notices = []
    assert choose_device("auto", 1e9, run_step, notices.append, {"the kernels": run_step}) == (CPU, False)
    (notice,) = notices
    assert notice.startswith("Training on the CPU")
    assert cause in notice


@pytest.mark.parametrize(("run_step", "cause"), FAILURES)
def test_cuda_stops_and_names_the_cause(run_step, cause):
    with pytest.raises(TrainingError, match=cause):
        choose_device("cuda", 0, run_step, pytest.fail)


@pytest.mark.parametrize("device_name", ["auto", "cuda"])
def test_fast_path_is_used_only_if_its_check_passes(device_name):
    assert choose_device(device_name, 1e9, run_correct_step, pytest.fail, {"a": run_correct_step}) == (GPU, True)
    notices = []
    fast_steps = {"the kernels": run_crashing_step}
    assert choose_device(device_name, 1e9, run_correct_step, notices.append, fast_steps) == (GPU, False)
    (notice,) = notices
    assert "without the kernels" in notice


def test_small_job_uses_gpu_only_if_requested():
    assert choose_device("auto", 0.9 * MIN_GPU_SECONDS, pytest.fail, pytest.fail) == (CPU, False)
    assert choose_device("cuda", 0.9 * MIN_GPU_SECONDS, run_correct_step, pytest.fail) == (GPU, False)
    assert choose_device("cpu", 1e9, pytest.fail, pytest.fail) == (CPU, False)


def test_estimate_separates_small_and_large_trainings(ranker_case):
    spec, examples = ranker_case
    long_spec = replace(spec, schedule=replace(spec.schedule, epochs=1_000_000))
    assert estimate_training_seconds(spec, examples) < MIN_GPU_SECONDS < estimate_training_seconds(long_spec, examples)


def test_working_device_gets_resident_ranker(embedding_ranker_case, monkeypatch):
    monkeypatch.setattr(device, "find_gpu", lambda device_name: CPU)
    spec, examples = embedding_ranker_case
    assert isinstance(Trainer(replace(spec, device="cuda"), examples, print, pytest.fail).model, ResidentRanker)


def test_ranker_with_dense_weights_takes_the_plain_path(monkeypatch):
    monkeypatch.setattr(device, "find_gpu", lambda device_name: CPU)
    spec, examples = create_weighted_labeller()
    assert type(Trainer(replace(spec, device="cuda"), examples, print, pytest.fail).model) is EmbeddingRanker


def test_training_after_failed_check_equals_cpu_training(monkeypatch):
    monkeypatch.setattr(device, "MIN_GPU_SECONDS", 0)
    spec, examples = create_labeller(40)
    client = InProcessClient()
    client.submit_request(SetExamples(examples))
    rankers = []
    for device_name in ("auto", "auto", "cpu"):
        client.submit_request(CreateTrainer(replace(spec, device=device_name)))
        client.submit_request(RunEpoch(0, 6.0))
        rankers.append(client.run_request(ExportRanker(6.0, 0.0)))
    (notice,) = client.notices
    assert notice.startswith("Training on the CPU")
    assert rankers[0].device == "cpu"
    np.testing.assert_array_equal(rankers[0].vectors, rankers[2].vectors)


def test_encoder_stays_frozen_after_failed_check(encoder_directory, tmp_path):
    examples = FineTuningExamples(["red green", "blue"], csr_array(np.eye(2, dtype=np.float32)))
    spec = create_fine_tuning_spec(encoder_directory, 2, "softmax", Settings())
    client = InProcessClient()
    assert not fine_tune_encoder(client, spec, examples, VersionDirectory(tmp_path), True, print)
    assert client.notices[0].startswith("Training on the CPU")
    assert not list(tmp_path.iterdir())


def test_encoder_is_fine_tuned_after_passed_check(encoder_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(device, "find_gpu", lambda device_name: CPU)
    saved_transformers = []
    monkeypatch.setattr(PretrainedTransformer, "save_encoder", lambda self, version: saved_transformers.append(self))
    examples = FineTuningExamples(["red green", "blue"] * 40, np.arange(80.0) % 2)
    spec = create_fine_tuning_spec(encoder_directory, 80, "logistic", Settings())
    client = InProcessClient()
    assert fine_tune_encoder(client, spec, examples, VersionDirectory(tmp_path), False, print)
    assert not client.notices
    initial_weights = PretrainedTransformer(encoder_directory).parameters()
    assert not all(map(torch.equal, saved_transformers[0].parameters(), initial_weights))


@pytest.mark.parametrize("has_working_gpu", [True, False])
def test_row_model_is_checked_and_trained(row_model_case, has_working_gpu, monkeypatch):
    monkeypatch.setattr(device, "MIN_GPU_SECONDS", 0)
    gpu = CPU if has_working_gpu else GPU
    monkeypatch.setattr(device, "find_gpu", lambda device_name: None if device_name == "cpu" else gpu)
    spec, examples = row_model_case
    notices = []
    trainer = train_model(replace(spec, device="auto"), examples, notices.append)
    assert bool(notices) != has_working_gpu
    assert torch.equal(trainer.model.table.weight, train_model(spec, examples).model.table.weight)
