"""RecBole's atomic files: tab-separated tables whose header cells are `name:type`."""

import re
from dataclasses import replace

from factorline.io.scan import TableScan

_TYPED_NAME = re.compile(r"(.+):(token|token_seq|float|float_seq)")
_TEXT_NAME = re.compile("title|name|text|description", re.IGNORECASE)


def apply_recbole_types(scan: TableScan) -> TableScan:
    """Return `scan` without the types in its column names, or unchanged if it is not a RecBole file.

    The space-separated members of a `token_seq` are joined by `|`, so that the column is a set. Titles stay text.
    """
    matches = list(filter(None, map(_TYPED_NAME.fullmatch, scan.columns)))
    if len(matches) < len(scan.columns):
        return scan
    is_set = [match[2] == "token_seq" and not _TEXT_NAME.search(match[1]) for match in matches]

    def build_query(indices: list[int]) -> str:
        aliases = [f"c{offset}" for offset in range(len(indices))]
        cells = [
            f"replace(trim({alias}), ' ', '|')" if is_set[index] else alias
            for alias, index in zip(aliases, indices, strict=True)
        ]
        return f"SELECT {', '.join(cells)} FROM ({scan.build_query(indices)}) t({', '.join(aliases)})"

    return replace(scan, columns=[match[1] for match in matches], build_query=build_query)
