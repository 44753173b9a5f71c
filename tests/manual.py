"""Read the README and the pages under docs/ as a browser would."""

import json
import re
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted(path.relative_to(ROOT).as_posix() for pattern in ("*.md", "*/*.md") for path in ROOT.glob(pattern))
PAGES = [page for page in PAGES if not page.startswith(".")]
RELEASED_PAGES = {
    f"{path.stem}:{page}": blocks
    for path in sorted(ROOT.glob("tests/docs/released/*.json"))
    for page, blocks in json.loads(path.read_text(encoding="utf-8")).items()
}
"""The code blocks of each released manual, as (language, content), by `COMMIT:PAGE`."""


def _parse_page(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def list_code_blocks(page, language):
    """`page` is the path of a current page, or a key of `RELEASED_PAGES`."""
    if page in RELEASED_PAGES:
        return [content for block_language, content in RELEASED_PAGES[page] if block_language == language]
    return [token.content for token in _parse_page(page) if token.type == "fence" and token.info == language]


def split_commands(block):
    """Each on one line."""
    lines = (line.strip() for line in re.sub(r"\\\n *", "", block).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def list_links(page):
    parts = (part for token in _parse_page(page) for part in token.children or ())
    return [target for part in parts if (target := part.attrs.get("href") or part.attrs.get("src"))]


def list_anchors(page):
    """As GitHub makes them."""
    tokens = _parse_page(page)
    anchors = []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchors.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {
        f"{anchor}-{before}" if (before := anchors[:index].count(anchor)) else anchor
        for index, anchor in enumerate(anchors)
    }
