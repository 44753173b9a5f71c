"""The vectorised text features, compared with reference loops."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.arrays import CANDIDATE_BITS, CANDIDATE_MASK
from factorline.features.text.lexicon import Lexicon
from factorline.features.text.mentions import SIGNALS
from factorline.features.text.names import build_name_index
from factorline.features.text.scanner import TextScanner
from factorline.features.text.tokens import extract_character_ngrams, stem_word, tokenize_text

deterministic = settings(derandomize=True, max_examples=200, deadline=None)
WORDS = ["data", "egg", "eggs", "big", "c++", ",", "science"]
phrases = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).filter(lambda words: set(words) != {","})
texts = st.lists(st.lists(st.sampled_from([*WORDS, "other", "sciences"]), max_size=12), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("C++, C#/.NET and R&D.", ["c++", ",", "c#", ".net", "and", "r&d", "."]),
        ("food-safety java+sql end.Next", ["food", "safety", "java", "+", "sql", "end", ".", "next"]),
        ("日本語abc STRAẞE ｆｕｌｌ", ["日", "本", "語", "abc", "strasse", "full"]),
        ("cafe\u0301 हिन्दी 😂!", ["café", "हिन्दी", "😂", "!"]),
    ],
)
def test_tokenizes_any_script(text, tokens):
    assert tokenize_text(text) == tokens


@deterministic
@given(st.one_of(st.text(), st.text("a.+#&/( \n\x1cé日\u0301_")))
def test_scanner_matches_tokenizing_the_whole_text(text):
    tokens = tokenize_text(text)
    indices = {token: feature for feature, token in enumerate(tokens, 1)}
    assert TextScanner(indices, {}, {}, {}, remember=3).scan_texts([text]).feature_indices.tolist() == [
        *map(indices.get, tokens),
        0,
    ]


@deterministic
@given(texts)
def test_counts_words_bigrams_and_ngrams_of_unknown_words(documents):
    lexicon = Lexicon(WORDS, extract_character_ngrams("science"), np.array([1 << 32 | 7, 4 << 32 | 1]))
    words = lexicon.build_word_index()
    grams = lexicon.build_ngram_index()
    pairs = {("data", "science"): lexicon.bigram_offset, ("big", "data"): lexicon.bigram_offset + 1}
    weights, indices, indptr = lexicon.count_features(
        TextScanner(words, grams, {}, {}).scan_texts([" ".join(tokens) for tokens in documents])
    )
    for document_index, tokens in enumerate(documents):
        features = [*map(words.get, tokens), *map(pairs.get, pairwise(tokens))]
        features += [
            grams.get(gram) for token in tokens if token not in words for gram in extract_character_ngrams(token)
        ]
        entries = slice(indptr[document_index] + 1, indptr[document_index + 1])
        expected = {feature: 1 + math.log(count) for feature, count in Counter(filter(None, features)).items()}
        assert dict(zip(indices[entries].tolist(), weights[entries].tolist(), strict=True)) == pytest.approx(expected)


def find_phrase(phrase, tokens):
    return [start for start in range(len(tokens)) if tokens[start : start + len(phrase)] == phrase]


@deterministic
@given(st.lists(phrases, min_size=1, max_size=5), texts)
def test_mentions_match_a_plain_search(names, documents):
    index = build_name_index([[" ".join(name)] for name in names], {})
    batch = TextScanner({}, {}, index.build_word_terms(), index.build_stem_terms()).scan_texts(
        [" ".join(tokens) for tokens in documents]
    )
    mentions = index.find_mentions(batch)
    signals_by_pair = {
        (key >> CANDIDATE_BITS, key & CANDIDATE_MASK): dict(zip(SIGNALS, feature, strict=True))
        for key, feature in zip(mentions.keys.tolist(), mentions.signals.tolist(), strict=True)
    }
    for document_index, tokens in enumerate(documents):
        stems = list(map(stem_word, tokens))
        for label, name in enumerate(names):
            name_stems = list(map(stem_word, name))
            starts = find_phrase(name_stems, stems)
            name_words = set(name_stems) - {","}
            share = len(name_words & set(stems)) / len(name_words)
            assert ((document_index, label) in signals_by_pair) == (share >= 0.35)
            if signals := signals_by_pair.get((document_index, label)):
                assert signals["exact"] == bool(find_phrase(name, tokens))
                assert signals["phrase"] == bool(starts)
                assert signals["share"] == pytest.approx(share)
                assert signals["count"] == pytest.approx(math.log(len(starts) or 1))
                early = 1 - math.log1p(starts[0]) / math.log(len(tokens) + 1) if starts else 0
                assert signals["early"] == pytest.approx(early, abs=1e-6)


def test_a_name_inside_a_longer_name_is_not_alone():
    index = build_name_index([["data"], ["data science"]], {})
    batch = TextScanner({}, {}, index.build_word_terms(), index.build_stem_terms()).scan_texts(
        ["data science", "data science and data"]
    )
    assert index.find_mentions(batch).signals[:, SIGNALS.index("alone")].tolist() == [0, 1, 1, 1]


def test_a_qualifier_is_optional_only_where_few_labels_share_the_rest():
    index = build_name_index([["Python (language)"], *([f"Other ({kind})"] for kind in "abcdef")], {"other": 50})
    batch = TextScanner({}, {}, index.build_word_terms(), index.build_stem_terms()).scan_texts(["python and other (c)"])
    mentions = index.find_mentions(batch)
    assert mentions.keys[mentions.signals[:, 0] > 0].tolist() == [0, 3]
