"""Merged cells of an OpenDocument spreadsheet, which python-calamine does not report."""

import zipfile
from pathlib import Path
from xml.etree.ElementTree import Element, iterparse

CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The zero-based row and column of the first cell, and of the last."""

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_merged_ranges(path: Path, sheet_name: str) -> list[CellRange]:
    """The ranges of the sheet that span several rows."""
    ranges: list[CellRange] = []
    row_index = 0
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        for _, element in iterparse(content):
            if element.tag == f"{_TABLE}table-row":
                ranges += _find_merged_ranges(element, row_index)
                row_index += _get_count(element, "number-rows-repeated")
                element.clear()
            elif element.tag == f"{_TABLE}table":
                if element.get(f"{_TABLE}name") == sheet_name:
                    return ranges
                ranges = []
                row_index = 0
    return []


def _find_merged_ranges(row: Element, row_index: int) -> list[CellRange]:
    ranges = []
    column_index = 0
    for cell in row:
        row_span = _get_count(cell, "number-rows-spanned")
        column_span = _get_count(cell, "number-columns-spanned")
        repeat_count = _get_count(cell, "number-columns-repeated")
        if row_span > 1:
            for column in range(column_index, column_index + repeat_count):
                ranges.append(((row_index, column), (row_index + row_span - 1, column + column_span - 1)))
        column_index += repeat_count
    return ranges


def _get_count(element: Element, attribute: str) -> int:
    return int(element.get(f"{_TABLE}{attribute}", "1"))
