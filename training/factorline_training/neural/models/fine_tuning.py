"""Fine-tune the pretrained encoder under a head that is then discarded. The task fits its own model on the result."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from factorline.arrays import FloatArray, IntArray
from factorline.encoders.pretrained.chunking import Chunk, pad_chunks
from factorline_training.neural import distributed
from factorline_training.neural.device import CPU, get_score_precision, use_precision
from factorline_training.neural.models.base import TrainableModel
from factorline_training.neural.objectives import ROW_OBJECTIVES, TargetPairs, compute_softmax_loss
from factorline_training.neural.optimizers import AccumulatingAdam
from factorline_training.neural.parameters import multiply_sparse, to_device
from factorline_training.neural.pretrained.transformer import PretrainedTransformer
from factorline_training.sparse import get_row_indices
from factorline_training.specs import FineTuningExamples, ModelSpec

_ENCODER_RATE = 1.5e-4
_HEAD_RATE = 2e-3
_WEIGHT_DECAY = 0.01
_MAX_GRADIENT_NORM = 1.0
_BATCHES_PER_POOL = 20
"""The texts of so many batches are sorted by length together, which leaves little padding."""
_MAX_TOKEN_COUNTS = {"cpu": 2048, "cuda": 16_384}
"""A larger batch is split into micro-batches, whose gradients add up. A whole batch of long texts takes gigabytes."""
_TRIAL_TEXT_COUNT = 8


class RankingHead(torch.nn.Module):
    """Each candidate starts at the mean of its texts' `vectors`, so that the first gradients are already useful."""

    def __init__(self, vectors: Tensor, targets: csr_array) -> None:
        super().__init__()
        self._targets = targets
        counts = to_device(np.bincount(targets.indices, minlength=targets.shape[1]), vectors.device)
        centered = normalize(vectors) - normalize(vectors).mean(dim=0)
        self.vectors = torch.nn.Parameter(normalize(multiply_sparse(targets.T.tocsr().astype(np.float32), centered)))
        self.biases = torch.nn.Parameter(0.5 * torch.log(counts + 0.01))
        self._temperature = min(max(2.2 * math.log(len(counts)), 8), 18)

    def forward(self, vectors: Tensor, rows: IntArray) -> Tensor:
        """Return the summed loss of `rows`, whose embeddings are `vectors`."""
        targets = self._targets[rows]
        scores = self._temperature * normalize(vectors) @ normalize(self.vectors, eps=1e-3).T + self.biases
        pairs = TargetPairs(
            queries=to_device(get_row_indices(targets).astype(np.int64), vectors.device),
            candidates=to_device(targets.indices.astype(np.int64), vectors.device),
            weights=scores.new_ones(targets.nnz),
            log_odds=scores.new_zeros(targets.nnz),
        )
        return compute_softmax_loss(scores, pairs)


class RowHead(torch.nn.Module):
    """A linear layer that predicts one number for each text."""

    def __init__(self, dimensions: int, targets: FloatArray, objective: str, device: torch.device) -> None:
        super().__init__()
        if objective == "squared":
            targets = (targets - targets.mean()) / (targets.std() or 1)
        self._targets = targets.astype(np.float32)
        self._objective = ROW_OBJECTIVES[objective]
        self.layer = torch.nn.Linear(dimensions, 1, device=device)

    def forward(self, vectors: Tensor, rows: IntArray) -> Tensor:
        """Return the summed loss of `rows`, whose embeddings are `vectors`."""
        scores = self.layer(4 * normalize(vectors))[:, 0]
        return self._objective.compute_loss(scores, to_device(self._targets[rows], vectors.device))


