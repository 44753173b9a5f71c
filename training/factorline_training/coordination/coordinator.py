"""Fit a ranker twice: a validation model without the held-out rows, which tunes the schedule, and the final model."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle

import numpy as np

from factorline_training.coordination.client import PendingResult, TrainerClient
from factorline_training.coordination.messages import (
    CreateTrainer,
    ExportRanker,
    LearnNewRows,
    RunEpoch,
    SetExamples,
    TuneColdBias,
    TuneTemperature,
)
from factorline_training.progress import ProgressReporter
from factorline_training.specs import Examples, ModelSpec, TextExamples, TrainedRanker

RankingExamples = Examples | TextExamples
_OVERFITTING_RATIO = 1.005
"""When the validation loss is this far above its minimum, training skips to its last epoch, of the smallest steps."""


@contextmanager
def coordinate_training(
    client: TrainerClient, refit: bool, progress: ProgressReporter
) -> Iterator["TrainingCoordinator"]:
    """Yield a coordinator that fits the validation model in the process of `client`.

    With `refit`, the final model is fitted from the start: in a second process, or under torchrun after the validation
    model. Otherwise the validation model becomes the final one by a few short passes over the held-out rows.
    """

    def report_new_notice(text: str) -> None:
        """The second process can fall back from the GPU alone, as when its memory holds only one model."""
        if text not in progress.notices:
            client.report_notice(text)

    with ExitStack() as stack:
        clients = [client]
        if refit and not client.is_distributed:
            second_client = stack.enter_context(TrainerClient(client))
            second_client.report_notice = report_new_notice
            clients.append(second_client)
        yield TrainingCoordinator(clients, refit, progress)


class TrainingCoordinator:
    """Call `start_training`, `fit_validation_model` and `get_final_model` in that order.

    The fitting processes keep working between the calls.
    """

    def __init__(self, clients: list[TrainerClient], refit: bool, progress: ProgressReporter) -> None:
        self._clients = clients
        self._refit = refit
        self._progress = progress
        self._cold_bias = 0.0
        self.epochs: list[RunEpoch] = []
        """The epochs that have been started."""
        self.validation_losses: list[float] = []
        """One for each finished epoch."""

    def run_trials(self, specs: Sequence[ModelSpec], examples: RankingExamples) -> Iterator[TrainedRanker]:
        """Before `start_training`, fit alternative `specs` that share a schedule, for the caller to choose among."""
        for client in self._clients:
            client.submit_request(SetExamples(examples, len(self._clients)))
        schedule = specs[0].schedule
        epochs = [RunEpoch(epoch_index, schedule.temperature) for epoch_index in range(schedule.epochs)]
        return self._fit_models(specs, epochs, schedule.temperature)

    def start_training(
        self, validation_spec: ModelSpec, final_spec: ModelSpec, examples: tuple[RankingExamples, RankingExamples]
    ) -> None:
        """Start the first epoch. `examples` are those of `validation_spec` and of `final_spec`."""
        refits_later = self._refit and len(self._clients) == 1
        self._later_examples = examples[1] if refits_later and examples[1] is not examples[0] else None
        self._validation_spec = validation_spec
        self._final_spec = final_spec
        self._temperature = validation_spec.schedule.temperature
        for client, spec, client_examples in zip(self._clients, (validation_spec, final_spec), examples, strict=False):
            client.submit_request(SetExamples(client_examples, len(self._clients)))
            client.submit_request(CreateTrainer(spec, client.checkpoint_directory))
            self._start_epoch_in(client, RunEpoch(0, self._temperature))

    def fit_validation_model(self) -> TrainedRanker:
        """Run the remaining epochs, tuning the temperature after each, and start whatever the final model needs."""
        client = self._clients[0]
        spec = self._validation_spec
        has_validation_rows = len(spec.validation_rows) > 0
        last_index = spec.schedule.epochs - 1
        losses = self.validation_losses
        while True:
            epoch_index = self.epochs[-1].epoch_index
            loss_note = f", validation loss {losses[-1]:.3f}" if losses else ""
            stage = f"Epoch {epoch_index + 1} of {last_index + 1}{loss_note}"
            self._pending_epoch.wait_for_result(self._progress.create_span(0.2, 0.85, stage))
            if has_validation_rows:
                temperature, loss = client.run_request(TuneTemperature(self._temperature))
                if not spec.schedule.steady:
                    self._temperature = temperature
                losses.append(loss)
                self._progress.report_loss(loss)
            if epoch_index == last_index:
                break
            is_overfitting = len(losses) > 2 and losses[-1] > _OVERFITTING_RATIO * min(losses)
            next_epoch = RunEpoch(last_index if is_overfitting else epoch_index + 1, self._temperature)
            for epoch_client in self._clients:
                self._start_epoch_in(epoch_client, next_epoch)

        if has_validation_rows and not np.array_equal(spec.eligible, spec.counts > 0):
            self._cold_bias = client.run_request(TuneColdBias(self._temperature))
        export = ExportRanker(self._temperature, self._cold_bias)
        pending_models = [export_client.submit_request(export) for export_client in self._clients]
        validation_model = pending_models[0].wait_for_result()
        self._pending_final_model = pending_models[-1]
        if self._refit and len(self._clients) == 1:
            if self._later_examples:
                client.submit_request(SetExamples(self._later_examples))
            self._pending_final_model = self._start_fit(client, self._final_spec, self.epochs, self._temperature)
        elif has_validation_rows and not self._refit:
            new_rows = np.setdiff1d(self._final_spec.rows, spec.rows)
            client.submit_request(LearnNewRows(self._final_spec, new_rows, self._temperature))
            self._pending_final_model = client.submit_request(export)
        return validation_model

    def get_final_model(self) -> TrainedRanker:
        return self._pending_final_model.wait_for_result()

    def get_idle_clients(self) -> list[TrainerClient]:
        """Wait for the final model, and return the clients of the fitting processes for further work."""
        self.get_final_model()
        return self._clients

    def fit_more_models(self, specs: Sequence[ModelSpec]) -> Iterator[TrainedRanker]:
        """Fit `specs` to the same examples, with the epochs and temperatures that the validation model chose."""
        return self._fit_models(specs, self.epochs, self._temperature)

    def _start_epoch_in(self, client: TrainerClient, epoch: RunEpoch) -> None:
        pending_epoch = client.submit_request(epoch)
        if client is self._clients[0]:
            self.epochs.append(epoch)
            self._pending_epoch = pending_epoch

    def _fit_models(
        self, specs: Sequence[ModelSpec], epochs: list[RunEpoch], temperature: float
    ) -> Iterator[TrainedRanker]:
        """Yield the models in the order of `specs`. Each process fits one at a time."""
        pending_models: deque[PendingResult[TrainedRanker]] = deque()
        for client, spec in zip(cycle(self._clients), specs):
            if len(pending_models) == len(self._clients):
                yield pending_models.popleft().wait_for_result()
            pending_models.append(self._start_fit(client, spec, epochs, temperature))
        while pending_models:
            yield pending_models.popleft().wait_for_result()

    def _start_fit(
        self, client: TrainerClient, spec: ModelSpec, epochs: list[RunEpoch], temperature: float
    ) -> PendingResult[TrainedRanker]:
        client.submit_request(CreateTrainer(spec, client.checkpoint_directory))
        for epoch in epochs:
            client.submit_request(epoch)
        return client.submit_request(ExportRanker(temperature, self._cold_bias))
