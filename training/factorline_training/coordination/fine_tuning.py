"""Have the fitting process fine-tune a pretrained encoder."""

from pathlib import Path

import numpy as np

from factorline.artifacts.directory import VersionDirectory
from factorline.settings import Settings
from factorline_training.coordination.client import ProgressCallback, TrainerClient
from factorline_training.coordination.messages import CreateTrainer, RunEpoch, SaveFineTunedEncoder, SetExamples
from factorline_training.specs import FineTuningExamples, GroupSpec, ModelSpec, Schedule

_EPOCH_COUNT = 3
_BATCH_SIZE = 64
_WARMUP_SHARE = 0.06


def create_fine_tuning_spec(source_directory: Path, text_count: int, objective: str, settings: Settings) -> ModelSpec:
    """Return the spec that fine-tunes the Hugging Face model in `source_directory` on `text_count` texts."""
    return ModelSpec(
        query_groups=[GroupSpec("text", "pretrained")],
        pretrained_directory=source_directory,
        dimensions=0,  # The pretrained model fixes them.
        objective=objective,
        rows=np.arange(text_count),
        validation_rows=np.arange(0),
        schedule=Schedule(_EPOCH_COUNT, _BATCH_SIZE, settings.learning_rate, warmup_share=_WARMUP_SHARE),
        seed=settings.seed,
        device=settings.device,
    )


def fine_tune_encoder(
    client: TrainerClient,
    spec: ModelSpec,
    examples: FineTuningExamples,
    version: VersionDirectory,
    requires_gpu: bool,
    report_progress: ProgressCallback,
) -> bool:
    """Fine-tune the encoder of `spec` and write it to `version`.

    Returns:
        False, with nothing written, if `requires_gpu` is set and no GPU passes its check.
    """
    client.submit_request(SetExamples(examples))
    device_type = client.run_request(CreateTrainer(spec, client.checkpoint_directory))
    if requires_gpu and device_type == "cpu":
        return False
    for epoch_index in range(spec.schedule.epochs):
        client.submit_request(RunEpoch(epoch_index))
    client.run_request(SaveFineTunedEncoder(version), report_progress)
    return True
