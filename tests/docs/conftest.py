"""The files that the pages suppose their reader to have, under the names that the pages use."""

import csv
import gzip
import random
import shutil

import pandas as pd
import pytest

from file_builders import create_docx, create_pdf
from manual import ROOT
from support import TOPICS, generate_documents, write_csv


def write_postings(directory):
    with (ROOT / "examples/jobs.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for name, part in {"postings": rows[:20], "more": rows[:20], "held-out": rows[-30:], "all": rows}.items():
        write_csv(directory / f"{name}.csv", part)
    pd.DataFrame(rows[:20]).to_parquet(directory / "archive.parquet")
    (directory / "inbox").mkdir()
    (directory / "inbox/ad.txt").write_text(rows[0]["text"], encoding="utf-8")
    (directory / "ad.pdf").write_bytes(create_pdf(["Python and SQL developer"]))
    (directory / "letter.docx").write_bytes(create_docx("Night nurse for a busy ward"))


def write_corpora(directory):
    topics = {f"http://example.org/{index}": words for index, words in enumerate(TOPICS.values())}
    rows = generate_documents(120, topics=topics)
    write_csv(directory / "news.csv", rows)
    write_csv(directory / "topics.csv", [{"id": uri, "name": words} for uri, words in topics.items()])
    concepts = (f'<{uri}> a skos:Concept ; skos:prefLabel "{words}"@en .\n' for uri, words in topics.items())
    (directory / "yso.ttl").write_text("@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n" + "".join(concepts))
    pairs = [(row["text"], row["labels"].split(";")) for row in rows]
    corpus = "".join(f"{text}\t{' '.join(f'<{uri}>' for uri in uris)}\n" for text, uris in pairs)
    (directory / "corpus.tsv.gz").write_bytes(gzip.compress(corpus.encode()))
    (directory / "test-folder").mkdir()
    for index, (text, uris) in enumerate(pairs[:5]):
        (directory / f"test-folder/{index}.txt").write_text(text)
        (directory / f"test-folder/{index}.tsv").write_text("".join(f"<{uri}>\n" for uri in uris))
    lines = [" ".join([*(f"__label__t{uri[-1]}" for uri in uris), text]) + "\n" for text, uris in pairs]
    (directory / "cooking.train").write_text("".join(lines[20:]))
    (directory / "cooking.valid").write_text("".join(lines[:20]))
    tickets = [
        {"subject": row["text"][:20], "body": row["text"], "dept": row["labels"][-1], "labels": row["labels"]}
        for row in rows
    ]
    write_csv(directory / "tickets.csv", tickets)
    (directory / "questions.txt").write_text("How long does dough need in the oven?\n")


def write_shop(directory, generator):
    shelves = {"camping": ["tent", "stove", "lantern", *(f"tent-{n}" for n in range(1, 8))]}
    shelves["kitchen"] = [f"pan-{n}" for n in range(10)]
    preferences = {f"u{n}": list(shelves)[n % 2] for n in range(60)}
    items = [
        {"item_id": id, "title": f"A sturdy {id} for your {shelf} needs", "category": shelf, "price": 30 * index + 0.5}
        for shelf, ids in shelves.items()
        for index, id in enumerate(ids)
    ]
    write_csv(directory / "items.csv", items)
    write_csv(directory / "users.csv", [{"user_id": user, "club": shelf} for user, shelf in preferences.items()])
    pairs = [
        {"user_id": user, "item_id": id}
        for user in preferences
        for id in generator.sample(shelves[preferences[user]], 5)
    ]
    for name in ("clicks", "pairs"):
        write_csv(directory / f"{name}.csv", pairs)
    (directory / "in-stock.txt").write_text("tent\nstove\npan-1\n")


def write_tables(directory, generator):
    people = [(generator.randint(20, 70), generator.choice(["technician", "nurse"])) for _ in range(200)]
    survey_rows = [{"age": age, "job": job, "subscribed": "yes" if age > 45 else "no"} for age, job in people]
    write_csv(directory / "table.csv", survey_rows)
    orders = [{"city": generator.choice(["Paris", "Oslo"]), "price": generator.randint(2, 99) / 2} for _ in range(200)]
    write_csv(directory / "new-orders.csv", orders[:5])
    for name in ("orders", "later-orders"):
        write_csv(
            directory / f"{name}.csv", [order | {"amount": 3 * order["price"] + generator.random()} for order in orders]
        )


@pytest.fixture(scope="session")
def readers_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reader")
    generator = random.Random(0)
    shutil.copytree(ROOT / "examples", directory / "examples")
    write_postings(directory)
    write_corpora(directory)
    write_shop(directory, generator)
    write_tables(directory, generator)
    return directory
