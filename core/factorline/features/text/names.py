"""Build the index that finds labels' names in a text."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from factorline.features.text.mentions import NameIndex
from factorline.features.text.tokens import is_word, stem_word, tokenize_text
from factorline.schema.label_entry import LabelEntry

_QUALIFIER = re.compile(r"(?<=\S)\s+\([^()]*\)$")
_CODE = re.compile(r"[A-Za-z]{0,8}[-_:]?\d[\d._-]*|<?\w+://\S+")
MAX_NAME_TOKENS = 32
"""A longer name is a sentence that no text will contain verbatim."""
MAX_HOMONYM_COUNT = 4
"""A name without its qualifier is matched only if at most this many labels share it."""
_MIN_WORD_WEIGHT_FRACTION = 0.1


def is_code(entry: LabelEntry) -> bool:
    """Return whether the only name of `entry` is an id such as `p123` or a URI."""
    return entry.name == entry.id and bool(_CODE.fullmatch(entry.id))


def are_mostly_codes(code_count: int, unnamed_count: int) -> bool:
    """`unnamed_count` labels have their id as their name, and `code_count` of those satisfy `is_code`."""
    return code_count > 0.8 * unnamed_count


def strip_qualifier(name: str) -> str:
    """Return `Python` for `Python (language)`."""
    return _QUALIFIER.sub("", name)


def list_label_names(catalog: Sequence[LabelEntry]) -> list[tuple[str, ...]]:
    """Return each label's name and synonyms. An id serves as a name, unless the ids are codes such as `p123` or URIs.

    That is decided for the whole `catalog`, because `s3` among skills is a name and `s3` among `s1` and `s2` is not.
    """
    code_flags = list(map(is_code, catalog))
    ids_are_codes = are_mostly_codes(sum(code_flags), sum(entry.name == entry.id for entry in catalog))
    return [
        entry.list_other_names() if has_code and ids_are_codes else (entry.name, *entry.list_other_names())
        for entry, has_code in zip(catalog, code_flags, strict=True)
    ]


def build_label_text(names: Sequence[str], entry: LabelEntry) -> str:
    """Return the text that represents a label: each of `names` on one line, then the description of `entry`."""
    return "\n".join((*(" ".join(name.split()) for name in names), entry.description)).strip()


def _tokenize_names(names: Sequence[str], homonym_counts: Mapping[str, int]) -> list[tuple[str, ...]]:
    """Return the distinct token sequences of `names`, each also without its qualifier if that is unambiguous enough."""
    variants: list[str] = []
    for name in names:
        unqualified_name = strip_qualifier(name)
        if unqualified_name != name and homonym_counts[unqualified_name] <= MAX_HOMONYM_COUNT:
            variants.append(unqualified_name)
        variants.append(name)
    phrases = dict.fromkeys(tuple(tokenize_text(variant)) for variant in variants)
    return [phrase for phrase in phrases if any(map(is_word, phrase)) and len(phrase) <= MAX_NAME_TOKENS]


def build_name_index(
    label_names: Sequence[Sequence[str]],
    word_counts: Mapping[str, int],
    homonym_counts: Mapping[str, int] | None = None,
    broader_pairs: Iterable[tuple[int, int]] = (),
) -> NameIndex:
    """Index the names of labels.

    Args:
        label_names: For each label, its name and then its synonyms.
        word_counts: Word frequencies in the training texts. A rare word gets more of a name's weight.
        homonym_counts: The frequency of each unqualified name among all labels, if `label_names` is a subset.
        broader_pairs: The indices of a label and of a broader one. A name of the first counts for the second as if
            all words of its name occurred, but not as a phrase.
    """
    homonym_counts = homonym_counts or Counter(strip_qualifier(name) for names in label_names for name in names)
    label_phrases = [_tokenize_names(names, homonym_counts) for names in label_names]
    words = list(dict.fromkeys(word for phrases in label_phrases for phrase in phrases for word in phrase))
    stems_by_word = {word: stem_word(word) for word in words}
    stems = list(dict.fromkeys(stems_by_word.values()))
    word_terms = {word: term for term, word in enumerate(words, 1)}
    stem_terms = {stem: term for term, stem in enumerate(stems, 1 + len(words))}
    total_count = sum(word_counts.values()) + 1
    word_weights = {word: math.log(1 + total_count / (100 * (word_counts.get(word, 0) + 1))) ** 2 for word in words}

    postings: defaultdict[tuple[tuple[int, ...], int], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for label, phrases in enumerate(label_phrases):
        for phrase in phrases:
            postings[tuple(stem_terms[stems_by_word[word]] for word in phrase), label][1] = 1.0
            postings[tuple(word_terms[word] for word in phrase), label][2] = 1.0
        if phrases:
            weights = {stem_terms[stems_by_word[word]]: word_weights[word] for word in phrases[0] if is_word(word)}
            min_weight = min(_MIN_WORD_WEIGHT_FRACTION * sum(weights.values()), max(weights.values()))
            weights = {term: weight for term, weight in weights.items() if weight >= min_weight}
            total_weight = sum(weights.values())
            for term, weight in weights.items():
                postings[(term,), label][0] = weight / total_weight

    for label, broader_label in broader_pairs:
        for phrase in label_phrases[label]:
            postings[tuple(stem_terms[stems_by_word[word]] for word in phrase), broader_label][0] = 1.0

    phrase_offset = 1 + len(words) + len(stems)
    edges, phrase_terms = _build_trie({phrase for phrase, _ in postings}, phrase_offset)
    terms = np.array([phrase_terms[phrase] for phrase, _ in postings], dtype=np.int64)
    order = terms.argsort(kind="stable")
    posting_weights = np.array(list(postings.values()), dtype=np.float32).reshape(-1, 3)
    term_count = phrase_offset + len(edges)
    return NameIndex(
        words,
        stems,
        np.array(edges, dtype=np.int64),
        is_name=np.bincount(terms, posting_weights[:, 1], term_count) > 0,
        bounds=terms[order].searchsorted(np.arange(term_count + 1)),
        labels=np.array([label for _, label in postings], dtype=np.int64)[order],
        weights=np.ascontiguousarray(posting_weights[order].T),
    )


def _build_trie(phrases: set[tuple[int, ...]], phrase_offset: int) -> tuple[list[int], dict[tuple[int, ...], int]]:
    """Return the sorted edges, and each prefix's term. Terms count from `phrase_offset`, by length and then by edge."""
    prefix_terms: dict[tuple[int, ...], int] = {phrase[:1]: phrase[0] for phrase in phrases}
    edges: list[int] = []
    for length in range(1, max(map(len, phrases), default=0)):
        phrases = {phrase for phrase in phrases if len(phrase) > length}
        prefixes = {prefix_terms[phrase[:length]] << 32 | phrase[length]: phrase[: length + 1] for phrase in phrases}
        for edge in sorted(prefixes):
            prefix_terms[prefixes[edge]] = phrase_offset + len(edges)
            edges.append(edge)
    return edges, prefix_terms
