"""Print the seconds that Factorline's Python API takes from texts in memory to their labels.

Usage: python -m benchmarks.children.python_api VERSION_DIRECTORY DOCUMENTS
"""

import sys
import time
from pathlib import Path

import factorline
from benchmarks.datasets import read_texts


def main(version: Path, documents: Path) -> None:
    model = factorline.load(version)
    texts = read_texts(documents)
    start = time.perf_counter()
    results = model.label(texts)["results"]
    seconds = time.perf_counter() - start
    if len(results) != len(texts):
        sys.exit(f"{len(texts)} texts got {len(results)} results.")
    print(seconds)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