class FineTuningModel(TrainableModel):
    """The pretrained transformer and a head, trained by AdamW."""

    steps_per_progress_report: ClassVar[int] = 1

    def __init__(self, spec: ModelSpec, examples: FineTuningExamples, device: torch.device) -> None:
        super().__init__(spec, device)
        self.transformer = load_transformer(spec).to(device)
        if device.type == "cpu":  # There the fused attention's gradient, in bfloat16, takes longer than all else.
            self.transformer.body.set_attn_implementation("eager")
        self._max_token_count = _MAX_TOKEN_COUNTS["cpu" if device.type == "cpu" else "cuda"]
        self._text_chunks = self.transformer.chunker.split_texts(examples.texts)
        self._sampled_chunks: list[Chunk] = []
        """For each text, the chunk that stands for it in the current epoch."""
        dimensions = self.transformer.config.dimensions
        self._head: torch.nn.Module
        if isinstance(examples.targets, csr_array):
            self._head = RankingHead(self._encode_all_texts(dimensions), examples.targets)
        else:
            self._head = RowHead(dimensions, examples.targets, spec.objective, device)

        self.transformer.train()
        self.transformer.body.get_input_embeddings().requires_grad_(False)  # Most of the weights, and the least gain.
        encoder_weights = [weight for weight in self.transformer.parameters() if weight.requires_grad]
        self._encoder_optimizer = AccumulatingAdam(encoder_weights, _WEIGHT_DECAY)
        self._head_optimizer = AccumulatingAdam(self._head.parameters(), _WEIGHT_DECAY)

    def create_batches(self, rows: IntArray, random: np.random.Generator) -> list[IntArray]:
        """A long text is represented by one chunk other than its short last one, sampled anew for each epoch."""
        self._sampled_chunks = [chunks[random.integers(max(len(chunks) - 1, 1))] for chunks in self._text_chunks]
        lengths = np.array([len(chunk) for chunk in self._sampled_chunks])
        return batch_by_length(rows, lengths, int(self.spec.schedule.batch_size), random)

    def train_step(self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float) -> Tensor:
        batch_size = len(rows) * distributed.get_rank_count()
        total_loss = torch.zeros((), device=self.device)
        for micro_batch in self._split_batch(rows):
            loss = self._head(self._encode_rows(micro_batch), micro_batch) / batch_size
            loss.backward()
            total_loss += loss.detach()
        self._encoder_optimizer.apply_gradients(_ENCODER_RATE * rate, _MAX_GRADIENT_NORM)
        self._head_optimizer.apply_gradients(_HEAD_RATE * rate)
        return total_loss

    def discard_step(self) -> None:
        self._encoder_optimizer.discard_gradients()
        self._head_optimizer.discard_gradients()

    def get_state_tensors(self) -> list[Tensor]:
        return [*self._encoder_optimizer.get_state_tensors(), *self._head_optimizer.get_state_tensors()]

    def get_checked_tensors(self) -> list[Tensor]:
        return [*self._encoder_optimizer.means, *self._head_optimizer.means]

    def _split_batch(self, rows: IntArray) -> list[IntArray]:
        max_length = max(len(self._sampled_chunks[row]) for row in rows.tolist())
        return split_by_token_count(rows, max_length, self._max_token_count)

    def _encode_rows(self, rows: IntArray) -> Tensor:
        chunks = [self._sampled_chunks[row] for row in rows.tolist()]
        return encode_chunks(self.transformer, self.device, self.precision, chunks)

    @torch.no_grad()
    def _encode_all_texts(self, dimensions: int) -> Tensor:
        vectors = torch.zeros(len(self._text_chunks), dimensions, device=self.device)
        for batch in self.create_batches(self.spec.rows, np.random.default_rng(self.spec.seed)):
            for micro_batch in self._split_batch(batch):
                vectors[self._to_device(micro_batch)] = self._encode_rows(micro_batch)
        return vectors


def load_transformer(spec: ModelSpec) -> PretrainedTransformer:
    assert spec.pretrained_directory
    return PretrainedTransformer(spec.pretrained_directory)


def batch_by_length(rows: IntArray, lengths: IntArray, batch_size: int, random: np.random.Generator) -> list[IntArray]:
    """Return `rows` in shuffled batches of similar length. `lengths` is indexed by row."""
    order = rows[random.permutation(len(rows))]
    pool_indices = np.arange(len(order)) // (_BATCHES_PER_POOL * batch_size)
    order = order[np.lexsort((lengths[order], pool_indices))]
    return [order[start : start + batch_size] for start in random.permutation(np.arange(0, len(order), batch_size))]


def split_by_token_count(rows: IntArray, max_length: int, max_token_count: int) -> list[IntArray]:
    """Return `rows` in micro-batches that hold at most `max_token_count` tokens when padded to `max_length`."""
    return np.array_split(rows, math.ceil(len(rows) / (max_token_count // max_length)))


def encode_chunks(
    transformer: PretrainedTransformer, device: torch.device, precision: torch.dtype, chunks: Sequence[Chunk]
) -> Tensor:
    """Return one vector for each of `chunks`."""
    inputs = {name: to_device(array, device) for name, array in pad_chunks(chunks, max(map(len, chunks))).items()}
    with use_precision(device, precision):
        states = transformer(**inputs).float()
    return states[:, 0] if transformer.config.pools_first_token else (states * inputs["mask"][:, :, None]).sum(dim=1)


def run_encoder_trial_step(spec: ModelSpec, examples: FineTuningExamples, device: torch.device) -> list[Tensor]:
    """Return the vectors of a few texts and the gradient of a fixed function of them, without dropout.

    A whole `FineTuningModel` is too slow for the device check, because its head starts from the vectors of all texts.
    """
    transformer = load_transformer(spec).to(device).eval()
    chunks = [text_chunks[0] for text_chunks in transformer.chunker.split_texts(examples.texts[:_TRIAL_TEXT_COUNT])]
    precision = torch.float32 if device == CPU else get_score_precision(device)
    vectors = normalize(encode_chunks(transformer, device, precision, chunks))
    (vectors.flatten() @ torch.arange(vectors.numel(), device=device).sin()).backward()  # type: ignore[no-untyped-call]
    gradient = torch.cat([weight.grad.flatten() for weight in transformer.parameters() if weight.grad is not None])
    return [vectors.detach(), gradient]
