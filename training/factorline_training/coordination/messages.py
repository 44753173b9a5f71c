"""The messages between a `TrainerClient` and the fitting process. They cross a private pipe and are never stored.

The process answers each `Request`, in order, with one `Result` or `Failure`, and may send `ProgressUpdate` and `Notice`
messages meanwhile. Array types are imported only for type checking, so that importing this module stays instant.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from pathlib import Path

    from factorline.arrays import FloatArray, IntArray  # noqa: F401  Ruff does not read the quoted result types.
    from factorline.artifacts.directory import VersionDirectory
    from factorline.errors import FactorlineError
    from factorline.scoring.reranker_network import RerankerNetwork  # noqa: F401
    from factorline_training.coordination.checkpoints import Checkpoint
    from factorline_training.specs import ModelSpec, TrainedRanker, TrainedRowModel, TrainingExamples  # noqa: F401

ResultT = TypeVar("ResultT")


class Request(Generic[ResultT]):
    """A call to the fitting process, whose result has the type `ResultT`."""

    is_broadcast: ClassVar[bool] = False
    """Whether it changes the model, so that every rank of torchrun must execute it."""
    is_recorded: ClassVar[bool] = False
    """Whether a checkpoint records it, so that a resumed training can skip it. Its fields and result must be JSON."""


class ForkProcess(Request[None]):
    """Fork a second fitting process, which answers on the spare socket. It must be the first request."""


class JoinRanks(Request[None]):
    """Wait for the other ranks of torchrun."""


@dataclass(frozen=True)
class SetExamples(Request[None]):
    """Replace the examples of later trainers."""

    is_broadcast = True
    examples: TrainingExamples
    process_count: int = 1
    """The number of fitting processes that will share the cores."""


@dataclass(frozen=True)
class CreateTrainer(Request[str]):
    """Replace the trainer with one of a new model. The result is the type of its device."""

    is_broadcast = True
    spec: ModelSpec
    checkpoint_directory: Path | None = None


@dataclass(frozen=True)
class RunEpoch(Request[None]):
    is_broadcast = True
    is_recorded = True
    epoch_index: int
    """The position in the schedule, which sets the learning rate."""
    temperature: float = 1.0


@dataclass(frozen=True)
class LearnNewRows(Request[None]):
    """Continue training on `new_rows` for a few short passes. `spec` is the current one with those rows included."""

    is_broadcast = True
    spec: ModelSpec
    new_rows: IntArray
    temperature: float


@dataclass(frozen=True)
class TuneTemperature(Request[tuple[float, float]]):
    """For a ranker: the result is a better temperature than `temperature`, and the validation loss there."""

    is_recorded = True
    temperature: float


@dataclass(frozen=True)
class TuneColdBias(Request[float]):
    """For a ranker: the result is the bias of candidates without examples, relative to the rarest with examples."""

    temperature: float


@dataclass(frozen=True)
class ExportRanker(Request["TrainedRanker"]):
    temperature: float
    cold_bias: float


@dataclass(frozen=True)
class ValidateRows(Request[float]):
    """For a row model: the result is the mean validation loss. Below `loss_to_beat`, the predictions are retained."""

    is_recorded = True
    loss_to_beat: float


class GetValidationPredictions(Request["FloatArray"]):
    """For a row model: the result is the predictions that `ValidateRows` last retained."""


class ExportRowModel(Request["TrainedRowModel"]):
    """For a row model: the result is its parameters."""


class ExportReranker(Request["RerankerNetwork"]):
    """For a second stage: the result is its network."""


@dataclass(frozen=True)
class SaveFineTunedEncoder(Request[None]):
    version: VersionDirectory


@dataclass(frozen=True)
class ConvertEncoder(Request[None]):
    """Export the Hugging Face model in `source_directory` to `version`. It needs no trainer."""

    source_directory: Path
    version: VersionDirectory


class GetState(Request["Checkpoint"]):
    """The result is everything that training has changed."""


@dataclass(frozen=True)
class RestoreState(Request[None]):
    is_broadcast = True
    checkpoint: Checkpoint


@dataclass(frozen=True)
class Result:
    value: Any


@dataclass(frozen=True)
class Failure:
    """The last message of a process that cannot continue."""

    error: FactorlineError


@dataclass(frozen=True)
class ProgressUpdate:
    fraction: float
    """The completed share of the trainer's schedule."""


@dataclass(frozen=True)
class Notice:
    """A sentence for the user and the report."""

    text: str


Response = Result | Failure | ProgressUpdate | Notice
