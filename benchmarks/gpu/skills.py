"""A generated corpus with the shape of the paper's skills corpus, as arrays and as files."""

import json
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from benchmarks.corpus import build_zipf_table, generate_words
from benchmarks.datasets import LabelSet
from factorline.features.text.sequences import TokenSequences

DOCUMENT_COUNT = 544_388
LABEL_COUNT = 25_299
WORD_COUNT = 100_000
LABELS_PER_DOCUMENT = 72
MEAN_WORDS = 285
MAX_WORDS = 400
_LABEL_DRAW_COUNT = 93
"""Of these, about `LABELS_PER_DOCUMENT` differ."""
_INFORMATIVE_SHARE = 0.2


@dataclass(frozen=True)
class SkillsCorpus:
    texts: TokenSequences
    truth: csr_array

    @classmethod
    def generate_corpus(cls, document_count: int, label_count: int) -> "SkillsCorpus":
        """Words are Zipf noise, and some are a word that stands for one of the document's labels."""
        random = np.random.default_rng(0)
        draw_count = max(1, min(_LABEL_DRAW_COUNT, label_count // 10))
        drawn_labels = random.choice(build_zipf_table(label_count), (document_count, draw_count))
        truth = csr_array(
            (np.ones(drawn_labels.size, np.float32), drawn_labels.flatten(), np.arange(document_count + 1) * draw_count)
        )
        truth.resize(document_count, label_count)
        truth.sum_duplicates()
        truth.data[:] = 1
        lengths = random.normal(MEAN_WORDS, 100, document_count).clip(20, MAX_WORDS).astype(np.int64) + 2
        indptr = np.concatenate(([0], lengths.cumsum()))
        tokens = 1 + random.choice(build_zipf_table(WORD_COUNT), indptr[-1])
        informative_positions = (random.random(len(tokens), dtype=np.float32) < _INFORMATIVE_SHARE).nonzero()[0]
        document_indices = indptr.searchsorted(informative_positions, side="right") - 1
        tokens[informative_positions] = (
            WORD_COUNT
            - drawn_labels[document_indices, random.integers(draw_count, size=len(document_indices))] % WORD_COUNT
        )
        tokens[indptr[:-1]] = tokens[indptr[1:] - 1] = 0
        return cls(TokenSequences(tokens, indptr), truth)

    def write_files(self, data: LabelSet) -> None:
        """Write every hundredth document to the test file of `data`, and the others to its training file."""
        words = np.array(["", *generate_words(np.random.default_rng(0))], dtype=object)
        rows = np.arange(len(self.texts))
        indptr = self.texts.indptr
        truth = self.truth
        for path, file_rows in ((data.test, rows[::100]), (data.train, rows[rows % 100 > 0])):
            with path.open("w", encoding="utf-8") as file:
                for row in file_rows.tolist():
                    text = " ".join(words[self.texts.tokens[indptr[row] + 1 : indptr[row + 1] - 1]])
                    labels = [f"l{label}" for label in truth.indices[truth.indptr[row] : truth.indptr[row + 1]]]
                    print(json.dumps({"id": str(row), "text": text, "labels": labels}), file=file)
