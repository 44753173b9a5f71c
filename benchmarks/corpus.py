"""Generate a large labelled corpus with a planted signal. One seed always gives the same files."""

import csv
import json
from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from benchmarks.datasets import LabelSet, Row

VOCABULARY_SIZE = 200_000
LABEL_COUNT = 14_000
WORDS_PER_DOCUMENT = 280
DRAWS_PER_DOCUMENT = 13  # About 12 labels are left once repeated draws are dropped.
MAX_DRAWS = 28
TYPICAL_WORDS_PER_LABEL = 20
TYPICAL_RANKS = (200, 30_000)  # Common words, each shared by several labels, so that none determines a label.
TYPICAL_SHARE = 0.1
MENTION_PROBABILITY = 0.25
MAX_NAME_LENGTH = 3
BATCH_SIZE = 2000


def build_zipf_table(size: int) -> NDArray[np.int32]:
    """Ranks repeated in proportion to 1/rank. Drawing from it is a look-up, far quicker than searching a CDF."""
    ranks = np.arange(size, dtype=np.int32)
    return np.repeat(ranks, np.rint(4 * size / (ranks + 1)).astype(np.int64))


def generate_words(random: np.random.Generator) -> list[str]:
    """Distinct pronounceable words, shortest first, because frequent words are short."""
    onsets = [*"bcdfghjklmnprstvwz", "br", "ch", "cl", "pr", "sh", "st", "tr"]
    syllables = np.array(["".join(parts) for parts in product(onsets, [*"aeiou", "ea", "ou"], ["", *"lnrst"])])
    words: dict[str, None] = {}
    while len(words) < VOCABULARY_SIZE:
        words["".join(syllables[random.integers(len(syllables), size=random.integers(1, 4))])] = None
    return sorted(words, key=len)


class SyntheticCorpus:
    """Documents are Zipf noise, with some words swapped for ones typical of their labels and for the labels' names."""

    def __init__(self, seed: int = 0) -> None:
        self.random = random = np.random.default_rng(seed)
        self.words = np.array(generate_words(random), dtype=object)
        self.word_table = build_zipf_table(VOCABULARY_SIZE)
        self.label_table = build_zipf_table(LABEL_COUNT)
        self.typical = random.integers(*TYPICAL_RANKS, size=(LABEL_COUNT, TYPICAL_WORDS_PER_LABEL))
        self.names = random.integers(*TYPICAL_RANKS, size=(LABEL_COUNT, MAX_NAME_LENGTH))
        self.names[:, 0] = random.choice(
            np.arange(*TYPICAL_RANKS), LABEL_COUNT, replace=False
        )  # No two names are alike.
        self.name_lengths = random.integers(1, MAX_NAME_LENGTH + 1, size=LABEL_COUNT)

    def write(self, data: LabelSet, train_documents: int, test_documents: int) -> None:
        with data.labels.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "name"])
            for label, (name, length) in enumerate(zip(self.names, self.name_lengths, strict=True)):
                writer.writerow([f"l{label}", " ".join(self.words[name[:length]])])
        # The test file comes first, so that it is the same for every training size.
        for path, count in ((data.test, test_documents), (data.train, train_documents)):
            with path.open("w", encoding="utf-8") as file:
                for start in range(0, count, BATCH_SIZE):
                    for number, document in enumerate(self.generate_documents(min(BATCH_SIZE, count - start)), start):
                        print(json.dumps({"id": str(number), **document}), file=file)

    def generate_documents(self, count: int) -> Iterator[Row]:
        random = self.random
        draw_counts = random.poisson(DRAWS_PER_DOCUMENT, count).clip(1, MAX_DRAWS)
        labels = random.choice(self.label_table, (count, MAX_DRAWS))  # Only the first draws of a row are used.
        tokens = random.choice(self.word_table, (count, WORDS_PER_DOCUMENT))

        rows, positions = np.nonzero(random.random(tokens.shape) < TYPICAL_SHARE)
        sources = labels[rows, random.integers(draw_counts[rows])]
        tokens[rows, positions] = self.typical[sources, random.integers(TYPICAL_WORDS_PER_LABEL, size=len(rows))]

        # Each draw has a separate span of the text, so that one name never overwrites another.
        rows, slots = np.nonzero(
            (np.arange(MAX_DRAWS) < draw_counts[:, None]) & (random.random(labels.shape) < MENTION_PROBABILITY)
        )
        mentioned_labels = labels[rows, slots]
        starts = slots * (WORDS_PER_DOCUMENT // MAX_DRAWS)
        for offset in range(MAX_NAME_LENGTH):
            long_enough = self.name_lengths[mentioned_labels] > offset
            tokens[rows[long_enough], starts[long_enough] + offset] = self.names[mentioned_labels[long_enough], offset]

        for words, row, draw_count in zip(self.words[tokens].tolist(), labels.tolist(), draw_counts, strict=True):
            yield {"text": " ".join(words), "labels": [f"l{label}" for label in dict.fromkeys(row[:draw_count])]}
