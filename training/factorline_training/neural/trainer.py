"""The one training loop. It gives every neural model its schedule, checkpoints, torchrun and OOM recovery."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from factorline.arrays import IntArray
from factorline.errors import TrainingError
from factorline_training.coordination.checkpoints import Checkpoint
from factorline_training.neural import distributed
from factorline_training.neural.device import seed_generators
from factorline_training.neural.models.base import DIVERGENCE_MESSAGE, TrainableModel
from factorline_training.neural.models.factory import choose_implementation, create_model
from factorline_training.specs import ModelSpec, Schedule, TrainingExamples

_NEW_ROW_PASS_COUNT = 3
_OLD_ROWS_PER_NEW_ROW = 2
_NEW_ROW_RATE_SCALE = 0.5
_MIN_BATCH_SIZE = 4


class Trainer:
    """Trains the model of one `ModelSpec`, an epoch at a call, so that the caller can validate between epochs."""

    def __init__(
        self,
        spec: ModelSpec,
        examples: TrainingExamples,
        report_progress: Callable[[float], None],
        report_notice: Callable[[str], None],
    ) -> None:
        self.device, self._uses_fast_path = choose_implementation(spec, examples, report_notice)
        self._initial_spec = spec
        self._examples = examples
        self._report_progress = report_progress
        self._report_notice = report_notice
        self._random = np.random.default_rng(spec.seed)
        self._pass_count = 0
        self._steps_per_batch = 1
        """It doubles whenever a step exceeds the GPU's memory."""

    @cached_property
    def model(self) -> TrainableModel:
        """It is created on first use, because the caller may abandon a training once it knows the device."""
        return create_model(self._initial_spec, self._examples, self._uses_fast_path, self.device)

    def run_epoch(self, epoch_index: int, temperature: float) -> None:
        spec = self.model.spec
        self._run_pass(spec.rows, temperature, epoch_index, spec.schedule.epochs, rate_scale=1.0)

    def learn_new_rows(self, new_rows: IntArray, temperature: float) -> None:
        """Run a few short passes over `new_rows`, mixed with a sample of all rows so that those are not forgotten."""
        for pass_index in range(_NEW_ROW_PASS_COUNT):
            old_rows = self._random.choice(self.model.spec.rows, _OLD_ROWS_PER_NEW_ROW * len(new_rows))
            rows = np.concatenate((new_rows, old_rows))
            self._run_pass(rows, temperature, pass_index, _NEW_ROW_PASS_COUNT, _NEW_ROW_RATE_SCALE)

    def get_state(self) -> Checkpoint:
        tensors = self.model.get_state_tensors()
        arrays = {str(index): tensor.detach().cpu().numpy() for index, tensor in enumerate(tensors)}
        return Checkpoint(arrays, {"random": self._random.bit_generator.state, "pass_count": self._pass_count})

    def restore_state(self, checkpoint: Checkpoint) -> None:
        for index, tensor in enumerate(self.model.get_state_tensors()):
            tensor.detach().copy_(torch.from_numpy(checkpoint.arrays[str(index)]))
        self._random.bit_generator.state = checkpoint.metadata["random"]
        self._pass_count = checkpoint.metadata["pass_count"]

    def _run_pass(
        self, rows: IntArray, temperature: float, pass_index: int, pass_count: int, rate_scale: float
    ) -> None:
        """Train once on each of `rows`, as pass `pass_index` of a schedule of `pass_count` passes."""
        model = self.model
        schedule = model.spec.schedule
        # Ranks agree on the order of the rows, and each has its own dropout. Neither depends on a resumption.
        self._pass_count += 1
        rank_random = np.random.default_rng([model.spec.seed, self._pass_count, distributed.get_rank()])
        seed_generators(int(rank_random.integers(2**32)), model.device)
        step_random = rank_random if distributed.get_rank_count() > 1 else self._random
        batches = model.create_batches(rows, self._random)
        start = pass_index / pass_count
        span = (pass_index + 1) / pass_count - start
        total_loss = torch.zeros((), device=model.device)
        for step_index, batch in enumerate(batches):
            progress = start + span * step_index / len(batches)
            if step_index % model.steps_per_progress_report == 0:
                self._report_progress(progress)
            rate = schedule.rate * rate_scale * compute_rate_factor(schedule, progress, span / len(batches))
            self._train_batch(distributed.shard_rows(batch), step_random, temperature, rate, total_loss)
        if not distributed.sum_over_ranks(total_loss).isfinite():
            raise TrainingError(DIVERGENCE_MESSAGE)

    def _train_batch(
        self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float, total_loss: Tensor
    ) -> None:
        """Add the loss of `rows` to `total_loss`. The batch is split into more steps until they fit the GPU."""
        while True:
            try:
                for step_rows in np.array_split(rows, min(self._steps_per_batch, len(rows))):
                    total_loss += self.model.train_step(step_rows, random, temperature, rate)
                return
            except torch.OutOfMemoryError:
                is_distributed = distributed.get_rank_count() > 1  # All ranks must take the same number of steps.
                if is_distributed or len(rows) < 2 * self._steps_per_batch * _MIN_BATCH_SIZE:
                    raise
            self.model.discard_step()
            self._steps_per_batch *= 2
            batch_size = math.ceil(len(rows) / self._steps_per_batch)
            self._report_notice(f"The GPU ran out of memory, so a batch is now {batch_size:,} rows.")


def compute_rate_factor(schedule: Schedule, progress: float, step_share: float) -> float:
    """Return the multiplier of the learning rate for a step that starts at `progress` and spans `step_share`."""
    factor = 1 - progress if schedule.decays else 1.0
    if schedule.warmup_share:
        return min(factor, (progress + step_share) / schedule.warmup_share)
    return factor
