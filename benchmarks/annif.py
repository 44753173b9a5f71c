"""Set up Annif, the peer that serves over HTTP."""

import csv
import os
from configparser import ConfigParser
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.datasets import LabelSet, read_rows
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import Command, run_command
from benchmarks.servers import RequestSet

SHARED_SETTINGS = {"language": "en", "analyzer": "simple(token_min_length=1)", "vocab": "labels", "limit": "100"}
BACKENDS = {
    "fasttext": {"dim": "100", "lr": "1.0", "epoch": "25", "loss": "softmax", "chunksize": "24"},
    "omikuji": {"cluster_balanced": "False", "cluster_k": "100", "max_depth": "3", "ngram": "2"},
    "mllm": {},
    "ensemble": {"sources": "omikuji:2,mllm:1"},
}
# With under ten threads fastText leaves part of its matrix uninitialised, and a small model ends in "Encountered NaN".
# This makes glibc zero new memory, as it does for large models anyway. Annif's training is not timed.
ZEROED_MEMORY_ENVIRONMENT = {"MALLOC_PERTURB_": "255"}


def write_corpus(data: LabelSet, directory: Path) -> None:
    documents = read_rows(data.train)
    names = {label: label for document in documents for label in document["labels"]}
    if data.labels.exists():
        with data.labels.open(encoding="utf-8", newline="") as file:
            names.update((row["id"], row["name"]) for row in csv.DictReader(file))
    uris = {label: f"<http://example.org/{number}>" for number, label in enumerate(names)}

    def write_tsv(name: str, rows: list[tuple[str, str]]) -> None:
        lines = ("\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows)
        (directory / name).write_text("".join(lines), encoding="utf-8")

    write_tsv("labels.tsv", [(uris[label], name) for label, name in names.items()])
    write_tsv("train.tsv", [(row["text"], " ".join(uris[label] for label in row["labels"])) for row in documents])


def write_settings(backends: list[str], directory: Path) -> None:
    projects = ConfigParser()
    projects.read_dict({name: {"backend": name, **SHARED_SETTINGS, **BACKENDS[name]} for name in backends})
    with (directory / "projects.cfg").open("w", encoding="utf-8") as file:
        projects.write(file)
    # An empty Punkt model splits sentences at full stops and avoids a download of NLTK's data.
    punkt = directory / "tokenizers/punkt_tab/english"
    punkt.mkdir(parents=True)
    for name in ("abbrev_types.txt", "collocations.tab", "ortho_context.tab", "sent_starters.txt"):
        (punkt / name).touch()


def train_backend(plan: BenchmarkPlan, backend: str, data: LabelSet, directory: Path) -> Command:
    """Train one back end in `directory` and return the command that serves it."""
    annif = plan.get_peer_program("annif")
    environment = {**os.environ, "NLTK_DATA": str(directory)}
    sources = ["omikuji", "mllm"] if backend == "ensemble" else [backend]
    write_corpus(data, directory)
    write_settings([*sources, backend], directory)
    run_command(Command([annif, "load-vocab", "labels", "labels.tsv", "--language", "en"], directory, environment))
    for source in sources:
        run_command(Command([annif, "train", source, "train.tsv"], directory, environment | ZEROED_MEMORY_ENVIRONMENT))
    options = ["--factory", "annif:create_app", "--log-level", "error"]
    return Command([plan.get_peer_program("uvicorn"), *options], directory, environment)


def build_suggest_requests(backend: str, texts: list[str]) -> RequestSet:
    openings = tuple(urlencode({"text": f"{text} "}) for text in texts)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    return RequestSet("POST", f"/v1/projects/{backend}/suggest", headers, openings)
