"""libFM and svmlight files, read as a table of two columns: the target, and the `index:value` pairs as written.

An index is only a feature's name, so neither the order of the pairs nor zero- or one-based numbering matters.
"""

import re
from collections.abc import Iterator

from factorline.errors import InputError
from factorline.io.staging import StagedFile, read_lines
from factorline.schema.values import LIBFM_NUMBER, SPARSE_PAIRS

COLUMNS = ["target", "features"]
_LINE = re.compile(rf"({LIBFM_NUMBER})(?:\s++|$)(?:qid:[0-9]++\s*+)?({SPARSE_PAIRS.pattern})")


def read_libfm_rows(file: StagedFile) -> Iterator[tuple[str, str, str]]:
    for number, line in enumerate(read_lines(file), 1):
        content = " ".join(line.partition("#")[0].split())
        if not content:
            continue
        match = _LINE.fullmatch(content)
        if not match:
            valid_prefix = _LINE.match(content)
            token = content[valid_prefix.end() if valid_prefix else 0 :].split()[0]
            raise InputError(
                f"{file.name}, line {number}: {token[:40]!r} does not fit libFM's format, `target index:value ...`."
            )
        yield f"line {number}", match[1], match[2]
