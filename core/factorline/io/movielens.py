"""Read the MovieLens files that have no header row. Each is recognised by the fields of its first line."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from factorline.errors import InputError

_GENRES = [
    "unknown",
    "Action",
    "Adventure",
    "Animation",
    "Children's",
    "Comedy",
    "Crime",
    "Documentary",
    "Drama",
    "Fantasy",
    "Film-Noir",
    "Horror",
    "Musical",
    "Mystery",
    "Romance",
    "Sci-Fi",
    "Thriller",
    "War",
    "Western",
]
"""The flags that end a line of `u.item`, in order."""


class MovieLensFormat(NamedTuple):
    separator: str
    field_patterns: dict[str, str]
    """A regular expression for each column, by name."""
    has_genre_flags: bool = False
    """The last column is built from one field for each of `_GENRES`."""

    @property
    def columns(self) -> list[str]:
        return list(self.field_patterns)


_RATING_FIELDS = {
    "user_id": r"[\w-]+",
    "item_id": r"[\w-]+",
    "rating": r"\d\d?(?:\.\d+)?",
    "timestamp": r"\d{9,13}",
}
_ANY = r"[^|]*"
_FORMATS = (
    *(MovieLensFormat(separator, _RATING_FIELDS) for separator in ("\t", "::", ",", ";")),
    MovieLensFormat("::", {"item_id": r"\d+", "title": r"[^|]+ \(\d{4}\) ?", "genres": r"[^:]*"}),
    MovieLensFormat("::", {"user_id": r"\d+", "gender": "[FM]", "age": r"\d+", "occupation": r"\d+", "zip": _ANY}),
    MovieLensFormat("|", {"user_id": r"\d+", "age": r"\d+", "gender": "[FM]", "occupation": _ANY, "zip": _ANY}),
    MovieLensFormat(
        "|",
        {
            "item_id": r"\d+",
            **dict.fromkeys(("title", "release_date", "video_release_date", "url"), _ANY),
            "genres": rf"[01](?:\|[01]){{{len(_GENRES) - 1}}}",
        },
        has_genre_flags=True,
    ),
)
_MAX_LINE_BYTES = 1000


def detect_movielens_format(head: bytes) -> MovieLensFormat | None:
    """Return the format of a file that starts with the UTF-8 `head`, or None if it is not a MovieLens file."""
    first_line = re.split(rb"[\r\n]", head.lstrip()[:_MAX_LINE_BYTES])[0].decode(errors="replace").rstrip()
    for candidate in _FORMATS:
        if re.fullmatch(re.escape(candidate.separator).join(candidate.field_patterns.values()), first_line):
            return candidate
    return None


def read_movielens_rows(lines: Iterable[str], file_name: str, file_format: MovieLensFormat) -> Iterator[list[str]]:
    """Yield the location and the cells of each non-blank line of `lines`."""
    field_count = len(file_format.field_patterns) + (len(_GENRES) - 1) * file_format.has_genre_flags
    for line_number, line in enumerate(lines, 1):
        cells = line.rstrip("\r\n").split(file_format.separator)
        if not "".join(cells).strip():
            continue
        if len(cells) != field_count:
            raise InputError(
                f"{file_name}, line {line_number} has {len(cells)} fields separated by {file_format.separator!r}, "
                f"but the first line has {field_count}."
            )
        if file_format.has_genre_flags:
            flags = cells[-len(_GENRES) :]
            genres = "|".join(genre for genre, flag in zip(_GENRES, flags, strict=True) if flag.strip() == "1")
            cells[-len(_GENRES) :] = [genres]
        yield [f"line {line_number}", *cells]
