"""Read word vectors in the text format of word2vec, GloVe and fastText: a word and its numbers on each line."""

import os
import tempfile
from collections.abc import Container
from pathlib import Path

import numpy as np

from factorline.arrays import FloatArray
from factorline.errors import InputError
from factorline.io.staging import read_lines, stage_file
from factorline.schema.values import normalize_token

_MAX_DIMENSIONS = 4096
_FORMAT_HINT = (
    "Each line of a vector file holds a word and its numbers, with spaces between. Binary files are not read."
)


def read_vectors(path: str | os.PathLike[str], words: Container[str]) -> dict[str, FloatArray]:
    """Return the vectors of `words`. Of spellings that differ only in case, the first is used, as the most frequent.

    Such files run to gigabytes, so the numbers of other words are not parsed.
    """
    vectors: dict[str, FloatArray] = {}
    dimensions = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        file = stage_file(Path(path), None, Path(temporary_directory))
        if file.kind == "zip":
            raise InputError(f"{file.name} is a zip. Unpack it, and pass one of its vector files.")
        # As bytes, since a no-break space is a word to these tools, and only ASCII white space separates.
        for line_number, line in enumerate(map(str.encode, read_lines(file)), 1):
            if line.isspace():
                continue
            location = f"{file.name}, line {line_number}"
            is_first_line = not dimensions
            if is_first_line:
                cells = line.split()
                is_header = len(cells) == 2 and all(cell.isdigit() for cell in cells)
                dimensions = int(cells[1][:9]) if is_header else len(cells) - 1
                if not 1 <= dimensions <= _MAX_DIMENSIONS:
                    raise InputError(
                        f"{location} gives vectors of {dimensions:,} numbers, not 1 to {_MAX_DIMENSIONS:,}. "
                        f"{_FORMAT_HINT}"
                    )
                if is_header:
                    continue
            word = normalize_token(line.split(maxsplit=1)[0].decode())
            if is_first_line or (word in words and word not in vectors):
                is_single_word, vector = _parse_line(line, dimensions, location)
                if is_single_word and word in words:
                    vectors[word] = vector
    return vectors


def _parse_line(line: bytes, dimensions: int, location: str) -> tuple[bool, FloatArray]:
    """Return whether `line` is for a single word (GloVe has a few entries with spaces), and its vector."""
    name, *cells = line.rsplit(maxsplit=dimensions)
    try:
        vector = np.array(cells, dtype=np.float64)
    except ValueError:
        vector = np.zeros(0)
    if len(vector) != dimensions or not (np.abs(vector) < 1e30).all():
        raise InputError(f"{location} does not end in {dimensions:,} finite numbers. {_FORMAT_HINT}")
    return len(name.split()) == 1, vector
