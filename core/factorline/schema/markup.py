"""Read HTML inside a text as its visible text, and map offsets back to the text as it was written.

An HTML parser is not used, because none that is fast enough for a request reports the offsets of its text nodes.
"""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

SKIPPED_ELEMENTS = ("script", "style", "noscript", "template", "svg")
BLOCK_ELEMENTS = (
    "address", "article", "aside", "blockquote", "br", "button", "caption", "dd", "div", "dt", "figcaption", "footer",
    "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "label", "li", "main", "nav", "option", "p", "pre", "section",
    "summary", "td", "th", "title",
)  # fmt: skip
_STYLE_ELEMENTS = ("b", "i", "u", "em", "strong", "font", "mark", "small", "sub", "sup", "wbr")
"""These can begin inside a word."""
_TAG_REPLACEMENTS = dict.fromkeys(BLOCK_ELEMENTS, "\n") | dict.fromkeys(_STYLE_ELEMENTS, "")
_OTHER_ELEMENTS = ("a", "body", "code", "html", "ol", "span", "table", "ul")

# A plain text may have `List<String>` or `a <div>`, so only an end tag or an element that needs none marks HTML.
_HTML_EVIDENCE = re.compile(
    rf"""<(?: /(?:{"|".join((*SKIPPED_ELEMENTS, *_TAG_REPLACEMENTS, *_OTHER_ELEMENTS))}) \s*+ >
            | (?:br|hr|p|li) \s*+ /?>
            | (?:img|link|meta|div|p|span) \s++ [\w-]++ = )""",
    re.IGNORECASE | re.VERBOSE,
)
_ENTITY = re.compile(r"&(?:\#\d{1,7}|\#[xX][\da-fA-F]{1,6}|[A-Za-z]\w{1,31});")
# Every attempt ends at the next `<` or consumes what it has read, so the time is linear.
_MARKUP = re.compile(
    rf"""<!-- .*? (?:-->|\Z)
       | <(?P<skipped>{"|".join(SKIPPED_ELEMENTS)}) (?=[\s>]) [^<>]*+ (?<!/)> .*? (?:</(?P=skipped)\s*+>|\Z)
       | <[/!?]? (?P<name>[a-z][\w:-]*+) (?=[\s/>]) (?: =\s*+"[^"<]*+" | =\s*+'[^'<]*+' | [^<>] )*+ >
       | {_ENTITY.pattern}""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)

Span = tuple[int, int]


def strip_markup(text: str) -> str:
    """Return `text` without tags, scripts, styles and comments if it is HTML, and with its entities decoded."""
    if "<" not in text and "&" not in text:
        return text
    for _, _, result in _iterate_passes(text):
        text = result
    return text


def locate_spans(text: str, spans: Sequence[Span]) -> list[Span]:
    """Return the offsets in `text` of each of `spans`, which are non-empty and refer to `strip_markup(text)`."""
    source_spans = list(spans)
    for pattern, source, _ in reversed(list(_iterate_passes(text))):
        offset_map = _OffsetMap(pattern, source)
        source_spans = [
            (offset_map.locate_character(start)[0], offset_map.locate_character(end - 1)[1])
            for start, end in source_spans
        ]
    return source_spans


def _iterate_passes(text: str) -> Iterator[tuple[re.Pattern[str], str, str]]:
    """Yield the pattern, the input and the output of each substitution. HTML that is itself escaped takes two."""
    if "&" in text and ";" in text and not _is_html(text):
        decoded = _ENTITY.sub(_replace_match, text)
        yield _ENTITY, text, decoded
        text = decoded
    if _is_html(text):
        yield _MARKUP, text, _MARKUP.sub(_replace_match, text)


def _is_html(text: str) -> bool:
    return "<" in text and _HTML_EVIDENCE.search(text) is not None


def _replace_match(match: re.Match[str]) -> str:
    if match[0].startswith("&"):
        return html.unescape(match[0])
    return _TAG_REPLACEMENTS.get((match["name"] or "").lower(), " ")


class _OffsetMap:
    """Maps the offsets in the result of substituting `pattern` in `source` to offsets in `source`."""

    def __init__(self, pattern: re.Pattern[str], source: str) -> None:
        self._result_starts = [0]
        self._result_ends = [0]
        self._source_spans = [(0, 0)]
        for match in pattern.finditer(source):
            result_start = self._result_ends[-1] + match.start() - self._source_spans[-1][1]
            self._result_starts.append(result_start)
            self._result_ends.append(result_start + len(_replace_match(match)))
            self._source_spans.append(match.span())

    def locate_character(self, offset: int) -> Span:
        """Return the span of `source` that the character at `offset` comes from."""
        index = bisect_right(self._result_starts, offset) - 1
        if offset < self._result_ends[index]:
            return self._source_spans[index]
        start = self._source_spans[index][1] + offset - self._result_ends[index]
        return start, start + 1
