"""Split texts into chunks of tokens that fit a transformer, identically in training and serving."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from factorline.arrays import IntArray
from factorline.errors import InputError

Chunk = list[int]
Span = tuple[int, int]
"""The start and end index of a token's characters."""

_WORD_PATTERN = re.compile(r"\w+")
_MAX_SAMPLED_WORDS = 200
_MAX_WORD_LENGTH = 40


class TextChunker:
    """Every chunk of a text starts with the tokens of `prompt`, after the tokenizer's leading special tokens."""

    def __init__(self, tokenizer_file: Path, max_length: int, prompt: str = "", lowercase: bool = False) -> None:
        from tokenizers import Tokenizer, normalizers

        self._tokenizer = Tokenizer.from_file(str(tokenizer_file))
        self._tokenizer.no_padding()  # Published files set their own padding and truncation.
        self._tokenizer.no_truncation()
        if lowercase:
            steps = [normalizers.Lowercase(), self._tokenizer.normalizer]
            self._tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        self._prompt = prompt
        # Trailing white space belongs to the text's first token.
        self._prompt_tokens = self._tokenizer.encode(prompt.rstrip(), add_special_tokens=False).ids
        self.prompt_slice = slice(0, 0)
        """The indices of the prompt's tokens in a chunk."""
        self.prompt_prefix_length = 0
        """The number of leading tokens that sentence-transformers excludes from pooling for `include_prompt=False`."""
        if self._prompt_tokens:
            special_tokens_mask = self._tokenizer.encode(prompt).special_tokens_mask
            start = special_tokens_mask.index(0)
            self.prompt_slice = slice(start, start + len(self._prompt_tokens))
            self.prompt_prefix_length = len(special_tokens_mask) - special_tokens_mask[-1]
        if 3 * len(self._prompt_tokens) > max_length:
            raise InputError(
                f"The pretrained encoder's prompt has {len(self._prompt_tokens)} tokens, "
                f"which is over a third of the {max_length} tokens in a chunk."
            )
        self._tokenizer.enable_truncation(max_length - len(self._prompt_tokens))

    def split_texts(self, texts: Sequence[str]) -> list[list[Chunk]]:
        """Return the chunks of each of `texts`: at least one, and together all of the text's tokens."""
        encodings = self._tokenizer.encode_batch_fast([self._prompt + _replace_surrogates(text) for text in texts])
        return [
            [encoding.ids, *(self._insert_prompt(overflow.ids) for overflow in encoding.overflowing)]
            for encoding in encodings
        ]

    def split_with_offsets(self, text: str) -> list[tuple[Chunk, list[Span]]]:
        """Return the chunks of `text`, each with the spans in `text` of its tokens outside `prompt_slice`."""
        encoding = self._tokenizer.encode(self._prompt + _replace_surrogates(text))
        first_offsets = encoding.offsets
        del first_offsets[self.prompt_slice]
        chunks = [(encoding.ids, self._shift_offsets(first_offsets))]
        for overflow in encoding.overflowing:
            chunks.append((self._insert_prompt(overflow.ids), self._shift_offsets(overflow.offsets)))
        return chunks

    def get_vocabulary_coverage(self, text: str) -> float:
        """Return the share of the text's first words that have at least three letters and are single tokens."""
        words = [match[0] for match in islice(_WORD_PATTERN.finditer(text), _MAX_SAMPLED_WORDS)]
        candidates = [f" {word}" for word in words if word.isalpha() and 3 <= len(word) <= _MAX_WORD_LENGTH]
        covered_count = 0
        for candidate in candidates:
            token_ids = self._tokenizer.encode(candidate, add_special_tokens=False).ids
            # `decode` drops the unknown token, which is a special one.
            covered_count += len(token_ids) == 1 and bool(self._tokenizer.decode(token_ids))
        return covered_count / max(len(words), 1)

    def _insert_prompt(self, chunk: Chunk) -> Chunk:
        start = self.prompt_slice.start
        return chunk[:start] + self._prompt_tokens + chunk[start:]

    def _shift_offsets(self, offsets: list[Span]) -> list[Span]:
        shift = len(self._prompt)
        return [(max(start - shift, 0), max(end - shift, 0)) for start, end in offsets]


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def pad_chunks(chunks: Sequence[Chunk], length: int) -> dict[str, IntArray]:
    """Return the network's inputs for `chunks`, padded to `length` tokens."""
    mask = np.arange(length) < np.array(list(map(len, chunks)))[:, None]
    tokens = np.zeros(mask.shape, dtype=np.int64)
    tokens[mask] = np.concatenate(chunks)
    return {"tokens": tokens, "mask": mask.astype(np.int64)}
