"""Train one labelling peer and rank the test documents. Runs in the peers' environment.

Usage: python -m benchmarks.children.label_peer omikuji|fasttext SET_DIRECTORY WORK_DIRECTORY

The result goes to WORK_DIRECTORY/result.json, because both libraries write to standard output.
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import fasttext
import numpy as np
import omikuji
from scipy.sparse import csr_matrix
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer, Normalizer

from benchmarks.datasets import LabelSet, read_rows, read_texts

Rank = Callable[[list[str]], list[list[int]]]

TOP = 10
THREADS = len(os.sched_getaffinity(0))
TOKEN = re.compile(r"\w[\w+#]*")  # Keeps C, C++ and C# apart.
PARABEL_FROM_DOCUMENTS = 100_000


def train_omikuji(texts: list[str], targets: csr_matrix, file: Path) -> Rank:
    min_df = 2 if len(texts) >= 50_000 else 1
    words = TfidfVectorizer(token_pattern=TOKEN.pattern, ngram_range=(1, 2), min_df=min_df, sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 5), min_df=2, sublinear_tf=True)
    vectorizer = make_pipeline(make_union(words, characters), Normalizer())
    features = vectorizer.fit_transform(texts)
    usable = np.flatnonzero(np.diff(features.indptr))  # An empty row is an error to Omikuji.
    with file.open("wb") as stream:
        stream.write(b"%d %d %d\n" % (len(usable), features.shape[1], targets.shape[1]))
        dump_svmlight_file(features[usable].astype(np.float32), targets[usable], stream, multilabel=True)

    settings = omikuji.Model.default_hyper_param()  # The defaults are Parabel; wide, shallow trees make it Bonsai.
    if len(texts) < PARABEL_FROM_DOCUMENTS:
        settings.cluster_balanced = False
        settings.cluster_k = 100
        settings.max_depth = 3
    model = omikuji.Model.train_on_data(str(file), settings, THREADS)

    def rank_labels(batch: list[str]) -> list[list[int]]:
        rows = (list(zip(row.indices, row.data, strict=True)) for row in vectorizer.transform(batch))
        return [[label for label, _ in model.predict(row, top_k=TOP)] for row in rows]

    return rank_labels


def train_fasttext(texts: list[str], targets: csr_matrix, file: Path) -> Rank:
    prefix = "__label__"

    def tokenize_text(text: str) -> str:
        return " ".join(TOKEN.findall(text.lower()))

    with file.open("w", encoding="utf-8") as stream:
        for text, labels in zip(texts, np.split(targets.indices, targets.indptr[1:-1]), strict=True):
            stream.write("".join(f"{prefix}{label} " for label in labels) + tokenize_text(text) + "\n")
    loss = "hs" if targets.shape[1] >= 10_000 else "softmax"
    model = fasttext.train_supervised(
        str(file), dim=100, epoch=25, lr=1.0, wordNgrams=2, loss=loss, thread=THREADS, verbose=0
    )

    def rank_labels(batch: list[str]) -> list[list[int]]:
        rankings, _ = model.predict(list(map(tokenize_text, batch)), k=TOP)
        return [[int(label[len(prefix) :]) for label in ranking] for ranking in rankings]

    return rank_labels


def main(peer: str, data: LabelSet, work_directory: Path) -> None:
    train = {"omikuji": train_omikuji, "fasttext": train_fasttext}[peer]
    documents = read_rows(data.train)
    test_texts = read_texts(data.test)
    texts = [document["text"] for document in documents]
    binarizer = MultiLabelBinarizer(sparse_output=True)
    targets = binarizer.fit_transform(document["labels"] for document in documents)

    start = time.perf_counter()
    rank = train(texts, targets, work_directory / "train.txt")
    trained_at = time.perf_counter()
    rankings = rank(test_texts)
    ranked_at = time.perf_counter()

    response = {
        "metrics": {"train_s": trained_at - start, "documents_per_s": len(test_texts) / (ranked_at - trained_at)},
        "predictions": [{"labels": [{"id": binarizer.classes_[index]} for index in row]} for row in rankings],
    }
    (work_directory / "result.json").write_text(json.dumps(response))


if __name__ == "__main__":
    main(sys.argv[1], LabelSet(Path(sys.argv[2])), Path(sys.argv[3]))
