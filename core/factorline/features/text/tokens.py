"""Tokenization, stemming and character n-grams, for any script."""

import re
import unicodedata

import regex

from factorline.schema.values import normalize_token

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"

# No token contains white space or depends on what follows it, so a text can be split on white space first.
TOKEN = regex.compile(
    rf"""
      (?: (?<![\w\p{{P}}--[(/,]]) \. (?={_LETTER}) )?   # .net
      {_LETTER} (?: [{_LETTER}\p{{M}}]+ | &{_LETTER} )*+  # python, r&d
      (?: \+\+ | [+\#] (?!{_LETTER}) )?                 # c++, c#
    | [\p{{L}}\p{{N}}] \p{{M}}*                         # one character of a script without spaces
    | [[\p{{P}}\p{{S}}]--[\p{{Pd}}_/'’]]                # punctuation and emoji; hyphens and slashes only separate
    """,
    regex.VERBOSE | regex.V1,
)
_SUFFIX = re.compile(r"(?<=\w{3})(?:ing|ed|[aeiouy]*s?|[аеёийоуыьэюя]+[мхв]?и?|[ое]го)$")
_MAX_WORD_LENGTH = 40


def split_tokens(text: str) -> list[str]:
    """Return the tokens of `text` as they are written."""
    return [text] if text.isascii() and text.isalnum() else TOKEN.findall(text)


def tokenize_text(text: str) -> list[str]:
    """Return the normalised tokens of `text`."""
    return list(map(normalize_token, split_tokens(text)))


def is_word(token: str) -> bool:
    """Return whether `token` is a word, number or emoji. Other symbols matter only in bigrams."""
    return len(token) > 1 or token.isalnum() or unicodedata.category(token) == "So"


def stem_word(word: str) -> str:
    """Return an approximate stem of `word`, equal for `eggs` and `egg`. Models learn how reliable stems are."""
    return _SUFFIX.sub("", word.removeprefix(".")[:_MAX_WORD_LENGTH] or word, count=1)[:6]


def extract_character_ngrams(word: str) -> list[str]:
    """Return the 4- and 5-grams of `word` with boundary markers. Numbers and very long strings have none."""
    if not 3 <= len(word) <= _MAX_WORD_LENGTH or word.isdigit():
        return []
    marked = f"<{word}>"
    return [marked[start : start + size] for size in (4, 5) for start in range(len(marked) - size + 1)]
