"""Execute the pipeline's requests: in this process, and those that change the model in the other ranks too."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from factorline_training.coordination import messages
from factorline_training.coordination.messages import Notice, ProgressUpdate, Request, ResultT
from factorline_training.neural import distributed
from factorline_training.neural.checkpoint_manager import CheckpointManager
from factorline_training.neural.models.base import TrainableModel
from factorline_training.neural.models.fine_tuning import FineTuningModel
from factorline_training.neural.models.ranker import RankingModel
from factorline_training.neural.models.reranker import RerankerModel
from factorline_training.neural.models.row_model import RowModel
from factorline_training.neural.pretrained.transformer import PretrainedTransformer
from factorline_training.neural.ranker_tuning import tune_cold_bias, tune_temperature
from factorline_training.neural.trainer import Trainer
from factorline_training.specs import ModelSpec, TrainingExamples

OUT_OF_GPU_MEMORY = "Training ran out of GPU memory. Lower dimensions, filters or memory_mb, or set device to cpu."
_THREAD_COUNT = torch.get_num_threads()
ModelT = TypeVar("ModelT", bound=TrainableModel)


class RequestHandler:
    """Holds the examples and the current trainer of one fitting process."""

    _examples: TrainingExamples

    def __init__(self, send_update: Callable[[ProgressUpdate | Notice], None]) -> None:
        self._send_update = send_update
        self._sent_notices: set[str] = set()
        self._trainer: Trainer | None = None
        self._checkpoint_manager: CheckpointManager | None = None

    @property
    def trainer(self) -> Trainer:
        assert self._trainer, "CreateTrainer must come first"
        return self._trainer

    def handle_request(self, request: Request[ResultT]) -> ResultT:
        """In rank 0, or without torchrun: execute `request` in the ranks that need it, or resume from a checkpoint."""
        if isinstance(request, messages.SetExamples | messages.CreateTrainer):
            self._checkpoint_manager = None
        execute = self._checkpoint_manager.handle_request if self._checkpoint_manager else self._execute_in_all_ranks
        result: ResultT = execute(request)
        if isinstance(request, messages.CreateTrainer) and request.checkpoint_directory:
            inputs = (self._examples, request.spec, distributed.get_rank_count())
            self._checkpoint_manager = CheckpointManager(
                self._execute_in_all_ranks, request.checkpoint_directory, inputs, self._report_notice
            )
        return result

    def execute_request(self, request: Request[Any]) -> Any:
        """Execute `request` in this process only."""
        match request:
            case messages.JoinRanks():
                distributed.join_group()
            case messages.SetExamples(examples, process_count):
                self._examples = examples
                torch.set_num_threads(max(1, _THREAD_COUNT // process_count))
            case messages.CreateTrainer(spec):
                return self._create_trainer(spec)
            case messages.RunEpoch(epoch_index, temperature):
                self.trainer.run_epoch(epoch_index, temperature)
            case messages.GetState():
                return self.trainer.get_state()
            case messages.RestoreState(checkpoint):
                self.trainer.restore_state(checkpoint)
            case messages.LearnNewRows(spec, new_rows, temperature):
                self._get_ranker().update_spec(spec)
                self.trainer.learn_new_rows(new_rows, temperature)
            case messages.TuneTemperature(temperature):
                return tune_temperature(self._get_ranker(), temperature)
            case messages.TuneColdBias(temperature):
                return tune_cold_bias(self._get_ranker(), temperature)
            case messages.ExportRanker(temperature, cold_bias):
                return self._get_ranker().export_model(temperature, cold_bias)
            case messages.ValidateRows(loss_to_beat):
                return self._get_model(RowModel).validate_rows(loss_to_beat)
            case messages.GetValidationPredictions():
                return self._get_model(RowModel).get_validation_predictions()
            case messages.ExportRowModel():
                return self._get_model(RowModel).export_model()
            case messages.ExportReranker():
                return self._get_model(RerankerModel).export_model()
            case messages.SaveFineTunedEncoder(version):
                self._get_model(FineTuningModel).transformer.save_encoder(version)
            case messages.ConvertEncoder(source_directory, version):
                PretrainedTransformer(source_directory).save_encoder(version)
            case _:
                raise TypeError(f"The fitting process cannot execute a {type(request).__name__}.")
        return None

    def _execute_in_all_ranks(self, request: Request[Any]) -> Any:
        if request.is_broadcast:
            distributed.broadcast_message(request)
        return self.execute_request(request)

    def _create_trainer(self, spec: ModelSpec) -> str:
        self._trainer = None  # The last model's memory is freed before the next one allocates.
        self._trainer = Trainer(spec, self._examples, self._report_progress, self._report_notice)
        return self._trainer.device.type

    def _get_model(self, model_class: type[ModelT]) -> ModelT:
        model = self.trainer.model
        assert isinstance(model, model_class)
        return model

    def _get_ranker(self) -> RankingModel:
        return self._get_model(RankingModel)  # type: ignore[type-abstract]

    def _report_progress(self, fraction: float) -> None:
        self._send_update(ProgressUpdate(fraction))

    def _report_notice(self, text: str) -> None:
        """A training fits several models, each of which would repeat a notice about the device."""
        if text not in self._sent_notices:
            self._sent_notices.add(text)
            self._send_update(Notice(text))
