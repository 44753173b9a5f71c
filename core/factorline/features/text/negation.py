"""Find the names of labels that a text negates, as in `no Java`, `you do not need SQL` or `Excel is not required`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from factorline.arrays import EMPTY_INDICES, IntArray
from factorline.features.text.mentions import NameIndex
from factorline.features.text.scanner import ROLE_SHIFT, TextScanner, TokenBatch
from factorline.features.text.tokens import TOKEN
from factorline.features.text.word_roles import ALTERNATIVE, LINK, MIN_NEGATION, NOT, REQUIREMENT

_RADIUS = 12
"""How many tokens on each side of a negation are examined."""
_MAX_DOUBLE_NEGATION_DISTANCE = 3

_TokenSpan = tuple[int, int]


class _Window(NamedTuple):
    """The tokens around one negation, which has the index `_RADIUS`."""

    roles: list[int]
    """-1 for a symbol or the end of a text."""
    name_spans: list[_TokenSpan]


def find_negated_tokens(texts: Sequence[str], scan: TokenBatch, names: NameIndex, scanner: TextScanner) -> IntArray:
    """Return the sorted indices of the tokens of `scan` that belong to a negated name.

    `scan` is the result of `scanner` for `texts`. A negation does not reach past punctuation or a line break.
    """
    if scan.kinds.max() < MIN_NEGATION << ROLE_SHIFT:
        return EMPTY_INDICES
    negations = (scan.kinds >= MIN_NEGATION << ROLE_SHIFT).nonzero()[0]
    negations = negations[(scan.kinds[negations + 1] >= LINK << ROLE_SHIFT) | (scan.terms[1, negations + 1] > 0)]
    if not len(negations):  # None is followed by a link or by a word of a name.
        return EMPTY_INDICES
    token_indices = negations[:, None] + np.arange(-_RADIUS, _RADIUS + 1)
    # The last token ends a text and is no term. It fills what lies outside, and keeps a name within one window.
    token_indices[(token_indices < 0) | (token_indices >= len(scan.kinds))] = -1
    token_indices[:, -1] = -1
    windows = [_Window(roles, []) for roles in (scan.kinds[token_indices] >> ROLE_SHIFT).tolist()]
    terms, starts, lengths = names.find_term_occurrences(scan.terms[:, token_indices.ravel()])
    is_name = names.is_name[terms]
    for start, length in zip(starts[is_name].tolist(), lengths[is_name].tolist(), strict=True):
        window_index, offset = divmod(start, token_indices.shape[1])
        windows[window_index].name_spans.append((offset, offset + length))

    negated_tokens: set[int] = set()
    line_starts_by_row: dict[int, IntArray] = {}
    for negation, window in zip(negations.tolist(), windows, strict=True):
        for start, end in _find_negated_spans(window):
            row = int(scan.document_indices[negation])
            if row not in line_starts_by_row:
                line_starts_by_row[row] = scan.indptr[row] + _find_line_starts(texts[row], scanner)
            tokens = range(negation + start - _RADIUS, negation + end - _RADIUS)
            negation_line, name_line = line_starts_by_row[row].searchsorted((negation, tokens[0]), side="right")
            if negation_line == name_line:
                negated_tokens.update(tokens)
    return np.array(sorted(negated_tokens), dtype=np.int64)


def blank_tokens(texts: Sequence[str], scan: TokenBatch, token_indices: IntArray) -> list[str]:
    """Return `texts` with the tokens `token_indices` of their `scan` replaced by spaces, so that offsets are kept."""
    blanked_texts = list(texts)
    rows = scan.document_indices[token_indices]
    for row in np.unique(rows).tolist():
        blanked_indices = set((token_indices[rows == row] - scan.indptr[row]).tolist())
        characters = list(texts[row])
        for index, token in enumerate(TOKEN.finditer(texts[row])):
            if index in blanked_indices:
                characters[token.start() : token.end()] = " " * len(token[0])
        blanked_texts[row] = "".join(characters)
    return blanked_texts


def _find_line_starts(text: str, scanner: TextScanner) -> IntArray:
    """Return the index in `text` of the first token of each line."""
    if "\n" not in text:
        return EMPTY_INDICES
    indptr = scanner.scan_texts(text.split("\n")).indptr
    return indptr - np.arange(len(indptr))  # The scanner ends each line with a padding token.


def _find_negated_spans(window: _Window) -> Iterator[_TokenSpan]:
    roles, name_spans = window
    if not name_spans or any(start <= _RADIUS < end for start, end in name_spans) or _is_double_negation(roles):
        return
    index = _skip_links(roles, _RADIUS + 1, 1)
    if roles[_RADIUS] == NOT and REQUIREMENT in roles[_RADIUS + 1 : index]:
        yield from _find_longest_name(name_spans, _skip_links(roles, _RADIUS - 1, -1))
    elif REQUIREMENT in roles[_RADIUS + 2 : index]:  # `No experience needed` is complete.
        return
    while True:
        spans = _find_longest_name(name_spans, index)
        yield from spans
        if not spans or roles[spans[0][1]] != ALTERNATIVE:
            return
        index = spans[0][1] + 1


def _is_double_negation(roles: list[int]) -> bool:
    """Return whether the clause has just had a `NOT`, as in `do not apply without SQL`."""
    for role in reversed(roles[_RADIUS - _MAX_DOUBLE_NEGATION_DISTANCE : _RADIUS]):
        if role < 0 or role == NOT:
            return role == NOT
    return False


def _skip_links(roles: list[int], index: int, step: int) -> int:
    """Return the first index from `index` on, in the direction `step`, whose word does not continue a negation."""
    while 0 < index < len(roles) - 1 and roles[index] in (LINK, REQUIREMENT):
        index += step
    return index


def _find_longest_name(name_spans: list[_TokenSpan], index: int) -> list[_TokenSpan]:
    """Return the longest of `name_spans` that covers the token `index`, or nothing."""
    covering_spans = [(start, end) for start, end in name_spans if start <= index < end]
    return [max(covering_spans, key=lambda span: span[1] - span[0])] if covering_spans else []
