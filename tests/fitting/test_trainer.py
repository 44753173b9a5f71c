"""What the one training loop gives every neural model: checkpoints, and recovery from a GPU that is too small."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from factorline.settings import Settings
from factorline_training.coordination.early_stopping import fit_with_early_stopping
from factorline_training.coordination.fine_tuning import create_fine_tuning_spec
from factorline_training.coordination.messages import CreateTrainer, GetState, RunEpoch, SetExamples, TuneTemperature
from factorline_training.neural.trainer import Trainer
from factorline_training.specs import FineTuningExamples
from fitting.cases import InProcessClient, create_planted_cnn, create_row_model, create_weighted_labeller, train_model


@pytest.fixture(params=["cnn ranker", "embedding ranker", "row model", "fine-tuning"])
def model_case(request):
    """A spec of 3 epochs or more, whose batches have 16 rows, and its examples."""
    if request.param == "fine-tuning":
        spec = create_fine_tuning_spec(request.getfixturevalue("encoder_directory"), 48, "logistic", Settings())
        examples = FineTuningExamples(["red green", "blue"] * 24, np.arange(48.0) % 2)
    elif request.param == "row model":
        spec, examples = create_row_model("weighted", "softmax")
    else:
        spec, examples = create_planted_cnn() if request.param == "cnn ranker" else create_weighted_labeller()
    schedule = replace(spec.schedule, epochs=4, batch_size=16)
    return replace(spec, rows=np.arange(48), schedule=schedule, device="cpu"), examples


@pytest.fixture(autouse=True)
def save_after_every_epoch(monkeypatch):
    monkeypatch.setenv("FACTORLINE_CHECKPOINT_SECONDS", "0")


def run_epochs(checkpoint_directory, spec, examples, epoch_count, later_temperature=1.0):
    """Send the requests of a pipeline, and return the client, the validation losses and the final state."""
    client = InProcessClient(checkpoint_directory)
    client.submit_request(SetExamples(examples))
    client.submit_request(CreateTrainer(spec, checkpoint_directory))
    losses = []
    for epoch_index in range(epoch_count):
        client.submit_request(RunEpoch(epoch_index, later_temperature if epoch_index else 1.0))
        if spec.candidate_groups:
            losses.append(tuple(client.run_request(TuneTemperature(1.0))))
    return client, {"losses": losses, "state": client.run_request(GetState()).arrays}


def test_resumed_run_skips_finished_epochs_and_ends_with_the_same_state(model_case, tmp_path):
    run_epochs(tmp_path, *model_case, epoch_count=2)
    client, actual = run_epochs(tmp_path, *model_case, epoch_count=4)
    assert client.notices == ["Resumed from a checkpoint after epoch 2."]
    assert min(client.progress_fractions) == 2 / 4
    np.testing.assert_equal(actual, run_epochs(None, *model_case, epoch_count=4)[1])


def test_early_stopping_resumes_with_the_same_predictions(tmp_path):
    spec, examples = create_row_model("dot", "softmax", has_cnn=False)
    final_spec = replace(spec, rows=np.arange(60), validation_rows=np.arange(0))

    def interrupt_after_third_epoch(loss):
        losses.append(loss)
        if len(losses) == 3:
            raise InterruptedError

    losses = []
    with pytest.raises(InterruptedError):
        fit_with_early_stopping(
            InProcessClient(tmp_path), spec, final_spec, examples, print, interrupt_after_third_epoch
        )
    client = InProcessClient(tmp_path)
    actual = fit_with_early_stopping(client, spec, final_spec, examples, print, print)
    expected = fit_with_early_stopping(InProcessClient(), spec, final_spec, examples, print, print)
    assert client.notices == ["Resumed from a checkpoint after epoch 3."]
    assert actual.validation_losses == expected.validation_losses
    np.testing.assert_array_equal(actual.validation_predictions, expected.validation_predictions)
    np.testing.assert_array_equal(actual.model.table, expected.model.table)
    true_probabilities = actual.validation_predictions[np.arange(12), spec.validation_rows % 3]
    assert -np.log(true_probabilities).mean() == pytest.approx(actual.validation_losses[actual.epoch_count - 1])


@pytest.mark.parametrize("change", ["data", "settings", "requests", "damage"])
def test_mismatched_checkpoint_is_not_used(tmp_path, change):
    run_epochs(tmp_path, *create_planted_cnn(), epoch_count=2)
    spec, examples = create_planted_cnn(negatives="empirical" if change == "settings" else "uniform")
    examples.sequences.tokens[1] += change == "data"
    if change == "damage":
        (path,) = tmp_path.iterdir()
        path.write_bytes(path.read_bytes()[:-10])
    temperature = 2.0 if change == "requests" else 1.0
    client, actual = run_epochs(tmp_path, spec, examples, 3, temperature)
    assert not client.notices
    np.testing.assert_equal(actual, run_epochs(None, spec, examples, 3, temperature)[1])


def test_short_training_writes_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("FACTORLINE_CHECKPOINT_SECONDS", "1e9")
    run_epochs(tmp_path, *create_planted_cnn(), epoch_count=2)
    assert not list(tmp_path.iterdir())


def limit_gpu_memory(model, max_row_count, monkeypatch):
    """Make a step of more than `max_row_count` rows fail in its backward pass, after it has left gradients."""
    train_step = type(model).train_step

    def run_limited_step(rows, *arguments):
        if len(rows) <= max_row_count:
            return train_step(model, rows, *arguments)
        with pytest.MonkeyPatch.context() as patch:
            for name in ("backward", "grad"):
                patch.setattr(torch.autograd, name, fail_after_call(getattr(torch.autograd, name)))
            return train_step(model, rows, *arguments)

    monkeypatch.setattr(model, "train_step", run_limited_step)


def fail_after_call(function):
    def call_and_fail(*arguments, **options):
        function(*arguments, **options)
        raise torch.OutOfMemoryError

    return call_and_fail


def test_batch_is_halved_until_it_fits_the_gpu(model_case, monkeypatch):
    notices = []
    trainer = Trainer(*model_case, print, notices.append)
    initial_state = [tensor.clone() for tensor in trainer.model.get_state_tensors()]
    limit_gpu_memory(trainer.model, 9, monkeypatch)
    trainer.run_epoch(0, 1.0)
    assert notices == ["The GPU ran out of memory, so a batch is now 8 rows."]
    assert not all(map(torch.equal, trainer.model.get_state_tensors(), initial_state))
    limit_gpu_memory(trainer.model, 1, monkeypatch)
    with pytest.raises(torch.OutOfMemoryError):
        trainer.run_epoch(1, 1.0)


def test_failed_step_leaves_no_gradient_in_a_row_model(monkeypatch):
    spec, examples = create_row_model("weighted", "softmax", has_cnn=False)
    trainer = Trainer(spec, examples, print, print)
    limit_gpu_memory(trainer.model, 9, monkeypatch)
    for epoch_index in range(spec.schedule.epochs):
        trainer.run_epoch(epoch_index, 1.0)
    expected = train_model(replace(spec, schedule=replace(spec.schedule, batch_size=8)), examples)
    assert trainer.model.validate_rows(math.inf) == expected.model.validate_rows(math.inf)
    np.testing.assert_equal(trainer.get_state().arrays, expected.get_state().arrays)


def test_cnn_ranker_learns_with_halved_batches(monkeypatch):
    spec, examples = create_planted_cnn()
    trainer = Trainer(spec, examples, print, print)
    limit_gpu_memory(trainer.model, 9, monkeypatch)
    for epoch_index in range(spec.schedule.epochs):
        trainer.run_epoch(epoch_index, 1.0)
    with torch.no_grad():
        scores = trainer.model.score_validation_rows(spec.validation_rows, trainer.model.is_warm)
    assert ((scores.dot_products + scores.biases).argmax(dim=1).numpy() == spec.validation_rows % 6).mean() > 0.95
