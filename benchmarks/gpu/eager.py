"""The baseline: the same network as one would first write it, in eager PyTorch and bfloat16, with sampled negatives."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.gpu.skills import LABELS_PER_DOCUMENT, MAX_WORDS, WORD_COUNT, SkillsCorpus
from factorline_training.features.words.spec import WORD_DIMENSIONS, CnnSpec


class EagerBaseline:
    """Its data is padded and on the device beforehand, so it pays nothing for loading."""

    def __init__(
        self, corpus: SkillsCorpus, filter_count: int, dimensions: int, batch_size: int, device: torch.device
    ) -> None:
        texts = corpus.texts
        truth = corpus.truth
        token_indices = np.minimum(texts.indptr[:-1, None] + 1 + np.arange(MAX_WORDS), texts.indptr[1:, None] - 1)
        label_indices = truth.indptr[:-1, None] + np.arange(LABELS_PER_DOCUMENT) % np.diff(truth.indptr)[:, None]
        self._tokens = torch.from_numpy(texts.tokens[token_indices]).to(device)
        self._true_labels = torch.from_numpy(truth.indices[label_indices]).to(device)
        head = nn.ReLU(), nn.Linear(filter_count, CnnSpec.hidden), nn.ReLU(), nn.Dropout(CnnSpec.dropout)
        self._layers = nn.ModuleList(
            [
                nn.Embedding(1 + WORD_COUNT, WORD_DIMENSIONS),
                nn.Conv1d(WORD_DIMENSIONS, filter_count, 3),
                nn.Sequential(*head, nn.Linear(CnnSpec.hidden, dimensions), nn.PReLU()),
                nn.Embedding(truth.shape[1], dimensions),
            ]
        ).to(device)
        self._adam = torch.optim.Adam(self._layers.parameters(), fused=True)
        self._batch_size = batch_size
        self._device = device
        torch.backends.cudnn.benchmark = True

    def run_epoch(self) -> None:
        words, convolution, head, labels = self._layers
        for rows in torch.randperm(len(self._tokens), device=self._device).split(self._batch_size):
            true_labels = self._true_labels[rows]
            candidates = torch.cat((true_labels, torch.randint_like(true_labels, labels.num_embeddings)), dim=1)
            with torch.autocast(self._device.type, torch.bfloat16):
                vectors = head(convolution(words(self._tokens[rows]).mT).max(dim=2).values)
                scores = (labels(candidates) @ vectors[:, :, None])[:, :, 0].float()
            is_true = torch.arange(candidates.shape[1], device=self._device) < true_labels.shape[1]
            binary_cross_entropy_with_logits(scores, is_true.float().expand_as(scores)).backward()
            self._adam.step()
            self._adam.zero_grad()
