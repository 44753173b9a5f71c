"""Words in topics, from which texts with a planted subject are drawn."""

import random
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.corpus import generate_words

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = 2000


class TopicModel(NamedTuple):
    typical: list[list[str]]
    filler: list[str]

    def generate_text(self, generator: random.Random, topics: list[int], length: int) -> str:
        """A third of the words are typical of the topics. The probability of the others falls as 1 / rank."""
        words = [generator.choice(self.typical[generator.choice(topics)]) for _ in range(length // 3)]
        words += [self.filler[int(len(self.filler) ** generator.random()) - 1] for _ in range(length - len(words))]
        generator.shuffle(words)
        return " ".join(words)


@cache
def build_synthetic_topics() -> TopicModel:
    generator = np.random.default_rng(0)
    words = np.array(generate_words(generator), dtype=object)
    return TopicModel(words[generator.integers(200, 50_000, (TOPICS, 20))].tolist(), words[:50_000].tolist())


@cache
def build_english_topics() -> TopicModel:
    """Training drops an encoder that does not help, so each topic is many words that the encoder takes to be alike."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open
    from tokenizers import Tokenizer

    tokens = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json")).get_vocab()
    words = sorted((word for word in tokens if word.isascii() and word.isalpha() and len(word) > 2), key=tokens.get)
    with safe_open(hf_hub_download(ENCODER, "model.safetensors"), "numpy") as weights:
        vectors = weights.get_tensor("embeddings.word_embeddings.weight")[[tokens[word] for word in words]]
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    centres = np.random.default_rng(0).choice(np.arange(500, 5000), TOPICS // 5, replace=False)
    nearest = np.argpartition(-vectors[centres] @ vectors.T, 150, axis=1)[:, :150]
    return TopicModel(np.array(words, dtype=object)[nearest].tolist(), words[:50])
